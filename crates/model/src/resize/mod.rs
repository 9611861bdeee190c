//! Changing a running pod's CPU and memory, as pure functions.
//!
//! A container has three sizes. Its spec says what is *wanted*. The node *allocates* that once it has room. The runtime
//! is then told, after which the size is *actuated*.

mod admission;
mod size;
mod steps;
#[cfg(test)]
mod tests;

pub use self::admission::{Refusal, Urgency, admit};
pub use self::size::{Bounds, ContainerResources, Size};
pub use self::steps::{Change, ResizeStep, check_memory_use, resize_steps};
