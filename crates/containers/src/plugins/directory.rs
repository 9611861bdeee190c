//! The sockets under `ROOT/plugins_registry`, and learning from the kernel that they have changed.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodeling_agent::apiserver::ThrottledErrorLog;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe;

use crate::files::blocking;

/// How often the directory is read while it cannot be watched.
const UNWATCHED_PERIOD: Duration = Duration::from_secs(5);
/// Of subdirectories. A socket's path has room for only 107 bytes anyway.
const MAX_DEPTH: usize = 16;

/// A socket that is made anew at the same path is another plugin. Its inode's number may be used again, but not its time.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketId {
    pub path: PathBuf,
    inode: u64,
    modified: (i64, i64),
}

pub struct Directory {
    root: PathBuf,
    /// tokio's only safe way to wait on a descriptor is as a pipe.
    inotify: Option<pipe::Receiver>,
    is_watched: bool,
    errors: ThrottledErrorLog,
}

#[derive(Default)]
struct Found {
    sockets: Vec<SocketId>,
    /// Why a change may go unseen.
    unwatched: Option<io::Error>,
}

impl Directory {
    pub fn new(root: PathBuf) -> Self {
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(io::Error::from);
        let inotify = descriptor.and_then(pipe::Receiver::from_owned_fd_unchecked).ok();
        Self { root, inotify, is_watched: false, errors: ThrottledErrorLog::new("watch plugins_registry") }
    }

    /// `None` if they cannot be listed, which does not mean that they have gone.
    pub async fn sockets(&mut self) -> Option<Vec<SocketId>> {
        let inotify = self.inotify.as_ref().and_then(|inotify| inotify.as_fd().try_clone_to_owned().ok());
        let root = self.root.clone();
        self.is_watched = false;
        let found = blocking(move || read(&root, inotify.as_ref())).await;
        let found = found.inspect_err(|error| self.errors.failed(&format!("{}: {error}", self.root.display()))).ok()?;
        match found.unwatched {
            Some(error) => self.errors.failed(&format!(
                "{error}, so it is read every 5s; raise fs.inotify.max_user_instances or max_user_watches"
            )),
            None => self.is_watched = true,
        }
        Some(found.sockets)
    }

    pub async fn changed(&self) {
        while let Some(inotify) = &self.inotify
            && self.is_watched
            && inotify.readable().await.is_ok()
        {
            // What the events say does not matter, since everything is read again.
            let mut has_changed = false;
            while inotify.try_read(&mut [0; 1024]).is_ok_and(|length| length > 0) {
                has_changed = true;
            }
            if has_changed {
                return;
            }
        }
        tokio::time::sleep(UNWATCHED_PERIOD).await;
    }
}

fn read(root: &Path, inotify: Option<&OwnedFd>) -> io::Result<Found> {
    // Drivers' DaemonSets mount both, and expect them to be there.
    let registry = root.join("plugins_registry");
    for directory in [&root.join("plugins"), &registry] {
        DirBuilder::new().recursive(true).mode(0o750).create(directory)?;
    }
    let mut found = Found::default();
    walk(&registry, MAX_DEPTH, inotify, &mut found)?;
    Ok(found)
}

fn walk(directory: &Path, depth: usize, inotify: Option<&OwnedFd>, found: &mut Found) -> io::Result<()> {
    // The watch comes first, so that nothing falls between it and the listing.
    let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
    let watch = inotify.map(|inotify| inotify::add_watch(inotify, directory, changes));
    let entries = fs::read_dir(directory)?;
    if let Err(error) = watch.unwrap_or(Err(rustix::io::Errno::MFILE)) {
        found.unwatched = Some(error.into());
    }
    for entry in entries {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if depth > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            walk(&path, depth - 1, inotify, found)
                .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        } else if let Ok(file) = fs::metadata(&path)
            && file.file_type().is_socket()
        {
            found.sockets.push(SocketId { path, inode: file.ino(), modified: (file.mtime(), file.mtime_nsec()) });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn finds_sockets_at_any_depth_and_tells_a_new_one_from_the_old() {
        let root = tempfile::tempdir().unwrap();
        let (mut directory, registry) = (Directory::new(root.path().to_owned()), root.path().join("plugins_registry"));
        assert_eq!(directory.sockets().await, Some(Vec::new()));

        fs::create_dir_all(registry.join("a/b")).unwrap();
        fs::write(registry.join("file"), "").unwrap();
        symlink(&registry, registry.join("loop")).unwrap();
        let _hidden = UnixListener::bind(registry.join(".hidden")).unwrap();
        let socket = registry.join("a/b/c.sock");
        let _old = UnixListener::bind(&socket).unwrap();
        directory.changed().await;
        let before = directory.sockets().await.unwrap();
        assert_eq!(before.iter().map(|found| &found.path).collect::<Vec<_>>(), [&socket]);
        assert!(directory.is_watched);

        fs::remove_file(&socket).unwrap();
        let _new = UnixListener::bind(&socket).unwrap();
        directory.changed().await;
        let after = directory.sockets().await.unwrap();
        assert_eq!((after.len(), &after[0].path), (1, &socket));
        assert_ne!(after, before);
    }
}
