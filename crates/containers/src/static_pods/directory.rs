//! Finding and reading the files under `staticPodPath`.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nodeling_model::resources::readable_bytes;

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 500;

/// The path itself, or what is directly in it but for dot files and directories. Empty if it does not exist.
pub fn list(path: &Path) -> Result<Vec<PathBuf>, String> {
    let failed = |error| format!("cannot read {}: {error}; correct staticPodPath", path.display());
    let entries = match fs::read_dir(path) {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(vec![path.to_owned()]),
        Err(error) => return Err(failed(error)),
    };
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry.map_err(failed)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.path().is_dir() {
            files.push(entry.path());
        }
        if files.len() > MAX_FILES {
            let path = path.display();
            return Err(format!("{path} holds more than {MAX_FILES} files, which is the limit; move some out"));
        }
    }
    Ok(files)
}

pub fn read(file: &Path) -> Result<Vec<u8>, String> {
    let name = file.display();
    let failed = |error| format!("cannot read {name}: {error}; mend or remove it");
    // Opening a pipe would wait for ever.
    if !file.metadata().map_err(failed)?.is_file() {
        return Err(format!("{name} is not a regular file; remove it"));
    }
    let mut bytes = Vec::new();
    File::open(file).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(failed)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let limit = readable_bytes(MAX_FILE_BYTES);
        return Err(format!("{name} is larger than {limit}, the limit for a manifest; shorten or remove it"));
    }
    Ok(bytes)
}

/// When the file, its directory, or a link to either was last written or moved. A modification time would survive a move.
pub fn changed_at(file: &Path) -> Option<Timestamp> {
    let of = |metadata: &fs::Metadata| Timestamp::new(metadata.ctime(), metadata.ctime_nsec().try_into().ok()?).ok();
    // A change to another of a directory's files sets both of its times, and says nothing of this one.
    let was_moved =
        |it: &fs::Metadata| it.is_symlink() || (it.ctime(), it.ctime_nsec()) != (it.mtime(), it.mtime_nsec());
    let directory = file.parent()?.symlink_metadata().ok().filter(was_moved);
    [file.metadata().ok()?, file.symlink_metadata().ok()?].iter().chain(&directory).filter_map(of).max()
}
