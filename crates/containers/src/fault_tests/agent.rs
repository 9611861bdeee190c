//! The pod manager on the real workers, with a map in place of the API server.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use nodeling_agent::clock;
use nodeling_agent::pods::{NodeContext, PodManager, PodWrite, WriteKind, WriteOutcome};
use nodeling_model::fit::NodeInfo;
use nodeling_model::names::Labels;
use nodeling_model::policy::RuntimeKind;
use serde_json::{Value, json};

use crate::scripted_runtime::{PATIENCE, ScriptedRuntime, eventually};
use crate::{Containers, CriRuntime};

const HOST_IPS: &[IpAddr] = &[IpAddr::V4(Ipv4Addr::LOCALHOST)];

pub struct Node {
    pub runtime: ScriptedRuntime,
    /// By name, which is the UID too.
    pub pods: BTreeMap<String, Value>,
    /// The pods that were ready, and then were not.
    pub became_unready: Vec<String>,
    agent: Option<(Containers, PodManager<CriRuntime>)>,
    events: Vec<String>,
    version: u64,
}

impl Node {
    pub async fn start() -> Self {
        Self::on(ScriptedRuntime::start()).await
    }

    pub async fn on(runtime: ScriptedRuntime) -> Self {
        runtime.state().images.insert("present:1".to_owned());
        let mut node = Self {
            runtime,
            pods: BTreeMap::new(),
            became_unready: Vec::new(),
            agent: None,
            events: Vec::new(),
            version: 0,
        };
        node.start_agent().await;
        node.list_pods();
        // So that a fault meets the pod's call, and not the first search for orphans or unused images.
        eventually("the first relist", || node.runtime.calls("ListContainers") > 2).await;
        node
    }

    /// It knows of no pod until [`Self::list_pods`].
    pub async fn start_agent(&mut self) {
        let containers = Containers::connect(self.runtime.settings.clone()).await.unwrap();
        containers.dependencies().cluster.assume_no_services();
        let manager = PodManager::new(containers.start(), RuntimeKind::Cri);
        self.agent = Some((containers, manager));
    }

    /// Every task ends wherever it is, as in a process that is killed.
    pub async fn kill_agent(&mut self) {
        let status = self.agent.take().unwrap().0.status();
        eventually("the containers' thread to end", || status.has_changed().is_err()).await;
    }

    pub fn list_pods(&mut self) {
        self.manager().begin_list();
        for name in self.pods.keys().cloned().collect::<Vec<_>>() {
            self.announce(&name);
        }
        self.manager().end_list(|_| true);
    }

    /// A pod with one container, `main`. As in the API server, the tag `latest` makes its pull policy `Always`.
    pub fn create(&mut self, name: &str, image: &str) {
        self.define(name, image);
        self.patch(name, &json!({}));
    }

    /// The agent hears of it with the first patch.
    pub fn define(&mut self, name: &str, image: &str) {
        let policy = if image.ends_with(":latest") { "Always" } else { "IfNotPresent" };
        let container = json!({"name": "main", "image": image, "imagePullPolicy": policy});
        let spec = json!({"containers": [container], "restartPolicy": "Always", "dnsPolicy": "Default",
            "enableServiceLinks": false, "terminationGracePeriodSeconds": 30});
        let metadata = json!({"name": name, "namespace": "default", "uid": name});
        self.pods.insert(name.to_owned(), json!({"metadata": metadata, "spec": spec}));
    }

    pub async fn run(&mut self, name: &str) {
        self.create(name, "present:1");
        self.until_ready(name).await;
    }

    pub fn patch(&mut self, name: &str, patch: &Value) {
        self.store(name, patch);
        self.announce(name);
    }

    pub fn delete(&mut self, name: &str) {
        let metadata = json!({"deletionTimestamp": clock::now().wall, "deletionGracePeriodSeconds": 30});
        self.patch(name, &json!({"metadata": metadata}));
    }

    pub fn force_delete(&mut self, name: &str) {
        self.pods.remove(name);
        self.manager().delete(name);
    }

    pub fn container(&self, name: &str) -> &Value {
        &self.pods[name]["status"]["containerStatuses"][0]
    }

    pub fn is_ready(&self, name: &str) -> bool {
        self.container(name)["ready"] == true
    }

    pub fn has_event(&self, reason: &str) -> bool {
        self.events.iter().any(|event| event.starts_with(reason))
    }

    /// Whether the runtime or the disk holds anything of the pod.
    pub fn holds(&self, name: &str) -> bool {
        let in_runtime = self.runtime.state().sandboxes.values().any(|it| it.metadata.as_ref().unwrap().uid == name);
        let settings = &self.runtime.settings;
        in_runtime
            || settings.root_dir.join("pods").join(name).exists()
            || settings.pod_logs_dir.join(format!("default_{name}_{name}")).exists()
    }

    pub async fn until_ready(&mut self, name: &str) {
        self.until(&format!("{name} to be ready"), |node| node.is_ready(name)).await;
    }

    /// Runs the agent meanwhile.
    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.sync();
            if holds(self) {
                return;
            }
            assert!(Instant::now() < deadline, "waited in vain for {what}: {:#?}\n{}", self.events, json!(self.pods));
            let changed = poll_fn(|context| self.manager().poll_runtime(context));
            let _ = tokio::time::timeout(Duration::from_millis(20), changed).await;
        }
    }

    fn manager(&mut self) -> &mut PodManager<CriRuntime> {
        &mut self.agent.as_mut().unwrap().1
    }

    fn store(&mut self, name: &str, patch: &Value) {
        let was_ready = self.is_ready(name);
        self.version += 1;
        let pod = self.pods.get_mut(name).unwrap();
        merge(pod, patch);
        pod["metadata"]["resourceVersion"] = self.version.to_string().into();
        if was_ready && !self.is_ready(name) {
            self.became_unready.push(name.to_owned());
        }
    }

    fn announce(&mut self, name: &str) {
        let pod = serde_json::from_str(&self.pods[name].to_string()).unwrap();
        self.manager().apply(&pod, Default::default(), clock::now());
    }

    fn sync(&mut self) {
        let (labels, allocatable) = (Labels::new(), serde_json::from_str(r#"{"pods": "110", "cpu": "4"}"#).unwrap());
        let node = NodeContext {
            info: Some(NodeInfo {
                name: "node",
                labels: &labels,
                taints: &[],
                allocatable: &allocatable,
                pressures: &[],
            }),
            pod_cidrs: &[],
            host_ips: HOST_IPS,
            thresholds_met: &[],
            max_pod_grace: Duration::ZERO,
            shutting_down: false,
        };
        self.manager().sync(&node, clock::now());
        let events = self.manager().take_events();
        self.events.extend(events.iter().map(|event| format!("{}: {}", event.reason, event.message)));
        while let Some(PodWrite { name, kind, .. }) = self.manager().next_write(HOST_IPS, clock::now()) {
            if let WriteKind::Status(patch) = kind {
                self.store(&name, &patch);
                let resource_version = self.version.to_string();
                self.manager().write_finished(&WriteOutcome::Patched { resource_version });
                self.announce(&name);
            } else {
                self.manager().write_finished(&WriteOutcome::Deleted);
                self.force_delete(&name);
            }
        }
    }
}

/// Enough of a strategic merge for a pod's status, in which conditions are merged by type.
fn merge(stored: &mut Value, patch: &Value) {
    match patch {
        Value::Object(patch) => {
            if !stored.is_object() {
                *stored = json!({});
            }
            patch.iter().for_each(|(key, value)| merge(&mut stored[key], value));
            stored.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        Value::Array(patch) => {
            let mut items = stored.as_array().cloned().unwrap_or_default();
            let replaces = patch.iter().any(|item| item["$patch"] == "replace");
            let is_deleted =
                |kind: &Value| patch.iter().any(|item| item["$patch"] == "delete" && item["type"] == *kind);
            items.retain(|item| !replaces && item["type"].is_string() && !is_deleted(&item["type"]));
            for item in patch.iter().filter(|item| item.get("$patch").is_none()) {
                let known = items.iter().position(|known| item["type"].is_string() && known["type"] == item["type"]);
                let index = known.unwrap_or(items.len());
                items.resize(items.len().max(index + 1), Value::Null);
                merge(&mut items[index], item);
            }
            *stored = items.into();
        }
        value => *stored = value.clone(),
    }
}
