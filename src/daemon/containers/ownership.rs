//! The state directory's record that a runtime's pods are this node's.
//!
//! A pod that the API server does not list is removed as an orphan, so pods that another agent started are adopted only on
//! request.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nodeling_agent::error::{Error, Result};
use nodeling_containers::{kubelet_has_run, remove_manager_states};
use nodeling_model::names::NodeName;
use nodeling_model::text::{counted, printable, some_of};

/// The file `runtime-NAME`, whose first line is the runtime's socket.
pub struct OwnershipRecord {
    state_dir: PathBuf,
    path: PathBuf,
    socket: PathBuf,
    root_dir: PathBuf,
    is_saved: bool,
    kubelet_has_run: bool,
}

impl OwnershipRecord {
    /// Blocks.
    pub fn read(state_dir: &Path, name: &NodeName, socket: &Path, root_dir: &Path) -> Self {
        let path = state_dir.join(format!("runtime-{name}"));
        // /var/run and /run are one place.
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let text = fs::read_to_string(&path).unwrap_or_default();
        Self {
            is_saved: text.lines().next().is_some_and(|saved| real(saved.as_ref()) == real(socket)),
            kubelet_has_run: kubelet_has_run(root_dir),
            state_dir: state_dir.to_owned(),
            path,
            socket: socket.to_owned(),
            root_dir: root_dir.to_owned(),
        }
    }

    /// A kubelet that has been back may have started any pod, so the record no longer counts.
    pub fn is_current(&self) -> bool {
        self.is_saved && !self.kubelet_has_run
    }

    pub fn check(&self, pods: &[String], take_over: bool) -> Result<()> {
        if pods.is_empty() || take_over || self.is_current() {
            return Ok(());
        }
        let doubt = if self.is_saved {
            "a kubelet has run here since nodeling did".to_owned()
        } else {
            format!("{} does not say that they are this node's", self.state_dir.display())
        };
        Err(Error::runtime(format!(
            "the container runtime at {} holds {} ({}), and {doubt}; pass --take-over to adopt those that are bound to \
             this node and remove the rest, or correct --state-dir or --container-runtime-endpoint",
            self.socket.display(),
            counted(pods.len(), "pod"),
            printable(&some_of(pods, 3)),
        )))
    }

    /// Writes nothing if the record is current, so that a full disk stops no restart.
    pub fn save(&self) -> Result<()> {
        if !self.is_saved {
            self.write().map_err(|error| {
                let path = self.path.display();
                Error::runtime(format!(
                    "--state-dir: cannot write {path}: {error}; make room, or name a writable directory"
                ))
            })?;
        }
        if !self.kubelet_has_run {
            return Ok(());
        }
        remove_manager_states(&self.root_dir).map_err(|error| {
            let root_dir = self.root_dir.display();
            Error::runtime(format!(
                "--root-dir: cannot remove the kubelet's cpu_manager_state and memory_manager_state from {root_dir}: \
                 {error}; make it writable"
            ))
        })
    }

    fn write(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.state_dir)?;
        let mut file = File::create(&self.path)?;
        file.write_all(format!("{}\n", self.socket.display()).as_bytes())?;
        file.sync_all()?;
        File::open(&self.state_dir)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_ours_only_for_the_recorded_node_and_runtime() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        let record =
            |name: &str, socket| OwnershipRecord::read(&at("state"), &name.parse().unwrap(), &at(socket), dir.path());
        let pods = ["default/web".to_owned()];
        record("a", "one").check(&[], false).unwrap();
        record("a", "one").check(&pods, true).unwrap();
        let refusal = record("a", "one").check(&pods, false).unwrap_err();
        assert!(refusal.to_string().contains("holds 1 pod (default/web)") && refusal.exit_status() == 3, "{refusal}");
        assert!(!at("state").exists());

        record("a", "one").save().unwrap();
        fs::write(at("one"), "").unwrap();
        std::os::unix::fs::symlink(at("one"), at("link")).unwrap();
        let is_ours = |name, socket| record(name, socket).check(&pods, false).is_ok();
        assert!(is_ours("a", "one") && is_ours("a", "link") && !is_ours("a", "two") && !is_ours("b", "one"));

        fs::write(at("cpu_manager_state"), "").unwrap();
        assert!(
            record("a", "one").check(&pods, false).unwrap_err().to_string().contains("a kubelet has run here since")
        );
        record("a", "one").save().unwrap();
        assert!(is_ours("a", "one"));
    }
}
