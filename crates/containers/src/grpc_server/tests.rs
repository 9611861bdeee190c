use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::connection::{CONTINUATION, DATA, END_HEADERS, END_STREAM, HEADERS, PADDED, PREFACE, put_frame};
use super::*;
use crate::cri;
use crate::scripted_runtime::eventually;

struct Repeater;

impl Service for Repeater {
    fn call<'a>(self: Arc<Self>, method: &'a str, request: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>, Error>> {
        Box::pin(async move {
            match method {
                "/v1.Test/Repeat" => Ok(decode::<String>(request)?.repeat(1000).encode_to_vec()),
                "/v1.Test/Fail" => Err(Error::new(Code::NotFound, decode::<String>(request)?)),
                _ => Err(unknown_method(method)),
            }
        })
    }
}

#[tokio::test]
async fn answers_of_any_size_and_errors_reach_a_real_client() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("new/socket");
    let channel = cri::channel(&socket, watch::Sender::new(()));
    let served = socket.clone();
    tokio::spawn(async move { serve(&served, Arc::new(Repeater)).await });
    eventually("the socket", || std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
    let call = |method, text: &str| cri::unary::<String, String>(&channel, method, &text.to_owned(), None);

    // Each way, more than a window's worth.
    let texts: Vec<String> =
        (0..9).map(|digit| digit.to_string().repeat(if digit < 3 { 3000 } else { digit })).collect();
    for (text, answer) in texts.iter().zip(join_all(texts.iter().map(|text| call("/v1.Test/Repeat", text))).await) {
        assert!(answer.unwrap() == text.repeat(1000));
    }
    let text = "100% \"é\"\r\n".repeat(1000);
    for error in join_all([(); 10].map(|()| call("/v1.Test/Fail", &text))).await {
        assert_eq!(error, Err(Error::new(Code::NotFound, "100% \"é\"\r\n".repeat(100))));
    }
    assert_eq!(call("/v1.Test/Other", "").await, Err(unknown_method("/v1.Test/Other")));
    assert!(call("/v1.Test/Repeat", &"a".repeat(20_000)).await.unwrap_err().is_unavailable());
}

async fn exchange(frames: &[u8]) -> Vec<u8> {
    let (mut client, server) = UnixStream::pair().unwrap();
    client.write_all(&[PREFACE, frames].concat()).await.unwrap();
    client.shutdown().await.unwrap();
    connection::serve(server, Arc::new(Repeater)).await;
    let mut answer = Vec::new();
    // A server that leaves bytes unread resets the connection.
    let _ = client.read_to_end(&mut answer).await;
    answer
}

fn call_from_go() -> Vec<u8> {
    let headers = hpack::encode(&[(":authority", "/var/lib/kubelet/a.sock"), (":path", "/v1.Test/Repeat")]);
    let mut frames = Vec::new();
    put_frame(&mut frames, HEADERS, 0, 1, &headers[..20]);
    put_frame(&mut frames, CONTINUATION, END_HEADERS, 1, &headers[20..]);
    put_frame(&mut frames, DATA, END_STREAM | PADDED, 1, b"\x02\0\0\0\0\x03\x0a\x01x\0\0");
    frames
}

#[tokio::test]
async fn a_socket_s_path_is_taken_as_the_authority() {
    let answer = String::from_utf8_lossy(&exchange(&call_from_go()).await).into_owned();
    assert!(answer.contains(&"x".repeat(1000)) && answer.ends_with("grpc-status\x010"), "{answer:?}");
}

#[tokio::test]
async fn no_damage_to_a_request_makes_it_panic_or_hang() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut frames = call_from_go();
        for _ in 0..3 {
            let place = random.usize(..frames.len());
            frames[place] = if random.bool() { random.u8(..10) } else { random.u8(..) };
        }
        assert!(exchange(&frames).await.starts_with(&[0, 0, 0, 4]));
    }
}

#[test]
fn a_path_is_found_however_it_is_compressed() {
    let mut decoder = hpack::Decoder::default();
    // The Huffman codes are those of `www.example.com` and `no-cache` in the RFC's examples.
    let first = b"\x83\x45\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff\x41\x01/";
    assert_eq!(decoder.path(first).unwrap(), "www.example.com");
    assert_eq!(decoder.path(b"\x3f\xe1\x1f\xbf\xbe").unwrap(), "www.example.com");
    assert_eq!(decoder.path(b"\x7f\x00\x86\xa8\xeb\x10\x64\x9c\xbf").unwrap(), "no-cache");
    assert_eq!(decoder.path(b"\xc0").unwrap(), "www.example.com");
    assert_eq!([decoder.path(b"\xc1"), decoder.path(b"\x04\x05ab")], [None, None]);
}
