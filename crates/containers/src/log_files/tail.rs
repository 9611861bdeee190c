//! Finding where a file's last lines begin.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::BLOCK_BYTES;

/// Keeps one step short, however large the file is.
const BLOCKS_PER_STEP: usize = 64;

/// Reads backwards from the end. As for the kubelet, a last line without its newline is not counted.
pub struct TailSearch {
    offset: u64,
    newlines_to_pass: u64,
}

impl TailSearch {
    pub fn new(size: u64, lines: u64) -> Self {
        Self { offset: size, newlines_to_pass: lines }
    }

    /// How far back the search has come.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns whether the start has been found.
    pub fn step(&mut self, file: &File) -> io::Result<bool> {
        let mut block = vec![0; BLOCK_BYTES];
        for _ in 0..BLOCKS_PER_STEP {
            let start = self.offset.saturating_sub(BLOCK_BYTES as u64);
            let count = file.read_at(&mut block[..(self.offset - start) as usize], start)?;
            for (index, _) in block[..count].iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
                if self.newlines_to_pass == 0 {
                    self.offset = start + index as u64 + 1;
                    return Ok(true);
                }
                self.newlines_to_pass -= 1;
            }
            self.offset = start;
            if start == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_last_lines_are_found_across_blocks_and_steps() {
        let long = BLOCK_BYTES * BLOCKS_PER_STEP;
        let text = format!("a\n{}\nbc\n\nunfinished", "x".repeat(long));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        for (lines, start, steps) in [(0, long + 7, 1), (1, long + 6, 1), (2, long + 3, 1), (3, 2, 2), (u64::MAX, 0, 2)]
        {
            let mut search = TailSearch::new(text.len() as u64, lines);
            let taken = (1..10).find(|_| search.step(&file).unwrap());
            assert_eq!((search.offset(), taken), (start as u64, Some(steps)), "{lines}");
        }
    }
}
