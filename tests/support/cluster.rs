//! A real control plane, seen as its administrator.

use std::ffi::OsStr;
use std::ops::Deref;
use std::sync::OnceLock;

use nodeling::sandbox::{Builder, Sandbox};
use serde_json::{Value, json};

use super::process::{Outcome, Run};
use super::{eventually, unique};

pub const NODES: &str = "/api/v1/nodes";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub struct Cluster(Sandbox);

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Cluster {
    /// A cluster of the test's own.
    pub fn start(builder: Builder) -> Self {
        Self(builder.start().unwrap_or_else(|error| panic!("{error}")))
    }

    /// A cluster of the test's own, without the controller manager and the scheduler.
    pub fn bare() -> Self {
        Self::start(Sandbox::builder().controllers(false))
    }

    /// The whole control plane, for all tests that keep to their own names. It ends with the test program.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(Sandbox::builder()))
    }

    /// Any call. A PATCH is a JSON merge patch, and an answer that is not JSON comes back as a string.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        match self.request(method, path, kind, &body.map(Value::to_string).unwrap_or_default()) {
            Ok(reply) => (reply.status, serde_json::from_str(&reply.body).unwrap_or(Value::String(reply.body))),
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    #[track_caller]
    fn expect(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let (status, reply) = self.call(method, path, body);
        assert!(status < 300, "{method} {path}: {status} {reply}");
        reply
    }

    /// `Null` where there is no such object, so that indexing it never panics.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        match self.call("GET", path, None) {
            (200, object) => object,
            (404, _) => Value::Null,
            (status, reply) => panic!("GET {path}: {status} {reply}"),
        }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.expect("GET", path, None)["items"].take()).unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: Value) -> Value {
        self.expect("POST", collection, Some(&object))
    }

    /// A JSON merge patch: lists are replaced whole, and `null` removes a key.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.expect("PATCH", path, Some(&patch))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.expect("DELETE", path, None);
    }

    #[track_caller]
    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
        self.0.kubectl().args(args).outcome()
    }

    /// `kubectl apply` of this YAML or JSON, which must succeed.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.0.kubectl().args(["apply", "--validate=false", "-f", "-"]).input(manifest).outcome().exits(0);
    }

    /// A new namespace, ready for pods.
    pub fn namespace(&self) -> String {
        let name = unique("test");
        self.create("/api/v1/namespaces", json!({"metadata": {"name": name}}));
        let account = json!({"metadata": {"name": "default"}});
        let (status, reply) = self.call("POST", &format!("/api/v1/namespaces/{name}/serviceaccounts"), Some(&account));
        assert!(matches!(status, 201 | 409), "{reply}");
        name
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("{NODES}/{name}"))
    }

    #[track_caller]
    pub fn lease(&self, node: &str) -> Value {
        self.get(&format!("{LEASES}/{node}"))
    }

    /// Waits until the Node's condition has this status, and returns the condition.
    #[track_caller]
    pub fn wait_for_condition(&self, node: &str, kind: &str, status: &str) -> Value {
        eventually(&format!("{kind}={status} on {node}"), || {
            Some(condition(&self.node(node), kind)).filter(|condition| condition["status"] == status)
        })
    }

    /// Waits until the Lease exists and is then written once more, and returns it.
    #[track_caller]
    pub fn wait_for_renewal(&self, node: &str) -> Value {
        let other_than =
            |old: &Value| Some(self.lease(node)).filter(|new| !new.is_null() && new["spec"] != old["spec"]);
        let before = eventually(&format!("the Lease of {node}"), || other_than(&Value::Null));
        eventually(&format!("a renewal by {node}"), || other_than(&before))
    }
}

/// A Node's or a Pod's condition, or `Null`.
pub fn condition(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}
