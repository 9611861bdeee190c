//! A channel to a Unix socket that connects when it is used, and tells when the connection ends.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tonic::transport::{Channel, Endpoint};

pub fn channel(socket: &Path, disconnections: watch::Sender<()>) -> Channel {
    let socket = socket.to_owned();
    // The URL only fills the `:authority` header.
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(tower::service_fn(move |_| {
        let (socket, disconnections) = (socket.clone(), disconnections.clone());
        async move {
            match UnixStream::connect(&socket).await {
                Ok(stream) => Ok(TokioIo::new(Connection { stream, disconnections })),
                Err(error) => Err(io::Error::new(error.kind(), format!("dial unix {}: {error}", socket.display()))),
            }
        }
    }))
}

struct Connection {
    stream: UnixStream,
    disconnections: watch::Sender<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.disconnections.send_replace(());
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
