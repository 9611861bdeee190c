//! The Container Runtime Interface: the messages that we use, and a client.

mod client;
mod grpc;
mod messages;
mod schema;

mod socket;
#[cfg(test)]
mod tests;

pub use self::client::Client;
pub use self::grpc::{Error, server_streaming, unary};
pub use self::messages::*;
pub(crate) use self::schema::{enumerations, message, messages};
pub use self::socket::channel;
