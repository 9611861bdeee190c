//! Reads a host's hardware, addresses and eviction signals into plain values. Every call blocks.

mod addresses;
mod disk;
mod file;
mod hardware;
pub mod kubelet;
mod memory;
mod pids;
mod system;
pub mod usage;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nodeling_model::Invalid;
use nodeling_model::machine::{AddressState, Addresses, Hardware, SystemInfo};
use nodeling_model::names::NodeName;
use nodeling_model::signal::{Reading, Sample, Signal};

pub use self::addresses::Network;
pub use self::pids::PidReader;
use crate::capture::Capture;
use crate::error::{Error, Result};

/// A capture leaves out the host's name, so that it is safe to share.
const CAPTURED_NAME: &str = "captured-host";
const STATFS_TIMEOUT: Duration = Duration::from_secs(5);

/// A machine to read: this one, a tree laid out like one, or a capture.
#[derive(Clone)]
pub struct Host(Arc<Source>);

enum Source {
    Live(Box<Live>),
    Replay(Box<Capture>),
}

struct Live {
    root: PathBuf,
    root_dir: PathBuf,
    /// Only where it is not `root_dir`.
    imagefs_dir: Option<PathBuf>,
    memory: memory::MemoryReader,
    pids: pids::PidReader,
}

/// A filesystem that takes one `statfs` to measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disk {
    Node,
    Image,
}

impl Host {
    /// Reads `proc`, `sys` and `etc` under `root`. The two directories are measured where they are named.
    pub fn live(root: &Path, root_dir: &Path, imagefs_dir: Option<&Path>) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let root_dir = absolute(root_dir);
        Self(Arc::new(Source::Live(Box::new(Live {
            root: root.to_owned(),
            imagefs_dir: imagefs_dir.map(absolute).filter(|dir| *dir != root_dir),
            root_dir,
            memory: memory::MemoryReader::under(root),
            pids: pids::PidReader::under(root),
        }))))
    }

    pub fn replay(capture: Capture) -> Self {
        Self(Arc::new(Source::Replay(Box::new(capture))))
    }

    pub fn hostname(&self) -> Result<String> {
        match &*self.0 {
            Source::Live(live) => system::hostname(&live.root),
            Source::Replay(_) => Ok(CAPTURED_NAME.to_owned()),
        }
    }

    pub fn system(&self) -> SystemInfo {
        match &*self.0 {
            Source::Live(live) => system::read(&live.root),
            Source::Replay(capture) => capture.system.clone(),
        }
    }

    /// Calls no `statfs`, so a live host's storage is left for [`storage_of`] to fill in.
    pub fn hardware(&self) -> Result<Hardware> {
        match &*self.0 {
            Source::Live(live) if live.root == Path::new("/") => {
                hardware::read(&live.root, &live.memory).map_err(Error::runtime)
            }
            Source::Live(live) => hardware::read(&live.root, &live.memory).map_err(|error| {
                Error::input(format!(
                    "{error}; --host-root must name a directory that holds a host's proc, sys and etc"
                ))
            }),
            Source::Replay(capture) => Ok(capture.hardware.clone()),
        }
    }

    pub fn memory(&self) -> Reading {
        match &*self.0 {
            Source::Live(live) => live.memory.read(),
            Source::Replay(capture) => replayed(capture, Signal::Memory),
        }
    }

    /// `None` where it is not known, as in a capture.
    pub fn is_cgroup_v1(&self) -> Option<bool> {
        match &*self.0 {
            Source::Live(live) => live.memory.is_cgroup_v1().ok(),
            Source::Replay(_) => None,
        }
    }

    /// The page cache that `memory.available` counts as used, in bytes. A capture does not record it.
    pub fn active_cache(&self) -> Option<u64> {
        match &*self.0 {
            Source::Live(live) => live.memory.active_cache().ok(),
            Source::Replay(_) => None,
        }
    }

    /// False too where it is not known, as in a capture.
    pub fn has_swap(&self) -> bool {
        let Source::Live(live) = &*self.0 else { return false };
        // The first line is a heading.
        std::fs::read_to_string(live.root.join("proc/swaps")).is_ok_and(|table| table.trim().lines().count() > 1)
    }

    pub fn pids(&self) -> Reading {
        match &*self.0 {
            Source::Live(live) => live.pids.read(),
            Source::Replay(capture) => replayed(capture, Signal::Pid),
        }
    }

    /// Only [`Disk::Node`] where nodefs and imagefs are the same path.
    pub fn disks(&self) -> &'static [Disk] {
        match &*self.0 {
            Source::Live(live) if live.imagefs_dir.is_some() => &[Disk::Node, Disk::Image],
            _ => &[Disk::Node],
        }
    }

    /// The signals that [`Self::disk`] answers for.
    pub fn signals_of(&self, disk: Disk) -> &'static [Signal] {
        match (disk, self.disks()) {
            (Disk::Node, [_]) => &[Signal::NodeFs, Signal::NodeFsInodes, Signal::ImageFs, Signal::ImageFsInodes],
            (Disk::Node, _) => &[Signal::NodeFs, Signal::NodeFsInodes],
            (Disk::Image, _) => &[Signal::ImageFs, Signal::ImageFsInodes],
        }
    }

    /// One `statfs`, which may never return. A filesystem that counts no inodes has no inode signal.
    pub fn disk(&self, disk: Disk) -> Sample {
        let signals = self.signals_of(disk);
        match &*self.0 {
            Source::Live(live) => disk::measure(live.dir(disk), signals),
            Source::Replay(capture) => {
                signals.iter().filter_map(|signal| Some((*signal, capture.sample.get(signal)?.clone()))).collect()
            }
        }
    }

    /// Reads the hardware and every signal once. A filesystem that hangs is reported as unreadable.
    pub fn survey(&self) -> Result<(Hardware, Sample)> {
        let hardware = self.hardware()?;
        let live = match &*self.0 {
            Source::Live(live) => live,
            Source::Replay(capture) => return Ok((hardware, capture.sample.clone())),
        };
        let mut sample = Sample::from([(Signal::Memory, self.memory()), (Signal::Pid, self.pids())]);
        let deadline = Instant::now() + STATFS_TIMEOUT;
        let probe = |disk: &Disk| {
            let (host, disk) = (self.clone(), *disk);
            (disk, spawn_detached(move || host.disk(disk)))
        };
        for (disk, result) in self.disks().iter().map(probe).collect::<Vec<_>>() {
            sample.extend(result.recv_timeout(deadline.saturating_duration_since(Instant::now())).unwrap_or_else(
                |_| disk::unmeasured(live.dir(disk), self.signals_of(disk), "statfs did not answer in time"),
            ));
        }
        Ok((Hardware { storage: storage_of(&sample), ..hardware }, sample))
    }

    /// The node's own addresses, chosen as the kubelet chooses them. `node_ip` is empty, one address, or a dual-stack
    /// pair. A capture has no interfaces, so it takes `node_ip` on trust, or else the loopback address.
    /// An address that may yet come up is no error: it is [`AddressState::Missing`].
    pub fn addresses(&self, name: &NodeName, node_ip: &[IpAddr], external_cloud: bool) -> Result<Addresses, Invalid> {
        let given: Vec<IpAddr> = node_ip.iter().map(IpAddr::to_canonical).filter(|ip| !ip.is_unspecified()).collect();
        let configured = !given.is_empty();
        let ipv6 = node_ip.first().is_some_and(IpAddr::is_ipv6);
        let missing = |why: Invalid| AddressState::Missing(why.0.into());
        let (internal, state, source) = match &*self.0 {
            Source::Live(_) if configured => {
                addresses::validate(&given)?;
                let present = addresses::usable().and_then(|usable| addresses::check_present(&given, &usable));
                (given, present.map_or_else(missing, |()| AddressState::Settled), None)
            }
            _ if configured || external_cloud => (given, AddressState::Settled, None),
            Source::Live(live) => match addresses::detect(&live.root, name, ipv6) {
                Ok((ip, state, source)) => (vec![ip], state, Some(source)),
                Err(why) => (Vec::new(), missing(why), None),
            },
            Source::Replay(_) => (vec![addresses::loopback(ipv6)], AddressState::Settled, None),
        };
        Ok(Addresses { internal, external: Vec::new(), configured, state, source })
    }

    /// True too when the interfaces cannot be listed: that is no reason to move a node's address.
    pub fn has_address(&self, ip: IpAddr) -> bool {
        matches!(*self.0, Source::Replay(_))
            || ip.is_loopback()
            || addresses::local().map_or(true, |local| local.iter().any(|address| address.ip == ip))
    }
}

impl Live {
    fn dir(&self, disk: Disk) -> &Path {
        match (disk, &self.imagefs_dir) {
            (Disk::Image, Some(dir)) => dir,
            _ => &self.root_dir,
        }
    }
}

/// The size of nodefs, where the sample has it.
pub fn storage_of(sample: &Sample) -> Option<u64> {
    Some(sample.get(&Signal::NodeFs)?.as_ref().ok()?.capacity)
}

fn replayed(capture: &Capture, signal: Signal) -> Reading {
    capture.sample.get(&signal).cloned().unwrap_or_else(|| Err("it is not in the capture".into()))
}

/// Runs a call that may hang. The receiver gets nothing if no thread can be started.
fn spawn_detached<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || drop(sender.send(work())));
    receiver
}

#[cfg(test)]
mod tests;
