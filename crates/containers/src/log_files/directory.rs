//! One container's log directory, which a pod with a `hostPath` volume on `/var/log` can put links and pipes in.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Dir};

use crate::files::mount_point::{descriptor_path, open_directory, open_entry};

pub const COMPRESSED: &str = ".gz";
pub const TEMPORARY: &str = ".tmp";

/// Every call blocks. Each is relative to the open directory, and follows no link.
pub struct LogDirectory {
    directory: OwnedFd,
    /// Of the file that the runtime writes to, such as `0.log`.
    pub name: String,
}

impl LogDirectory {
    /// `log` is `PODS/POD/CONTAINER/N.log`. Only `PODS` may lead through a link, since that is how logs get another disk.
    pub fn of(log: &Path) -> io::Result<Self> {
        let mut parts = log.iter();
        let (Some(name), Some(container), Some(pod)) = (parts.next_back(), parts.next_back(), parts.next_back()) else {
            return Err(io::Error::new(ErrorKind::InvalidInput, "not the path of a container's log"));
        };
        let pods = open_entry(CWD, parts.as_path().join("."))?;
        let directory = open_directory(open_directory(pods, pod)?, container)?;
        Ok(Self { directory, name: name.to_string_lossy().into_owned() })
    }

    /// For reading. Its type is checked first, since opening a device or a pipe has effects.
    pub fn open(&self, name: &str) -> io::Result<File> {
        let entry = File::from(open_entry(&self.directory, name)?);
        if !entry.metadata()?.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidData, "not a regular file"));
        }
        File::open(descriptor_path(&entry))
    }

    /// The log, or what it was renamed to if the runtime has not yet begun a new one.
    pub fn open_newest(&self) -> io::Result<File> {
        match self.open(&self.name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // A rotation that fails gives the file its name back.
                let rotated = self.last_rotated()?.and_then(|name| self.open(&name).ok());
                rotated.map_or_else(|| self.open(&self.name), Ok)
            }
            opened => opened,
        }
    }

    /// The names of the log's rotated, compressed and temporary files, oldest first.
    pub fn rotated(&self) -> io::Result<Vec<String>> {
        let (prefix, mut names) = (format!("{}.", self.name), Vec::new());
        for entry in Dir::read_from(&self.directory)? {
            if let Ok(name) = entry?.file_name().to_str()
                && name.starts_with(&prefix)
            {
                names.push(name.to_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// The newest rotated file that is not compressed.
    pub fn last_rotated(&self) -> io::Result<Option<String>> {
        Ok(self.rotated()?.into_iter().rfind(|name| !name.ends_with(COMPRESSED) && !name.ends_with(TEMPORARY)))
    }
}

impl AsFd for LogDirectory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rustix::fs::{FileType, Mode, mknodat};

    use super::*;

    #[test]
    fn only_the_directory_of_all_pods_may_be_a_link() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        std::fs::create_dir_all(path("pods/pod/main")).unwrap();
        std::fs::write(path("pods/pod/main/0.log"), "text").unwrap();
        mknodat(CWD, path("pods/pod/main/pipe.log"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        for (link, target) in [
            ("linked", "pods"),
            ("pods/linked", "pod"),
            ("pods/pod/linked", "main"),
            ("pods/pod/main/linked.log", "0.log"),
            ("pods/pod/main/1.log.20260102-030405", "0.log"),
        ] {
            symlink(target, path(link)).unwrap();
        }
        let read = |log| io::read_to_string(LogDirectory::of(&path(log))?.open_newest()?);
        assert_eq!(read("linked/pod/main/0.log").unwrap(), "text");
        for log in [
            "pods/linked/main/0.log",
            "pods/pod/linked/0.log",
            "pods/pod/main/linked.log",
            "pods/pod/main/pipe.log",
            "pods/pod/main/1.log",
        ] {
            assert!(read(log).is_err(), "{log}");
        }
    }
}
