//! `fsGroup`: giving a volume's files to the pod's group.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Gid, Mode, chmod, chownat, fstat};
use rustix::io::Errno;

use super::layout::SET_GROUP;
use crate::files::mount_point::{descriptor_path, mount_id, open_directory, open_entry};
use crate::pod::WholePod;

/// Each level holds a descriptor, and a pod must not be able to use up the agent's.
const MAX_DEPTH: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FsGroup {
    pub id: u32,
    /// `fsGroupChangePolicy: OnRootMismatch`, which only a persistent volume heeds.
    pub only_on_root_mismatch: bool,
}

/// What the group may do, as permission bits.
#[derive(Clone, Copy)]
pub enum Access {
    Read = 0o440,
    ReadWrite = 0o660,
}

impl Access {
    fn bits(self, is_directory: bool) -> u32 {
        if is_directory { self as u32 | 0o110 | SET_GROUP } else { self as u32 }
    }
}

impl FsGroup {
    pub fn of(pod: &WholePod) -> Option<Self> {
        let context = pod.spec.security_context.as_ref()?;
        Some(Self {
            id: u32::try_from(context.fs_group?).ok().filter(|id| *id != u32::MAX)?,
            only_on_root_mismatch: context.fs_group_change_policy.as_deref() == Some("OnRootMismatch"),
        })
    }

    pub fn apply_by_policy(self, root: &Path, access: Access) -> io::Result<()> {
        let (status, bits) = (root.metadata()?, access.bits(true));
        if self.only_on_root_mismatch && status.gid() == self.id && status.mode() & bits == bits {
            return Ok(());
        }
        self.apply(root, access)
    }

    /// Follows no link and enters no other mount. The root changes last, so that it vouches for the rest.
    pub fn apply(self, root: &Path, access: Access) -> io::Result<()> {
        let top = open_directory(CWD, root.join("."))?;
        let mount = mount_id(&top)?;
        let mut open = vec![Dir::new(top)?];
        while let Some(directory) = open.last_mut() {
            let Some(entry) = directory.read().transpose()? else {
                self.give(&open_entry(directory.fd()?, ".")?, access)?;
                open.pop();
                continue;
            };
            let file = match open_entry(directory.fd()?, entry.file_name()) {
                _ if [c".", c".."].contains(&entry.file_name()) => continue,
                Err(Errno::NOENT) => continue,
                opened => opened?,
            };
            if mount_id(&file)? != mount {
                continue;
            }
            if FileType::from_raw_mode(fstat(&file)?.st_mode) != FileType::Directory {
                self.give(&file, access)?;
            } else if open.len() < MAX_DEPTH {
                open.push(Dir::new(open_directory(&file, ".")?)?);
            } else {
                return Err(io::Error::other(format!("cannot apply fsGroup to directories over {MAX_DEPTH} deep")));
            }
        }
        Ok(())
    }

    /// As under the kubelet, a filesystem that refuses, such as one without owners, is used as it is.
    fn give(self, file: &OwnedFd, access: Access) -> io::Result<()> {
        let mode = fstat(file)?.st_mode;
        let owned = chownat(file, "", None, Some(Gid::from_raw(self.id)), AtFlags::EMPTY_PATH);
        let opened = match FileType::from_raw_mode(mode) {
            FileType::Symlink => Ok(()),
            kind => chmod(descriptor_path(file), Mode::from_raw_mode(mode | access.bits(kind == FileType::Directory))),
        };
        if let Err(error) = owned.and(opened) {
            tracing::debug!("cannot give a file to group {}: {error}", self.id);
        }
        Ok(())
    }
}

/// The user that all of the pod's containers run as, if they name the same one. Tokens belong to that user.
pub fn fs_user(pod: &WholePod) -> Option<u32> {
    let of_pod = pod.spec.security_context.as_ref().and_then(|context| context.run_as_user);
    let mut users = pod.containers().map(|it| it.security_context.as_ref().and_then(|it| it.run_as_user).or(of_pod));
    let first = users.next()??;
    if users.all(|user| user == Some(first)) { first.try_into().ok() } else { None }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::volumes::layout::{create_directories, mode_of};

    fn own_group(only_on_root_mismatch: bool) -> FsGroup {
        FsGroup { id: rustix::process::getegid().as_raw(), only_on_root_mismatch }
    }

    fn private_file(path: &Path) {
        fs::write(path, "").unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    }

    #[test]
    fn the_group_gains_access_to_all_but_what_links_point_at() {
        let base = tempfile::tempdir().unwrap();
        let (root, outside) = (base.path().join("volume"), base.path().join("outside"));
        create_directories(&root.join("a"), 0o700).unwrap();
        private_file(&root.join("a/file"));
        private_file(&outside);
        symlink(&outside, root.join("link")).unwrap();
        let modes = || [&root, &root.join("a"), &root.join("a/file"), &outside].map(mode_of);
        own_group(false).apply(&root, Access::Read).unwrap();
        assert_eq!(modes(), [0o2750, 0o2750, 0o640, 0o600]);
        own_group(false).apply(&root, Access::ReadWrite).unwrap();
        assert_eq!(modes(), [0o2770, 0o2770, 0o660, 0o600]);
    }

    #[test]
    fn a_matching_root_spares_the_files_only_under_that_policy() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("file");
        for (policy, expected) in [(true, 0o660), (true, 0o600), (false, 0o660)] {
            private_file(&file);
            own_group(policy).apply_by_policy(root.path(), Access::ReadWrite).unwrap();
            assert_eq!(mode_of(&file), expected);
        }
    }

    #[test]
    fn files_have_a_user_only_if_every_container_runs_as_the_same_one() {
        let cases = [("runAsUser: 7", "", Some(7)), ("runAsUser: 7", "runAsUser: 8", None), ("", "runAsUser: 8", None)];
        for (of_pod, of_container, expected) in cases {
            let pod = WholePod::from_yaml(&format!(
                "spec: {{securityContext: {{{of_pod}}}, containers: [{{name: a, securityContext: {{{of_container}}}}}, {{name: b}}]}}"
            ));
            assert_eq!(fs_user(&pod), expected);
        }
    }
}
