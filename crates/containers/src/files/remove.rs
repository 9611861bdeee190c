//! Removing a directory that a pod has had its hands on.
//!
//! Every step is relative to an open directory, so swapping a directory for a link leads nowhere.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, renameat, unlinkat};
use rustix::io::Errno;

use super::mount_point::{mount_id, open_directory, open_entry};

/// A directory deeper than this is moved to the top, so that any depth takes little memory and few descriptors.
const MAX_DEPTH: usize = 24;
/// How often to start again when something keeps adding to the tree.
const ATTEMPTS: usize = 8;

/// Never follows a link or crosses a mount point: a mount is left, and the error names it. A missing path is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(cannot_remove(path, Errno::INVAL.into()));
    };
    let parent = match open_entry(CWD, parent.join(".")) {
        Err(Errno::NOENT) => return Ok(()),
        opened => opened.map_err(|error| cannot_remove(path, error.into()))?,
    };
    let mount = mount_id(&parent)?;
    let mut attempts = 1;
    loop {
        let mut pass = Pass { mount, path: path.to_owned(), moved: false, error: None };
        pass.remove(parent.as_fd(), name, None, 0);
        match pass.error {
            _ if pass.moved => {}
            None => return Ok(()),
            Some(error) if attempts == ATTEMPTS || error.kind() == io::ErrorKind::ResourceBusy => return Err(error),
            Some(_) => attempts += 1,
        }
    }
}

/// One walk of the tree, which removes all that it can.
struct Pass {
    mount: u64,
    /// Only for messages.
    path: PathBuf,
    moved: bool,
    /// The first, which the others follow from.
    error: Option<io::Error>,
}

impl Pass {
    fn remove(&mut self, parent: BorrowedFd<'_>, name: &OsStr, top: Option<BorrowedFd<'_>>, depth: usize) {
        let outcome = match unlinkat(parent, name, AtFlags::empty()) {
            // Without the right to write to the parent, a directory gives another error than `ISDIR`.
            Err(Errno::ISDIR | Errno::ACCESS) => self.remove_directory(parent, name, top, depth),
            outcome => outcome.map_err(Into::into),
        };
        if let Err(error) = outcome
            && error.kind() != io::ErrorKind::NotFound
        {
            self.error.get_or_insert_with(|| cannot_remove(&self.path, error));
        }
    }

    fn remove_directory(
        &mut self,
        parent: BorrowedFd<'_>,
        name: &OsStr,
        top: Option<BorrowedFd<'_>>,
        depth: usize,
    ) -> io::Result<()> {
        let entry = open_entry(parent, name)?;
        if mount_id(&entry)? != self.mount {
            return Err(Errno::BUSY.into());
        }
        if let Some(top) = top
            && depth > MAX_DEPTH
        {
            renameat(parent, name, top, format!("deep-{:x}", fastrand::u64(..)))?;
            self.moved = true;
            return Ok(());
        }
        self.empty(&entry, top.unwrap_or(entry.as_fd()), depth)?;
        Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }

    fn empty(&mut self, directory: &OwnedFd, top: BorrowedFd<'_>, depth: usize) -> io::Result<()> {
        for child in Dir::new(open_directory(directory, ".")?)? {
            let child = child?;
            let name = OsStr::from_bytes(child.file_name().to_bytes());
            if name != "." && name != ".." {
                self.path.push(name);
                self.remove(directory.as_fd(), name, Some(top), depth + 1);
                self.path.pop();
            }
        }
        Ok(())
    }
}

/// The path is quoted, since a pod may have chosen it.
fn cannot_remove(path: &Path, error: io::Error) -> io::Error {
    let message = match error.kind() {
        io::ErrorKind::ResourceBusy => format!("cannot remove {path:?}: it is a mount point"),
        _ => format!("cannot remove {path:?}: {error}"),
    };
    io::Error::new(error.kind(), message)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::sync::atomic::{AtomicBool, Ordering};

    use rustix::fs::{Mode, RenameFlags, mkdirat, renameat_with};

    use super::*;

    #[test]
    fn links_are_removed_and_what_they_point_at_stays() {
        let base = tempfile::tempdir().unwrap();
        let (tree, outside) = (base.path().join("tree"), base.path().join("outside"));
        fs::create_dir_all(tree.join("a/b")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("kept"), "").unwrap();
        fs::write(tree.join("a/b").join(OsStr::from_bytes(b"\xff\n")), "").unwrap();
        symlink(&outside, tree.join("a/link")).unwrap();
        symlink(&outside, base.path().join("link")).unwrap();
        for path in [tree, base.path().join("link"), base.path().join("missing/too")] {
            remove_tree(&path).unwrap();
            assert!(path.symlink_metadata().is_err());
        }
        assert!(outside.join("kept").exists());
    }

    #[test]
    fn a_tree_deeper_than_any_path_goes() {
        let base = tempfile::tempdir().unwrap();
        let mut directory = open_directory(CWD, base.path()).unwrap();
        for _ in 0..5000 {
            mkdirat(&directory, "d", Mode::RWXU).unwrap();
            directory = open_directory(&directory, "d").unwrap();
        }
        drop(directory);
        remove_tree(&base.path().join("d")).unwrap();
        assert_eq!(fs::read_dir(base.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_directory_on_another_mount_is_left_and_named() {
        let base = tempfile::tempdir().unwrap();
        let tree = base.path().join("tree");
        fs::create_dir(&tree).unwrap();
        fs::write(tree.join("kept"), "").unwrap();
        // Mounting takes root, so the pass is told that it began on another mount.
        let mount = mount_id(open_entry(CWD, "/proc").unwrap()).unwrap();
        let mut pass = Pass { mount, path: tree.clone(), moved: false, error: None };
        pass.remove(open_entry(CWD, base.path()).unwrap().as_fd(), OsStr::new("tree"), None, 0);
        assert_eq!(pass.error.unwrap().to_string(), format!("cannot remove {tree:?}: it is a mount point"));
        assert!(tree.join("kept").exists());
    }

    #[test]
    fn swapping_a_directory_for_a_link_meanwhile_removes_nothing_outside() {
        let base = tempfile::tempdir().unwrap();
        let (tree, outside) = (base.path().join("tree"), base.path().join("outside"));
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "").unwrap();
        for _ in 0..100 {
            fs::create_dir_all(tree.join("a")).unwrap();
            fs::write(tree.join("a/file"), "").unwrap();
            symlink(&outside, tree.join("b")).unwrap();
            let (swapping, done) = (AtomicBool::new(false), AtomicBool::new(false));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.load(Ordering::Relaxed) {
                        let _ = renameat_with(CWD, tree.join("a"), CWD, tree.join("b"), RenameFlags::EXCHANGE);
                        swapping.store(true, Ordering::Relaxed);
                    }
                });
                while !swapping.load(Ordering::Relaxed) {
                    std::thread::yield_now();
                }
                let _ = remove_tree(&tree);
                done.store(true, Ordering::Relaxed);
            });
            remove_tree(&tree).unwrap();
            assert!(outside.join("file").exists() && !tree.exists());
        }
    }
}
