//! The loops against a scripted API server, with time paused so that deadlines are exact.

mod cluster;
mod runtime;

use std::time::Duration;

use nodeling_model::lifecycle::{ContainerState, ObservedContainer, PodAction, SandboxState, Termination};
use nodeling_model::signal::Signal;
use serde_json::{Value, json};

use self::cluster::{CREATE_NODE, Cluster, PATCH_NODE, PATCH_POD, RENEW};
use crate::apiserver::scripted::Reply;
use crate::node::{NodeKind, NodeReadiness};

async fn sleep(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_node_renews_every_ten_seconds_and_reports_every_five_minutes() {
    let cluster = Cluster::new();
    cluster.run(sleep(601.0)).await;
    let renewals = cluster.server.requests(RENEW);
    assert!(renewals.len() >= 57);
    assert!(renewals.windows(2).all(|pair| (10_000..=10_402).contains(&(pair[1].at - pair[0].at).as_millis())));
    let reports: Vec<u64> = cluster.server.requests(PATCH_NODE).iter().map(|report| report.at.as_secs()).collect();
    assert_eq!((cluster.count(CREATE_NODE), reports), (1, vec![300, 600]));
    assert_eq!(cluster.agent.readiness(), NodeReadiness::Ready);
}

#[tokio::test(start_paused = true)]
async fn the_node_is_healthy_within_ten_seconds_of_any_outage() {
    let faults: [fn() -> Reply; 6] = [
        || Reply::Disconnect,
        || Reply::Hang,
        || Reply::RetryAfter(429, 3600),
        || Reply::Status(409, "conflict"),
        || Reply::Status(500, "etcd"),
        || Reply::RetryAfter(503, 1),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        for (begins, lasts) in [(0.0, 30.0), (5.0, 63.0), (5.0, 600.0)] {
            let cluster = Cluster::new();
            let test = async {
                if begins > 0.0 {
                    sleep(begins).await;
                }
                cluster.inject(move |_| Some(fault()));
                cluster.cut_watches();
                let before = cluster.count("");
                sleep(lasts).await;
                assert!(((cluster.count("") - before) as f64) < 25.0 + 2.0 * lasts, "fault {index} is hammered");
                assert!(!cluster.agent.is_stalled() && cluster.agent.readiness() != NodeReadiness::Ready);
                cluster.heal();
                sleep(10.0).await;
                assert_eq!(cluster.agent.readiness(), NodeReadiness::Ready, "fault {index} for {lasts} s");
                let reports = cluster.count(PATCH_NODE);
                cluster.mark_unknown();
                sleep(0.1).await;
                assert_eq!(cluster.count(PATCH_NODE), reports + 1, "the watch is back after fault {index}");
            };
            cluster.run(test).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_replaced_before_the_lease_is_25_seconds_old() {
    let cluster = Cluster::new();
    let test = async {
        sleep(11.0).await;
        cluster.inject(|request| (request.connection == 0).then_some(Reply::Hang));
        sleep(30.0).await;
    };
    cluster.run(test).await;
    let renewals = cluster.server.requests(RENEW);
    let renewed = renewals.iter().find(|request| request.connection > 0).unwrap();
    assert!(renewed.at - renewals[0].at < Duration::from_secs(18), "{renewals:#?}");
    let watches = cluster.server.requests("GET /api/v1/nodes?");
    assert!(watches.iter().any(|watch| watch.connection > 0 && watch.at <= renewed.at), "the watch moves with it");
}

#[tokio::test(start_paused = true)]
async fn a_conflict_on_the_lease_is_followed_by_a_read_and_one_more_write() {
    let cluster = Cluster::new();
    let mut conflicts = 0..1;
    cluster.inject(move |request| {
        (request.line.starts_with(RENEW) && conflicts.next().is_some()).then_some(Reply::Status(409, "changed"))
    });
    cluster.run(sleep(12.0)).await;
    let requests = cluster.server.requests("");
    let methods = requests.iter().filter(|request| request.line.contains("/leases")).map(|request| &request.line[..3]);
    assert_eq!(methods.collect::<Vec<_>>(), ["POS", "PUT", "GET", "PUT"]);
}

#[tokio::test(start_paused = true)]
async fn hanging_status_writes_and_events_do_not_delay_the_lease() {
    let cluster = Cluster::new();
    let test = async {
        sleep(1.0).await;
        cluster.inject(|request| {
            (!request.line.contains("/leases") && !request.line.starts_with("GET")).then_some(Reply::Hang)
        });
        cluster.mark_unknown();
        cluster.send("pods", "ADDED", pod());
        sleep(104.0).await;
    };
    cluster.run(test).await;
    assert!(cluster.count(PATCH_NODE) > 1 && cluster.count(PATCH_POD) > 1);
    assert_eq!(cluster.count(RENEW), 10);
}

fn pod() -> Value {
    json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": {"containers": [{"name": "app"}]}})
}

fn container(state: ContainerState, restart_count: u32) -> ObservedContainer {
    ObservedContainer { state, restart_count, ..ObservedContainer::default() }
}

fn running(restart_count: u32) -> ObservedContainer {
    let started_at = jiff::Timestamp::UNIX_EPOCH;
    container(ContainerState::Running { started_at, started: true, ready: true, kill_at: None }, restart_count)
}

fn exited(exit_code: i32) -> ObservedContainer {
    let at = jiff::Timestamp::UNIX_EPOCH;
    container(ContainerState::Exited(Termination { started_at: at, finished_at: at, exit_code, oom_killed: false }), 0)
}

async fn start_pod(cluster: &Cluster) {
    sleep(1.0).await;
    cluster.send("pods", "ADDED", pod());
    sleep(0.1).await;
    assert_eq!(cluster.runtime.last_action(), Some(PodAction::CreateSandbox));
    cluster.runtime.report(SandboxState::Ready, running(0));
    sleep(0.1).await;
}

#[tokio::test(start_paused = true)]
async fn a_crashed_container_is_restarted_during_an_outage_and_reported_after_it() {
    let cluster = Cluster::new();
    let test = async {
        start_pod(&cluster).await;
        cluster.inject(|_| Some(Reply::Hang));
        sleep(60.0).await;
        cluster.runtime.report(SandboxState::Ready, exited(1));
        sleep(0.01).await;
        let restart = PodAction::StartContainer { index: 0, restart_count: 1, crash_count: 1 };
        assert_eq!(cluster.runtime.last_action(), Some(restart));
        cluster.runtime.report(SandboxState::Ready, running(1));
        cluster.heal();
        sleep(10.0).await;
    };
    cluster.run(test).await;
    let last = cluster.server.requests(PATCH_POD).pop().unwrap().body;
    assert_eq!(last["status"]["containerStatuses"][0]["restartCount"], 1);
    assert_eq!(cluster.runtime.0.borrow().removed, 0, "neither the outage nor the agent's end removes a pod");
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_deleted_only_after_its_sandbox_has_stopped_and_its_status_says_so() {
    let cluster = Cluster::new();
    let test = async {
        start_pod(&cluster).await;
        let mut deleted = pod();
        deleted["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z");
        cluster.send("pods", "MODIFIED", deleted);
        sleep(1.0).await;
        assert!(matches!(cluster.runtime.last_action(), Some(PodAction::StopContainer { index: 0, .. })));
        cluster.runtime.report(SandboxState::Ready, exited(0));
        sleep(100.0).await;
        assert_eq!((cluster.runtime.last_action(), cluster.count("DELETE")), (Some(PodAction::StopSandbox), 0));
        cluster.runtime.report(SandboxState::Stopped, exited(0));
        sleep(0.1).await;
    };
    cluster.run(test).await;
    let mut requests = cluster.server.requests("");
    // A renewal can fall at any time.
    requests.retain(|request| !request.line.starts_with(RENEW));
    let [.., status, delete] = &requests[..] else { panic!() };
    assert_eq!(
        (&status.body["status"]["phase"], &delete.body["preconditions"]["uid"]),
        (&json!("Succeeded"), &json!("u"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_came_while_the_agent_was_down_starts_though_the_node_needs_no_write() {
    let first = Cluster::of_kind(NodeKind::Simulated, None);
    first.run(sleep(1.0)).await;
    first.inject(|request| request.line.contains("/pods?").then(|| Reply::list("1", json!([pod()]))));
    // The loops are polled in a random order.
    for _ in 0..20 {
        let restarted = Cluster::of_kind(NodeKind::Simulated, Some(&first));
        restarted.run(sleep(0.1)).await;
        assert_eq!((restarted.runtime.last_action(), restarted.count(PATCH_NODE)), (Some(PodAction::CreateSandbox), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_pod_or_node_is_not_taken_for_deleted() {
    let cluster = Cluster::new();
    let test = async {
        start_pod(&cluster).await;
        cluster.inject(|request| {
            let unreadable = json!({"metadata": {"name": "a", "uid": "u"}, "status": {"conditions": 1}});
            request.line.contains("limit=").then(|| Reply::list("9", json!([unreadable])))
        });
        let lists = cluster.count("GET /api/v1/");
        for collection in ["pods", "nodes"] {
            cluster.send(collection, "ERROR", json!({"code": 410, "message": "too old"}));
        }
        sleep(5.0).await;
        assert_eq!(cluster.count("GET /api/v1/"), lists + 4, "each is listed and watched again");
    };
    cluster.run(test).await;
    assert_eq!((cluster.runtime.0.borrow().removed, cluster.agent.readiness()), (0, NodeReadiness::Ready));
}

#[tokio::test(start_paused = true)]
async fn a_status_patch_never_reaches_a_pod_that_is_being_force_deleted() {
    let cluster = Cluster::new();
    let test = async {
        start_pod(&cluster).await;
        // The deletion has begun at the server, and the watch has not shown it yet.
        cluster.inject(|request| request.line.starts_with(PATCH_POD).then_some(Reply::Status(409, "modified")));
        let before = cluster.count(PATCH_POD);
        cluster.runtime.report(SandboxState::Ready, running(1));
        sleep(5.0).await;
        let mut deleted = pod();
        deleted["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z");
        deleted["metadata"]["deletionGracePeriodSeconds"] = json!(0);
        cluster.send("pods", "MODIFIED", deleted);
        sleep(1.0).await;
        cluster.runtime.report(SandboxState::Stopped, exited(137));
        sleep(0.9).await;
        assert_eq!(cluster.count("DELETE"), 0, "the deletion has time to finish by itself");
        sleep(0.2).await;
        assert_eq!((cluster.count(PATCH_POD), cluster.count("DELETE")), (before + 1, 1));
    };
    cluster.run(test).await;
    assert!(
        cluster.server.requests(PATCH_POD).iter().all(|patch| patch.body["metadata"]["resourceVersion"].is_string())
    );
}

#[tokio::test(start_paused = true)]
async fn real_pods_usage_is_not_taken_from_the_hosts_readings_a_second_time() {
    let cluster = Cluster::new();
    cluster.runtime.0.borrow_mut().usage.memory = 1 << 28;
    cluster.run(start_pod(&cluster)).await;
    let available = |signal| cluster.agent.sample()[&signal].clone().unwrap().available;
    assert_eq!((available(Signal::Memory), available(Signal::AllocatableMemory)), (1 << 29, 3 << 28));
}
