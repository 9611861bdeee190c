//! Outages and stalls, against a scripted server with time paused.

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};

use nodeling_agent::apiserver::scripted::{Reply, Request, ScriptedServer};
use nodeling_agent::fleet_file::PoolBuilder;
use nodeling_agent::server::StatusSource;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;

const CREATE_NODE: &str = "POST /api/v1/nodes";
const DELETE_NODE: &str = "DELETE /api/v1/nodes";

type Fault = Box<dyn Fn(&Request) -> Option<Reply> + Send>;

/// Its watches never report anything, so the fleet knows only what it lists.
#[derive(Default)]
struct Store {
    nodes: BTreeMap<String, Value>,
    leases: HashSet<String>,
    watches: Vec<tokio::sync::mpsc::UnboundedSender<String>>,
    /// Answers in the store's place, unless it returns `None`.
    fault: Option<Fault>,
}

impl Store {
    fn reply(&mut self, request: &Request) -> Reply {
        if let Some(reply) = self.fault.as_ref().and_then(|fault| fault(request)) {
            return reply;
        }
        let (line, mut body) = (request.line.as_str(), request.body.clone());
        let name = body["metadata"]["name"].as_str().or(line.rsplit('/').next()).unwrap().to_owned();
        if line.contains("watch=true") {
            let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
            self.watches.push(sender);
            return Reply::Stream(receiver);
        } else if line.starts_with("GET /api/v1/nodes?") {
            return Reply::list("1", self.nodes.values().cloned().collect());
        } else if line.starts_with("GET /api/v1/pods?") {
            return Reply::list("1", json!([]));
        } else if line.starts_with("GET /version") {
            body = json!({"major": "1", "minor": "34", "gitVersion": "v1.34.0"});
        } else if line.contains("accessreviews") {
            body = json!({"status": {"allowed": true}});
        } else if line == CREATE_NODE {
            body["metadata"]["uid"] = json!(name);
            self.nodes.insert(name, body.clone());
        } else if line.starts_with("PATCH /api/v1/nodes/") {
            body = self.nodes[line.split('/').nth(4).unwrap()].clone();
        } else if line.starts_with(DELETE_NODE) {
            self.nodes.remove(&name);
        } else if line.starts_with("DELETE") {
            self.leases.remove(&name);
        } else if line.contains("/leases") {
            self.leases.insert(name);
        }
        Reply::Json(body)
    }
}

struct Cluster {
    server: ScriptedServer,
    store: Arc<Mutex<Store>>,
    reloads: RefCell<Vec<Pool>>,
    hangup: Notify,
    /// Pools are locked by name, across all the tests on this machine.
    suffix: u64,
}

impl Cluster {
    fn new() -> Self {
        let store = Arc::<Mutex<Store>>::default();
        let shared = store.clone();
        let server = ScriptedServer::start(move |request| shared.lock().unwrap().reply(request));
        Self { server, store, reloads: RefCell::default(), hangup: Notify::new(), suffix: fastrand::u64(..) }
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    /// How many Nodes and Leases there are.
    fn counts(&self) -> (usize, usize) {
        let store = self.store();
        (store.nodes.len(), store.leases.len())
    }

    /// Requests whose line starts with `start` get this reply.
    fn fail(&self, start: &'static str, reply: fn() -> Reply) {
        self.store().fault = Some(Box::new(move |request| request.line.starts_with(start).then(reply)));
    }

    fn heal(&self) {
        self.store().fault = None;
    }

    fn pools(&self, pools: &[(&str, usize)]) -> Vec<Pool> {
        let pool = |(prefix, count): &(&str, usize)| {
            let mut draft = PoolBuilder::default();
            draft.set_prefix(&format!("{prefix}{}", self.suffix)).and(draft.set_count(&count.to_string())).unwrap();
            draft.finish(&[], "test").unwrap()
        };
        pools.iter().map(pool).collect()
    }

    fn reload(&self, pools: &[(&str, usize)]) {
        self.reloads.replace(self.pools(pools));
        self.hangup.notify_one();
    }

    /// Runs a fleet while `running` does, and then stops it beside `stopping`. Returns its outcome and its removals.
    async fn run(
        &self,
        pools: &[(&str, usize)],
        keep: bool,
        running: impl AsyncFnOnce(&Fleet),
        stopping: impl Future<Output = ()>,
    ) -> (Result<()>, Vec<String>) {
        let (sender, printed) = mpsc::channel();
        let console = Console::start(move |line| sender.send(line.to_owned()).unwrap()).unwrap();
        let shard = "0/1".parse().unwrap();
        let options = Options {
            adoption: None,
            port: None,
            client_ca_file: None,
            shard,
            keep,
            allow_real_cluster: false,
            health: None,
            default_port: false,
        };
        let (fleet, mut removal) = (
            Fleet::new(&self.server.api, options, console, tokio::sync::mpsc::unbounded_channel().0),
            Removal::default(),
        );
        let next_pools = async || {
            self.hangup.notified().await;
            Ok(FleetConfig { pools: self.reloads.take(), ..Default::default() })
        };
        let life = async {
            tokio::select! {
                Err(error) = fleet.keep(FleetConfig { pools: self.pools(pools), ..Default::default() }, next_pools, &mut removal) => panic!("{error}"),
                () = running(&fleet) => {}
            }
            tokio::join!(biased; fleet.shut_down(removal, pending()), stopping).0
        };
        let outcome = LocalSet::new().run_until(life).await;
        drop(fleet);
        (outcome, printed.iter().filter(|line| line.starts_with("Removed")).collect())
    }
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[track_caller]
fn assert_fails_with(outcome: &Result<()>, text: &str) {
    assert!(matches!(outcome, Err(Error::Runtime(message)) if message.contains(text)), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_shrink_outlasts_an_outage_and_spares_the_nodes_that_are_wanted_again() {
    let cluster = Cluster::new();
    let running = async |fleet: &Fleet| {
        wait(5).await;
        cluster.fail("DELETE", || Reply::Disconnect);
        cluster.reload(&[("a", 10)]);
        wait(600).await;
        cluster.reload(&[("a", 20)]);
        wait(60).await;
        assert_eq!((cluster.counts(), fleet.locks.borrow().len()), ((80, 80), 2));
        cluster.heal();
        wait(10).await;
        assert_eq!((cluster.counts(), fleet.locks.borrow().len()), ((20, 20), 1));
    };
    let (outcome, printed) = cluster.run(&[("a", 50), ("b", 30)], false, running, async {}).await;
    assert_eq!((outcome, cluster.counts()), (Ok(()), (0, 0)));
    assert_eq!(printed, ["Removed 60 nodes.", "Removed 20 nodes."]);
}

#[tokio::test(start_paused = true)]
async fn stopping_during_a_shrink_finishes_it() {
    for (keep, left, line) in [(false, 0, "Removed 80 nodes."), (true, 10, "Removed 70 nodes.")] {
        let cluster = Cluster::new();
        let running = async |_: &Fleet| {
            wait(5).await;
            // Some Nodes are gone by the stop, and their Leases are not.
            cluster.fail("DELETE /apis/coordination", || Reply::Hang);
            cluster.reload(&[("a", 10)]);
            wait(1).await;
            assert_eq!(cluster.counts(), (56, 80));
            cluster.heal();
        };
        let (outcome, printed) = cluster.run(&[("a", 50), ("b", 30)], keep, running, async {}).await;
        assert_eq!((outcome, cluster.counts()), (Ok(()), (left, left)));
        assert_eq!(printed, [line]);
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_in_an_outage_fails_with_the_count() {
    let cluster = Cluster::new();
    let running = async |_: &Fleet| {
        wait(5).await;
        cluster.fail("DELETE", || Reply::Status(503, "away"));
        cluster.reload(&[("a", 10)]);
        wait(1).await;
        cluster.fail("", || Reply::Hang);
    };
    let (outcome, printed) = cluster.run(&[("a", 50)], false, running, async {}).await;
    assert_fails_with(&outcome, "; 50 nodes left (");
    assert!(printed.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_deleted_is_counted_and_keeps_no_other() {
    let refused: fn() -> Reply = || Reply::Status(403, "a webhook says no");
    let held: fn() -> Reply = || Reply::Json(json!({}));
    for (reply, cause) in [(refused, "a webhook says no"), (held, "a finalizer")] {
        let cluster = Cluster::new();
        let is_first = |request: &Request| request.line.starts_with(DELETE_NODE) && request.line.ends_with("-0");
        cluster.store().fault = Some(Box::new(move |request| is_first(request).then(reply)));
        let (outcome, printed) = cluster.run(&[("a", 50)], false, async |_| wait(5).await, async {}).await;
        assert_fails_with(&outcome, cause);
        assert_fails_with(&outcome, "; 1 node left (");
        assert_eq!((cluster.counts().0, printed.len()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_lands_after_the_stop_is_removed() {
    // Still in flight at the stop, or already failed.
    let replies: [fn() -> Reply; 2] = [|| Reply::Hang, || Reply::Status(504, "too slow")];
    for reply in replies {
        let cluster = Cluster::new();
        cluster.fail(CREATE_NODE, reply);
        let running = async |_: &Fleet| {
            wait(25).await;
            cluster.fail("GET", || Reply::Hang);
        };
        let stopping = async {
            wait(9).await;
            cluster.heal();
            // By now a list has come back empty.
            wait(4).await;
            for request in cluster.server.requests(CREATE_NODE) {
                cluster.store().reply(&request);
            }
            assert_eq!(cluster.counts().0, 10);
        };
        let (outcome, printed) = cluster.run(&[("a", 10)], false, running, stopping).await;
        assert_eq!((outcome, cluster.counts()), (Ok(()), (0, 0)));
        assert_eq!(printed, ["Removed 10 nodes."]);
    }
}

#[tokio::test(start_paused = true)]
async fn creations_that_a_stalled_server_never_answers_are_counted() {
    let cluster = Cluster::new();
    cluster.fail(CREATE_NODE, || Reply::Hang);
    let running = async |_: &Fleet| {
        wait(5).await;
        cluster.fail("", || Reply::Hang);
    };
    let (outcome, _) = cluster.run(&[("a", 10)], false, running, async {}).await;
    assert_fails_with(&outcome, "; up to 10 nodes left;");
}

#[tokio::test(start_paused = true)]
async fn it_is_not_ready_while_leases_are_expired() {
    let cluster = Cluster::new();
    let running = async |fleet: &Fleet| {
        wait(1).await;
        cluster.fail("PUT", || Reply::Status(401, "Unauthorized"));
        wait(38).await;
        assert_eq!(fleet.readiness(), Ok(()));
        wait(2).await;
        assert_eq!(fleet.readiness(), Err("3 nodes with an expired Lease".to_owned()));
        let mut silent = cluster.store().nodes.values().next().unwrap().clone();
        silent["metadata"]["annotations"]["nodeling/fault"] = json!("silence");
        let silent: nodeling_model::node::Node = serde_json::from_value(silent).unwrap();
        let agent = fleet.nodes.borrow()[silent.metadata.name.as_str()].agent.clone();
        agent.apply_node(silent, true);
        assert_eq!(fleet.readiness(), Err("2 nodes with an expired Lease".to_owned()));
        cluster.heal();
        wait(5).await;
        assert_eq!(fleet.readiness(), Ok(()));
    };
    assert_eq!(cluster.run(&[("a", 3)], false, running, async {}).await.0, Ok(()));
}
