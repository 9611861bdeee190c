//! Containers' log files: opening them safely, reading their format, and learning that they have grown.

mod decoder;
mod directory;
mod tail;
mod watcher;

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

pub use self::decoder::{Decoder, Selection};
pub use self::directory::{COMPRESSED, LogDirectory, TEMPORARY};
pub use self::tail::TailSearch;
pub use self::watcher::Watcher;

/// The logs that the runtime may still write to, by container ID.
pub type OpenLogs = BTreeMap<String, PathBuf>;

/// The most of a file that is held in memory at once.
pub const BLOCK_BYTES: usize = 16 * 1024;

/// The last `bytes` of the text in a log's last `lines`. It blocks, and looks no further back than one step of a search.
pub fn last_text(log: &Path, lines: u64, bytes: usize) -> io::Result<Vec<u8>> {
    let mut file = LogDirectory::of(log)?.open_newest()?;
    let size = file.metadata()?.len();
    let mut search = TailSearch::new(size, lines);
    search.step(&file)?;
    let mut rest = size.saturating_sub(file.seek(SeekFrom::Start(search.offset()))?);
    let mut decoder = Decoder::new(Selection { lines: Some(lines), ..Selection::default() });
    let (mut text, mut block) = (Vec::new(), vec![0; BLOCK_BYTES]);
    while let count @ 1.. = (&file).take(rest).read(&mut block)? {
        rest -= count as u64;
        decoder.decode(&block[..count], &mut text);
        text.drain(..text.len().saturating_sub(bytes));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_joined_and_cut_to_size() {
        let root = tempfile::tempdir().unwrap();
        let log = root.path().join("pod/main/0.log");
        std::fs::create_dir_all(log.parent().unwrap()).unwrap();
        let last = |text: &str| {
            std::fs::write(&log, text.replace('T', "2026-01-02T03:04:05Z")).unwrap();
            last_text(&log, 80, 2048).unwrap()
        };
        assert_eq!(last("torn line\nT stdout P a b\nT stderr F c\nT stdout F \n"), b"a bc\n\n");
        assert_eq!(last(&"T stdout F x\n".repeat(100)).len(), 2 * 80);
        assert_eq!(last(&format!("T stdout F {}end\n", "x".repeat(50_000)))[2040..], *b"xxxxend\n");
    }
}
