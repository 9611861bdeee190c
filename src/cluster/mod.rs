//! The API server: connection, credentials, calls and watches.

mod api;
mod backoff;
mod complaints;
pub mod credentials;
mod events;
mod failure;
mod follow;
pub mod kubeconfig;
mod lanes;
mod list;
pub mod path;
mod release;
mod transport;

pub use api::{Api, Patch};
pub use backoff::Backoff;
pub use complaints::Complaint;
pub use events::Recorder;
pub use failure::ApiError;
pub use follow::Change;
pub use lanes::{Lanes, Turn};
pub use list::Selector;
