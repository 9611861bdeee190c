//! A `staticPodPath` that is missing at the start, as on a filesystem that is mounted late.
//!
//! Taking it for empty would stop a running control plane. A directory that goes while the agent watches was moved on
//! purpose, which is how a control plane is stopped for a restore, so that is not held here.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nodeling_agent::pods::StaticPodSet;

use super::found::FoundStaticPod;
use super::records::Records;
use crate::pod::WholePod;

pub struct MissingPath {
    path: PathBuf,
    records: Records,
    /// The UIDs of the static pods that were found running. Emptied once the path has been seen.
    running: Vec<String>,
    has_warned: bool,
}

impl MissingPath {
    pub fn new(path: PathBuf, root: &Path, found: &[FoundStaticPod]) -> Self {
        let running = found.iter().filter(|pod| pod.is_running).map(|pod| pod.uid.clone()).collect();
        Self { path, records: Records::new(root), running, has_warned: false }
    }

    /// A set that starts and stops nothing, for as long as the running pods' directory has not appeared. It blocks.
    pub fn hold(&mut self) -> Option<StaticPodSet<WholePod>> {
        if self.running.is_empty() {
            return None;
        }
        let is_missing = self.path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        // Where the path named one file, its removal is a manifest's like any other.
        let was_file = |uid: &String| self.records.load(uid).is_some_and(|it| Path::new(&it.file) == self.path);
        if !is_missing || self.running.iter().any(was_file) {
            self.running.clear();
            return None;
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "staticPodPath: {} does not exist, so the running static pods are left alone, and no orphaned pod is \
                 removed; put it back, or create it empty to stop them",
                self.path.display()
            );
        }
        Some(StaticPodSet { wanted: Vec::new(), left_over: Vec::new(), is_complete: false })
    }
}
