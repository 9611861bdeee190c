//! An HTTP CONNECT proxy, and the API server's setting that sends its connections to nodes and pods through one.

use std::io;
use std::path::Path;
use std::time::Duration;

use http::uri::Authority;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener};

use super::pki::{KUBELET_CLIENT_CERT, KUBELET_CLIENT_KEY};
use super::{Builder, Component};

const LONGEST_REQUEST: u64 = 16 * 1024;
/// Accepting fails when descriptors run out, and would fail again at once.
pub const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
const EGRESS_CONFIG: &str = "egress.json";

/// The API server then dials no node, pod or Service itself, and asks for a node by its address alone.
pub fn route_api_server(builder: Builder, socket: &Path) -> Builder {
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
    let config = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    builder.own_file(EGRESS_CONFIG, config.to_string()).own_args(
        Component::ApiServer,
        [
            format!("--egress-selector-config-file={EGRESS_CONFIG}"),
            "--kubelet-preferred-address-types=InternalIP".to_owned(),
            format!("--kubelet-client-certificate={KUBELET_CLIENT_CERT}"),
            format!("--kubelet-client-key={KUBELET_CLIENT_KEY}"),
        ],
    )
}

pub async fn serve<F: Future<Output = io::Result<TcpStream>> + Send + 'static>(
    listener: UnixListener,
    connect: impl FnOnce(Authority) -> F + Clone + Send + 'static,
) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(tunnel(client, connect.clone()))),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await,
        }
    }
}

pub fn without_delay(stream: TcpStream) -> TcpStream {
    let _ = stream.set_nodelay(true);
    stream
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub async fn join(mut client: impl Stream, mut server: impl Stream) -> io::Result<()> {
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Answers one CONNECT request.
pub async fn tunnel<S: Stream, F: Future<Output = io::Result<S>>>(
    client: impl Stream,
    connect: impl FnOnce(Authority) -> F,
) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let Some(target) = read_target(&mut client).await? else {
        return client.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n").await;
    };
    match connect(target).await {
        Ok(server) => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            join(client, server).await
        }
        // Go reports only the status line, so the cause goes there, and from there into the pod's Events.
        Err(error) => {
            let why = error.to_string().replace(char::is_control, " ");
            client.write_all(format!("HTTP/1.1 502 {why}\r\nContent-Length: 0\r\n\r\n").as_bytes()).await
        }
    }
}

async fn read_target(client: &mut BufReader<impl Stream>) -> io::Result<Option<Authority>> {
    let (mut request, mut limited) = (String::new(), client.take(LONGEST_REQUEST));
    while !request.ends_with("\r\n\r\n") {
        if limited.read_line(&mut request).await? == 0 {
            return Ok(None);
        }
    }
    let target = request.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
    Ok(target.and_then(|target| target.parse().ok()))
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    /// What the client reads, when the server at `registry.test:443` echoes and no other can be reached.
    async fn answer(request: &str) -> String {
        let (mut client, proxy) = duplex(1 << 16);
        client.write_all(request.as_bytes()).await.unwrap();
        client.shutdown().await.unwrap();
        let connect = |target: Authority| async move {
            if target != "registry.test:443" {
                return Err(io::Error::other("no such\r\nhost"));
            }
            let (near, far) = duplex(64);
            let (mut read, mut write) = tokio::io::split(far);
            tokio::spawn(async move { tokio::io::copy(&mut read, &mut write).await });
            Ok(near)
        };
        tunnel(proxy, connect).await.unwrap();
        let mut answer = String::new();
        client.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn a_tunnel_carries_the_bytes_that_came_with_the_request() {
        let request = "CONNECT registry.test:443 HTTP/1.1\r\nHost: registry.test:443\r\n\r\nhello";
        assert_eq!(answer(request).await, "HTTP/1.1 200 OK\r\n\r\nhello");
    }

    #[tokio::test]
    async fn a_failure_is_told_in_the_status_line() {
        assert!(answer("CONNECT other.test:443 HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 502 no such  host\r\n"));
        let endless = format!("CONNECT registry.test:443 HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(20_000));
        for request in ["GET / HTTP/1.1\r\n\r\n", "CONNECT registry.test:443 HTTP/1.1\r\n", "", &endless] {
            assert!(answer(request).await.starts_with("HTTP/1.1 400 "));
        }
    }
}
