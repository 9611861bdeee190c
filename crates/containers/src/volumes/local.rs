//! A local PersistentVolume: a directory of the host, bound into the pod's directory.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::statvfs;
use rustix::mount::{MountFlags, mount_bind, mount_remount};

use super::failure::{Cause, Failure};
use super::host_path::has_backstep;
use super::layout::{PRIVATE, Plugin, PodDirectory, create_directories, failed};
use super::ownership::{Access, FsGroup};
use crate::files::mount_point::is_mount_point;

/// The options that a bind mount heeds: what sets each flag, and what clears it. The kernel ignores the others.
const OPTIONS: [(&str, &str, MountFlags); 9] = [
    ("ro", "rw", MountFlags::RDONLY),
    ("nosuid", "suid", MountFlags::NOSUID),
    ("nodev", "dev", MountFlags::NODEV),
    ("noexec", "exec", MountFlags::NOEXEC),
    ("noatime", "atime", MountFlags::NOATIME),
    ("nodiratime", "diratime", MountFlags::NODIRATIME),
    ("relatime", "norelatime", MountFlags::RELATIME),
    ("strictatime", "nostrictatime", MountFlags::STRICTATIME),
    ("nosymfollow", "symfollow", MountFlags::NOSYMFOLLOW),
];
/// These have the same bits in `statvfs` as in `mount`.
const RESTRICTIONS: MountFlags =
    MountFlags::RDONLY.union(MountFlags::NOSUID).union(MountFlags::NODEV).union(MountFlags::NOEXEC);

pub struct LocalVolume<'a> {
    /// The PersistentVolume's.
    pub name: &'a str,
    pub path: &'a str,
    pub mount_options: &'a [String],
    pub read_only: bool,
    pub group: Option<FsGroup>,
}

impl LocalVolume<'_> {
    /// Returns the kubelet's warning if another pod has the volume under another group.
    pub fn set_up(&self, pod: &PodDirectory) -> Result<Option<String>, Failure> {
        let target = pod.volume(Plugin::Local, self.name);
        let in_set_up = |error: io::Error| Failure::from(error).in_step("SetUp", self.name);
        let mut warning = None;
        if !is_mount_point(&target).map_err(in_set_up)? {
            self.check_path()
                .map_err(|why| Cause::Host.failure(why).in_step("NewMounter initialization", self.name))?;
            // Before the mount, which is the only sign that the volume is set up.
            warning = self.apply_group(pod).map_err(in_set_up)?;
            create_directories(&target, PRIVATE).map_err(in_set_up)?;
            mount_bind(self.path, &target).map_err(|error| in_set_up(failed("mount", &target, error)))?;
        }
        self.apply_options(&target).map_err(in_set_up)?;
        Ok(warning)
    }

    fn check_path(&self) -> Result<(), String> {
        let path = self.path;
        match Path::new(path).metadata() {
            _ if has_backstep(path) => Err(format!("invalid path: {path} must not contain '..'")),
            Ok(status) if status.is_dir() => Ok(()),
            Ok(status) if status.file_type().is_block_device() => {
                Err(format!("spec.local.path {path:?} is a block device, which nodeling does not support"))
            }
            Ok(_) => Err("only directory and block device are supported".to_owned()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(format!("path {path:?} does not exist")),
            Err(error) => Err(failed("stat", Path::new(path), error).to_string()),
        }
    }

    /// Files that another pod is using keep their group.
    fn apply_group(&self, pod: &PodDirectory) -> io::Result<Option<String>> {
        let Some(group) = self.group else {
            return Ok(None);
        };
        let path = Path::new(self.path);
        if self.is_mounted_by_another(pod) {
            let (wanted, name, found) = (group.id, self.name, path.metadata()?.gid());
            return Ok((wanted != found).then(|| {
                format!(
                    "The requested fsGroup is {wanted}, but the volume {name} has GID {found}. \
                     The volume may not be shareable."
                )
            }));
        }
        if !self.flags(MountFlags::empty()).contains(MountFlags::RDONLY) {
            group.apply_by_policy(path, Access::ReadWrite)?;
        }
        Ok(None)
    }

    fn is_mounted_by_another(&self, pod: &PodDirectory) -> bool {
        let pods = pod.0.parent().and_then(|pods| pods.read_dir().ok()).into_iter().flatten().flatten();
        let mut targets = pods.map(|other| PodDirectory(other.path()).volume(Plugin::Local, self.name));
        targets.any(|target| is_mount_point(&target).unwrap_or(false))
    }

    /// Repeating it changes nothing, and completes a set-up that was cut short after the mount.
    fn apply_options(&self, target: &Path) -> io::Result<()> {
        if !self.read_only && self.mount_options.is_empty() {
            return Ok(());
        }
        let present = MountFlags::from_bits_retain(statvfs(target)?.f_flag.bits() as u32) & RESTRICTIONS;
        mount_remount(target, MountFlags::BIND | self.flags(present), "")
            .map_err(|error| failed("mount", target, error))
    }

    /// The kubelet sorts the options, which settles any that contradict each other.
    fn flags(&self, mut flags: MountFlags) -> MountFlags {
        let mut options: Vec<&str> = self.mount_options.iter().flat_map(|option| option.split(',')).collect();
        options.sort_unstable();
        for option in options {
            if let Some((set, _, flag)) = OPTIONS.iter().find(|(set, clear, _)| option == *set || option == *clear) {
                flags.set(*flag, option == *set);
            }
        }
        if self.read_only { flags | MountFlags::RDONLY } else { flags }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VOLUME: LocalVolume<'_> =
        LocalVolume { name: "pv", path: "", mount_options: &[], read_only: false, group: None };

    #[test]
    fn options_change_only_the_flags_that_they_name() {
        let options = ["noatime,noexec", "suid", "rw", "discard"].map(str::to_owned);
        let volume = LocalVolume { mount_options: &options, read_only: true, ..VOLUME };
        let expected = MountFlags::NOATIME | MountFlags::NOEXEC | MountFlags::NODEV | MountFlags::RDONLY;
        assert_eq!(volume.flags(MountFlags::NOSUID | MountFlags::NODEV), expected);
    }

    #[test]
    fn a_missing_path_is_named_and_nothing_is_made() {
        let base = tempfile::tempdir().unwrap();
        let (path, pod) = (base.path().join("disk"), PodDirectory(base.path().join("pod")));
        let failure = LocalVolume { path: path.to_str().unwrap(), ..VOLUME }.set_up(&pod).unwrap_err();
        let expected =
            format!("MountVolume.NewMounter initialization failed for volume \"pv\" : path {path:?} does not exist");
        assert_eq!(failure.message, expected);
        assert!(!pod.0.exists());
    }
}
