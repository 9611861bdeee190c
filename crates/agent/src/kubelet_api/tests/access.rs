use std::sync::Arc;

use rcgen::ExtendedKeyUsagePurpose;
use rustls::sign::CertifiedKey;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::fixture::*;
use crate::apiserver::scripted::Reply;
use crate::kubelet_api::connections::MAX_STRANGERS;

const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

/// A path, the status for a user who may, and each right that is enough.
const ROUTES: [(&str, u16, &str); 16] = [
    ("/pods", 200, "get:pods get:proxy"),
    ("/runningpods/", 200, "get:pods get:proxy"),
    ("/configz", 200, "get:configz get:proxy"),
    ("/healthz", 200, "get:healthz get:proxy"),
    ("/metrics", 200, "get:metrics"),
    ("/metrics/resource", 200, "get:metrics"),
    ("/metrics/cadvisor", 200, "get:metrics"),
    ("/metrics/probes", 200, "get:metrics"),
    ("/stats/summary", 200, "get:stats"),
    ("/containerLogs/n/p/c", 200, "get:proxy"),
    ("/exec/n/p/c?output=1", 418, "create:proxy"),
    ("/%65xec/n/p/u/c?output=1", 418, "create:proxy"),
    ("/attach/n/p/c?output=1", 418, "create:proxy"),
    ("/portForward/n/p?port=80", 418, "create:proxy"),
    ("/stats/../pods", 404, "get:stats"),
    ("//pods", 404, "get:proxy"),
];

#[tokio::test]
async fn no_route_lets_in_a_stranger() {
    let setup = Setup::new();
    let served = setup.serve(cluster);
    let (mut expired, mut for_servers) = (subject("admin", "g"), subject("admin", "g"));
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    for_servers.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let [expired, for_servers] = [expired, for_servers].map(|subject| identity(&setup.authority.pems(&subject)));
    let (foreign, nobody) = (Authority::new().user("admin"), setup.authority.user("nobody"));
    for (path, ..) in ROUTES {
        for (identity, headers, expected) in [
            (None, String::new(), 401),
            (None, token("made-up"), 401),
            (Some(&foreign), String::new(), 401),
            (Some(&expired), String::new(), 401),
            (Some(&for_servers), String::new(), 401),
            (Some(&nobody), String::new(), 403),
            (None, token("of-nobody"), 403),
        ] {
            assert_eq!(served.status(&format!("GET {path}"), identity, &headers).await, expected, "{path}");
        }
    }
    assert_eq!(served.calls(), [""; 0]);

    // A certificate is public, and is nothing without its key.
    let copied = Arc::new(CertifiedKey::new(setup.authority.user("admin").cert.clone(), nobody.key.clone()));
    let mut stream = served.connect(Some(&copied)).await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap_err().kind(), std::io::ErrorKind::InvalidData);
}

#[tokio::test]
async fn each_route_takes_the_kubelet_s_right_and_a_websocket_takes_create() {
    let setup = Setup::new();
    let served = setup.serve(cluster);
    for right in "get:pods get:configz get:healthz get:metrics get:stats get:proxy create:proxy".split(' ') {
        let user = setup.authority.user(right);
        for (path, status, enough) in ROUTES {
            let expected = if enough.split(' ').any(|each| each == right) { status } else { 403 };
            assert_eq!(served.status(&format!("GET {path}"), Some(&user), WEBSOCKET).await, expected, "{right} {path}");
        }
    }
    let attributes = json!({"verb": "get", "version": "v1", "resource": "nodes", "subresource": "pods", "name": "a"});
    let spec = &served.cluster.requests("POST")[0].body["spec"];
    assert_eq!(
        (&spec["groups"], &spec["resourceAttributes"]),
        (&json!(["staff", "system:authenticated"]), &attributes)
    );
    assert_eq!(served.status("DELETE /pods", None, &token("of-admin")).await, 405);
}

#[tokio::test]
async fn nothing_is_served_when_the_api_server_cannot_be_asked() {
    let setup = Setup::new();
    for reply in [|| Reply::Disconnect, || Reply::Status(403, "no"), || Reply::Json(json!("?"))] {
        let served = setup.serve(move |_| reply());
        assert_eq!(served.status("GET /pods", None, &token("of-admin")).await, 401);
        assert_eq!(served.status("GET /pods", Some(&setup.authority.user("admin")), "").await, 500);
        assert_eq!(served.calls(), [""; 0]);
    }
}

#[tokio::test]
async fn settings_open_only_what_they_name() {
    let mut setup = Setup::new();
    let settings = &mut setup.config.settings;
    (settings.anonymous, settings.read_only_port) = (true, Some(0));
    assert_eq!(setup.serve(cluster).status("GET /pods", None, "").await, 403);

    setup.config.settings.always_allow = true;
    let served = setup.serve(cluster);
    assert_eq!(served.status("GET /pods", None, "").await, 200);
    assert_eq!(served.status("GET /pods", None, &token("made-up")).await, 401);
    assert_eq!(served.status("GET /pods", Some(&Authority::new().user("admin")), "").await, 401);

    setup.config.settings.debugging_handlers = false;
    let without_debugging = setup.serve(cluster);
    for (path, status, _) in ROUTES {
        let is_open = status != 418 && !["/runningpods/", "/configz", "/containerLogs/n/p/c"].contains(&path);
        let (line, expected) = (format!("GET {path}"), if is_open { status } else { 405 });
        let mut plain = TcpStream::connect(served.read_only.unwrap()).await.unwrap();
        assert_eq!(status_of(&send(&mut plain, &line, "").await), expected, "{path}");
        assert_eq!(without_debugging.status(&line, None, "").await, expected, "{path}");
    }
}

#[tokio::test]
async fn idle_and_slow_strangers_displace_only_each_other() {
    let setup = Setup::new();
    let (served, admin) = (setup.serve(cluster), setup.authority.user("admin"));
    let mut earlier = served.connect(Some(&admin)).await.unwrap();
    let mut flood = Vec::new();
    for number in 0..MAX_STRANGERS * 2 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
        flood.push(socket.connect(served.address).await.unwrap());
        // Every other one begins a handshake.
        flood[number].write_all(&[22, 3, 1][..number % 2 * 3]).await.unwrap();
    }
    for displaced in &mut flood[..MAX_STRANGERS] {
        assert!(displaced.read_u8().await.is_err());
    }
    assert_eq!(served.status("GET /pods", Some(&admin), "").await, 200);
    for _ in 0..2 {
        assert_eq!(status_of(&send(&mut earlier, "GET /healthz", "").await), 200);
        read_until(&mut earlier, "/healthz").await;
    }
    let endless = format!("GET /pods HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(1 << 20));
    served.calls();
    // The server may close before it has all been sent.
    let _ = earlier.write_all(endless.as_bytes()).await;
    let _ = earlier.read_to_end(&mut Vec::new()).await;
    assert_eq!(served.calls(), [""; 0]);
}
