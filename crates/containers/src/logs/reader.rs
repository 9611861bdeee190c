//! Reading one run's log in short steps, from one file to the next. Every call blocks.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::options::LogOptions;
use crate::log_files::{BLOCK_BYTES, Decoder, LogDirectory, TailSearch};

/// Keeps a step short when `since` leaves everything out.
const BLOCKS_PER_STEP: usize = 16;

pub struct LogReader {
    pub directory: LogDirectory,
    file: File,
    offset: u64,
    /// Until the first line to show has been found.
    tail: Option<TailSearch>,
    decoder: Decoder,
    /// This rotated file, and those before it, are not newer than `file`.
    passed: Option<String>,
}

/// A file that comes after the one being read.
pub struct NextFile {
    file: File,
    passed: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    EndOfFile,
    LimitReached,
}

impl LogReader {
    pub fn open(log: &Path, options: LogOptions) -> io::Result<Self> {
        let directory = LogDirectory::of(log)?;
        let (passed, file) = (directory.last_rotated()?, directory.open_newest()?);
        let size = file.metadata()?.len();
        let tail = options.tail_lines.map(|lines| TailSearch::new(size, lines));
        Ok(Self { directory, file, offset: 0, tail, decoder: Decoder::new(options.selection), passed })
    }

    /// Returns about a block of text at most.
    pub fn step(&mut self) -> io::Result<(Vec<u8>, Progress)> {
        let mut text = Vec::new();
        if let Some(tail) = &mut self.tail {
            if !tail.step(&self.file)? {
                return Ok((text, Progress::More));
            }
            (self.offset, self.tail) = (tail.offset(), None);
        }
        // Something else has rotated the file, by copying and emptying it.
        if self.file.metadata()?.len() < self.offset {
            self.offset = 0;
            self.decoder.begin_file();
        }
        let mut block = vec![0; BLOCK_BYTES];
        for _ in 0..BLOCKS_PER_STEP {
            let count = self.file.read_at(&mut block, self.offset)?;
            self.offset += count as u64;
            self.decoder.decode(&block[..count], &mut text);
            if self.decoder.is_finished() {
                return Ok((text, Progress::LimitReached));
            } else if count == 0 {
                return Ok((text, Progress::EndOfFile));
            } else if text.len() >= BLOCK_BYTES / 2 {
                break;
            }
        }
        Ok((text, Progress::More))
    }

    /// `None` unless the log has been rotated.
    pub fn next_file(&self) -> io::Result<Option<NextFile>> {
        let Some(current) = self.open_if_another(&self.directory.name)? else { return Ok(None) };
        let passed = self.directory.last_rotated()?;
        // For a slow client, the log may have been rotated twice.
        if passed > self.passed
            && let Some(name) = &passed
            && let Some(file) = self.open_if_another(name)?
        {
            return Ok(Some(NextFile { file, passed }));
        }
        Ok(Some(NextFile { file: current, passed }))
    }

    pub fn go_on_with(&mut self, next: NextFile) {
        (self.file, self.offset, self.passed) = (next.file, 0, next.passed);
        self.decoder.begin_file();
    }

    fn open_if_another(&self, name: &str) -> io::Result<Option<File>> {
        match self.directory.open(name) {
            Ok(file) if file.metadata()?.ino() != self.file.metadata()?.ino() => Ok(Some(file)),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(None),
        }
    }
}
