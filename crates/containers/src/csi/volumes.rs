//! The node's CSI volumes, and the pods that use each.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nodeling_model::quantity::Quantity;
use tokio::sync::{OnceCell, watch};
use tokio::time::Instant;

use crate::files::filesystem::Filesystem;

#[derive(Default)]
pub struct NodeVolumes {
    volumes: Mutex<Vec<Arc<NodeVolume>>>,
    /// Set once `volumes` has what an earlier agent left.
    pub recovered: OnceCell<()>,
}

/// A volume as the node stages it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VolumeId {
    pub driver: String,
    pub handle: String,
    /// In block mode, the PersistentVolume's name, which its paths are made from.
    pub block: Option<String>,
    pub inline: bool,
}

pub struct NodeVolume {
    pub id: VolumeId,
    /// Held for each operation, so that the driver gets one call at a time for the volume.
    pub state: tokio::sync::Mutex<VolumeState>,
    users: Mutex<Vec<User>>,
}

#[derive(Default)]
pub struct VolumeState {
    pub staged: Progress,
    /// What it is known to have been expanded to on this node.
    pub size: Option<Quantity>,
    /// The driver has refused to expand it while it is in use.
    pub expands_only_offline: bool,
    pub has_failed_to_expand: bool,
}

/// A pod that has the volume, or waits for it.
pub struct User {
    pub uid: String,
    /// Of the volume's directory in the pod's.
    pub name: String,
    pub published: Progress,
    /// One for each of the pod's names for the volume.
    pub meters: Vec<Arc<Meter>>,
}

/// The statistics of one of a pod's volumes.
pub struct Meter {
    /// The volume's name in the pod.
    pub name: String,
    pub claim: Option<String>,
    pub path: PathBuf,
    pub asked_at: Mutex<Option<Instant>>,
    pub latest: watch::Sender<Reading>,
}

#[derive(Default)]
pub struct Reading {
    pub filesystem: Option<Filesystem>,
    pub is_awaited: bool,
}

impl Meter {
    pub fn new(name: String, claim: Option<String>, path: PathBuf) -> Self {
        Self { name, claim, path, asked_at: Mutex::default(), latest: watch::Sender::default() }
    }
}

/// How far staging or publishing has got. All but `No` has to be undone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    No,
    /// A call has had no final answer.
    Uncertain,
    /// It was done once, by an earlier agent or before an attempt to undo it, and may not have lasted.
    Formerly,
    Done,
}

impl Progress {
    /// For the time of a call, and after one that has no final answer.
    pub fn attempted(self) -> Self {
        if self == Self::No { Self::Uncertain } else { self }
    }

    /// After a call's final error, which says nothing about what was done before.
    pub fn refused(self) -> Self {
        if self == Self::Uncertain { Self::No } else { self }
    }
}

impl NodeVolume {
    pub fn new(id: VolumeId, staged: Progress) -> Self {
        Self { id, state: VolumeState { staged, ..VolumeState::default() }.into(), users: Mutex::default() }
    }

    pub fn users(&self) -> MutexGuard<'_, Vec<User>> {
        self.users.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_published(&self) -> bool {
        self.users().iter().any(|user| user.published != Progress::No)
    }

    /// It is added if it is new.
    pub fn with_user<T>(&self, uid: &str, name: &str, work: impl FnOnce(&mut User) -> T) -> T {
        let mut users = self.users();
        let place = place_of(&mut users, uid, name);
        work(&mut users[place])
    }
}

fn place_of(users: &mut Vec<User>, uid: &str, name: &str) -> usize {
    users.iter().position(|user| user.uid == uid && user.name == name).unwrap_or_else(|| {
        users.push(User { uid: uid.to_owned(), name: name.to_owned(), published: Progress::No, meters: Vec::new() });
        users.len() - 1
    })
}

/// The one with that ID, which is added if it is new.
pub fn find_or_add(volumes: &mut Vec<Arc<NodeVolume>>, id: VolumeId) -> Arc<NodeVolume> {
    volumes.iter().find(|volume| volume.id == id).cloned().unwrap_or_else(|| {
        let volume = Arc::new(NodeVolume::new(id, Progress::No));
        volumes.push(volume.clone());
        volume
    })
}

impl NodeVolumes {
    pub fn all(&self) -> MutexGuard<'_, Vec<Arc<NodeVolume>>> {
        self.volumes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From here on, the volume stays staged until the pod is torn down.
    pub fn add_user(&self, id: VolumeId, uid: &str, name: &str) -> Arc<NodeVolume> {
        let mut volumes = self.all();
        let volume = find_or_add(&mut volumes, id);
        volume.with_user(uid, name, |_| ());
        volume
    }
}

#[cfg(test)]
mod tests {
    use super::Progress::*;

    #[test]
    fn a_refusal_cancels_only_what_was_never_done() {
        let all = [No, Uncertain, Formerly, Done];
        assert_eq!(all.map(|it| it.attempted()), [Uncertain, Uncertain, Formerly, Done]);
        assert_eq!(all.map(|it| it.attempted().refused()), [No, No, Formerly, Done]);
    }
}
