//! Measuring a directory that a pod can change meanwhile, as `du -x` would.
//!
//! Every step is relative to an open directory, so it follows no link. It crosses no mount point.

use std::collections::HashSet;
use std::io;
use std::iter::Sum;
use std::mem::MaybeUninit;
use std::ops::Add;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, RawDir, SeekFrom, Statx, StatxFlags, seek, statx};
use rustix::io::Errno;

use crate::files::mount_point::{mount_id, open_directory};

/// Deeper than a path can be long, and so than the kubelet looks.
const MAX_DEPTH: usize = 4096;
/// Directories down to this depth stay open. The way back to a deeper one is `..`.
const OPEN_DEPTH: usize = 16;
/// How many files with several names are remembered, so as to count each once.
const MAX_LINKED_FILES: usize = 14_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DiskUsage {
    pub bytes: u64,
    pub inodes: u64,
}

impl Add for DiskUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), inodes: self.inodes.saturating_add(other.inodes) }
    }
}

impl Sum for DiskUsage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Add::add)
    }
}

/// A file, or a directory with all that it holds.
pub fn tree(path: &Path) -> io::Result<DiskUsage> {
    let status = status_of(CWD, path)?;
    let own = DiskUsage { bytes: allocated(&status), inodes: 1 };
    Ok(if is_directory(&status) { own + contents(path)? } else { own })
}

/// What a directory holds, without itself.
pub fn contents(path: &Path) -> io::Result<DiskUsage> {
    let mut current = open_directory(CWD, path)?;
    let mut walk = Walk {
        mount: mount_id(&current)?,
        device: device(&status_of(&current, ".")?),
        linked: HashSet::new(),
        total: DiskUsage::default(),
    };
    let mut above: Vec<Level> = Vec::new();
    loop {
        if let Some((child, resume_at)) = walk.count_until_directory(&current, above.len() < MAX_DEPTH)? {
            let parent = std::mem::replace(&mut current, child);
            let way_back = if above.len() < OPEN_DEPTH {
                WayBack::Open(parent)
            } else {
                WayBack::Inode(status_of(&parent, "")?.stx_ino)
            };
            above.push(Level { way_back, resume_at });
            continue;
        }
        current = loop {
            let Some(level) = above.pop() else { return Ok(walk.total) };
            if let Some(parent) = level.resume(&current) {
                break parent;
            }
        };
    }
}

struct Walk {
    mount: u64,
    device: (u32, u32),
    linked: HashSet<u64>,
    total: DiskUsage,
}

/// A directory that is partly counted.
struct Level {
    way_back: WayBack,
    resume_at: u64,
}

enum WayBack {
    Open(OwnedFd),
    Inode(u64),
}

impl Level {
    /// `None` if the child has been moved out of it.
    fn resume(self, child: &OwnedFd) -> Option<OwnedFd> {
        let directory = match self.way_back {
            WayBack::Open(directory) => directory,
            WayBack::Inode(inode) => {
                open_directory(child, "..").ok().filter(|it| status_of(it, "").is_ok_and(|it| it.stx_ino == inode))?
            }
        };
        seek(&directory, SeekFrom::Start(self.resume_at)).ok()?;
        Some(directory)
    }
}

impl Walk {
    /// Returns the next subdirectory, and the place after it.
    fn count_until_directory(&mut self, directory: &OwnedFd, may_descend: bool) -> io::Result<Option<(OwnedFd, u64)>> {
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let mut entries = RawDir::new(directory, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Err(Errno::NOENT) => break,
                entry => entry?,
            };
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let status = match status_of(directory, name) {
                Ok(status) if device(&status) == self.device => status,
                // Gone, or another filesystem, which may refuse even root.
                _ => continue,
            };
            if !is_directory(&status) {
                self.count_file(&status);
                continue;
            }
            let child = match open_directory(directory, name) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => continue,
                child => child?,
            };
            if mount_id(&child)? == self.mount {
                self.total = self.total + DiskUsage { bytes: allocated(&status), inodes: 1 };
                if may_descend {
                    return Ok(Some((child, entry.next_entry_cookie())));
                }
            }
        }
        Ok(None)
    }

    fn count_file(&mut self, status: &Statx) {
        let mut bytes = allocated(status);
        if status.stx_nlink > 1 {
            if self.linked.contains(&status.stx_ino) {
                return;
            } else if self.linked.len() < MAX_LINKED_FILES {
                self.linked.insert(status.stx_ino);
            } else {
                // Each of its names bears a share.
                bytes /= u64::from(status.stx_nlink);
            }
        }
        self.total = self.total + DiskUsage { bytes, inodes: 1 };
    }
}

/// An empty name is the directory itself.
fn status_of(directory: impl AsFd, name: impl rustix::path::Arg) -> Result<Statx, Errno> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    statx(directory, name, flags, StatxFlags::BASIC_STATS)
}

fn is_directory(status: &Statx) -> bool {
    FileType::from_raw_mode(status.stx_mode.into()) == FileType::Directory
}

fn allocated(status: &Statx) -> u64 {
    status.stx_blocks.saturating_mul(512)
}

fn device(status: &Statx) -> (u32, u32) {
    (status.stx_dev_major, status.stx_dev_minor)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};
    use std::path::PathBuf;

    use super::*;

    fn usage_of(paths: &[PathBuf]) -> DiskUsage {
        paths.iter().map(|path| DiskUsage { bytes: path.symlink_metadata().unwrap().blocks() * 512, inodes: 1 }).sum()
    }

    #[test]
    fn links_lead_nowhere_holes_are_free_and_a_file_with_two_names_counts_once() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = |name: &str| inside.path().join(name);
        fs::write(outside.path().join("big"), vec![1; 1 << 20]).unwrap();
        symlink(outside.path(), path("link")).unwrap();
        fs::write(path("file"), vec![1; 10_000]).unwrap();
        fs::hard_link(path("file"), path("again")).unwrap();
        fs::File::create(path("sparse")).unwrap().set_len(1 << 30).unwrap();

        assert_eq!(tree(inside.path()).unwrap(), usage_of(&["", "link", "file", "sparse"].map(path)));
        assert_eq!(contents(inside.path()).unwrap(), usage_of(&["link", "file", "sparse"].map(path)));
        assert_eq!(tree(&path("link")).unwrap(), usage_of(&[path("link")]));
        assert!(contents(&path("link")).is_err());
    }

    #[test]
    fn a_deep_and_wide_tree_is_counted_whole() {
        let top = tempfile::tempdir().unwrap();
        let (mut directory, mut made) = (top.path().to_owned(), Vec::new());
        for depth in 0..OPEN_DEPTH * 4 {
            for index in 0..if depth % OPEN_DEPTH == 0 { 200 } else { 4 } {
                let path = directory.join(index.to_string());
                if index % 2 == 0 { fs::create_dir(&path) } else { fs::write(&path, "text") }.unwrap();
                made.push(path);
            }
            directory.push("0");
        }
        assert_eq!(contents(top.path()).unwrap(), usage_of(&made));
    }

    #[test]
    fn the_way_back_is_not_taken_from_a_directory_that_was_moved() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("parent/child")).unwrap();
        let child = open_directory(CWD, top.path().join("parent/child")).unwrap();
        let inode = top.path().join("parent").metadata().unwrap().ino();
        let level = || Level { way_back: WayBack::Inode(inode), resume_at: 0 };
        assert!(level().resume(&child).is_some());
        fs::rename(top.path().join("parent/child"), top.path().join("child")).unwrap();
        assert!(level().resume(&child).is_none());
    }
}
