//! Test clusters: the simulated runtime, fleets of simulated nodes, and a throwaway control plane to run them in.

pub mod fleet;
mod kubelet_api;
mod port;
pub mod rules;
pub mod runtime;
pub mod sandbox;
