//! The kubelet's statistics, and their form on `/stats/summary` and `/metrics/resource`. A runtime supplies the values.

mod body;
pub mod prometheus;
mod resource_metrics;
pub mod summary;

pub use self::body::{Body, body};
pub use self::resource_metrics::resource_metrics;
