use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::fixture::*;

const SPDY: &str = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nAuthorization: Bearer of-admin\r\n\
    X-Stream-Protocol-Version: v4\r\nX-Stream-Protocol-Version: v3\r\n";
const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n";

/// The client's end and the head that it got, and then the runtime's.
async fn exec(served: &Served, response: &str) -> ((Stream, String), (TcpStream, String)) {
    let runtime = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/exec/token", runtime.local_addr().unwrap());
    *served.backend.streaming_server.lock().unwrap() = url.parse().ok();
    let client = async {
        let mut client = served.connect(None).await.unwrap();
        let head =
            send(&mut client, "POST /exec/n/p/c?command=a+b&command=%26&command=&input=1&error=1&tty=1", SPDY).await;
        (client, head)
    };
    let server = async {
        let mut server = runtime.accept().await.unwrap().0;
        let head = read_until(&mut server, "\r\n\r\n").await;
        server.write_all(response.as_bytes()).await.unwrap();
        (server, head)
    };
    tokio::join!(client, server)
}

#[tokio::test]
async fn an_upgrade_reaches_the_runtime_without_the_token_and_loses_no_output() {
    let served = Setup::new().serve(cluster);
    let ((mut client, response), (mut server, request)) = exec(&served, &format!("{SWITCH}early")).await;
    assert!(status_of(&response) == 101 && response.contains("SPDY/3.1") && !response.contains("close"), "{response}");
    assert!(request.starts_with("POST /exec/token ") && !request.contains("of-admin"), "{request}");
    assert_eq!(request.matches("x-stream-protocol-version").count(), 2);
    let asked =
        r#"command: ["a b", "&", ""], streams: Streams { stdin: true, stdout: false, stderr: false, tty: true }"#;
    assert!(served.calls()[0].contains(asked));

    client.write_all(b"input").await.unwrap();
    assert_eq!(read_until(&mut server, "input").await, "input");
    let (output, mut received) = (vec![7; 1 << 20], Vec::new());
    let write = async move { server.write_all(&vec![7; 1 << 20]).await.unwrap() };
    tokio::join!(write, client.read_to_end(&mut received)).1.unwrap();
    assert!(received == [b"early", &output[..]].concat());

    let ((client, _), (mut server, _)) = exec(&served, SWITCH).await;
    drop(client);
    assert!(server.read_u8().await.is_err());
}

#[tokio::test]
async fn the_runtime_s_refusal_is_passed_on_and_an_idle_stream_is_closed() {
    let mut setup = Setup::new();
    let served = setup.serve(cluster);
    let ((mut client, head), _) = exec(&served, "HTTP/1.1 403 Forbidden\r\nContent-Length: 3\r\n\r\nwhy").await;
    assert_eq!((status_of(&head), read_until(&mut client, "why").await.len()), (403, 3));

    setup.config.settings.streaming_idle_timeout = Some(Duration::from_secs(1));
    let served = setup.serve(cluster);
    let ((mut client, _), (mut server, _)) = exec(&served, SWITCH).await;
    assert!(client.read_u8().await.is_err() && server.read_u8().await.is_err());
}

#[tokio::test]
async fn logs_arrive_before_they_end_and_bad_parameters_reach_no_runtime() {
    let served = Setup::new().serve(cluster);
    let mut client = served.connect(None).await.unwrap();
    send(&mut client, "GET /containerLogs/n/p/..%2Fc?follow=true", &token("of-admin")).await;
    read_until(&mut client, "line\n").await;
    assert_eq!(served.calls(), [r#"PodRef { namespace: "n", name: "p", uid: None } ../c follow=true"#]);

    let websocket = SPDY.replace("SPDY/3.1", "WebSocket");
    for path in ["exec/n/p/c?tty=1&error=1", "attach/n/p/c", "portForward/n/p", "portForward/n/p?port=80,0"] {
        assert_eq!(served.status(&format!("GET /{path}"), None, &websocket).await, 400, "{path}");
    }
    assert_eq!(served.calls(), [""; 0]);
}
