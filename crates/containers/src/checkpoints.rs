//! The kubelet's two records of pods' sizes, so that neither a restart nor a swap of agents loses or repeats a resize.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nodeling_model::pod::ResourceRequirements;
use nodeling_model::resize::ContainerResources;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::config::labels::go_hash;
use crate::files;

pub struct Checkpoints {
    /// What the node has set aside for each container.
    pub allocated: Checkpoint,
    /// What the runtime was last told.
    pub actuated: Checkpoint,
    saving: tokio::sync::Mutex<()>,
}

pub struct Checkpoint {
    path: PathBuf,
    content: Mutex<Content>,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    /// By pod UID. Each stays JSON, which takes a tenth of the memory.
    #[serde(default)]
    entries: BTreeMap<String, Box<RawValue>>,
    #[serde(skip)]
    is_unsaved: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    container_resources: ContainerResources,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    data: String,
    checksum: u32,
}

impl Checkpoints {
    /// Blocks.
    pub fn read(root_dir: &Path) -> Self {
        let [allocated, actuated] =
            ["allocated_pods_state", "actuated_pods_state"].map(|name| Checkpoint::read(root_dir.join(name)));
        Self { allocated, actuated, saving: Default::default() }
    }

    pub fn set_actuated(&self, uid: &str, container: &str, resources: ResourceRequirements) {
        // A pod that has been removed may still be starting a container.
        if self.allocated.content().entries.contains_key(uid) {
            let mut all = self.actuated.get(uid).unwrap_or_default();
            all.0.insert(container.to_owned(), resources);
            self.actuated.set(uid, all);
        }
    }

    pub fn retain(&self, keeps: impl Fn(&str) -> bool) {
        for checkpoint in [&self.allocated, &self.actuated] {
            let mut content = checkpoint.content();
            let before = content.entries.len();
            content.entries.retain(|uid, _| keeps(uid));
            content.is_unsaved |= content.entries.len() != before;
        }
    }

    /// Returns once every change so far is on disk. A full disk holds up no pod: the next call tries again.
    pub async fn save(&self) {
        let _saving = self.saving.lock().await;
        for checkpoint in [&self.allocated, &self.actuated] {
            let (Some(text), path) = (checkpoint.take_unsaved(), checkpoint.path.clone()) else { continue };
            if let Err(error) = files::blocking(move || replace(&path, &text)).await {
                checkpoint.content().is_unsaved = true;
                tracing::warn!("cannot write {}, so a restart may repeat a resize: {error}", checkpoint.path.display());
            }
        }
    }
}

impl Checkpoint {
    fn read(path: PathBuf) -> Self {
        let content = fs::read(&path).and_then(|bytes| parse(&bytes)).unwrap_or_else(|error| {
            let is_damaged = error.kind() != io::ErrorKind::NotFound;
            if is_damaged {
                tracing::warn!("cannot read {}, so pods' sizes are taken from the runtime: {error}", path.display());
            }
            Content { is_unsaved: is_damaged, ..Content::default() }
        });
        Self { path, content: Mutex::new(content) }
    }

    pub fn get(&self, uid: &str) -> Option<ContainerResources> {
        let entry: Entry = serde_json::from_str(self.content().entries.get(uid)?.get()).ok()?;
        Some(entry.container_resources)
    }

    pub fn set(&self, uid: &str, container_resources: ContainerResources) {
        let (Ok(entry), mut content) = (to_raw_value(&Entry { container_resources }), self.content()) else { return };
        if content.entries.get(uid).is_none_or(|known| known.get() != entry.get()) {
            content.entries.insert(uid.to_owned(), entry);
            content.is_unsaved = true;
        }
    }

    fn take_unsaved(&self) -> Option<String> {
        let mut content = self.content();
        if !std::mem::take(&mut content.is_unsaved) {
            return None;
        }
        let data = serde_json::to_string(&*content).ok()?;
        serde_json::to_string(&Envelope { checksum: checksum(&data), data }).ok()
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn checksum(data: &str) -> u32 {
    go_hash(&format!("(string){data}"))
}

fn parse(bytes: &[u8]) -> io::Result<Content> {
    let envelope: Envelope = serde_json::from_slice(bytes)?;
    if envelope.checksum != checksum(&envelope.data) {
        return Err(io::Error::other("its checksum is wrong"));
    }
    Ok(serde_json::from_str(&envelope.data)?)
}

/// A kubelet does not start on half a file.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(&partial, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As kubelet 1.34 wrote it.
    const WRITTEN: &str = r#"{"data":"{\"entries\":{\"65d81ff8-4208-47dc-a3b9-078d925d6300\":{\"ContainerResources\":{\"main\":{\"limits\":{\"cpu\":\"100m\"},\"requests\":{\"cpu\":\"100m\"}}}},\"a1d90d36-4b39-4def-bfa4-73b5c1c422ae\":{\"ContainerResources\":{\"main\":{\"requests\":{\"memory\":\"13518333Ki\"}}}},\"bf2fff85-3d9d-45f4-be87-742d5f49baef\":{\"ContainerResources\":{\"main\":{\"requests\":{\"memory\":\"2457879Ki\"}}}}}}","checksum":788751063}"#;

    fn resources(json: &str) -> ContainerResources {
        serde_json::from_str(json).unwrap()
    }

    #[tokio::test]
    async fn a_file_is_read_and_written_as_the_kubelet_s() {
        let directory = tempfile::tempdir().unwrap();
        let file = |name| directory.path().join(name);
        fs::write(file("allocated_pods_state"), WRITTEN).unwrap();
        let (checkpoints, uid) = (Checkpoints::read(directory.path()), "65d81ff8-4208-47dc-a3b9-078d925d6300");
        let main = checkpoints.allocated.get(uid).unwrap().0.remove("main").unwrap();
        assert_eq!(main.limits["cpu"].whole_millis(), 100);

        let uids: Vec<String> = checkpoints.allocated.content().entries.keys().cloned().collect();
        for uid in &uids {
            checkpoints.set_actuated(uid, "main", checkpoints.allocated.get(uid).unwrap().0["main"].clone());
        }
        checkpoints.set_actuated("removed", "main", main);
        checkpoints.save().await;
        assert_eq!(fs::read_to_string(file("actuated_pods_state")).unwrap(), WRITTEN);

        checkpoints.retain(|other| other != uid);
        checkpoints.save().await;
        assert_eq!(Checkpoints::read(directory.path()).allocated.get(uid), None);
    }

    #[tokio::test]
    async fn a_damaged_file_is_replaced_and_a_failed_write_is_made_up_for() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("allocated_pods_state");
        fs::write(&path, WRITTEN.replace("100m", "200m")).unwrap();
        let checkpoints = Checkpoints::read(directory.path());
        assert!(checkpoints.allocated.content().entries.is_empty());

        fs::create_dir(path.with_extension("partial")).unwrap();
        checkpoints.allocated.set("u", resources(r#"{"a": {}}"#));
        checkpoints.save().await;
        assert!(parse(&fs::read(&path).unwrap()).is_err());
        fs::remove_dir(path.with_extension("partial")).unwrap();
        checkpoints.save().await;
        assert_eq!(Checkpoints::read(directory.path()).allocated.get("u"), Some(resources(r#"{"a": {}}"#)));
    }
}
