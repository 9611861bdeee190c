//! What the Node says about the runtime, and what the runtime is told about the Node.

mod first_reading;
mod follow;
mod report;
#[cfg(test)]
mod tests;

pub use self::first_reading::read;
pub use self::follow::follow;
