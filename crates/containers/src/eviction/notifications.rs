//! The kernel's word that memory may be short. It only brings the next reading forward, so any of it may be missing.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// Some task stalled on memory for 10 ms within half a second, which is the shortest window allowed.
const STALL_TRIGGER: &[u8] = b"some 10000 500000\0";

/// A memory cgroup with a hard threshold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Guarded {
    pub directory: PathBuf,
    pub capacity: u64,
    pub threshold: u64,
}

enum Source {
    /// On cgroup v1.
    Eventfd(File),
    Events(File),
    Stalls(File),
}

#[derive(Default)]
pub struct Notifications {
    guarded: Vec<Guarded>,
    sources: Vec<Source>,
}

impl Notifications {
    /// Does nothing unless the cgroups or their figures have changed, since the kernel takes milliseconds over each.
    pub fn follow(&mut self, guarded: Vec<Guarded>, is_v2: bool) {
        if guarded == self.guarded {
            return;
        }
        self.sources.clear();
        for cgroup in &guarded {
            let Guarded { directory, capacity, threshold } = cgroup;
            let sources = if is_v2 {
                // Both fire only once the kernel reclaims, which is early enough only while there is page cache to take.
                [events(directory), stalls(directory)]
            } else {
                // Usage includes all page cache. Where that has filled the cgroup, growth shows as reclaim instead.
                let usage = capacity.saturating_sub(*threshold).to_string();
                [
                    register(directory, "memory.usage_in_bytes", &usage),
                    register(directory, "memory.pressure_level", "low,local"),
                ]
            };
            for source in sources {
                match source {
                    Ok(source) => self.sources.push(source),
                    Err(error) => tracing::debug!("going without a notification from {}: {error}", directory.display()),
                }
            }
        }
        self.guarded = guarded;
    }

    /// Returns after `timeout`, or once `waker` or the kernel has something to say. True if the kernel had.
    pub fn wait(&mut self, waker: BorrowedFd<'_>, timeout: Duration) -> bool {
        let mut polled = vec![PollFd::from_borrowed_fd(waker, PollFlags::IN)];
        polled.extend(self.sources.iter().map(|source| match source {
            Source::Eventfd(file) => PollFd::new(file, PollFlags::IN),
            Source::Events(file) | Source::Stalls(file) => PollFd::new(file, PollFlags::PRI),
        }));
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        let fired: Vec<PollFlags> = polled.iter().map(PollFd::revents).collect();
        if !fired[0].is_empty() {
            let _ = rustix::io::read(waker, &mut [0; 8]);
        }
        let mut each = fired[1..].iter();
        self.sources.retain(|source| each.next().is_some_and(|flags| flags.is_empty() || source.acknowledge(*flags)));
        fired[1..].iter().any(|flags| !flags.is_empty())
    }
}

/// Waits for `waker` alone, and leaves it readable.
pub fn wait_for_waker(waker: BorrowedFd<'_>, timeout: Duration) {
    let mut polled = [PollFd::from_borrowed_fd(waker, PollFlags::IN)];
    let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
}

impl Source {
    /// False if its cgroup has gone, after which it would fire without end.
    fn acknowledge(&self, flags: PollFlags) -> bool {
        match self {
            Self::Eventfd(file) => rustix::io::read(file, &mut [0; 8]).is_ok(),
            Self::Events(file) => file.read_at(&mut [0; 256], 0).is_ok(),
            Self::Stalls(_) => !flags.contains(PollFlags::ERR),
        }
    }
}

fn register(directory: &Path, file: &str, argument: &str) -> io::Result<Source> {
    let (event, watched) =
        (eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?, File::open(directory.join(file))?);
    let line = format!("{} {} {argument}", event.as_raw_fd(), watched.as_raw_fd());
    fs::write(directory.join("cgroup.event_control"), line)?;
    Ok(Source::Eventfd(event.into()))
}

/// The local file leaves out containers that meet their own limits.
fn events(directory: &Path) -> io::Result<Source> {
    File::open(directory.join("memory.events.local")).map(Source::Events)
}

fn stalls(directory: &Path) -> io::Result<Source> {
    let mut file = OpenOptions::new().read(true).write(true).open(directory.join("memory.pressure"))?;
    file.write_all(STALL_TRIGGER)?;
    Ok(Source::Stalls(file))
}
