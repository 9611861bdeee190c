//! Comparing node sizes for a workload.
