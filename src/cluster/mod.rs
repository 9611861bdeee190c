//! The API server.

pub mod credentials;
