//! Nodes as an audit reads them, from the API server or from a saved list.

use std::path::Path;

use ipnet::IpNet;
use serde::Deserialize;

use crate::config::document::Document;
use crate::error::{Error, Result};
use crate::model::condition::Reported;
use crate::model::resources::{MI, Resources};
use crate::model::text::quoted;

/// 5,000 real nodes, with their lists of images, come to about 150Mi of indented JSON.
const LARGEST_LIST: u64 = 1024 * MI;

/// The rest of a Node is skipped without being stored.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    kind: String,
    /// A saved document is a list or a single Node, and one pass reads either.
    items: Option<Vec<Node>>,
    pub metadata: Metadata,
    spec: Spec,
    pub status: Status,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    labels: Labels,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Labels {
    #[serde(rename = "node.kubernetes.io/instance-type")]
    instance_type: Option<String>,
    #[serde(rename = "node-role.kubernetes.io/control-plane")]
    control_plane: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDR")]
    pod_cidr: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<Reported>,
    pub node_info: Info,
    daemon_endpoints: Endpoints,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoints {
    kubelet_endpoint: Endpoint,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Endpoint {
    port: i32,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Info {
    pub kubelet_version: String,
}

impl Node {
    pub fn instance_type(&self) -> Option<&str> {
        self.metadata.labels.instance_type.as_deref()
    }

    pub fn is_control_plane(&self) -> bool {
        self.metadata.labels.control_plane.is_some()
    }

    /// Of a dual-stack pair, the one that runs out first.
    pub fn pod_cidr(&self) -> Option<IpNet> {
        let ranges = self.spec.pod_cidrs.iter().chain([&self.spec.pod_cidr]);
        ranges.filter_map(|range| range.parse::<IpNet>().ok()).min_by_key(|net| net.max_prefix_len() - net.prefix_len())
    }

    pub fn has_kubelet_port(&self) -> bool {
        self.status.daemon_endpoints.kubelet_endpoint.port > 0
    }

    pub fn condition(&self, kind: &str) -> Option<&Reported> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }
}

/// The Nodes in saved `kubectl get` output. Objects of other kinds are passed over.
pub fn load(path: &Path) -> Result<Vec<Node>> {
    let document = Document::read(path, LARGEST_LIST)?;
    let (mut nodes, mut other_kind) = (Vec::new(), None);
    for mut saved in document.documents::<Node>()? {
        // The API server's own lists name the kind once, and not on each item.
        let implied = saved.kind == "NodeList";
        for object in saved.items.take().unwrap_or_else(|| vec![saved]) {
            match object.kind.as_str() {
                "Node" => nodes.push(object),
                "" if implied || !object.status.capacity.is_empty() => nodes.push(object),
                // Nothing else has this, so passing it over would silently lose a node.
                kind if !object.status.node_info.kubelet_version.is_empty() => {
                    let (name, kind) = (quoted(&object.metadata.name), quoted(kind));
                    return Err(Error::input(format!("{}: the kind of {name} is {kind}; write Node", document.name())));
                }
                kind => other_kind = Some(kind.to_owned()).filter(|kind| !kind.is_empty()),
            }
        }
    }
    let fault = match other_kind.as_deref() {
        _ if !nodes.is_empty() => return Ok(nodes),
        Some("KubeletConfiguration") => "holds a KubeletConfiguration; give it to --config".to_owned(),
        Some(kind) => format!("holds a {} and no Node; save them with kubectl get nodes -o json", quoted(kind)),
        None => "holds no Node; save them with kubectl get nodes -o json".to_owned(),
    };
    Err(Error::input(format!("{} {fault}", document.name())))
}
