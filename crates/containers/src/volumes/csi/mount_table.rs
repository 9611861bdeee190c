//! What the kernel's table of mounts says about a driver's mount. Reading it blocks, but never on a file server.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub struct MountTable(String);

struct Mount<'a> {
    /// The device, and the directory on it that is mounted.
    source: (&'a str, &'a str),
    point: String,
    options: &'a str,
}

impl MountTable {
    pub fn read() -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned()))
    }

    fn mounts(&self) -> impl Iterator<Item = Mount<'_>> {
        self.0.lines().filter_map(|line| {
            let mut words = line.split(' ').skip(2);
            let (source, point) = ((words.next()?, words.next()?), words.next()?.replace("\\040", " "));
            Some(Mount { source, point, options: words.last()? })
        })
    }

    fn at(&self, path: &Path) -> Option<Mount<'_>> {
        let path = without_links(path);
        self.mounts().filter(|mount| Path::new(&mount.point) == path).last()
    }

    /// Whether its files can have SELinux labels of their own.
    pub fn has_labels(&self, path: &Path) -> bool {
        self.at(path).is_some_and(|mount| mount.options.split(',').any(|option| option == "seclabel"))
    }

    /// Where under `directory` the same files are mounted as at `path`.
    pub fn references(&self, path: &Path, directory: &Path) -> Vec<String> {
        let Some(own) = self.at(path) else { return Vec::new() };
        let directory = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
        let same = self.mounts().filter(|mount| mount.source == own.source).map(|mount| mount.point);
        same.filter(|point| Path::new(point).starts_with(&directory)).collect()
    }
}

/// The mount point itself is not touched.
fn without_links(path: &Path) -> PathBuf {
    let resolved = path.parent().and_then(|parent| Some(parent.canonicalize().ok()?.join(path.file_name()?)));
    resolved.unwrap_or_else(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mounts_labels_and_other_places_are_found() {
        let table = MountTable(
            "30 1 8:16 / /no/stage\\040d rw shared:1 - ext4 /dev/sdb rw,seclabel\n\
             31 1 8:16 / /no/pods/a rw - ext4 /dev/sdb rw,seclabel\n\
             32 1 8:16 /part /no/pods/b rw - ext4 /dev/sdb rw,seclabel\n\
             33 1 0:50 / /no/pods/c rw - nfs server:/ rw\n"
                .to_owned(),
        );
        assert_eq!(table.references("/no/stage d".as_ref(), "/no/pods".as_ref()), ["/no/pods/a"]);
        assert!(table.references("/no/other".as_ref(), "/no/pods".as_ref()).is_empty());
        assert_eq!(["/no/pods/a", "/no/pods/c"].map(|path| table.has_labels(path.as_ref())), [true, false]);
    }
}
