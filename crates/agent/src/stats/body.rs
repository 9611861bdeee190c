//! A response that is rendered as it is sent.

use bytes::Bytes;

const CHUNK_SIZE: usize = 16 << 10;

/// Each chunk is rendered when it is asked for, so a response of megabytes is never whole in memory.
pub type Body = Box<dyn Iterator<Item = Bytes> + Send>;

/// Joins short parts into chunks that are worth a write.
pub fn body(parts: impl Iterator<Item = String> + Send + 'static) -> Body {
    let mut parts = parts.fuse();
    Box::new(std::iter::from_fn(move || {
        let mut chunk = String::new();
        while chunk.len() < CHUNK_SIZE
            && let Some(part) = parts.next()
        {
            chunk.push_str(&part);
        }
        if chunk.is_empty() { None } else { Some(chunk.into()) }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_rendered_only_as_far_as_they_are_read() {
        let mut endless = body(std::iter::repeat("x".repeat(1024)));
        assert_eq!(endless.next().unwrap().len(), CHUNK_SIZE);
        assert_eq!(body(["a", "", "b"].into_iter().map(str::to_owned)).collect::<Vec<_>>(), ["ab"]);
    }
}
