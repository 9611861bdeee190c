//! Lists, watches and Events against a scripted server.

use std::time::Duration;

use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::node::Node;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::scripted::{Reply, ScriptedServer};
use super::*;

fn node(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version}})
}

fn event(kind: &str, object: Value) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}

/// What the handler is told in this many seconds.
async fn watch_for(server: &ScriptedServer, seconds: u64) -> Vec<String> {
    let mut seen = Vec::new();
    let handler = |event: WatchEvent<Node>| {
        seen.push(match event {
            WatchEvent::Init => "init".to_owned(),
            WatchEvent::Apply(node) => format!("apply {}", node.name()),
            WatchEvent::InitDone => "done".to_owned(),
            WatchEvent::Delete(node) => format!("delete {}", node.name),
            WatchEvent::Unreadable(node) => format!("skip {}", node.name),
        });
    };
    let selector = Selector::default();
    let watch = server.api.list_watch(path::NODES, &selector, None, ThrottledErrorLog::new("watch"), handler);
    timeout(Duration::from_secs(seconds), watch).await.unwrap_err();
    seen
}

/// `list` for each list, and the resource version for each watch.
fn resumptions(server: &ScriptedServer) -> Vec<String> {
    let version = |line: &str| line.split_once("resourceVersion=").map_or("list", |(_, version)| version).to_owned();
    server.requests("").iter().map(|request| version(&request.line)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_list_is_read_page_by_page_and_the_watch_starts_where_it_ended() {
    let first = json!({"metadata": {"continue": "a+b"}, "items": [node("a", "1")]});
    let added = event("ADDED", node("c", "8"));
    let (head, tail) = added.split_at(20);
    let rest = format!("{tail}{}", event("DELETED", node("a", "9")));
    let server = ScriptedServer::replying([
        Reply::Json(first),
        Reply::list("7", json!([node("b", "2")])),
        Reply::pieces(&[head, &rest, &event("BOOKMARK", node("", "12"))]),
    ]);
    assert_eq!(watch_for(&server, 10).await, ["init", "apply a", "apply b", "done", "apply c", "delete a"]);
    assert!(server.requests("")[1].line.ends_with("&continue=a%2Bb"));
    assert_eq!(resumptions(&server), ["list", "list", "7", "12"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_resumes_the_watch_and_an_expired_version_lists_again() {
    let server = ScriptedServer::replying([
        Reply::list("1", json!([])),
        Reply::Disconnect,
        Reply::RetryAfter(429, 2),
        Reply::pieces(&[&event("ERROR", json!({"code": 410, "message": "too old"}))]),
        Reply::list("50", json!([node("a", "40")])),
    ]);
    assert_eq!(watch_for(&server, 20).await, ["init", "done", "init", "apply a", "done"]);
    assert_eq!(resumptions(&server), ["list", "1", "1", "1", "list", "50"]);
    let requests = server.requests("");
    assert!(requests[3].at - requests[2].at >= Duration::from_secs(2), "Retry-After is obeyed");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_halfway_is_never_called_done() {
    let first = json!({"metadata": {"continue": "more"}, "items": [node("a", "1")]});
    let server =
        ScriptedServer::replying([Reply::Json(first), Reply::Status(500, "etcd"), Reply::list("3", json!([]))]);
    assert_eq!(watch_for(&server, 10).await, ["init", "apply a", "init", "done"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_the_server_never_ends_is_reopened() {
    let (_open, pieces) = tokio::sync::mpsc::unbounded_channel();
    let server = ScriptedServer::replying([Reply::list("1", json!([])), Reply::Stream(pieces)]);
    watch_for(&server, 620).await;
    assert!((315..=615).contains(&server.requests("")[2].at.as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_always_ends_at_once_is_not_reopened_in_a_tight_loop() {
    let server = ScriptedServer::start(|request| match request.line.contains("watch=true") {
        true => Reply::pieces(&[]),
        false => Reply::list("1", json!([])),
    });
    watch_for(&server, 60).await;
    assert!((15..=35).contains(&server.requests("").len()), "{}", server.requests("").len());
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_is_named_and_stops_neither_the_list_nor_the_watch() {
    let bad = |name: &str, version: &str| json!({"metadata": node(name, version)["metadata"], "spec": {"taints": [{"key": "a", "effect": "New"}]}});
    let events = [event("MODIFIED", bad("c", "4")), event("DELETED", bad("b", "5")), event("ADDED", node("d", "6"))];
    let server = ScriptedServer::replying([
        Reply::list("3", json!([node("a", "1"), bad("b", "2"), node("c", "3")])),
        Reply::pieces(&[&events.concat()]),
    ]);
    let seen = watch_for(&server, 10).await;
    assert_eq!(seen, ["init", "apply a", "apply c", "skip b", "done", "skip c", "delete b", "apply d"]);
    assert_eq!(resumptions(&server), ["list", "3", "6"]);

    let server = ScriptedServer::replying([Reply::list("3", json!([bad("b", "2")]))]);
    let listed = server.api.list(path::NODES, &Selector::default(), |_: Node| panic!()).await.unwrap();
    let note = Unreadable::note(&listed.unreadable, "node").unwrap();
    assert!(
        note.starts_with("The answer leaves out 1 node that could not be read: b (unknown variant `New`"),
        "{note}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_reader_waits_only_when_the_server_asks_it_to() {
    let server = ScriptedServer::replying([
        Reply::RetryAfter(503, 3),
        Reply::Status(429, "busy"),
        Reply::RetryAfter(500, 1),
        Reply::Json(node("a", "1")),
        Reply::Status(503, "down"),
    ]);
    assert_eq!(server.api.get_with_retries::<Node>("/a").await.unwrap().name(), "a");
    assert!(server.requests("")[1].at >= Duration::from_secs(3));
    assert_eq!(server.api.get_with_retries::<Node>("/a").await.unwrap_err().to_string(), "down (HTTP 503)");

    let server = ScriptedServer::start(|_| Reply::RetryAfter(503, 1));
    assert!(server.api.list(path::NODES, &Selector::default(), |_: Node| ()).await.is_err());
    assert_eq!(server.requests("").len(), 8);
}

async fn record_for(server: &ScriptedServer, events: Vec<Event>, seconds: u64) {
    let recorder = EventRecorder::default();
    for event in events {
        recorder.record("a".parse().unwrap(), event, crate::clock::now());
    }
    timeout(Duration::from_secs(seconds), recorder.write(&server.api, &RequestLimiter::default())).await.unwrap_err();
}

fn pod_event(name: &str, reason: &str, message: &str) -> Event {
    let pod = InvolvedObject::Pod { namespace: "shop".into(), name: name.into(), uid: format!("uid-{name}") };
    Event::warning(pod, reason, message)
}

#[tokio::test(start_paused = true)]
async fn events_go_to_their_objects_namespace_in_order() {
    let server = ScriptedServer::start(|_| Reply::Json(json!({})));
    let events = vec![Event::normal(InvolvedObject::Node, "Starting", "up"), pod_event("web", "BackOff", "again")];
    record_for(&server, events, 1).await;
    let [node, pod] = &server.requests("POST")[..] else { panic!("{:?}", server.requests("")) };
    assert_eq!(
        (&*node.line, &node.body["involvedObject"]["uid"]),
        ("POST /api/v1/namespaces/default/events", &json!("a"))
    );
    assert_eq!((&*pod.line, &pod.body["type"]), ("POST /api/v1/namespaces/shop/events", &json!("Warning")));
    let serial = |body: &Value| body["metadata"]["name"].as_str().unwrap().split_once('.').unwrap().1.to_owned();
    assert!(serial(&node.body) < serial(&pod.body));
}

#[tokio::test(start_paused = true)]
async fn deferred_events_wait_for_the_backlog_to_end_or_for_a_warning_and_for_ten_seconds_at_most() {
    for (backlog_seconds, warning_at, sent_at) in [(3, None, 3), (60, None, 10), (60, Some(4), 4)] {
        let (server, recorder) = (ScriptedServer::start(|_| Reply::Json(json!({}))), EventRecorder::default());
        let record = |event| recorder.record("a".parse().unwrap(), event, crate::clock::now());
        let backlog = async {
            for tenth in 0..=(backlog_seconds - 1) * 10 {
                recorder.defer(crate::clock::steady());
                if tenth == 0 {
                    record(Event::normal(InvolvedObject::Node, "Started", ""));
                } else if warning_at == Some(tenth / 10 + 1) && tenth % 10 == 5 {
                    record(pod_event("web", "BackOff", "again"));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let limiter = RequestLimiter::default();
        let _ = tokio::join!(backlog, timeout(Duration::from_secs(20), recorder.write(&server.api, &limiter)));
        let first = &server.requests("POST")[0];
        assert_eq!((&first.body["reason"], first.at.as_secs_f32().round() as u32), (&json!("Started"), sent_at));
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_is_retried_under_one_name_and_given_up_for_the_next() {
    let server = ScriptedServer::start(|request| match request.body["reason"].as_str() {
        Some("Unlucky") => Reply::Status(503, "down"),
        Some("Invalid") => Reply::Status(422, "bad"),
        _ => Reply::Json(json!({})),
    });
    record_for(&server, ["Unlucky", "Invalid", "Fine"].map(|reason| pod_event("web", reason, "")).into(), 120).await;
    let requests = server.requests("");
    assert!(requests[..12].iter().all(|request| request.body == requests[0].body));
    assert_eq!(requests[12..].iter().map(|request| &request.body["reason"]).collect::<Vec<_>>(), ["Invalid", "Fine"]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_raises_the_count_and_an_expired_event_is_created_again() {
    let done = || Reply::Json(json!({}));
    let server = ScriptedServer::replying([done(), done(), Reply::Status(404, "expired"), done()]);
    record_for(&server, vec![pod_event("web", "BackOff", "again"); 3], 1).await;
    let requests = server.requests("");
    let seen: Vec<_> =
        requests.iter().map(|request| (&request.line[..4], request.body["count"].as_u64().unwrap())).collect();
    assert_eq!(seen, [("POST", 1), ("PATC", 2), ("PATC", 3), ("POST", 3)]);
    assert!(requests[1].line.ends_with(requests[3].body["metadata"]["name"].as_str().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_drops_events_and_never_blocks() {
    let server = ScriptedServer::start(|_| Reply::Json(json!({})));
    record_for(&server, (0..1500).map(|index| pod_event(&format!("web-{index}"), "BackOff", "")).collect(), 1).await;
    assert_eq!(server.requests("").len(), 1000);
}
