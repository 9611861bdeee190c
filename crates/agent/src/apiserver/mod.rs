//! The API server: connection, credentials, requests and watches.

mod api;
mod backoff;
mod correlator;
pub mod credentials;
mod decode;
mod error;
mod events;
pub mod kubeconfig;
mod kubeconfig_format;
mod limiter;
mod list;
mod overrides;
pub mod path;
mod protobuf;
#[cfg(any(test, feature = "testing"))]
pub mod scripted;
#[cfg(test)]
mod tests;
mod throttled_log;
mod transport;
mod version;
mod watch;

pub use api::{Api, Patch};
pub use backoff::Backoff;
pub use decode::{ObjectRef, Unreadable};
pub use error::ApiError;
pub use events::EventRecorder;
pub use limiter::{Permit, RequestLimiter};
pub use list::{Listed, Selector};
pub use overrides::ConfigOverrides;
pub use throttled_log::ThrottledErrorLog;
pub(crate) use transport::crypto_provider;
pub use transport::{NoProxy, config_from_kubeconfig, connect_as_environment_says, tls_without_verification};
pub use watch::WatchEvent;
