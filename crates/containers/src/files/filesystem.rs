//! The size and use of whole filesystems. Every call blocks.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::walk::DiskUsage;

const DISK_TYPES: [&str; 6] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Filesystem {
    pub capacity: DiskUsage,
    /// Without the blocks that are kept for root.
    pub available: DiskUsage,
    pub used: DiskUsage,
}

impl Filesystem {
    pub fn holding(path: &Path) -> Option<Self> {
        let status = rustix::fs::statvfs(path).ok()?;
        let usage = |blocks: u64, inodes| DiskUsage { bytes: blocks.saturating_mul(status.f_frsize), inodes };
        Some(Self {
            capacity: usage(status.f_blocks, status.f_files),
            available: usage(status.f_bavail, status.f_ffree),
            used: usage(status.f_blocks.saturating_sub(status.f_bfree), status.f_files.saturating_sub(status.f_ffree)),
        })
    }
}

/// Each mounted block device, once.
pub fn on_block_devices(root: &Path) -> Vec<(String, Filesystem)> {
    let mut found: Vec<(String, Filesystem)> = Vec::new();
    let Ok(mounts) = File::open(root.join("proc/self/mounts")) else { return found };
    for line in BufReader::new(mounts).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let mut words = line.split(' ');
        if let (Some(device), Some(path), Some(kind)) = (words.next(), words.next(), words.next())
            && DISK_TYPES.contains(&kind)
            && !found.iter().any(|(known, _)| known == device)
            && let Some(filesystem) = Filesystem::holding(path.replace("\\040", " ").as_ref())
        {
            found.push((device.to_owned(), filesystem));
        }
    }
    found
}
