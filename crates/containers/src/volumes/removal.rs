//! Removing a pod's volumes, from what its directory shows.

use std::path::Path;
use std::{fs, io};

use rustix::mount::{UnmountFlags, unmount};

use super::layout::{Plugin, PodDirectory, children, failed};
use super::{block, csi};
use crate::files::mount_point::is_mount_point;
use crate::files::remove_tree;

/// Removes all that it can, and gives the first error. CSI volumes are left for their drivers.
pub fn remove_volumes(pod: &PodDirectory) -> io::Result<()> {
    let mut outcome = Ok(());
    for volume in children(&pod.subpaths())? {
        for container in children(&volume)? {
            for target in children(&container)? {
                outcome = outcome.and(unmount_all(&target));
            }
        }
    }
    for records in [pod.subpaths(), pod.ready_files(), pod.bindings()] {
        outcome = outcome.and(remove_tree(&records));
    }
    for directory in children(&pod.volumes())? {
        let plugin = Plugin::ALL.into_iter().find(|plugin| directory.ends_with(plugin.directory_name()));
        for volume in children(&directory)? {
            outcome = outcome.and(remove_volume(plugin, &volume));
        }
    }
    outcome.and(block::remove_local_devices(pod))
}

fn remove_volume(plugin: Option<Plugin>, volume: &Path) -> io::Result<()> {
    let remove_if_empty = || fs::remove_dir(volume).map_err(|error| failed("remove", volume, error));
    match plugin {
        Some(Plugin::Local) => unmount_all(volume).and_then(|()| remove_if_empty()),
        // `nfs::tear_down` follows.
        Some(Plugin::Nfs) => Ok(()),
        Some(Plugin::Csi) => csi::remove_unless_recorded(volume),
        Some(_) => unmount_all(volume).and_then(|()| remove_tree(volume)),
        // A kubelet set it up, and only its plugin knows how to let go of it without loss.
        None => remove_if_empty().map_err(|_| {
            io::Error::other(format!(
                "{volume:?} is a kind of volume that nodeling does not support; remove it by hand"
            ))
        }),
    }
}

/// Mounts can be stacked. A mount that is in use is an error, and is not detached.
pub fn unmount_all(path: &Path) -> io::Result<()> {
    while is_mount_point(path)? {
        unmount(path, UnmountFlags::NOFOLLOW).map_err(|error| failed("unmount", path, error))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod_with(base: &Path, files: &[&str]) -> PodDirectory {
        for file in files {
            fs::create_dir_all(base.join(file).parent().unwrap()).unwrap();
            fs::write(base.join(file), "").unwrap();
        }
        PodDirectory(base.to_owned())
    }

    #[test]
    fn volumes_subpaths_and_ready_files_go_and_the_rest_stays() {
        let base = tempfile::tempdir().unwrap();
        let gone = [
            "volumes/kubernetes.io~empty-dir/v/a/b",
            "volumes/kubernetes.io~configmap/c/key",
            "volume-subpaths/v/main/0",
            "plugins/kubernetes.io~empty-dir/wrapped_c/ready",
        ];
        remove_volumes(&PodDirectory(base.path().join("missing"))).unwrap();
        remove_volumes(&pod_with(base.path(), &[&gone[..], &["etc-hosts"]].concat())).unwrap();
        assert_eq!(gone.map(|file| base.path().join(file).parent().unwrap().exists()), [false; 4]);
        assert!(base.path().join("etc-hosts").exists());
    }

    #[test]
    fn data_that_may_be_a_persistent_volumes_is_left_and_named() {
        for kept in [
            "volumes/kubernetes.io~local-volume/pv/data",
            "volumes/kubernetes.io~csi/pv/mount/data",
            "volumes/kubernetes.io~iscsi/pv/data",
        ] {
            let base = tempfile::tempdir().unwrap();
            let scratch = "volumes/kubernetes.io~empty-dir/v/a";
            let error = remove_volumes(&pod_with(base.path(), &[kept, scratch])).unwrap_err();
            assert!(error.to_string().contains(kept.rsplit_once('/').unwrap().0), "{error}");
            assert!(base.path().join(kept).exists() && !base.path().join(scratch).exists());
        }
    }
}
