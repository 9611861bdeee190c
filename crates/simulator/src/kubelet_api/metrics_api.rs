//! `metrics.k8s.io`, which `kubectl top` and HPAs read. The API server checks the user's rights before it asks here.

use std::collections::HashMap;

use http::{StatusCode, Uri};
use jiff::Timestamp;
use nodeling_agent::apiserver::{Api, Selector, path};
use nodeling_agent::clock;
use nodeling_agent::kubelet_api::{Failure, Query};
use nodeling_model::node::Node;
use nodeling_model::quantity::Quantity;
use serde_json::{Value, json};

use super::directory::Directory;
use super::usage::{PodUsage, add, passed_on};

pub const GROUP: &str = "metrics.k8s.io";
pub const VERSION: &str = "v1beta1";
const API_VERSION: &str = "metrics.k8s.io/v1beta1";
/// An HPA ignores a pod that turned ready within the window, and these values are exact at once.
const WINDOW: &str = "1s";

pub async fn answer(api: &Api, directory: &Directory, uri: &Uri) -> Result<String, Failure> {
    let segments: Vec<&str> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let ["apis", GROUP, VERSION, rest @ ..] = &segments[..] else { return Err(Failure::not_found()) };
    let (resource, namespace, name) = match rest {
        [] => return Ok(discovery().to_string()),
        [resource @ ("nodes" | "pods")] => (*resource, None, None),
        ["nodes", name] => ("nodes", None, Some(*name)),
        ["namespaces", namespace, "pods"] => ("pods", Some(*namespace), None),
        ["namespaces", namespace, "pods", name] => ("pods", Some(*namespace), Some(*name)),
        _ => return Err(Failure::not_found()),
    };
    let query = Query(uri.query().unwrap_or_default());
    if query.is("watch", "true") {
        return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "metrics cannot be watched"));
    }
    let [labels, fields] = ["labelSelector", "fieldSelector"].map(|name| query.all(name).next().unwrap_or_default());
    let selector = Selector { labels, fields: name.map_or(fields, |name| format!("metadata.name={name}")) };
    let source = Source { api, directory, now: clock::now().wall_seconds() };
    let (kind, mut items) = match resource {
        "nodes" => ("NodeMetrics", source.nodes(&selector).await?),
        _ => ("PodMetrics", source.pods(namespace, &selector).await?),
    };
    let Some(name) = name else {
        let items = items.join(",");
        return Ok(format!(
            r#"{{"kind":"{kind}List","apiVersion":"{API_VERSION}","metadata":{{}},"items":[{items}]}}"#
        ));
    };
    items.pop().ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, format!("{resource}.{GROUP} {name:?} not found")))
}

fn discovery() -> Value {
    let resources = [("nodes", "NodeMetrics", false), ("pods", "PodMetrics", true)].map(|(name, kind, namespaced)| {
        json!({"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": ["get", "list"]})
    });
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API_VERSION, "resources": resources})
}

fn usage([millicores, memory]: [u64; 2]) -> Value {
    json!({"cpu": Quantity::millis(millicores), "memory": Quantity::bytes(memory)})
}

struct Source<'a> {
    api: &'a Api,
    directory: &'a Directory,
    now: Timestamp,
}

impl Source<'_> {
    fn item(&self, kind: &str, metadata: Value, (field, value): (&str, Value)) -> String {
        let item = json!({
            "kind": kind, "apiVersion": API_VERSION, "metadata": metadata, "timestamp": self.now, "window": WINDOW, field: value,
        });
        item.to_string()
    }

    async fn pods(&self, namespace: Option<&str>, selector: &Selector) -> Result<Vec<String>, Failure> {
        let (own, mut items) = (self.directory.names(), Vec::new());
        let keep = |PodUsage { metadata: meta, node, containers, .. }| {
            if own.contains(node.as_str()) {
                let each =
                    containers.iter().map(|it| json!({"name": it.name, "usage": usage([it.millicores, it.memory])}));
                let metadata = json!({"name": meta.name, "namespace": meta.namespace, "labels": meta.labels});
                items.push(self.item("PodMetrics", metadata, ("containers", each.collect())));
            }
        };
        let path = namespace.map_or(path::PODS.to_owned(), path::pods);
        PodUsage::list(self.api, &path, selector, &self.directory.rules(), self.now, keep).await?;
        Ok(items)
    }

    async fn nodes(&self, selector: &Selector) -> Result<Vec<String>, Failure> {
        let (own, mut nodes) = (self.directory.names(), Vec::new());
        let keep = |node: Node| nodes.extend(own.contains(node.name()).then_some(node.metadata));
        let _ = self.api.list(path::NODES, selector, keep).await.map_err(passed_on)?;
        let bound = Selector::fields(match &nodes[..] {
            [only] => format!("spec.nodeName={}", only.name),
            _ => "spec.nodeName!=".to_owned(),
        });
        let mut totals: HashMap<String, [u64; 2]> = HashMap::new();
        let count = |pod: PodUsage| {
            let total = totals.entry(pod.node.clone()).or_default();
            *total = add(*total, pod.total());
        };
        PodUsage::list(self.api, path::PODS, &bound, &self.directory.rules(), self.now, count).await?;
        let items = nodes.into_iter().map(|node| {
            let total = totals.get(&node.name).copied().unwrap_or_default();
            self.item("NodeMetrics", json!({"name": node.name, "labels": node.labels}), ("usage", usage(total)))
        });
        Ok(items.collect())
    }
}
