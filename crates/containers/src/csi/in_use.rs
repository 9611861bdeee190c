//! The Node's `status.volumesInUse`, which keeps the attach/detach controller from taking a volume away, and its
//! `status.volumesAttached`, which is that controller's and is only read.

use std::collections::BTreeSet;

use nodeling_agent::apiserver::{Api, Backoff, Patch, Selector, ThrottledErrorLog, WatchEvent, path};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use crate::cluster::Cluster;

/// Begins the unique name of each CSI volume.
const CSI_PREFIX: &str = "kubernetes.io/csi/";

/// A set of unique names, such as `kubernetes.io/csi/DRIVER^HANDLE`.
#[derive(Default)]
pub struct VolumesInUse(watch::Sender<State>);

#[derive(Default)]
struct State {
    marked: BTreeSet<String>,
    /// Every volume that was mounted at the start has been marked.
    is_complete: bool,
    /// As the watch last showed it. Both lists come from one version, so a volume that is in use here and attached cannot
    /// be one that the controller had already begun to detach.
    node: Option<Node>,
    /// Those that a write to this version of the Node may yet remove.
    leaving: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    volumes_in_use: Vec<String>,
    volumes_attached: Vec<AttachedVolume>,
}

#[derive(Deserialize)]
struct AttachedVolume {
    name: String,
}

impl VolumesInUse {
    pub fn mark(&self, name: &str) {
        self.0.send_if_modified(|state| state.marked.insert(name.to_owned()));
    }

    /// Call it once nothing of the volume is mounted.
    pub fn release(&self, name: &str) {
        self.0.send_if_modified(|state| state.marked.remove(name));
    }

    /// Every volume that was found on disk has been marked. Until then, nothing is taken off the Node's list.
    pub fn all_marked(&self) {
        self.0.send_if_modified(|state| !std::mem::replace(&mut state.is_complete, true));
    }

    /// Returns once a marked volume is listed both as in use and as attached.
    pub async fn attached(&self, name: &str) {
        self.until(&|state| state.is_reported(name) && state.is_attached(name)).await;
    }

    /// Keeps the list of the Node that has this name and UID. It is watched only while that takes any work.
    pub async fn report(&self, cluster: &Cluster, name: &str, uid: &str) {
        loop {
            self.0.send_modify(|state| (state.node, state.leaving) = (None, Vec::new()));
            self.until(&|state| state.is_complete || !state.marked.is_empty()).await;
            let api = cluster.api_for_watch().await;
            let is_idle = |state: &State| state.marked.is_empty() && state.node.is_some() && state.write().is_none();
            tokio::select! {
                () = self.watch(&api, name, uid) => {}
                () = self.write(&api, name) => {}
                () = self.until(&is_idle) => {}
            }
            drop(api);
            let was_complete = self.0.borrow().is_complete;
            self.0.send_modify(|state| state.node = None);
            self.until(&|state| state.is_complete != was_complete || !state.marked.is_empty()).await;
        }
    }

    async fn watch(&self, api: &Api, name: &str, uid: &str) {
        let handle = |event: WatchEvent<Node>| match event {
            WatchEvent::Apply(node) if node.metadata.uid == uid => self.0.send_modify(|state| state.observe(node)),
            WatchEvent::Apply(_) | WatchEvent::Delete(_) => self.0.send_modify(|state| state.node = None),
            _ => {}
        };
        let own = Selector::fields(format!("metadata.name={name}"));
        match api.list_watch(path::NODES, &own, None, &ThrottledErrorLog::new("watch the Node's volumes"), handle).await {}
    }

    async fn write(&self, api: &Api, name: &str) {
        let (status, errors) = (format!("{}/status", path::node(name)), ThrottledErrorLog::new("report volumesInUse"));
        let mut backoff = Backoff::default();
        loop {
            self.until(&|state| state.write().is_some()).await;
            let mut write = None;
            self.0.send_modify(|state| write = state.begin_write());
            let Some((version, names)) = write else { continue };
            // With the version, a write that is delayed cannot undo a later one.
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"volumesInUse": names}});
            match api.patch::<Node>(&status, Patch::Strategic, &patch).await {
                Ok(node) if node.metadata.resource_version == version => {
                    self.0.send_modify(|state| state.leaving.clear())
                }
                Err(error) if !error.is_conflict() => {
                    errors.failed(&error);
                    tokio::time::sleep(backoff.after(&error)).await;
                    continue;
                }
                _ => self.until(&|state| state.version() != Some(&version)).await,
            }
            errors.succeeded();
            backoff.reset();
        }
    }

    async fn until(&self, condition: &(dyn Fn(&State) -> bool + Sync)) {
        // The wait fails only without a sender, and `self` is one.
        self.0.subscribe().wait_for(condition).await.ok();
    }
}

impl State {
    fn version(&self) -> Option<&String> {
        self.node.as_ref().map(|node| &node.metadata.resource_version)
    }

    fn observe(&mut self, node: Node) {
        if self.version() != Some(&node.metadata.resource_version) {
            self.leaving.clear();
        }
        self.node = Some(node);
    }

    fn is_reported(&self, name: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|each| each == name);
        self.node.as_ref().is_some_and(|node| has(&node.status.volumes_in_use)) && !has(&self.leaving)
    }

    fn is_attached(&self, name: &str) -> bool {
        self.node.as_ref().is_some_and(|node| node.status.volumes_attached.iter().any(|volume| volume.name == name))
    }

    /// The list to write, if one is due. Volumes of other kinds were a kubelet's, and may still be mounted.
    fn write(&self) -> Option<Vec<String>> {
        let listed = &self.node.as_ref()?.status.volumes_in_use;
        let mut wanted = self.marked.clone();
        wanted.extend(listed.iter().filter(|name| !self.is_complete || !name.starts_with(CSI_PREFIX)).cloned());
        let is_listed = wanted.iter().all(|name| listed.contains(name)) && listed.iter().all(|it| wanted.contains(it));
        (!is_listed || !self.leaving.is_empty()).then(|| wanted.into_iter().collect())
    }

    /// The Node's version and the list to write to it.
    fn begin_write(&mut self) -> Option<(String, Vec<String>)> {
        let (names, node) = (self.write()?, self.node.as_ref()?);
        for name in &node.status.volumes_in_use {
            if !names.contains(name) && !self.leaving.contains(name) {
                self.leaving.push(name.clone());
            }
        }
        Some((node.metadata.resource_version.clone(), names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "kubernetes.io/csi/d^a";
    const B: &str = "kubernetes.io/csi/d^b";
    const ISCSI: &str = "kubernetes.io/iscsi/c";

    fn node(version: &str, in_use: &[&str]) -> Node {
        let node = json!({"metadata": {"resourceVersion": version}, "status": {"volumesInUse": in_use}});
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn nothing_leaves_the_list_until_the_disk_has_been_read() {
        let mut state = State::default();
        state.observe(node("1", &[ISCSI, A]));
        assert_eq!(state.write(), None);
        state.marked.insert(B.to_owned());
        assert_eq!(state.write().unwrap(), [A, B, ISCSI]);
        state.is_complete = true;
        assert_eq!(state.write().unwrap(), [B, ISCSI]);
    }

    #[test]
    fn a_volume_that_a_write_may_yet_remove_does_not_count_as_reported() {
        let mut state = State { is_complete: true, ..State::default() };
        state.observe(node("1", &[A]));
        assert!(state.is_reported(A));
        assert_eq!(state.begin_write(), Some(("1".to_owned(), Vec::new())));
        state.marked.insert(A.to_owned());
        state.observe(node("1", &[A]));
        assert!(!state.is_reported(A));
        assert_eq!(state.write().unwrap(), [A]);
        // Another write came first, so ours can no longer succeed.
        state.observe(node("2", &[A]));
        assert!(state.is_reported(A));
        assert_eq!(state.write(), None);
    }
}
