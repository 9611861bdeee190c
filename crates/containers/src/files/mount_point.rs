//! Telling mounts apart. Device numbers cannot, since a bind mount shares its source's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags, openat, statx};
use rustix::io::Errno;

/// Opens a file without reading it, so that a pipe or a device does nothing. A link is opened, not followed.
pub fn open_entry(directory: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    openat(directory, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Opens a directory for reading, unless it is a link.
pub fn open_directory(directory: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    openat(directory, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// A path that leads to the open file, whatever has become of its name.
pub fn descriptor_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Asks nothing of the filesystem, so a dead file server cannot hang it.
pub fn mount_id(file: impl AsFd) -> io::Result<u64> {
    match statx(&file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID) {
        Ok(status) if status.stx_mask & StatxFlags::MNT_ID.bits() != 0 => Ok(status.stx_mnt_id),
        _ => mount_id_from_proc(file),
    }
}

/// For kernels before 5.8.
fn mount_id_from_proc(file: impl AsFd) -> io::Result<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("the kernel gives no mount IDs"))
}

/// False for a missing path, and for a link.
pub fn is_mount_point(path: &Path) -> io::Result<bool> {
    let file = match open_entry(CWD, path) {
        Err(Errno::NOENT) => return Ok(false),
        // The server no longer has the directory that is mounted here.
        Err(Errno::STALE) => return Ok(true),
        opened => opened?,
    };
    let Some(parent) = path.parent() else {
        return Ok(true);
    };
    Ok(mount_id(file)? != mount_id(open_entry(CWD, parent.join("."))?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_told_from_a_directory_a_link_and_nothing() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/proc", directory.path().join("link")).unwrap();
        assert!(is_mount_point(Path::new("/proc")).unwrap());
        assert!(!is_mount_point(directory.path()).unwrap());
        assert!(!is_mount_point(&directory.path().join("link")).unwrap());
        assert!(!is_mount_point(&directory.path().join("missing")).unwrap());
    }

    #[test]
    fn old_kernels_get_the_same_mount_id() {
        let file = open_entry(CWD, "/proc").unwrap();
        assert_eq!(mount_id_from_proc(&file).unwrap(), mount_id(&file).unwrap());
    }
}
