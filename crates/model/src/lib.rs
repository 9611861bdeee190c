//! Values and arithmetic. No I/O, no clock and no async: time comes in as an argument.

pub mod allocatable;
pub mod catalogue;
pub mod condition;
pub mod digest;
pub mod duration;
pub mod event;
pub mod eviction;
pub mod fit;
pub mod lifecycle;
pub mod machine;
pub mod moment;
pub mod names;
pub mod node;
pub mod pod;
pub mod policy;
pub mod pressure;
pub mod profile;
pub mod quantity;
pub mod release;
pub mod resize;
pub mod resources;
pub mod signal;
pub mod taint;
pub mod text;
pub mod timestamp;

/// A value that was refused: the value, what is wrong with it, and the fix. The caller adds where it came from.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
