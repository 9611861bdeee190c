//! The API server: connection, credentials, calls and watches.

mod api;
mod backoff;
mod complaints;
pub mod credentials;
mod failure;
mod follow;
pub mod kubeconfig;
mod list;
pub mod path;
mod transport;

pub use api::{Api, Patch};
pub use backoff::Backoff;
pub use complaints::Complaint;
pub use failure::ApiError;
pub use follow::Change;
pub use list::Selector;
