//! Pods on simulated nodes.
