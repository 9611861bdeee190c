//! A Kubernetes node agent with the kubelet's own numbers.
//!
//! The product is the `nodeling` command. The library offers that command as [`main`], and the throwaway control
//! plane behind `nodeling sandbox` as [`sandbox`], for tests that want a real cluster.

// Each module imports only from those below it.
mod cli;

mod fleet;
mod service;

mod agent;

mod endpoints;
mod signals;

mod audit;
mod explain;
mod plan;

mod report;

mod monitor;

pub mod sandbox;

mod cluster;

mod host;

mod config;

mod error;

mod model;

pub use cli::main;
pub use error::Error;
