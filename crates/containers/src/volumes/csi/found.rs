//! Finding the CSI volumes that an earlier agent left, from the disk alone.

use std::io;
use std::sync::Arc;

use super::records::{Record, devices_directory, plugin_directory};
use crate::csi::{NodeVolume, NodeVolumes, Progress, VolumeId, find_or_add};
use crate::dependencies::Dependencies;
use crate::files::{Paths, blocking};
use crate::volumes::layout::{Plugin, PodDirectory, children, file_name};

/// The node's volumes. The first call reads the records on disk.
pub async fn node_volumes(dependencies: &Dependencies) -> io::Result<&NodeVolumes> {
    let volumes = &dependencies.csi_volumes;
    let recover = || async {
        let paths = dependencies.paths.clone();
        let found = blocking(move || read(&paths)).await?;
        *volumes.all() = found;
        io::Result::Ok(())
    };
    volumes.recovered.get_or_try_init(recover).await?;
    Ok(volumes)
}

/// It blocks, but enters no volume.
fn read(paths: &Paths) -> io::Result<Vec<Arc<NodeVolume>>> {
    let id = |record: Record, block| {
        let inline = record.volume_lifecycle_mode.as_deref() == Some("Ephemeral");
        VolumeId { driver: record.driver_name, handle: record.volume_handle, block, inline }
    };
    let (mut volumes, devices) = (Vec::new(), devices_directory(paths));
    for driver in children(&plugin_directory(paths))? {
        for directory in children(&driver)? {
            let block = (driver == devices).then(|| file_name(&directory));
            let directory = if block.is_some() { directory.join("data") } else { directory };
            // Kubelets before 1.24 staged elsewhere, and a driver may keep files of its own here.
            if let Some(id) = Record::load(&directory)?.map(|record| id(record, block))
                && id.directory(paths) == directory
            {
                let is_staged = id.block.is_none() || id.staging(paths).exists();
                volumes.push(Arc::new(NodeVolume::new(id, if is_staged { Progress::Formerly } else { Progress::No })));
            }
        }
    }
    for pod in children(&paths.pods())? {
        let uid = file_name(&pod);
        let add_user =
            |volume: &NodeVolume, name: &str| volume.with_user(&uid, name, |it| it.published = Progress::Formerly);
        for directory in children(&PodDirectory(pod).volumes().join(Plugin::Csi.directory_name()))? {
            if let Some(record) = Record::load(&directory)? {
                add_user(&find_or_add(&mut volumes, id(record, None)), &file_name(&directory));
            }
        }
        for volume in &volumes {
            if let Some((name, map)) = volume.id.block.as_ref().zip(volume.id.device_map(paths, &uid))
                && [map.link, map.mount, volume.id.target(paths, &uid, name)]
                    .iter()
                    .any(|it| it.symlink_metadata().is_ok())
            {
                add_user(volume, name);
            }
        }
    }
    Ok(volumes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use nodeling_model::digest::sha256_of;

    use super::*;

    #[test]
    fn what_a_kubelet_left_is_found_with_its_pods() {
        let root = tempfile::tempdir().unwrap();
        let staged = |handle| format!("plugins/kubernetes.io/csi/d/{}/vol_data.json", sha256_of(handle));
        let record = |handle, more| format!(r#"{{"driverName":"d","volumeHandle":"{handle}"{more}}}"#);
        let files = [
            (staged("shared"), record("shared", "")),
            (staged("left"), record("left", "")),
            ("plugins/kubernetes.io/csi/pv/old/vol_data.json".into(), record("old", "")),
            ("plugins/kubernetes.io/csi/volumeDevices/raw/data/vol_data.json".into(), record("disk", "")),
            ("plugins/kubernetes.io/csi/volumeDevices/publish/raw/b".into(), String::new()),
            ("pods/a/volumes/kubernetes.io~csi/pv/vol_data.json".into(), record("shared", "")),
            ("pods/b/volumes/kubernetes.io~csi/pv/vol_data.json".into(), record("shared", "")),
            ("pods/b/volumes/kubernetes.io~csi/cut/vol_data.json".into(), String::new()),
            (
                "pods/a/volumes/kubernetes.io~csi/own/vol_data.json".into(),
                record("csi-1", r#","volumeLifecycleMode":"Ephemeral""#),
            ),
        ];
        for (file, text) in files {
            fs::create_dir_all(root.path().join(&file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        let paths = Paths { root: root.path().to_owned(), pod_logs: "".into(), container_logs: "".into() };
        let describe = |volume: &Arc<NodeVolume>| {
            let mut users: Vec<_> = volume.users().iter().map(|user| format!("{}/{}", user.uid, user.name)).collect();
            users.sort();
            let staged = volume.state.try_lock().unwrap().staged;
            format!("{} {staged:?} inline={} {}", volume.id.handle, volume.id.inline, users.join(" "))
        };
        let mut found: Vec<_> = read(&paths).unwrap().iter().map(describe).collect();
        found.sort();
        let expected = [
            "csi-1 No inline=true a/own",
            "disk No inline=false b/raw",
            "left Formerly inline=false ",
            "shared Formerly inline=false a/pv b/pv",
        ];
        assert_eq!(found, expected);
    }
}
