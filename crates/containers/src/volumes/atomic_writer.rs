//! Writing a volume's files so that a reader sees all of one version, or all of the next.
//!
//! Each version is a directory, `..data` links to the current one, and each visible name links through `..data`.
//! Containers get these volumes read-only, so nothing here races with a pod.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown, symlink};
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;

use super::layout::{create_directories, create_parents, failed};
use super::ownership::{Access, FsGroup};
use crate::files::remove_tree;

pub const DATA: &str = "..data";
const NEXT_DATA: &str = "..data_tmp";
const DIRECTORY_MODE: u32 = 0o755;

/// It has no `Debug`, since it may be a Secret's.
#[derive(Hash)]
pub struct ProjectedFile {
    pub data: Vec<u8>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// Files by their paths, all of which lie inside the volume.
#[derive(Default, Hash)]
pub struct Payload(BTreeMap<PathBuf, ProjectedFile>);

impl Payload {
    /// A later file replaces an earlier one at the same path.
    pub fn insert(&mut self, path: &str, file: ProjectedFile) -> Result<(), String> {
        let parts = || Path::new(path).components().filter(|part| *part != Component::CurDir);
        match parts().next() {
            None => return Err(format!("invalid path: must not be empty: {path:?}")),
            Some(Component::RootDir) => return Err(format!("invalid path: must be relative path: {path}")),
            _ if parts().any(|part| part == Component::ParentDir) => {
                return Err(format!("invalid path: must not contain '..': {path}"));
            }
            Some(first) if first.as_os_str().as_encoded_bytes().starts_with(b"..") => {
                return Err(format!("invalid path: must not start with '..': {path}"));
            }
            Some(_) => self.0.insert(parts().collect(), file),
        };
        Ok(())
    }

    /// Touches nothing if the volume holds these files already, and finishes a write that was cut short.
    pub fn write(&self, volume: &Path, group: Option<FsGroup>) -> io::Result<()> {
        let current = match fs::read_link(volume.join(DATA)) {
            Ok(version) if self.is_in(&volume.join(&version)).unwrap_or(false) => version,
            _ => self.write_version(volume, group)?,
        };
        let visible: BTreeSet<&OsStr> = self.0.keys().filter_map(|path| path.iter().next()).collect();
        for name in &visible {
            // What is there already is this link, or the place where another volume is mounted.
            if volume.join(name).symlink_metadata().is_err() {
                symlink(Path::new(DATA).join(name), volume.join(name))?;
            }
        }
        for entry in fs::read_dir(volume)? {
            let entry = entry?;
            let name = entry.file_name();
            let is_stale = match name.as_encoded_bytes() {
                [b'.', b'.', b'0'..=b'9', ..] => name != current,
                _ => name != DATA && !visible.contains(name.as_os_str()) && entry.file_type()?.is_symlink(),
            };
            if is_stale {
                remove_tree(&entry.path())?;
            }
        }
        Ok(())
    }

    fn is_in(&self, version: &Path) -> io::Result<bool> {
        let (mut directories, mut files) = (vec![PathBuf::new()], 0);
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(version.join(&directory))? {
                let entry = entry?;
                let path = directory.join(entry.file_name());
                match self.0.get(&path) {
                    None if entry.file_type()?.is_dir() => directories.push(path),
                    Some(file) if fs::read(entry.path())? == file.data => files += 1,
                    _ => return Ok(false),
                }
            }
        }
        Ok(files == self.0.len())
    }

    fn write_version(&self, volume: &Path, group: Option<FsGroup>) -> io::Result<PathBuf> {
        let name = format!("{}{}", Timestamp::now().strftime("..%Y_%m_%d_%H_%M_%S."), fastrand::u32(..));
        let (version, next) = (volume.join(&name), volume.join(NEXT_DATA));
        let publish = || {
            create_directories(&version, DIRECTORY_MODE)?;
            for (path, file) in &self.0 {
                // Only the path in the volume, so that a lasting failure keeps its message.
                file.write(&version.join(path))
                    .map_err(|error| failed("write", path, io::Error::from(error.kind())))?;
            }
            if let Some(group) = group {
                group.apply(volume, Access::Read)?;
            }
            remove_tree(&next)?;
            symlink(&name, &next)?;
            fs::rename(&next, volume.join(DATA))
        };
        if let Err(error) = publish() {
            remove_tree(&version)?;
            return Err(error);
        }
        Ok(name.into())
    }
}

impl ProjectedFile {
    fn write(&self, path: &Path) -> io::Result<()> {
        create_parents(path, DIRECTORY_MODE)?;
        let mut file = File::create_new(path)?;
        file.set_permissions(Permissions::from_mode(self.mode & 0o777))?;
        if self.owner.is_some() {
            fchown(&file, self.owner, None)?;
        }
        file.write_all(&self.data)
    }
}

/// Whether a version has been written, and every name in it can be seen.
pub fn is_written(volume: &Path) -> bool {
    let is_visible = |entry: fs::DirEntry| volume.join(entry.file_name()).exists();
    fs::read_dir(volume.join(DATA)).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_visible)))
}

#[cfg(test)]
impl Payload {
    pub fn listing(&self) -> Vec<String> {
        let line = |(path, file): (&PathBuf, &ProjectedFile)| {
            format!("{} {:o} {}", path.display(), file.mode, String::from_utf8_lossy(&file.data))
        };
        self.0.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::layout::mode_of;

    fn file(text: &str) -> ProjectedFile {
        ProjectedFile { data: text.into(), mode: 0o440, owner: None }
    }

    fn write(volume: &Path, files: &[(&str, &str)]) -> io::Result<PathBuf> {
        let mut payload = Payload::default();
        files.iter().for_each(|(path, text)| payload.insert(path, file(text)).unwrap());
        payload.write(volume, None)?;
        fs::read_link(volume.join(DATA))
    }

    fn names(volume: &Path) -> Vec<String> {
        let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
        let short = |name: String| if name.starts_with("..2") { "..VERSION".to_owned() } else { name };
        let mut names: Vec<_> = fs::read_dir(volume).unwrap().map(name).map(short).collect();
        names.sort();
        names
    }

    #[test]
    fn a_version_is_written_only_when_something_differs() {
        let directory = tempfile::tempdir().unwrap();
        let volume = directory.path();
        let first = write(volume, &[("a", "1"), ("./b//c", "2")]).unwrap();
        assert_eq!(fs::read_link(volume.join("b")).unwrap(), Path::new("..data/b"));
        assert_eq!(["b", "b/c"].map(|name| mode_of(volume.join(name))), [0o755, 0o440]);
        assert_eq!(write(volume, &[("a", "1"), ("b/c", "2")]).unwrap(), first);
        let mut last = first;
        for files in [&[("a", "1"), ("b/c", "3")][..], &[("b/c", "3")], &[("b", "3")], &[("b", "3"), ("d", "")]] {
            let version = write(volume, files).unwrap();
            assert_ne!(version, last);
            files.iter().for_each(|(path, text)| assert_eq!(fs::read_to_string(volume.join(path)).unwrap(), *text));
            last = version;
        }
        assert_eq!(names(volume), ["..VERSION", "..data", "b", "d"]);
    }

    #[test]
    fn a_write_that_was_cut_short_is_finished_and_a_mount_point_stays() {
        let directory = tempfile::tempdir().unwrap();
        let volume = directory.path();
        assert!(!is_written(volume));
        write(volume, &[("a", "1")]).unwrap();
        fs::remove_file(volume.join("a")).unwrap();
        fs::create_dir(volume.join("..2001_01_01_00_00_00.1")).unwrap();
        fs::create_dir(volume.join("nested")).unwrap();
        symlink("..2001_01_01_00_00_00.1", volume.join(NEXT_DATA)).unwrap();
        assert!(!is_written(volume));
        write(volume, &[("a", "1")]).unwrap();
        assert!(is_written(volume));
        assert_eq!(names(volume), ["..VERSION", "..data", "a", "nested"]);
    }

    #[test]
    fn a_failed_write_leaves_the_last_version() {
        let directory = tempfile::tempdir().unwrap();
        write(directory.path(), &[("a", "1")]).unwrap();
        write(directory.path(), &[("a", "2"), ("a/b", "3")]).unwrap_err();
        assert_eq!(fs::read_to_string(directory.path().join("a")).unwrap(), "1");
        assert_eq!(names(directory.path()), ["..VERSION", "..data", "a"]);
    }

    #[test]
    fn no_path_leaves_the_volume_or_takes_one_of_its_own_names() {
        for path in ["", ".", "/a", "..", "a/../../b", "..data", "./..data/a"] {
            assert!(Payload::default().insert(path, file("")).unwrap_err().starts_with("invalid path"), "{path}");
        }
        assert_eq!(Payload::default().insert("a/..b", file("")), Ok(()));
    }
}
