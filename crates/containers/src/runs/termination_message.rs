//! A container's last words: what it wrote to its termination message file, or else the end of its log.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::config::labels;
use crate::{cri, files};

const FILE_BYTES: u64 = 4096;
const LOG_LINES: usize = 80;
const LOG_BYTES: usize = 2048;
/// Holds `LOG_LINES` lines with their headers, or more than `LOG_BYTES` of text.
const LOG_WINDOW: u64 = 32 * 1024;

/// After whatever the runtime has to say.
pub async fn of(status: &cri::ContainerStatus) -> String {
    let policy = status.annotations.get(labels::TERMINATION_MESSAGE_POLICY);
    let use_log = status.exit_code != 0 && policy.is_some_and(|policy| policy == "FallbackToLogsOnError");
    let (file, log) = (termination_log(status), PathBuf::from(&status.log_path));
    let words = files::blocking(move || {
        let written = file.and_then(|file| tail(&file, FILE_BYTES).ok()).unwrap_or_default();
        Ok(if written.is_empty() && use_log { last_lines(&tail(&log, LOG_WINDOW)?) } else { written })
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

/// A line of a log is `TIME STREAM TAG TEXT`, where the tag `P` says that the text goes on in the next.
fn last_lines(log: &[u8]) -> Vec<u8> {
    let lines: Vec<&[u8]> = log.split_inclusive(|byte| *byte == b'\n').collect();
    let mut text = Vec::new();
    for line in &lines[lines.len().saturating_sub(LOG_LINES)..] {
        match line.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..] {
            [_, b"stdout" | b"stderr", b"P", part] => text.extend(part.strip_suffix(b"\n").unwrap_or(part)),
            [_, b"stdout" | b"stderr", _, part] => text.extend(part),
            _ => {}
        }
    }
    text.split_off(text.len().saturating_sub(LOG_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_gives_its_last_lines_joined_and_cut_to_size() {
        assert_eq!(last_lines(b"torn line\nT stdout P a b\nT stderr F c\nT stdout F \n"), b"a bc\n\n");
        assert_eq!(last_lines("T stdout F x\n".repeat(100).as_bytes()).len(), 2 * LOG_LINES);
        assert_eq!(last_lines(format!("T stdout F {}\n", "x".repeat(5000)).as_bytes()).len(), LOG_BYTES);
    }
}
