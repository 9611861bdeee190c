//! The Container Runtime Interface: the messages that we use, and a client.

mod client;
mod grpc;
mod messages;
mod schema;

mod socket;
#[cfg(test)]
mod tests;

pub use self::client::Client;
pub use self::grpc::{Error, unary};
pub use self::messages::*;
