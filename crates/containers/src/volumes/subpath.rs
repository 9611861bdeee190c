//! `subPath`: mounting a part of a volume that a pod can change at any moment.
//!
//! Links are resolved once, and the result must lie in the volume. It is then opened name by name with no link allowed,
//! and mounted through its descriptor. So a directory swapped for a link is either refused or comes too late.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, fchmod, fstat, mkdirat, openat};
use rustix::io::Errno;
use rustix::mount::mount_bind;

use super::layout::{PRIVATE, create_directories, create_parents};
use super::removal::unmount_all;
use crate::files::mount_point::{descriptor_path, is_mount_point, open_directory, open_entry};
use crate::files::remove_tree;

/// Makes the directories that are missing, with the volume's own mode.
pub fn create(volume: &Path, subpath: &Path) -> io::Result<()> {
    let is_missing = |path: &Path| matches!(volume.join(path).try_exists(), Ok(false));
    if !is_missing(subpath) {
        return Ok(());
    }
    let mode = Mode::from_raw_mode(volume.metadata()?.mode());
    let existing = subpath.ancestors().find(|path| !is_missing(path)).ok_or(Errno::NOENT)?;
    let mut directory = open(volume, existing)?;
    for name in subpath.strip_prefix(existing).map_err(io::Error::other)? {
        let made = mkdirat(&directory, name, mode);
        directory = open_directory(&directory, name)?;
        if made.is_ok() {
            fchmod(&directory, mode)?;
        }
    }
    Ok(())
}

/// A mount that is there already stays if it is of the same file.
pub fn bind(volume: &Path, subpath: &Path, target: &Path) -> io::Result<()> {
    let source = File::from(open(volume, subpath)?);
    let wanted = source.metadata()?;
    if is_mount_point(target)? {
        if target.metadata().is_ok_and(|found| (found.dev(), found.ino()) == (wanted.dev(), wanted.ino())) {
            return Ok(());
        }
        unmount_all(target)?;
    }
    // A file may have become a directory since the container's last run.
    remove_tree(target)?;
    if wanted.is_dir() {
        create_directories(target, PRIVATE)?;
    } else {
        create_parents(target, PRIVATE)?;
        File::create_new(target)?;
    }
    Ok(mount_bind(descriptor_path(&source), target)?)
}

fn open(volume: &Path, subpath: &Path) -> io::Result<OwnedFd> {
    let volume = fs::canonicalize(volume)?;
    let resolved = fs::canonicalize(volume.join(subpath))?;
    let inside = resolved.strip_prefix(&volume).map_err(|_| io::Error::other("it leads out of the volume"))?;
    open_without_links(&volume, inside)
}

fn open_without_links(volume: &Path, inside: &Path) -> io::Result<OwnedFd> {
    let mut file = open_entry(CWD, volume)?;
    for name in inside {
        // Asking for a directory sets off an automount.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        file = openat(&file, name, flags, Mode::empty()).or_else(|_| open_entry(&file, name))?;
        if FileType::from_raw_mode(fstat(&file)?.st_mode) == FileType::Symlink {
            return Err(io::Error::other("a part of it became a link"));
        }
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::path::PathBuf;

    use super::*;
    use crate::volumes::layout::mode_of;

    /// A volume with `a/file`, and links that stay inside it or lead to `volume-other`.
    fn volume(base: &Path) -> PathBuf {
        let volume = base.canonicalize().unwrap().join("volume");
        create_directories(&volume.join("a"), 0o777).unwrap();
        fs::write(volume.join("a/file"), "").unwrap();
        fs::create_dir(base.join("volume-other")).unwrap();
        symlink("a", volume.join("inside")).unwrap();
        symlink("../volume-other", volume.join("relative")).unwrap();
        symlink(base.join("volume-other"), volume.join("absolute")).unwrap();
        symlink("../volume-other/new", volume.join("dangling")).unwrap();
        volume
    }

    #[test]
    fn a_link_is_followed_only_within_the_volume() {
        let base = tempfile::tempdir().unwrap();
        let volume = volume(base.path());
        let opened = |subpath| fs::read_link(descriptor_path(&open(&volume, Path::new(subpath))?));
        assert_eq!(opened("inside/file").unwrap(), volume.join("a/file"));
        assert_eq!(opened(".").unwrap(), volume);
        for subpath in ["relative", "absolute"] {
            assert_eq!(opened(subpath).unwrap_err().to_string(), "it leads out of the volume");
        }
    }

    #[test]
    fn a_link_that_appears_after_the_check_is_refused() {
        let base = tempfile::tempdir().unwrap();
        let volume = volume(base.path());
        for checked in ["absolute", "inside/file"] {
            let error = open_without_links(&volume, Path::new(checked)).unwrap_err();
            assert_eq!(error.to_string(), "a part of it became a link");
        }
    }

    #[test]
    fn missing_directories_get_the_volumes_mode_and_none_is_made_outside() {
        let base = tempfile::tempdir().unwrap();
        let volume = volume(base.path());
        create(&volume, Path::new("inside/b/c")).unwrap();
        create(&volume, Path::new("./d/")).unwrap();
        assert_eq!(["a/b", "a/b/c", "d"].map(|name| mode_of(volume.join(name))), [0o777; 3]);
        for subpath in ["relative/new", "absolute/new/deeper", "dangling", "dangling/deeper"] {
            create(&volume, Path::new(subpath)).unwrap_err();
        }
        assert_eq!(fs::read_dir(base.path().join("volume-other")).unwrap().count(), 0);
    }
}
