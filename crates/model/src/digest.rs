//! Identifiers that are derived from names, and so come out the same in every run.

use std::hash::{DefaultHasher, Hash, Hasher};

use ring::digest::{SHA256, digest};

fn first_bits(text: &str) -> u128 {
    digest(&SHA256, text.as_bytes()).as_ref().iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte))
}

/// 64 hexadecimal digits.
pub fn sha256_of(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn number_of(text: &str) -> u32 {
    first_bits(text) as u32
}

/// 32 hexadecimal digits, like a machine ID.
pub fn id_of(text: &str) -> String {
    format!("{:032x}", first_bits(text))
}

pub fn uuid_of(text: &str) -> String {
    let mut id = id_of(text);
    for position in [20, 16, 12, 8] {
        id.insert(position, '-');
    }
    id
}

/// A quick hash for comparing values in memory. Unlike the others, it may differ from one build to the next.
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
