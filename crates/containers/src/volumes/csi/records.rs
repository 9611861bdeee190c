//! The kubelet's paths for CSI volumes, and the `vol_data.json` that says whose volume is at one. Every call blocks.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nodeling_model::digest::sha256_of;
use serde::{Deserialize, Serialize};

use super::PLUGIN;
use crate::csi::VolumeId;
use crate::files::mount_point::is_mount_point;
use crate::files::{Paths, remove_tree};
use crate::volumes::block::DeviceMap;
use crate::volumes::layout::{PRIVATE, Plugin, PodDirectory, create_directories, failed, is_file_name};

const RECORD: &str = "vol_data.json";
const TARGET: &str = "mount";
const STAGING: &str = "globalmount";

/// The fields are in the kubelet's order, so that both agents write the same bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "attachmentID", skip_serializing_if = "Option::is_none")]
    pub attachment_id: Option<String>,
    pub driver_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub se_linux_mount_context: Option<String>,
    #[serde(rename = "specVolID", skip_serializing_if = "Option::is_none")]
    pub spec_vol_id: Option<String>,
    pub volume_handle: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_lifecycle_mode: Option<String>,
}

impl Record {
    /// `None` if it is missing or was cut short. The call that it was to precede was then never made.
    pub fn load(directory: &Path) -> io::Result<Option<Self>> {
        let file = directory.join(RECORD);
        match fs::read(&file) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok().filter(|it: &Self| is_file_name(&it.driver_name))),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(failed("open", &file, error)),
        }
    }

    /// One that is there stays as it is, so that no crash can lose the record of a mounted volume.
    pub fn save(&self, directory: &Path) -> io::Result<()> {
        if Self::load(directory)?.is_some() {
            return Ok(());
        }
        create_directories(directory, PRIVATE)?;
        let file = directory.join(RECORD);
        fs::write(&file, serde_json::to_string(self)? + "\n").map_err(|error| failed("write", &file, error))
    }
}

pub fn plugin_directory(paths: &Paths) -> PathBuf {
    paths.root.join("plugins").join(PLUGIN)
}

pub fn devices_directory(paths: &Paths) -> PathBuf {
    plugin_directory(paths).join("volumeDevices")
}

impl VolumeId {
    /// As the Node's `volumesInUse` and `volumesAttached` have it.
    pub fn unique_name(&self) -> String {
        format!("{PLUGIN}/{}^{}", self.driver, self.handle)
    }

    /// The directory of the record that precedes staging.
    pub fn directory(&self, paths: &Paths) -> PathBuf {
        match &self.block {
            Some(name) => devices_directory(paths).join(name).join("data"),
            None => plugin_directory(paths).join(&self.driver).join(sha256_of(&self.handle)),
        }
    }

    pub fn staging(&self, paths: &Paths) -> PathBuf {
        match &self.block {
            Some(name) => devices_directory(paths).join("staging").join(name),
            None => self.directory(paths).join(STAGING),
        }
    }

    /// Where it is published for a pod. `name` is the PersistentVolume's, or that of an inline volume.
    pub fn target(&self, paths: &Paths, uid: &str, name: &str) -> PathBuf {
        match &self.block {
            Some(name) => devices_directory(paths).join("publish").join(name).join(uid),
            None => PodDirectory(paths.pod(uid)).volume(Plugin::Csi, name).join(TARGET),
        }
    }

    /// `None` unless it is in block mode.
    pub fn device_map(&self, paths: &Paths, uid: &str) -> Option<DeviceMap> {
        let name = self.block.as_ref()?;
        let link = PodDirectory(paths.pod(uid)).device(Plugin::Csi, name);
        Some(DeviceMap { mount: devices_directory(paths).join(name).join("dev").join(uid), link })
    }

    /// Removes what is left once it is unstaged.
    pub fn remove_files(&self, paths: &Paths) -> io::Result<()> {
        let Some(name) = &self.block else {
            return remove_mount_directory(&self.staging(paths));
        };
        let (devices, own) = (devices_directory(paths), devices_directory(paths).join(name));
        // The kubelet, too, removes what a driver leaves here. It is not the volume's data, which is on the device.
        for directory in [self.staging(paths), own.join("dev"), own.join("data")] {
            remove_tree(&directory)?;
        }
        // As under the kubelet, a file that the driver has left in these does not keep the volume attached.
        for directory in [devices.join("publish").join(name), own] {
            let _ = fs::remove_dir(directory);
        }
        Ok(())
    }
}

/// Removes a mount point, the record beside it, and the directory of both. A mount or a file in it is an error, and
/// keeps the record.
pub fn remove_mount_directory(path: &Path) -> io::Result<()> {
    if is_mount_point(path)? {
        return Err(io::Error::other(format!("{} is still mounted", path.display())));
    }
    remove_if_empty(path)?;
    let directory = path.parent().unwrap_or(path);
    remove_if_empty(&directory.join(RECORD))?;
    remove_if_empty(directory)
}

/// For a volume in a pod's directory. One that has a record is for its driver to unpublish.
pub fn remove_unless_recorded(directory: &Path) -> io::Result<()> {
    if Record::load(directory)?.is_some() { Ok(()) } else { remove_mount_directory(&directory.join(TARGET)) }
}

/// Or if it is a file or a link, which some drivers leave in place of a mount point.
fn remove_if_empty(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(status) if status.is_dir() => fs::remove_dir(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
    .map_err(|error| failed("remove", path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_with_files_in_it_keeps_them_and_its_record() {
        let base = tempfile::tempdir().unwrap();
        let (directory, record) = (base.path().join("pv"), Record { driver_name: "d".to_owned(), ..Record::default() });
        let (target, data) = (directory.join(TARGET), directory.join("mount/data"));
        record.save(&directory).unwrap();
        fs::create_dir_all(&data).unwrap();
        assert!(remove_mount_directory(&target).unwrap_err().to_string().ends_with("mount: directory not empty"));
        fs::remove_dir(&data).unwrap();
        remove_unless_recorded(&directory).unwrap();
        assert_eq!(Record::load(&directory).unwrap(), Some(record));
        remove_mount_directory(&target).unwrap();
        assert!(!directory.exists());
    }

    #[test]
    fn a_record_that_is_cut_short_or_leads_elsewhere_is_none() {
        let directory = tempfile::tempdir().unwrap();
        for text in ["", "{\"driverName\":", r#"{"driverName":"../d","volumeHandle":"h"}"#] {
            fs::write(directory.path().join(RECORD), text).unwrap();
            assert_eq!(Record::load(directory.path()).unwrap(), None, "{text}");
        }
    }
}
