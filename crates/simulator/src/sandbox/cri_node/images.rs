//! Loading images into the node's containerd without a registry.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};

use flate2::bufread::MultiGzDecoder;
use nodeling_agent::error::{Error, Result};

use super::{containerd, pause};
use crate::sandbox::cannot;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// It is not opened yet, since it may be a pipe.
pub fn check_archive(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(found) if found.is_dir() => Err(bad_archive(path, "it is a directory")),
        Ok(_) => Ok(()),
        Err(error) => Err(bad_archive(path, &error.to_string())),
    }
}

/// Loads the pause image and the archives, and returns the names of the archives' images.
pub fn load(ctr: &Path, socket: &Path, architecture: &str, archives: &[PathBuf]) -> Result<Vec<String>> {
    let images = || {
        let mut command = Command::new(ctr);
        command.arg("--address").arg(socket).args(["--namespace", containerd::NAMESPACE, "images"]);
        command
    };
    import(images(), |input| pause::write_archive(input, architecture))
        .map_err(|why| Error::runtime(format!("cannot load the pause image: {why}")))?;
    if archives.is_empty() {
        return Ok(Vec::new());
    }
    for path in archives {
        import(images(), |input| copy_archive(path, input)).map_err(|why| bad_archive(path, &why.to_string()))?;
    }
    let list = images().args(["list", "--quiet"]).output().map_err(cannot("run", ctr))?;
    let list = String::from_utf8_lossy(&list.stdout);
    Ok(list.lines().filter(|name| *name != pause::IMAGE && !name.starts_with("sha256:")).map(String::from).collect())
}

fn import(mut images: Command, write: impl FnOnce(&mut ChildStdin) -> io::Result<()>) -> io::Result<()> {
    images.args(["import", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut process = images.spawn()?;
    let written = process.stdin.as_mut().map_or(Ok(()), write);
    let output = process.wait_with_output()?;
    match written {
        // ctr stops reading at a fault, or at the archive's end marker.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ if output.status.success() => Ok(()),
        _ => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())),
    }
}

fn copy_archive(path: &Path, out: &mut ChildStdin) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        io::copy(&mut MultiGzDecoder::new(file), out).map(drop)
    } else {
        io::copy(&mut file, out).map(drop)
    }
}

fn bad_archive(path: &Path, why: &str) -> Error {
    Error::input(format!(
        "--image-archive: cannot load {}: {why}; name a file that docker save wrote, or an OCI archive",
        path.display()
    ))
}
