//! What a driver says of this node, and the writes that put that on the Node and its CSINode.

use std::collections::BTreeMap;

use nodeling_agent::apiserver::{Api, ApiError, Patch, path};
use nodeling_model::text::quoted;
use serde_json::{Value, json};

use crate::dependencies::ClaimedNode;

const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";
const NODE_ID: &str = "csi.volume.kubernetes.io/nodeid";
/// Has the scheduler and the attach/detach controller treat these in-tree types as their CSI drivers' volumes.
const MIGRATED_PLUGINS: (&str, &str) = (
    "storage.alpha.kubernetes.io/migrated-plugins",
    "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,kubernetes.io/azure-file,kubernetes.io/cinder,\
     kubernetes.io/gce-pd,kubernetes.io/portworx-volume,kubernetes.io/vsphere-volume",
);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeInfo {
    pub node_id: String,
    /// There is no limit unless it is above 0.
    pub max_volumes: i64,
    pub topology: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0}")]
    Refused(String),
}

/// Makes the Node say this of the driver, or with `None` nothing. Topology labels stay, since others may share them.
pub async fn write_node(api: &Api, node: &ClaimedNode, driver: &str, info: Option<&NodeInfo>) -> Result<(), Error> {
    let path = path::node(&node.name);
    if let Some(patch) = node_patch(&api.get(&path).await?, driver, info).map_err(Error::Refused)? {
        api.patch::<Value>(&format!("{path}/status"), Patch::Strategic, &patch).await?;
    }
    Ok(())
}

/// The same for the CSINode, which is created if it is missing.
pub async fn write_csi_node(api: &Api, node: &ClaimedNode, driver: &str, info: Option<&NodeInfo>) -> Result<(), Error> {
    let path = format!("{CSI_NODES}/{}", path::escape(&node.name));
    let mut stored = match api.get::<Value>(&path).await {
        Err(error) if error.is_not_found() => {
            let empty = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": node.name}});
            api.create(CSI_NODES, &csi_node(&empty, node, driver, info)).await?
        }
        stored => stored?,
    };
    // An entry cannot be changed, so one that differs is removed first.
    if info.is_some_and(|info| drivers(&stored).any(|each| each["name"] == driver && *each != entry(driver, info))) {
        stored = api.put(&path, &csi_node(&stored, node, driver, None)).await?;
    }
    let wanted = csi_node(&stored, node, driver, info);
    if wanted["metadata"] != stored["metadata"] || !drivers(&wanted).eq(drivers(&stored)) {
        api.put::<Value>(&path, &wanted).await?;
    }
    Ok(())
}

fn node_patch(node: &Value, driver: &str, info: Option<&NodeInfo>) -> Result<Option<Value>, String> {
    let metadata = &node["metadata"];
    let mut labels = BTreeMap::new();
    for (key, value) in info.iter().flat_map(|info| &info.topology) {
        match metadata["labels"][key].as_str() {
            None => drop(labels.insert(key, value)),
            Some(existing) if existing == value => {}
            Some(existing) => {
                return Err(format!(
                    "detected topology value collision: driver reported {key:?}:{value:?} but existing label is \
                     {key:?}:{existing:?}"
                ));
            }
        }
    }
    let text = metadata["annotations"][NODE_ID].as_str().filter(|text| !text.is_empty()).unwrap_or("{}");
    let mut ids: BTreeMap<String, String> = serde_json::from_str(text).map_err(|_| {
        format!("the Node's annotation {NODE_ID} is {}, which is not a JSON map of strings; remove it", quoted(text))
    })?;
    let id = info.map(|info| &info.node_id);
    if labels.is_empty() && ids.get(driver) == id {
        return Ok(None);
    }
    ids.remove(driver);
    ids.extend(id.map(|id| (driver.to_owned(), id.clone())));
    let annotations = json!({NODE_ID: (!ids.is_empty()).then(|| json!(ids).to_string())});
    let version = &metadata["resourceVersion"];
    Ok(Some(json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations}})))
}

fn drivers(csi_node: &Value) -> impl Iterator<Item = &Value> {
    csi_node["spec"]["drivers"].as_array().into_iter().flatten()
}

/// As the API server gives it back.
fn entry(driver: &str, info: &NodeInfo) -> Value {
    let keys = (!info.topology.is_empty()).then(|| info.topology.keys().collect::<Vec<_>>());
    let mut entry = json!({"name": driver, "nodeID": info.node_id, "topologyKeys": keys});
    if info.max_volumes > 0 {
        entry["allocatable"] = json!({"count": info.max_volumes.min(i32::MAX.into())});
    }
    entry
}

/// Other drivers' entries stay. After a start, they are those of drivers that have yet to register again.
fn csi_node(stored: &Value, node: &ClaimedNode, driver: &str, info: Option<&NodeInfo>) -> Value {
    let mut entries: Vec<Value> = drivers(stored).cloned().collect();
    let entry = info.map(|info| entry(driver, info));
    if entry.as_ref().is_none_or(|entry| !entries.contains(entry)) {
        entries.retain(|each| each["name"] != driver);
        entries.extend(entry);
    }
    let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}]);
    let mut wanted = stored.as_object().cloned().unwrap_or_default();
    let mut metadata = stored["metadata"].as_object().cloned().unwrap_or_default();
    let mut annotations = stored["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.insert(MIGRATED_PLUGINS.0.to_owned(), MIGRATED_PLUGINS.1.into());
    metadata.insert("annotations".to_owned(), annotations.into());
    metadata.insert("ownerReferences".to_owned(), owners);
    wanted.insert("metadata".to_owned(), metadata.into());
    wanted.insert("spec".to_owned(), json!({"drivers": entries}));
    wanted.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info() -> NodeInfo {
        NodeInfo { node_id: "n".into(), max_volumes: i64::MAX, topology: [("zone".into(), "a".into())].into() }
    }

    fn node(zone: Option<&str>, ids: &str) -> Value {
        json!({"metadata": {"resourceVersion": "7", "labels": {"zone": zone}, "annotations": {NODE_ID: ids}}})
    }

    #[test]
    fn the_node_keeps_other_drivers_ids_and_is_written_only_if_it_differs() {
        let patch = |labels: Value, ids: Option<&str>| {
            Ok(Some(json!({"metadata": {"resourceVersion": "7", "labels": labels, "annotations": {NODE_ID: ids}}})))
        };
        let added = node_patch(&node(None, r#"{"e":"m"}"#), "d", Some(&info()));
        assert_eq!(added, patch(json!({"zone": "a"}), Some(r#"{"d":"n","e":"m"}"#)));
        assert_eq!(node_patch(&node(Some("a"), r#"{"d":"n"}"#), "d", Some(&info())), Ok(None));
        assert_eq!(node_patch(&node(Some("a"), r#"{"d":"n"}"#), "d", None), patch(json!({}), None));
        assert_eq!(node_patch(&node(Some("a"), ""), "d", None), Ok(None));
    }

    #[test]
    fn a_label_or_an_annotation_that_is_in_the_way_is_named() {
        let error = |node: Value| node_patch(&node, "d", Some(&info())).unwrap_err();
        assert!(error(node(Some("b"), "")).ends_with(r#"reported "zone":"a" but existing label is "zone":"b""#));
        assert!(error(node(None, "[]")).contains("nodeid is \"[]\", which is not a JSON map"));
    }

    #[test]
    fn the_csi_node_keeps_its_order_and_follows_a_new_node() {
        let claimed = ClaimedNode { name: "a".into(), uid: "new".into() };
        let own = json!({"name": "d", "nodeID": "n", "topologyKeys": ["zone"], "allocatable": {"count": i32::MAX}});
        let stored =
            json!({"metadata": {"ownerReferences": [{"uid": "old"}]}, "spec": {"drivers": [own, {"name": "e"}]}});
        let wanted = csi_node(&stored, &claimed, "d", Some(&info()));
        assert_eq!(wanted["spec"], stored["spec"]);
        assert_eq!(wanted["metadata"]["ownerReferences"][0]["uid"], "new");
        assert_eq!(csi_node(&stored, &claimed, "d", None)["spec"], json!({"drivers": [{"name": "e"}]}));
    }
}
