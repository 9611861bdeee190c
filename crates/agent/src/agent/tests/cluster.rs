//! An agent beside a scripted server that stores one Node, and that a test can make fail.

use std::sync::{Arc, Mutex};

use nodeling_model::policy::{NodePolicy, RuntimeKind};
use nodeling_model::signal::{Sample, Signal, SignalLevel};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::runtime::QueueingRuntime;
use crate::agent::{Agent, AgentContext, HOST_REQUEST_TIMEOUT};
use crate::apiserver::scripted::{Reply, Request, ScriptedServer};
use crate::node::{NodeConfig, NodeKind};
use crate::server::HeartbeatMetrics;

pub const CREATE_NODE: &str = "POST /api/v1/nodes";
pub const PATCH_NODE: &str = "PATCH /api/v1/nodes/a/status";
pub const RENEW: &str = "PUT /apis/coordination";
pub const PATCH_POD: &str = "PATCH /api/v1/namespaces/shop/pods/web/status";

type Fault = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

#[derive(Default)]
struct Store {
    version: u64,
    node: Option<Value>,
    lease: Option<Value>,
    watches: Vec<(String, mpsc::UnboundedSender<String>)>,
    fault: Option<Fault>,
}

impl Store {
    fn stamp(&mut self, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["uid"] = json!("u");
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        object
    }

    fn reply(&mut self, request: &Request) -> Reply {
        if let Some(reply) = self.fault.as_mut().and_then(|fault| fault(request)) {
            return reply;
        }
        let (line, body) = (request.line.as_str(), request.body.clone());
        if line.contains("watch=true") {
            let (sender, receiver) = mpsc::unbounded_channel();
            self.watches.push((line.to_owned(), sender));
            Reply::Stream(receiver)
        } else if line.starts_with("GET /api/v1/nodes?") {
            Reply::list("1", self.node.iter().cloned().collect())
        } else if line.starts_with("GET /api/v1/pods?") {
            Reply::list("1", json!([]))
        } else if line.starts_with("GET /apis/coordination") {
            self.lease.clone().map_or(Reply::Status(404, "no Lease"), Reply::Json)
        } else if line.contains("/leases") {
            let lease = self.stamp(body);
            Reply::Json(self.lease.insert(lease).clone())
        } else if line == CREATE_NODE {
            let node = self.stamp(body);
            Reply::Json(self.node.insert(node).clone())
        } else if line == PATCH_NODE {
            let mut node = self.node.clone().unwrap();
            node["status"]["conditions"] = body["status"]["conditions"].clone();
            let node = self.stamp(node);
            Reply::Json(self.node.insert(node).clone())
        } else {
            Reply::Json(self.stamp(body))
        }
    }
}

pub struct Cluster {
    pub server: ScriptedServer,
    pub agent: Agent<QueueingRuntime>,
    pub runtime: QueueingRuntime,
    store: Arc<Mutex<Store>>,
}

impl Cluster {
    pub fn new() -> Self {
        Self::of_kind(NodeKind::Host, None)
    }

    /// With the objects that an `earlier` agent left, if there was one.
    pub fn of_kind(kind: NodeKind, earlier: Option<&Self>) -> Self {
        let store = earlier.map(|earlier| earlier.store.clone()).unwrap_or_default();
        let shared = store.clone();
        let server = ScriptedServer::start(move |request| shared.lock().unwrap().reply(request));
        let policy = NodePolicy { runtime: RuntimeKind::Simulated, ..NodePolicy::default() };
        let sample = Sample::from([(Signal::Memory, Ok(SignalLevel { available: 1 << 29, capacity: 1 << 30 }))]);
        let runtime = QueueingRuntime::default();
        let agent = Agent::new(NodeConfig::for_test(kind, policy), sample, runtime.clone());
        Self { server, agent, runtime, store }
    }

    /// Runs the agent, wired up as the daemon does it, for as long as the test runs.
    pub async fn run(&self, test: impl Future<Output = ()>) {
        let api = self.server.api.within(HOST_REQUEST_TIMEOUT);
        let context = AgentContext::new(api.clone(), "me".to_owned(), HeartbeatMetrics::default());
        tokio::select! {
            () = test => {}
            conflict = self.agent.run(&context) => panic!("{conflict:?}"),
            never = self.agent.watch::<nodeling_model::pod::Pod>(&api, &|_| ()) => match never {},
            never = context.write_events() => match never {},
        }
    }

    /// The fault answers in the store's place, unless it returns `None`.
    pub fn inject(&self, fault: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        self.store.lock().unwrap().fault = Some(Box::new(fault));
    }

    pub fn heal(&self) {
        self.store.lock().unwrap().fault = None;
    }

    pub fn cut_watches(&self) {
        self.store.lock().unwrap().watches.clear();
    }

    /// Stores a new version of the object, and sends it to the latest watch of `nodes` or `pods`.
    pub fn send(&self, collection: &str, kind: &str, object: Value) {
        let mut store = self.store.lock().unwrap();
        let object = store.stamp(object);
        let (_, watch) = store.watches.iter().rfind(|(line, _)| line.contains(&format!("/{collection}?"))).unwrap();
        watch.send(format!("{}\n", json!({"type": kind, "object": object}))).unwrap();
    }

    /// As the node controller does when the Lease has expired.
    pub fn mark_unknown(&self) {
        let mut node = self.store.lock().unwrap().node.clone().unwrap();
        node["status"]["conditions"][3]["status"] = json!("Unknown");
        self.send("nodes", "MODIFIED", node);
    }

    pub fn count(&self, start: &str) -> usize {
        self.server.requests(start).len()
    }
}
