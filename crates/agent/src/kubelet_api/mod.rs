//! The kubelet's API: its port, who may use it, and its routes. A [`Backend`] answers for the pods.
//!
//! It has a thread of its own, so no client can delay a heartbeat or a probe.

mod authentication;
mod authorization;
mod backend;
mod certificate_metrics;
mod client_ca;
mod connections;
mod handler;
mod listener;
mod query;
mod reviews;
mod rotation;
mod route;
mod server;
mod serving_certificate;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;
mod watched;

pub use self::backend::{Backend, Body, Failure, Nodes, PodRef, Report, Session, Streams};
pub use self::query::Query;
pub use self::server::{ApiConfig, KubeletApi, PreparedApi};

/// What a host's Node states as its kubelet's port when it has none. Given no port, the API server and metrics-server try
/// 10250, where a kubelet on the same host would answer for this Node too. Nothing uses port 1, and only root could.
pub const NO_PORT: u16 = 1;
