//! When each image was first seen and last used. As under the kubelet, that is forgotten at a restart.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use crate::cri;

/// By image ID.
#[derive(Default)]
pub struct ImageRecords(HashMap<String, Record>);

#[derive(Clone, Copy)]
struct Record {
    first_seen: Instant,
    last_used: Option<Instant>,
}

#[derive(Debug, Clone)]
pub struct UnusedImage {
    pub id: String,
    pub size: u64,
    pub first_seen: Instant,
    pub last_used: Option<Instant>,
}

impl ImageRecords {
    /// Takes all of the runtime's images, and the IDs or digests of those in use. Returns those that are neither used nor
    /// pinned, in the order of their removal.
    pub fn note(&mut self, images: Vec<cri::Image>, in_use: &HashSet<String>, now: Instant) -> Vec<UnusedImage> {
        let (known, mut unused) = (std::mem::take(&mut self.0), Vec::new());
        for image in images {
            let mut record = known.get(&image.id).copied().unwrap_or(Record { first_seen: now, last_used: None });
            if image.repo_digests.iter().chain([&image.id]).any(|name| in_use.contains(name)) {
                record.last_used = Some(now);
            } else if !image.pinned {
                let Record { first_seen, last_used } = record;
                unused.push(UnusedImage { id: image.id.clone(), size: image.size, first_seen, last_used });
            }
            self.0.insert(image.id, record);
        }
        unused.sort_by_key(|image| (image.last_used, image.first_seen));
        unused
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_goes_first_and_then_the_first_seen() {
        let (mut records, mut now) = (ImageRecords::default(), Instant::now());
        let mut note = |present: &str, in_use: &[&str]| {
            let image = |id: char| cri::Image {
                id: id.into(),
                repo_digests: vec![format!("{id}@digest")],
                pinned: id == 'p',
                ..cri::Image::default()
            };
            now += Duration::from_secs(1);
            let in_use = in_use.iter().map(|name| (*name).to_owned()).collect();
            records
                .note(present.chars().map(image).collect(), &in_use, now)
                .into_iter()
                .map(|it| it.id)
                .collect::<String>()
        };
        assert_eq!(note("abdp", &["a", "b@digest"]), "d");
        assert_eq!(note("abcdp", &["a"]), "dcb");
        assert_eq!(note("abcdp", &[]), "dcba");
        assert_eq!(note("c", &[]), "c");
        assert_eq!(note("bc", &[]), "cb", "an image that comes back is new");
    }
}
