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
    Csi,
    Nfs,
}

impl Plugin {
    pub const ALL: [Self; 8] = [
        Self::EmptyDir,
        Self::ConfigMap,
        Self::Secret,
        Self::DownwardApi,
        Self::Projected,
        Self::Local,
        Self::Csi,
        Self::Nfs,
    ];

    pub fn directory_name(self) -> &'static str {
        match self {
            Self::EmptyDir => "kubernetes.io~empty-dir",
            Self::ConfigMap => "kubernetes.io~configmap",
            Self::Secret => "kubernetes.io~secret",
            Self::DownwardApi => "kubernetes.io~downward-api",
            Self::Projected => "kubernetes.io~projected",
            Self::Local => "kubernetes.io~local-volume",
            Self::Csi => "kubernetes.io~csi",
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

    /// Holds a link for each volume in block mode.
    pub fn devices(&self, plugin: Plugin) -> PathBuf {
        self.0.join("volumeDevices").join(plugin.directory_name())
    }

    pub fn device(&self, plugin: Plugin, name: &str) -> PathBuf {
        self.devices(plugin).join(name)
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

/// Whether joining it to a directory leads to an entry of that directory.
pub fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name)
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// None for what is missing, a file or a link.
pub fn children(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match directory.symlink_metadata() {
        Ok(status) if status.is_dir() => fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect(),
        Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Err(failed("stat", directory, error))
        }
        _ => Ok(Vec::new()),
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
