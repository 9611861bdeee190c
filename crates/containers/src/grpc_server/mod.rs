//! A gRPC server on a Unix socket, for calls with one request and one answer.
//!
//! It speaks the little HTTP/2 that this takes by itself. Go's clients, which most device plugins and exporters are, send
//! the socket's path as `:authority`, and hyper's server resets such a call as malformed.

mod connection;
mod hpack;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use tokio::net::UnixListener;
use tonic::Code;

use crate::cri::Error;
use crate::files;
use crate::retry::Retry;

pub trait Service: Send + Sync {
    /// `method` is a path, such as `/v1.PodResourcesLister/List`. The messages are encoded.
    fn call<'a>(self: Arc<Self>, method: &'a str, request: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>, Error>>;
}

pub fn decode<Q: Message + Default>(request: &[u8]) -> Result<Q, Error> {
    Q::decode(request).map_err(|error| Error::new(Code::Internal, format!("unreadable request: {error}")))
}

pub fn unknown_method(method: &str) -> Error {
    Error::new(Code::Unimplemented, format!("unknown method {method}"))
}

/// Takes the place of any file at `socket`. It returns only if it cannot listen.
pub async fn serve(socket: &Path, service: Arc<dyn Service>) -> io::Result<()> {
    let socket = socket.to_owned();
    let listener = files::blocking(move || {
        DirBuilder::new().recursive(true).mode(0o750).create(socket.parent().unwrap_or(&socket))?;
        let _ = fs::remove_file(&socket);
        UnixListener::bind(&socket)
    });
    let listener = listener.await?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(connection::serve(stream, service.clone()).map(drop).boxed())),
            // No descriptor is free.
            Err(_) => Retry::default().pause().await,
        }
    }
}
