//! A pod's directories, and the names that they are made of.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nodeling_model::text::quoted;

use crate::pod::WholePod;

/// The mode of what lies under the root directory.
pub const PRIVATE: u32 = 0o750;
/// The mode of log directories.
pub const READABLE: u32 = 0o755;

/// Fails unless every name that becomes part of a path is one plain file name.
pub fn check_names(pod: &WholePod) -> Result<(), String> {
    let metadata = pod.metadata();
    let own = [("name", &metadata.name), ("namespace", &metadata.namespace), ("UID", &metadata.uid)];
    let containers = pod.containers().map(|container| ("container name", &container.name));
    let volumes = pod.spec.volumes.iter().flatten().map(|volume| ("volume name", &volume.name));
    for (what, name) in own.into_iter().chain(containers).chain(volumes) {
        if matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\0']) {
            return Err(format!("the pod's {what} {} cannot be the name of a directory", quoted(name)));
        }
    }
    Ok(())
}

/// Names the call and the path, as Go's errors do.
pub fn failed(call: &str, path: &Path, error: &io::Error) -> io::Error {
    let text = error.to_string().to_lowercase();
    let reason = text.split(" (os error").next().unwrap_or_default();
    io::Error::new(error.kind(), format!("{call} {}: {reason}", path.display()))
}

pub fn make(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path).map_err(|error| failed("mkdir", path, &error))
}

/// An empty file that any user in the container can write. Its name is random, so only the container's mounts lead to it.
pub fn make_termination_log(directory: &Path) -> io::Result<PathBuf> {
    make(directory, PRIVATE)?;
    let path = directory.join(format!("{:08x}", fastrand::u32(..)));
    File::create_new(&path)
        .and_then(|file| file.set_permissions(Permissions::from_mode(0o666)))
        .map_err(|error| failed("open", &path, &error))?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_name_leaves_its_directory() {
        let plain = json!({
            "metadata": {"name": "a.b", "namespace": "..c", "uid": "d"},
            "spec": {"containers": [{"name": "e"}], "initContainers": [{"name": "f"}],
                     "ephemeralContainers": [{"name": "g"}], "volumes": [{"name": "h"}]},
        });
        let check = |pod: &serde_json::Value| check_names(&serde_json::from_str(&pod.to_string()).unwrap());
        assert_eq!(check(&plain), Ok(()));
        let lists = ["containers", "initContainers", "ephemeralContainers", "volumes"];
        let places = ["name", "namespace", "uid"].map(|field| format!("/metadata/{field}"));
        for place in places.into_iter().chain(lists.map(|list| format!("/spec/{list}/0/name"))) {
            for name in ["", ".", "..", "../a", "/etc", "a\0"] {
                let mut pod = plain.clone();
                *pod.pointer_mut(&place).unwrap() = name.into();
                assert!(check(&pod).unwrap_err().contains(&quoted(name)), "{place}: {name}");
            }
        }
    }

    #[test]
    fn each_run_has_a_termination_log_that_anyone_can_write() {
        let root = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| make_termination_log(&root.path().join("a/b")).unwrap());
        assert_ne!(first, second);
        assert_eq!(first.metadata().unwrap().permissions().mode() & 0o777, 0o666);
        let error = make(&first.join("c"), PRIVATE).unwrap_err();
        assert_eq!(error.to_string(), format!("mkdir {}/c: not a directory", first.display()));
    }
}
