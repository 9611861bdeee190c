//! Opens credential files, and notices when one is created, changed or removed. Every call may block.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::sync::watch;

/// The files that were last read, or looked for.
#[derive(Default)]
pub struct WatchedFiles {
    files: Vec<(PathBuf, Fingerprint)>,
    reloading: bool,
    last_used: watch::Sender<PathBuf>,
}

impl WatchedFiles {
    /// Call before anything that may hang on this path, so that the log can name it.
    pub fn announce(&self, path: &Path) {
        self.last_used.send_modify(|last| path.clone_into(last));
    }

    pub fn last_used(&self) -> watch::Receiver<PathBuf> {
        self.last_used.subscribe()
    }

    /// Opens a file and watches it. The fingerprint is taken first, so that a change in between is not lost.
    pub fn open(&mut self, path: &Path) -> io::Result<File> {
        self.announce(path);
        self.files.push((path.to_owned(), fingerprint(path)));
        self.open_unwatched(path)
    }

    pub fn open_unwatched(&self, path: &Path) -> io::Result<File> {
        self.announce(path);
        if !self.reloading {
            return File::open(path);
        }
        // A pipe whose writer has gone would never open, not even once a file had taken its place.
        let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(file)
    }

    /// Stops watching the files that were opened so far.
    pub fn begin_reload(&mut self) {
        self.files.clear();
        self.reloading = true;
    }

    pub fn is_reloading(&self) -> bool {
        self.reloading
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn changed(&self) -> bool {
        self.files.iter().any(|(path, before)| {
            self.announce(path);
            fingerprint(path) != *before
        })
    }
}

/// Inode, size and change time. A pipe has none, because it can be read only once.
pub type Fingerprint = Option<[i64; 4]>;

pub fn fingerprint(path: &Path) -> Fingerprint {
    let file = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    Some([file.ino().cast_signed(), file.size().cast_signed(), file.ctime(), file.ctime_nsec()])
}
