//! The pod manager on the simulated runtime, against a store that merges patches as the API server does.

mod changes;
mod eviction;
mod life;

use std::collections::BTreeMap;

use ipnet::IpNet;
use nodeling_agent::pods::{NodeContext, PodCounts, PodManager, PodWrite, WriteKind, WriteOutcome};
use nodeling_model::event::InvolvedObject;
use nodeling_model::fit::NodeInfo;
use nodeling_model::names::Labels;
use nodeling_model::policy::RuntimeKind;
use nodeling_model::pressure::ThresholdMet;
use nodeling_model::quantity::Quantity;
use nodeling_model::signal::Signal;
use serde_json::{Value, json};

use super::*;

const HOST_IPS: &[IpAddr] = &[IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, 9))];

fn manager(kind: RuntimeKind) -> PodManager<SimulatedRuntime> {
    let mut manager = PodManager::new(SimulatedRuntime::default(), kind);
    manager.end_list(|_| true);
    manager
}

struct Bench {
    pods: PodManager<SimulatedRuntime>,
    version: u64,
    has_node: bool,
    stored: BTreeMap<String, Value>,
    labels: Labels,
    cidrs: Vec<IpNet>,
    thresholds_met: Vec<ThresholdMet>,
    shutting_down: bool,
    now: f64,
    wake: Option<Duration>,
    writes: usize,
    events: Vec<Event>,
}

impl Bench {
    fn new(runtime: RuntimeKind) -> Self {
        Self {
            pods: manager(runtime),
            version: 0,
            has_node: true,
            stored: BTreeMap::new(),
            labels: Labels::new(),
            cidrs: vec!["10.0.0.0/24".parse().unwrap()],
            thresholds_met: Vec::new(),
            shutting_down: false,
            now: 0.0,
            wake: None,
            writes: 0,
            events: Vec::new(),
        }
    }

    fn simulated() -> Self {
        Self::new(RuntimeKind::Simulated)
    }

    /// Creates a pod, or merges more into it.
    fn put(&mut self, name: &str, yaml: &str) {
        let plain = json!({"metadata": {"name": name, "uid": name}, "spec": {"containers": [{"name": "app"}]}});
        merge(self.stored.entry(name.to_owned()).or_insert(plain), &serde_saphyr::from_str(yaml).unwrap());
        self.touch(name);
        self.watch(name);
    }

    /// Stores a new version of the pod, and returns its resource version.
    fn touch(&mut self, name: &str) -> String {
        self.version += 1;
        self.stored.get_mut(name).unwrap()["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.version.to_string()
    }

    fn watch(&mut self, name: &str) {
        self.pods.apply(
            &serde_json::from_value(self.stored[name].clone()).unwrap(),
            Default::default(),
            Moment::at(self.now),
        );
    }

    /// Moves the pods on until nothing is due, and writes nothing.
    fn sync(&mut self) {
        let allocatable = serde_json::from_str(r#"{"cpu": "4", "memory": "8Gi", "pods": "110"}"#).unwrap();
        let info =
            NodeInfo { name: "node", labels: &self.labels, taints: &[], allocatable: &allocatable, pressures: &[] };
        let node = NodeContext {
            info: self.has_node.then_some(info),
            pod_cidrs: &self.cidrs,
            host_ips: HOST_IPS,
            thresholds_met: &self.thresholds_met,
            max_pod_grace: Duration::from_secs(20),
            shutting_down: self.shutting_down,
        };
        for _ in 0..100 {
            self.wake = self.pods.sync(&node, Moment::at(self.now));
            self.events.extend(self.pods.take_events());
            if self.wake.is_none_or(|wake| wake > Moment::at(self.now).steady) {
                return;
            }
        }
        panic!("the pods never come to rest");
    }

    fn next_write(&mut self) -> Option<PodWrite> {
        self.sync();
        self.pods.next_write(HOST_IPS, Moment::at(self.now))
    }

    /// Moves the clock and does everything that is due.
    fn at(&mut self, seconds: f64) -> &mut Self {
        self.now = seconds;
        for _ in 0..1000 {
            let Some(write) = self.next_write() else { return self };
            self.apply(write);
        }
        panic!("the writes never end");
    }

    fn apply(&mut self, PodWrite { name, kind, .. }: PodWrite) {
        self.writes += 1;
        match kind {
            WriteKind::Status(patch) => {
                assert_eq!(patch["metadata"]["uid"], name);
                merge(self.stored.get_mut(&name).unwrap(), &patch);
                let resource_version = self.touch(&name);
                self.pods.write_finished(&WriteOutcome::Patched { resource_version });
                self.watch(&name);
            }
            WriteKind::Delete { uid } => {
                assert_eq!(uid, name);
                assert!(["Succeeded", "Failed"].contains(&self.text(&name, "/phase")));
                self.stored.remove(&name);
                self.pods.write_finished(&WriteOutcome::Deleted);
                self.pods.delete(&name);
            }
        }
    }

    fn restart(&mut self) {
        self.pods = manager(RuntimeKind::Simulated);
        self.stored.clone().keys().for_each(|name| self.watch(name));
    }

    fn status(&self, name: &str, pointer: &str) -> &Value {
        self.stored[name]["status"].pointer(pointer).unwrap_or(&Value::Null)
    }

    fn text(&self, name: &str, pointer: &str) -> &str {
        self.status(name, pointer).as_str().unwrap_or("")
    }

    fn condition(&self, name: &str, kind: &str) -> &Value {
        self.status(name, "/conditions").as_array().unwrap().iter().find(|one| one["type"] == kind).unwrap()
    }

    fn with_reason(&self, reason: &str) -> Vec<&str> {
        self.stored.keys().map(String::as_str).filter(|name| self.text(name, "/reason") == reason).collect()
    }

    fn reasons(&self) -> Vec<&str> {
        self.events.iter().map(|event| event.reason.as_str()).collect()
    }

    fn meet_threshold(&mut self, signal: Signal, hard: bool) {
        self.thresholds_met =
            vec![ThresholdMet { signal, hard, threshold: Quantity::bytes(100 << 20), available: 1 << 20 }];
    }
}

fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        *target = patch.clone();
        target.as_array_mut().into_iter().for_each(|list| list.retain(|item| item.get("$patch").is_none()));
        return;
    };
    if target.is_null() {
        *target = json!({});
    }
    for (key, value) in fields {
        match (key.as_str(), target[key].as_array_mut()) {
            ("conditions", Some(conditions)) => {
                for condition in value.as_array().unwrap() {
                    let mut merged = conditions
                        .iter()
                        .position(|old| old["type"] == condition["type"])
                        .map_or(json!({}), |at| conditions.remove(at));
                    merge(&mut merged, condition);
                    conditions.push(merged);
                }
            }
            ("conditions", None) => {
                target[key] = json!([]);
                merge(target, &json!({"conditions": value}));
            }
            _ if value.is_null() => drop(target.as_object_mut().unwrap().remove(key)),
            _ => merge(&mut target[key], value),
        }
    }
}

const DELETED: &str = "metadata: {deletionTimestamp: '2027-01-01T00:00:00Z', deletionGracePeriodSeconds: 30}";

fn asking(requests: &str, more: &str, annotations: &str) -> String {
    format!(
        "{{metadata: {{annotations: {{{annotations}}}}}, \
         spec: {{containers: [{{name: app, resources: {{requests: {{{requests}}}}}}}], {more}}}}}"
    )
}
