//! The kernel's small text files. A cgroup or a process can go at any moment, so a missing file is no error.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A pod can make some of these files long, as by adding network interfaces.
const MAX_SIZE: u64 = 256 << 10;

/// Whole lines only.
pub fn read(directory: &Path, name: &str) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(directory.join(name)).ok()?.take(MAX_SIZE).read_to_end(&mut bytes).ok()?;
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
    Some(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

pub fn number(directory: &Path, name: &str) -> Option<u64> {
    read(directory, name)?.trim().parse().ok()
}

/// `None` for no limit, which cgroup v2 writes as `max`, and v1 as -1 or a huge number.
pub fn limit(directory: &Path, name: &str) -> Option<u64> {
    number(directory, name).filter(|limit| *limit <= 1 << 62)
}

/// From the line `KEY NUMBER`.
pub fn value(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}

/// From the word `KEY=VALUE`.
pub fn field<T: std::str::FromStr>(line: &str, key: &str) -> Option<T> {
    line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('=')?.parse().ok())
}
