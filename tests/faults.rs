//! Surviving faults.
