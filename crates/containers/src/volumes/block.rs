//! Handing a block device to a pod, in the way that the kubelet does. Every call blocks.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::mount::mount_bind;

use super::layout::{PRIVATE, Plugin, PodDirectory, children, create_parents, failed, file_name};
use super::removal::unmount_all;
use crate::files::mount_point::is_mount_point;
use crate::files::remove_tree;

pub struct DeviceMap {
    /// Among the plugin's files, and named after the pod. The device is mounted on it, and a loop device holds that open,
    /// so that the kernel cannot give the device's number to another disk while the pod may use it.
    pub mount: PathBuf,
    /// In the pod's directory. The runtime is given this.
    pub link: PathBuf,
}

impl DeviceMap {
    /// For the local PersistentVolume `name`.
    pub fn local(pod: &PodDirectory, name: &str) -> Self {
        let root = pod.0.ancestors().nth(2).unwrap_or(&pod.0);
        let devices = root.join("plugins").join(Plugin::Local.directory_name()).join("volumeDevices");
        Self { mount: devices.join(name).join(file_name(&pod.0)), link: pod.device(Plugin::Local, name) }
    }

    /// Repeating it changes nothing.
    pub fn create(&self, device: &Path) -> io::Result<()> {
        let device = device.canonicalize().map_err(|error| failed("lstat", device, error))?;
        if !device.metadata()?.file_type().is_block_device() {
            return Err(io::Error::other(format!("{} is not a block device", device.display())));
        }
        // The link comes first and goes last, since it is what leads to the rest.
        if !self.link.read_link().is_ok_and(|found| found == device) {
            create_parents(&self.link, PRIVATE)?;
            remove_tree(&self.link)?;
            symlink(&device, &self.link).map_err(|error| failed("symlink", &self.link, error))?;
        }
        if !is_mount_point(&self.mount)? {
            create_parents(&self.mount, PRIVATE)?;
            remove_tree(&self.mount)?;
            File::create_new(&self.mount)?;
            mount_bind(&device, &self.mount).map_err(|error| failed("mount", &self.mount, error))?;
        }
        if self.loop_device()?.is_none() {
            losetup("-f", self.mount.as_ref())?;
        }
        Ok(())
    }

    pub fn remove(&self) -> io::Result<()> {
        if let Some(device) = self.loop_device()? {
            losetup("-d", device.as_ref())?;
        }
        unmount_all(&self.mount)?;
        remove_tree(&self.mount)?;
        remove_tree(&self.link)
    }

    fn loop_device(&self) -> io::Result<Option<String>> {
        let Ok(mount) = self.mount.canonicalize() else { return Ok(None) };
        let holds_it = |device: &PathBuf| {
            let file = fs::read_to_string(device.join("loop/backing_file")).unwrap_or_default();
            Path::new(file.trim_end().trim_end_matches(" (deleted)")) == mount
        };
        Ok(children("/sys/block".as_ref())?.into_iter().find(holds_it).map(|it| format!("/dev/{}", file_name(&it))))
    }
}

/// Removes the pod's local devices, which need no driver.
pub fn remove_local_devices(pod: &PodDirectory) -> io::Result<()> {
    for link in children(&pod.devices(Plugin::Local))? {
        let map = DeviceMap::local(pod, &file_name(&link));
        map.remove()?;
        // Another pod may have the device still.
        let _ = map.mount.parent().map(fs::remove_dir);
    }
    Ok(())
}

fn losetup(option: &str, argument: &OsStr) -> io::Result<()> {
    let why = match Command::new("losetup")
        .arg(option)
        .arg(argument)
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .output()
    {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => format!("{error}; block volumes need util-linux's losetup on the PATH"),
    };
    Err(io::Error::other(format!("losetup {option} {} failed: {why}", argument.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_a_block_device_is_refused_and_nothing_is_made() {
        let root = tempfile::tempdir().unwrap();
        let map = DeviceMap::local(&PodDirectory(root.path().join("pods/u")), "pv");
        assert_eq!(map.mount, root.path().join("plugins/kubernetes.io~local-volume/volumeDevices/pv/u"));
        assert!(map.create(root.path()).unwrap_err().to_string().ends_with("is not a block device"));
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
