//! The copy of the administrator's kubeconfig that `--kubeconfig-out` asks for.

use std::io::Write;
use std::path::{Path, PathBuf};

use nodeling_agent::error::{Error, Result};
use tempfile::NamedTempFile;

use super::control::{self, is_sandbox_kubeconfig};

/// A private file that is written atomically, and removed when this is dropped.
pub struct ExportedKubeconfig {
    path: PathBuf,
    written: bool,
}

impl ExportedKubeconfig {
    /// Refuses to replace anything but an empty file or another sandbox's kubeconfig.
    pub fn prepare(path: &Path) -> Result<Self> {
        let exported =
            Self { path: std::path::absolute(path).map_err(|error| write_error(path, error))?, written: false };
        if let Ok(file) = path.symlink_metadata() {
            let replaceable = file.is_file() && (file.len() == 0 || is_sandbox_kubeconfig(path));
            if !replaceable {
                return Err(write_error(path, "it exists, and is not a sandbox's kubeconfig"));
            }
        }
        if path.exists() && control::directory_of(path).is_ok_and(|dir| dir.join(control::DETACHED).exists()) {
            return Err(write_error(path, "it names a detached sandbox, which only --stop with this file can end"));
        }
        // Find out now, and not after the cluster has started, whether the directory is writable.
        exported.temp_file().map_err(|error| write_error(path, error.kind()))?;
        Ok(exported)
    }

    pub fn write(&mut self, source: &Path) -> Result<&Path> {
        let copy = || {
            let mut file = self.temp_file()?;
            file.write_all(&std::fs::read(source)?)?;
            file.persist(&self.path).map_err(|failure| failure.error)
        };
        copy().map_err(|error| Error::runtime(write_error(&self.path, error)))?;
        self.written = true;
        Ok(&self.path)
    }

    fn temp_file(&self) -> std::io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))
    }
}

impl Drop for ExportedKubeconfig {
    fn drop(&mut self) {
        if self.written {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn write_error(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::input(format!("--kubeconfig-out: cannot write {}: {why}; name a new file", path.display()))
}
