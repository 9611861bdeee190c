//! Where the kubelet keeps a pod's volumes, so that either agent can take over the other's.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Of the directories that only the node's agent and the runtime enter.
pub const PRIVATE: u32 = 0o750;
pub const SET_GROUP: u32 = 0o2000;

/// The volume plugins that keep a directory for each volume. A hostPath has none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plugin {
    EmptyDir,
    ConfigMap,
    Secret,
    DownwardApi,
    Projected,
    Local,
    Nfs,
}

impl Plugin {
    pub const ALL: [Self; 7] =
        [Self::EmptyDir, Self::ConfigMap, Self::Secret, Self::DownwardApi, Self::Projected, Self::Local, Self::Nfs];

    pub fn directory_name(self) -> &'static str {
        match self {
            Self::EmptyDir => "kubernetes.io~empty-dir",
            Self::ConfigMap => "kubernetes.io~configmap",
            Self::Secret => "kubernetes.io~secret",
            Self::DownwardApi => "kubernetes.io~downward-api",
            Self::Projected => "kubernetes.io~projected",
            Self::Local => "kubernetes.io~local-volume",
            Self::Nfs => "kubernetes.io~nfs",
        }
    }
}

#[derive(Debug, Clone)]
pub struct PodDirectory(pub PathBuf);

impl PodDirectory {
    pub fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub fn volume(&self, plugin: Plugin, name: &str) -> PathBuf {
        self.volumes().join(plugin.directory_name()).join(name)
    }

    pub fn ready_files(&self) -> PathBuf {
        self.0.join("plugins").join(Plugin::EmptyDir.directory_name())
    }

    /// Says that an emptyDir is set up. The plugins that write files each wrap an emptyDir.
    pub fn ready_file(&self, plugin: Plugin, name: &str) -> PathBuf {
        let prefix = if plugin == Plugin::EmptyDir { "" } else { "wrapped_" };
        self.ready_files().join(format!("{prefix}{name}")).join("ready")
    }

    /// Our own record of what each claim is bound to. A kubelet ignores it, and removes it with the pod.
    pub fn bindings(&self) -> PathBuf {
        self.0.join("plugins/nodeling~claims")
    }

    pub fn subpaths(&self) -> PathBuf {
        self.0.join("volume-subpaths")
    }

    /// `place` is the mount's among the container's `volumeMounts`.
    pub fn subpath(&self, volume: &str, container: &str, place: usize) -> PathBuf {
        self.subpaths().join(volume).join(container).join(place.to_string())
    }
}

/// Makes a directory and its missing parents with exactly this mode, whatever the umask.
pub fn create_directories(path: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|ancestor| !ancestor.is_dir()).collect();
    for directory in missing.into_iter().rev() {
        match DirBuilder::new().mode(mode).create(directory) {
            Err(_) if directory.is_dir() => continue,
            outcome => outcome.map_err(|error| failed("mkdir", directory, error))?,
        }
        let inherited = fs::metadata(directory)?.permissions().mode() & SET_GROUP;
        fs::set_permissions(directory, Permissions::from_mode(mode | inherited))?;
    }
    Ok(())
}

pub fn create_parents(path: &Path, mode: u32) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| create_directories(parent, mode))
}

/// As Go words it, and so the kubelet's Events: `mkdir /a: not a directory`.
pub fn failed(operation: &str, path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    let text = error.to_string().to_lowercase();
    let cause = text.split(" (os error").next().unwrap_or_default();
    io::Error::new(error.kind(), format!("{operation} {}: {cause}", path.display()))
}

#[cfg(test)]
pub fn mode_of(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}
