//! hostPath: a path on the host, checked or created as its type says.

use std::fs::{File, FileType, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::layout::{create_directories, failed};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostPath {
    pub path: String,
    #[serde(default, rename = "type")]
    pub kind: String,
}

pub fn has_backstep(path: &str) -> bool {
    Path::new(path).components().any(|part| part == Component::ParentDir)
}

impl HostPath {
    pub fn set_up(&self) -> io::Result<()> {
        let Self { path: name, kind } = self;
        if has_backstep(name) {
            return Err(io::Error::other(format!("invalid HostPath `{name}`: must not contain '..'")));
        }
        let path = Path::new(name);
        let (matches, noun): (fn(&FileType) -> bool, _) = match kind.as_str() {
            "" => return Ok(()),
            "DirectoryOrCreate" if !path.exists() => return create_directories(path, 0o755),
            "FileOrCreate" if !path.exists() => return create_file(path).map_err(|error| failed("open", path, error)),
            "Directory" | "DirectoryOrCreate" => (FileType::is_dir, "directory"),
            "File" | "FileOrCreate" => (FileType::is_file, "file"),
            "Socket" => (FileType::is_socket, "socket file"),
            "CharDevice" => (FileType::is_char_device, "character device"),
            "BlockDevice" => (FileType::is_block_device, "block device"),
            _ => return Err(io::Error::other(format!("{kind} is an invalid volume type"))),
        };
        if path.metadata().is_ok_and(|status| matches(&status.file_type())) {
            return Ok(());
        }
        Err(io::Error::other(format!("hostPath type check failed: {name} is not a {noun}")))
    }
}

fn create_file(path: &Path) -> io::Result<()> {
    File::options().append(true).create(true).open(path)?.set_permissions(Permissions::from_mode(0o644))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::layout::mode_of;

    #[test]
    fn each_type_is_created_or_checked() {
        let base = tempfile::tempdir().unwrap();
        let root = base.path().to_str().unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(base.path().join("socket")).unwrap();
        let cases = [
            ("/missing", "", ""),
            ("/a/b", "Directory", "hostPath type check failed: /a/b is not a directory"),
            ("/a/file", "FileOrCreate", "open /a/file: no such file or directory"),
            ("/a/b", "DirectoryOrCreate", ""),
            ("/a/file", "FileOrCreate", ""),
            ("/a/file", "File", ""),
            ("/a/file", "DirectoryOrCreate", "hostPath type check failed: /a/file is not a directory"),
            ("/a", "FileOrCreate", "hostPath type check failed: /a is not a file"),
            ("/socket", "Socket", ""),
            ("/socket", "CharDevice", "hostPath type check failed: /socket is not a character device"),
            ("/a/../a", "", "invalid HostPath `/a/../a`: must not contain '..'"),
        ];
        for (path, kind, expected) in cases {
            let outcome = HostPath { path: format!("{root}{path}"), kind: kind.to_owned() }.set_up();
            assert_eq!(outcome.err().map(|error| error.to_string().replace(root, "")).unwrap_or_default(), expected);
        }
        assert_eq!(["a", "a/b", "a/file"].map(|name| mode_of(base.path().join(name))), [0o755, 0o755, 0o644]);
        assert!(!base.path().join("missing").exists());
    }
}
