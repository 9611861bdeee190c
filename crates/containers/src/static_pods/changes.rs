//! Learning from the kernel that a manifest has changed, and that its writer has finished.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe;
use tokio::time::timeout;

/// Editors save in several steps, between which the file is missing or empty.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_BURST: Duration = Duration::from_secs(2);

pub struct Changes {
    path: PathBuf,
    /// tokio's only safe way to wait on a descriptor is as a pipe.
    inotify: Option<pipe::Receiver>,
    watch: Option<i32>,
    /// The path is one file, or is missing, so the nearest directory above it is watched for this name.
    awaited: Option<OsString>,
    /// The names of the files that were written to and have not been closed.
    open: BTreeSet<OsString>,
    /// Of those that anything has happened to since the last wait. The empty name is the directory's.
    touched: BTreeSet<OsString>,
}

impl Changes {
    pub fn new(path: PathBuf) -> Self {
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(io::Error::from);
        let inotify = descriptor.and_then(pipe::Receiver::from_owned_fd_unchecked);
        if let Err(error) = &inotify {
            tracing::warn!(
                "cannot watch staticPodPath, so edits are seen only every fileCheckFrequency: {error}; \
                 raise fs.inotify.max_user_instances"
            );
        }
        let (open, touched) = Default::default();
        Self { path, inotify: inotify.ok(), watch: None, awaited: None, open, touched }
    }

    /// Call it before each reading, since the directory may have been replaced. It can block.
    pub fn watch(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let directory = self.path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(&self.path);
        self.awaited = self.path.strip_prefix(directory).ok().and_then(|rest| rest.iter().next()).map(OsStr::to_owned);
        let of_files = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::DELETE;
        let watch = inotify::add_watch(inotify, directory, of_files | WatchFlags::MOVE | WatchFlags::MOVE_SELF).ok();
        if let Some(earlier) = std::mem::replace(&mut self.watch, watch)
            && Some(earlier) != watch
        {
            let _ = inotify::remove_watch(inotify, earlier);
        }
    }

    /// Whether what has just been read of the file may be incomplete.
    pub fn is_being_written(&mut self, file: &Path) -> bool {
        self.take_events();
        file.file_name().is_some_and(|name| self.open.contains(name) || self.touched.contains(name))
    }

    /// Returns after a change has settled, or after `period` without one.
    pub async fn wait(&mut self, period: Duration) {
        if self.touched.is_empty() && timeout(period, self.next_event()).await.is_err() {
            // A writer may keep its file open for good.
            return self.open.clear();
        }
        let _ = timeout(LONGEST_BURST, async { while timeout(QUIET, self.next_event()).await.is_ok() {} }).await;
        self.touched.clear();
    }

    async fn next_event(&mut self) {
        while let Some(inotify) = &self.inotify
            && inotify.readable().await.is_ok()
        {
            // Clears tokio's note that it is readable.
            let _ = inotify.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
            if self.take_events() {
                return;
            }
        }
        std::future::pending().await
    }

    /// True if any was of interest.
    fn take_events(&mut self) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let (mut events, mut is_of_interest) = (inotify::Reader::new(inotify, &mut buffer), false);
        while let Ok(event) = events.next() {
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            if !name.is_empty() && self.awaited.as_ref().is_some_and(|awaited| awaited != name) {
                continue;
            }
            if event.events().contains(ReadFlags::MODIFY) {
                self.open.insert(name.to_owned());
            } else {
                self.open.remove(name);
            }
            self.touched.insert(name.to_owned());
            is_of_interest = true;
        }
        is_of_interest
    }
}
