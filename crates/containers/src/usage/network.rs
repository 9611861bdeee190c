//! The traffic of a network namespace.

use std::path::Path;

use super::kernel_file::read;

/// cAdvisor leaves out interfaces whose names begin so.
const IGNORED: [&str; 4] = ["lo", "veth", "docker", "nerdctl"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub received: Traffic,
    pub sent: Traffic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Traffic {
    pub bytes: u64,
    pub packets: u64,
    pub errors: u64,
    pub dropped: u64,
}

/// Of the namespace that the process is in. `process` is an ID, or `self`.
pub fn interfaces(root: &Path, process: &str) -> Option<Vec<Interface>> {
    Some(read(root, &format!("proc/{process}/net/dev"))?.lines().filter_map(interface).collect())
}

fn interface(line: &str) -> Option<Interface> {
    let (name, counters) = line.trim_start_matches(' ').rsplit_once(':')?;
    if IGNORED.iter().any(|prefix| name.to_ascii_lowercase().starts_with(prefix)) {
        return None;
    }
    let counters: Vec<u64> = counters.split_whitespace().map_while(|word| word.parse().ok()).collect();
    let traffic = |start: usize| {
        let &[bytes, packets, errors, dropped] = counters.get(start..)?.first_chunk()?;
        Some(Traffic { bytes, packets, errors, dropped })
    };
    Some(Interface { name: name.to_owned(), received: traffic(0)?, sent: traffic(8)? })
}
