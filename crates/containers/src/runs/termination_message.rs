//! A container's last words: what it wrote to its termination message file, or else the end of its log.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::config::labels;
use crate::{cri, files, log_files};

const FILE_BYTES: u64 = 4096;
const LOG_LINES: u64 = 80;
const LOG_BYTES: usize = 2048;

/// After whatever the runtime has to say.
pub async fn of(status: &cri::ContainerStatus) -> String {
    let policy = status.annotations.get(labels::TERMINATION_MESSAGE_POLICY);
    let use_log = status.exit_code != 0 && policy.is_some_and(|policy| policy == "FallbackToLogsOnError");
    let (file, log) = (termination_log(status), PathBuf::from(&status.log_path));
    let words = files::blocking(move || {
        let written = file.and_then(|file| tail(&file, FILE_BYTES).ok()).unwrap_or_default();
        if written.is_empty() && use_log { log_files::last_text(&log, LOG_LINES, LOG_BYTES) } else { Ok(written) }
    });
    let words = words.await.unwrap_or_default();
    let separator = if status.message.is_empty() || words.is_empty() { "" } else { ": " };
    format!("{}{separator}{}", status.message, String::from_utf8_lossy(&words))
}

/// The host's side of the file.
pub fn termination_log(status: &cri::ContainerStatus) -> Option<PathBuf> {
    let inside = status.annotations.get(labels::TERMINATION_MESSAGE_PATH)?;
    status.mounts.iter().rfind(|mount| mount.container_path == *inside).map(|mount| mount.host_path.as_str().into())
}

fn tail(path: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut text = Vec::new();
    file.take(bytes).read_to_end(&mut text)?;
    Ok(text)
}
