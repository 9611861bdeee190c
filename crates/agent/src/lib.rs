//! One node's agent, and what it is built from: settings, the host, the API server and the health server.

pub mod agent;
pub mod apiserver;
pub mod capture;
pub mod clock;
pub mod document;
pub mod error;
pub mod event_loop;
pub mod fleet_file;
pub mod host;
pub mod host_node;
pub mod kubelet_api;
pub mod manifest;
pub mod node;
pub mod output;
pub mod pods;
pub mod server;
pub mod settings;
pub mod signals;
pub mod stats;
