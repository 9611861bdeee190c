//! HTTP/2's header compression (RFC 7541), as far as needed to find a request's `:path` and to write a response.

use std::collections::VecDeque;

use bytes::Buf;

const STATIC_ENTRIES: usize = 61;
const STATIC_PATHS: [usize; 2] = [4, 5];
/// A client's table has 4,096 bytes, and an entry takes at least 32.
const MAX_DYNAMIC_ENTRIES: usize = 128;
/// The characters with Huffman codes of 5, 6 and 7 bits, in the order of their codes. Our methods' names have no others.
const HUFFMAN: [&[u8]; 3] = [b"012aceiost", b" %-./3456789=A_bdfghlmnpru", b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"];

#[derive(Default)]
pub struct Decoder {
    /// The dynamic table, newest first, with the value of each entry that is a `:path`. Entries that the client has
    /// evicted are the oldest, so they shift no other's index.
    paths: VecDeque<Option<String>>,
}

impl Decoder {
    /// The `:path` in a block of headers. `None` if the block is malformed.
    pub fn path(&mut self, mut block: &[u8]) -> Option<String> {
        let mut path = None;
        while let Some(&first) = block.first() {
            path = match first {
                0x80.. => self.entry(integer(&mut block, 0x7f)?)?,
                0x40.. => {
                    let entry = self.literal(&mut block, 0x3f)?;
                    self.paths.truncate(MAX_DYNAMIC_ENTRIES - 1);
                    self.paths.push_front(entry.clone());
                    entry
                }
                // The table's new size.
                0x20.. => integer(&mut block, 0x1f).map(|_| None)?,
                _ => self.literal(&mut block, 0x0f)?,
            }
            .or(path);
        }
        Some(path.unwrap_or_default())
    }

    fn entry(&self, index: usize) -> Option<Option<String>> {
        match index.checked_sub(STATIC_ENTRIES + 1) {
            Some(place) => self.paths.get(place).cloned(),
            None => Some(STATIC_PATHS.contains(&index).then(String::new)),
        }
    }

    fn literal(&self, block: &mut &[u8], mask: u8) -> Option<Option<String>> {
        let is_path = match integer(block, mask)? {
            0 => string(block)? == ":path",
            index => self.entry(index)?.is_some(),
        };
        Some(is_path.then_some(string(block)?))
    }
}

fn integer(block: &mut &[u8], mask: u8) -> Option<usize> {
    let first = block.try_get_u8().ok()? & mask;
    // The rest is written as a protocol buffer's numbers are.
    let rest = if first == mask { prost::encoding::decode_varint(block).ok()? } else { 0 };
    usize::try_from(rest).ok()?.checked_add(first.into())
}

fn string(block: &mut &[u8]) -> Option<String> {
    let is_coded = block.first()? & 0x80 != 0;
    let length = integer(block, 0x7f)?;
    let bytes = block.split_off(..length)?;
    Some(if is_coded { huffman(bytes) } else { String::from_utf8_lossy(bytes).into_owned() })
}

/// It ends with `?` at the first character that has a longer code.
fn huffman(bytes: &[u8]) -> String {
    // `rank` is the code so far, less the number of codes that the shorter lengths use up.
    let (mut text, mut rank, mut length) = (String::new(), 0, 0_usize);
    for bit in bytes.iter().flat_map(|byte| (0..8).rev().map(move |place| byte >> place & 1)) {
        (rank, length) = (rank * 2 + usize::from(bit), length + 1);
        let Some(row) = length.checked_sub(5) else { continue };
        let Some(characters) = HUFFMAN.get(row) else { return text + "?" };
        match characters.get(rank) {
            Some(&character) => {
                text.push(character.into());
                (rank, length) = (0, 0);
            }
            None => rank -= characters.len(),
        }
    }
    text
}

/// It begins by setting our table's size to zero, which suits whatever size the client allows.
pub fn encode(headers: &[(&str, &str)]) -> Vec<u8> {
    let mut block = vec![0x20];
    for (name, value) in headers {
        block.push(0);
        for text in [name, value] {
            block.push(text.len().min(0x7f) as u8);
            if let Some(rest) = text.len().checked_sub(0x7f) {
                prost::encoding::encode_varint(rest as u64, &mut block);
            }
            block.extend(text.as_bytes());
        }
    }
    block
}
