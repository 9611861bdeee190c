//! Probes and hooks against servers on loopback. Their schedule is tested in `worker`.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tonic::Code;

use super::outcome::Outcome;
use super::worker::Probing;
use super::*;
use crate::hooks;
use crate::scripted_runtime::{Fault, ScriptedRuntime, eventually};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
/// For a probe that is not about its timeout.
const AMPLE: u32 = 60;

type Requests = Arc<Mutex<Vec<String>>>;

fn pod(mut container: Value) -> WholePod {
    container["name"] = json!("c");
    let pod = json!({"metadata": {"name": "p", "namespace": "ns", "uid": "u"}, "spec": {"containers": [container]}});
    serde_json::from_str(&pod.to_string()).unwrap()
}

fn target(pod: &WholePod) -> Target<'_> {
    Target { pod, index: 0, container_id: "id", pod_ip: Some([127, 0, 0, 1].into()) }
}

async fn probe_on(runtime: &ScriptedRuntime, mut probe: Value) -> Outcome {
    probe.as_object_mut().unwrap().entry("timeoutSeconds").or_insert(json!(AMPLE));
    let pod = pod(json!({"readinessProbe": probe}));
    Prober { dependencies: &runtime.dependencies(), target: target(&pod), counts: &ProbeCounts::default() }
        .probe(Kind::Readiness)
        .await
}

async fn probe(probe: Value) -> Outcome {
    probe_on(&ScriptedRuntime::start(), probe).await
}

async fn hook(handler: Value) -> Result<(), String> {
    let (runtime, pod) = (ScriptedRuntime::start(), pod(json!({})));
    hooks::run(&runtime.dependencies(), target(&pod), &serde_json::from_value(handler).unwrap()).await
}

fn failure(message: impl Into<String>) -> Outcome {
    Outcome::Failure(message.into())
}

async fn listen<F: Future<Output: Send> + Send + 'static>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(serve(stream));
        }
    });
    port
}

/// A port that refuses connections for as long as the socket lives.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

/// Answers by the path, and leaves it to the client to close unless the answer is of HTTP/1.0.
async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, reply: fn(&str) -> String, requests: Requests) {
    let mut bytes = vec![0; 4096];
    let length = stream.read(&mut bytes).await.unwrap();
    let request = String::from_utf8_lossy(&bytes[..length]).into_owned();
    let reply = reply(request.split(' ').nth(1).unwrap_or_default());
    requests.lock().unwrap().push(request);
    stream.write_all(reply.as_bytes()).await.ok();
    stream.flush().await.ok();
    if !reply.starts_with("HTTP/1.0") {
        stream.read_to_end(&mut bytes).await.ok();
    }
}

async fn http_server(reply: fn(&str) -> String) -> (u16, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    (listen(move |stream| answer(stream, reply, seen.clone())).await, requests)
}

fn tls(protocol: &str) -> tokio_rustls::TlsAcceptor {
    let identity = rcgen::generate_simple_self_signed(["another.test".to_owned()]).unwrap();
    let provider = nodeling_agent::apiserver::tls_without_verification().unwrap().crypto_provider().clone();
    let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let mut config = builder.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}

#[tokio::test]
async fn a_request_has_the_kubelets_headers_unless_the_pod_gives_others() {
    let (port, requests) = http_server(|_| OK.to_owned()).await;
    let given = [("host", "h.test"), ("Accept", ""), ("x-a", "1"), ("X-A", "2"), ("user-agent", "mine")];
    let given = given.map(|(name, value)| json!({"name": name, "value": value}));
    assert_eq!(probe(json!({"httpGet": {"port": port, "path": "a?b"}})).await, Outcome::Success);
    assert_eq!(probe(json!({"httpGet": {"port": port, "httpHeaders": given}})).await, Outcome::Success);
    let requests = requests.lock().unwrap();
    let sorted = |request: &str| std::collections::BTreeSet::from_iter(request.trim_end().lines().map(str::to_owned));
    let default = format!(
        "GET /a?b HTTP/1.1\nHost: 127.0.0.1:{port}\nUser-Agent: kube-probe/1.34\nAccept: */*\nConnection: close"
    );
    assert_eq!(sorted(&requests[0]), sorted(&default));
    assert_eq!(
        sorted(&requests[1]),
        sorted("GET / HTTP/1.1\nHost: h.test\nUser-Agent: mine\nX-A: 1\nX-A: 2\nConnection: close")
    );
}

#[tokio::test]
async fn statuses_redirects_and_bodies_are_judged_as_by_the_kubelet() {
    let (port, requests) = http_server(|path| {
        let redirect = |to: &str| format!("HTTP/1.0 302 Found\r\nLocation: {to}\r\n\r\nmoved");
        match path {
            "/near" => redirect("broken"),
            "/far" => redirect("http://elsewhere.invalid/"),
            "/loop" => redirect("/loop"),
            "/broken" => "HTTP/1.0 500 Oops\r\n\r\na secret".to_owned(),
            "/endless" => format!("HTTP/1.1 200 OK\r\n\r\n{}", "a".repeat(11_000)),
            "/cut" => "HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\na".to_owned(),
            _ => String::new(),
        }
    })
    .await;
    let get = async |path: &str| probe(json!({"httpGet": {"port": port, "path": path}})).await;
    assert_eq!(get("/loop").await, failure("Get \"/loop\": stopped after 10 redirects"));
    assert_eq!(requests.lock().unwrap().len(), 10);
    assert_eq!(get("/near").await, failure("HTTP probe failed with statuscode: 500"));
    assert_eq!(get("/far").await, Outcome::Warning("Probe terminated redirects, Response body: moved".to_owned()));
    assert_eq!(get("/endless").await, Outcome::Success);
    assert_eq!(get("/cut").await, Outcome::Error { state: "failure", message: "unexpected EOF".to_owned() });
    let late = "context deadline exceeded (Client.Timeout exceeded while awaiting headers)";
    let silent = probe(json!({"httpGet": {"port": port}, "timeoutSeconds": 1})).await;
    assert_eq!(silent, failure(format!("Get \"http://127.0.0.1:{port}/\": {late}")));
}

#[tokio::test]
async fn http_probes_leave_no_socket_in_time_wait() {
    let (port, _) = http_server(|_| OK.to_owned()).await;
    for _ in 0..20 {
        assert_eq!(probe(json!({"httpGet": {"port": port}})).await, Outcome::Success);
    }
    let sockets = procfs::net::tcp().unwrap();
    assert_eq!(sockets.iter().filter(|socket| socket.remote_address == ([127, 0, 0, 1], port).into()).count(), 0);
}

#[tokio::test]
async fn https_takes_any_certificate_and_either_protocol() {
    let acceptor = tls("http/1.1");
    let first = listen(move |stream| {
        let handshake = acceptor.accept(stream);
        // The body ends with the connection, which closes without TLS's closing message.
        async {
            answer(handshake.await.unwrap(), |_| "HTTP/1.0 200 OK\r\n\r\nok".to_owned(), Requests::default()).await
        }
    });
    let acceptor = tls("h2");
    let second = listen(move |stream| {
        let handshake = acceptor.accept(stream);
        let service = hyper::service::service_fn(async |_| Ok::<_, Infallible>(::http::Response::new("ok".to_owned())));
        async move {
            http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(handshake.await.unwrap()), service)
                .await
        }
    });
    for port in [first.await, second.await] {
        assert_eq!(probe(json!({"httpGet": {"port": port, "scheme": "HTTPS"}})).await, Outcome::Success);
    }
    let (port, _) = http_server(|_| OK.to_owned()).await;
    let message = format!("Get \"https://127.0.0.1:{port}/\": http: server gave HTTP response to HTTPS client");
    assert_eq!(probe(json!({"httpGet": {"port": port, "scheme": "HTTPS"}})).await, failure(message));
}

#[tokio::test]
async fn a_closed_port_fails_and_an_unknown_one_says_nothing() {
    let ((_socket, closed), open) = (closed_port(), listen(async |_| ()).await);
    let refused = format!("dial tcp 127.0.0.1:{closed}: connect: connection refused");
    assert_eq!(probe(json!({"tcpSocket": {"port": open}})).await, Outcome::Success);
    assert_eq!(probe(json!({"tcpSocket": {"port": closed}})).await, failure(&refused));
    let expected = failure(format!("Get \"http://127.0.0.1:{closed}/\": {refused}"));
    assert_eq!(probe(json!({"httpGet": {"port": closed}})).await, expected);
    let unknown = Outcome::unknown("strconv.Atoi: parsing \"web\": invalid syntax");
    assert_eq!(probe(json!({"tcpSocket": {"port": "web"}})).await, unknown);
}

#[tokio::test]
async fn grpc_asks_the_health_service() {
    async fn check(
        request: ::http::Request<Incoming>,
    ) -> hyper::Result<::http::Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>> {
        let (status, code) = match request.into_body().collect().await?.to_bytes().get(7..).unwrap_or_default() {
            b"" => (1, "0"),
            b"down" => (2, "0"),
            b"slow" => std::future::pending().await,
            _ => (0, "5"),
        };
        let trailers = ::http::HeaderMap::from_iter([("grpc-status".try_into().unwrap(), code.try_into().unwrap())]);
        let body = Full::new(Bytes::from(if code == "0" { vec![0, 0, 0, 0, 2, 8, status] } else { vec![] }));
        Ok(::http::Response::new(body.with_trailers(std::future::ready(Some(Ok(trailers))))))
    }
    let serve = |stream| {
        http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(stream), hyper::service::service_fn(check))
    };
    let ((_socket, closed), port) = (closed_port(), listen(serve).await);
    let ask = async |port, service, seconds| {
        probe(json!({"grpc": {"port": port, "service": service}, "timeoutSeconds": seconds})).await
    };
    assert_eq!(ask(port, "", AMPLE).await, Outcome::Success);
    assert_eq!(ask(port, "down", AMPLE).await, failure("service unhealthy (responded with \"NOT_SERVING\")"));
    assert_eq!(
        ask(port, "other", AMPLE).await,
        failure("error: health rpc probe failed: rpc error: code = NotFound desc = ")
    );
    assert_eq!(ask(port, "slow", 1).await, failure("timeout: health rpc did not complete within 1s"));
    let message =
        format!("timeout: failed to connect service \"127.0.0.1:{closed}\" within 1s: context deadline exceeded");
    assert_eq!(ask(closed, "", 1).await, failure(message));
}

#[tokio::test]
async fn an_exec_timeout_is_a_failure_only_while_the_runtime_answers() {
    let mut runtime = ScriptedRuntime::start();
    let exec = json!({"exec": {"command": ["sleep", "9"]}, "timeoutSeconds": 1});
    runtime.always("ExecSync", "", Fault::Fail(Code::DeadlineExceeded, "timeout 1s exceeded"));
    assert_eq!(probe_on(&runtime, exec.clone()).await, failure("command timed out: \"sleep 9\" timed out after 1s"));
    runtime.mend();
    runtime.settings.runtime_request_timeout = Duration::from_millis(1);
    runtime.always("", "", Fault::Hang);
    assert_eq!(probe_on(&runtime, exec.clone()).await, Outcome::unknown("the container runtime did not answer"));
    runtime.stop().await;
    assert_eq!(probe_on(&runtime, exec).await.passed(), None);
}

#[tokio::test]
async fn readiness_follows_start_up_and_outlasts_liveness() {
    let (port, _) = http_server(|_| OK.to_owned()).await;
    let (_socket, closed) = closed_port();
    let good = json!({"httpGet": {"port": "web"}, "timeoutSeconds": AMPLE, "periodSeconds": 1});
    let pod = pod(json!({
        "ports": [{"name": "web", "containerPort": port}], "startupProbe": good, "readinessProbe": good,
        "livenessProbe": {"tcpSocket": {"port": closed}, "periodSeconds": 1, "failureThreshold": 1},
    }));
    let (dependencies, reports, stopping) =
        (ScriptedRuntime::start().dependencies(), Mutex::new(Vec::new()), CancellationToken::new());
    let report = |report| reports.lock().unwrap().push(report);
    let (health, counts) = (Health { started: false, ready: false }, ProbeCounts::default());
    tokio::select! {
        () = run(&dependencies, target(&pod), &counts, Timestamp::now(), health, &stopping, &report) => panic!("readiness ended"),
        () = eventually("three reports", || reports.lock().unwrap().len() == 3) => {}
    }
    let [started, ready] = [false, true].map(|ready| Report::Changed(Health { started: true, ready }));
    let reports = reports.lock().unwrap();
    assert!(reports[0] == started && reports.contains(&ready) && reports.contains(&Report::FailedLiveness));
    let events: Vec<_> = dependencies.recorder.take_events().into_iter().map(|event| event.message).collect();
    assert_eq!(events, [format!("Liveness probe failed: dial tcp 127.0.0.1:{closed}: connect: connection refused")]);
}

#[tokio::test]
async fn an_https_hook_falls_back_to_http_without_its_credentials() {
    let (port, requests) = http_server(|_| "HTTP/1.0 500 Oops\r\n\r\n".to_owned()).await;
    let headers = json!([{"name": "Authorization", "value": "secret"}]);
    assert_eq!(hook(json!({"httpGet": {"port": port, "scheme": "HTTPS", "httpHeaders": headers}})).await, Ok(()));
    let plain = requests.lock().unwrap()[1].clone();
    assert!(plain.contains("User-Agent: kube-lifecycle/1.34") && !plain.contains("secret"), "{plain}");
}

#[tokio::test]
async fn a_hook_fails_in_the_kubelets_words() {
    let (_socket, port) = closed_port();
    let whose = "for Container \"c\" in Pod \"p_ns(u)\" failed - error:";
    let refused = format!("Get \"http://127.0.0.1:{port}/a\": dial tcp 127.0.0.1:{port}: connect: connection refused");
    let result = hook(json!({"httpGet": {"port": port, "path": "/a"}})).await;
    assert_eq!(result, Err(format!("HTTP lifecycle hook (/a) {whose} {refused}")));
    let error = "rpc error: code = Unknown desc = container is not running, message: \"\"";
    let result = hook(json!({"exec": {"command": ["a", "b"]}})).await;
    assert_eq!(result, Err(format!("Exec lifecycle hook ([a b]) {whose} {error}")));
}
