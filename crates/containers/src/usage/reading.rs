//! One look at the cgroups of the node, its pods and their containers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_agent::clock;
use nodeling_agent::host::Host;
use nodeling_agent::stats::summary::PodReference;
use nodeling_model::machine::SystemInfo;
use nodeling_model::signal::SignalLevel;

use super::cgroup::{CgroupReader, Memory};
use super::cgroup_details::{Details, DeviceNames};
use super::kernel_file::{read, value};
use super::network::{Interface, interfaces};
use crate::files::filesystem::{Filesystem, on_block_devices};
use crate::runs::ContainerRun;

/// The shortest time over which a rate is taken. It holds ten periods of a CPU quota.
pub const MIN_RATE_WINDOW: Duration = Duration::from_secs(1);

pub struct Reading {
    pub node: Cgroup,
    pub pods: Vec<Pod>,
    /// `None` in a brief reading, which has only the CPU time and memory of the node, pods and containers.
    pub host: Option<HostReading>,
}

pub struct HostReading {
    pub agent: Option<Cgroup>,
    pub kubepods: Option<Cgroup>,
    pub qos_classes: Vec<Cgroup>,
    pub system: SystemInfo,
    pub cpus: Option<usize>,
    pub pids: Option<SignalLevel>,
    pub node_fs: Option<Filesystem>,
    pub block_devices: Vec<(String, Filesystem)>,
}

pub struct Pod {
    pub reference: PodReference,
    pub start_time: Timestamp,
    /// `None` without `cgroupsPerQOS`.
    pub cgroup: Option<Cgroup>,
    pub sandbox: Option<Container>,
    /// Those that run.
    pub containers: Vec<Container>,
    pub interfaces: Option<Vec<Interface>>,
}

pub struct Container {
    /// Empty for a sandbox.
    pub name: String,
    pub run: Arc<ContainerRun>,
    pub cgroup: Cgroup,
}

#[derive(Debug, Default)]
pub struct Cgroup {
    pub path: String,
    pub start_time: Timestamp,
    pub time: Timestamp,
    pub steady_time: Duration,
    /// In nanoseconds.
    pub cpu_time: Option<u64>,
    pub nano_cores: Option<u64>,
    pub memory: Option<Memory>,
    pub details: Option<Box<Details>>,
    /// Only the node's.
    pub interfaces: Option<Vec<Interface>>,
}

/// What to read.
pub struct Plan {
    pub reader: CgroupReader,
    pub pods: Vec<PlannedPod>,
    /// `None` for a brief reading.
    pub host: Option<PlannedHost>,
}

pub struct PlannedHost {
    pub kubepods: String,
    pub qos_classes: [String; 2],
    pub root_dir: PathBuf,
}

pub struct PlannedPod {
    pub reference: PodReference,
    pub cgroup: String,
    /// Its ID, image and start, where the runtime has given them.
    pub sandbox: Option<Arc<ContainerRun>>,
    pub containers: Vec<(String, Arc<ContainerRun>)>,
}

impl Plan {
    /// Rates are taken since `previous`. It blocks.
    pub fn read(self, previous: Option<&Reading>) -> Reading {
        let Self { reader, pods, host } = self;
        let previous = previous.map(|reading| reading.cgroups().map(|cgroup| (cgroup.path.as_str(), cgroup)).collect());
        let mut pass = Pass { reader: &reader, is_full: host.is_some(), previous, device_names: DeviceNames::new() };
        let boot_time = if pass.is_full { boot_time(&reader) } else { None }.unwrap_or_default();
        let mut node = pass.cgroup("/", boot_time).unwrap_or_else(|| Cgroup { path: "/".into(), ..Cgroup::default() });
        if pass.is_full {
            node.interfaces = interfaces(&reader.root, "self");
        }
        let pods = pods.into_iter().map(|pod| pass.pod(pod)).collect();
        Reading { node, pods, host: host.map(|host| pass.host(&host)) }
    }
}

impl Reading {
    fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        let of_host = self.host.iter().flat_map(HostReading::cgroups);
        let of_pods = self.pods.iter().flat_map(|pod| {
            pod.cgroup.iter().chain(pod.sandbox.iter().chain(&pod.containers).map(|container| &container.cgroup))
        });
        [&self.node].into_iter().chain(of_host).chain(of_pods)
    }
}

impl HostReading {
    pub fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        // The agent may run in the root cgroup, which is the node's.
        self.agent.iter().filter(|agent| agent.path != "/").chain(&self.kubepods).chain(&self.qos_classes)
    }
}

struct Pass<'a> {
    reader: &'a CgroupReader,
    is_full: bool,
    previous: Option<HashMap<&'a str, &'a Cgroup>>,
    device_names: DeviceNames,
}

impl Pass<'_> {
    fn host(&mut self, plan: &PlannedHost) -> HostReading {
        let host = Host::live(&self.reader.root, &plan.root_dir, None);
        HostReading {
            agent: self.reader.own_cgroup().and_then(|path| self.cgroup_of_unknown_age(&path)),
            kubepods: self.cgroup_of_unknown_age(&plan.kubepods),
            qos_classes: plan.qos_classes.iter().filter_map(|path| self.cgroup_of_unknown_age(path)).collect(),
            system: host.system(),
            cpus: host.hardware().ok().map(|hardware| hardware.cpus.len()),
            pids: host.pids().ok(),
            node_fs: plan.root_dir.ancestors().find_map(Filesystem::holding),
            block_devices: on_block_devices(&self.reader.root),
        }
    }

    fn pod(&mut self, plan: PlannedPod) -> Pod {
        let PlannedPod { reference, cgroup: path, sandbox, containers } = plan;
        let runs = sandbox.iter().chain(containers.iter().map(|(_, run)| run));
        let start_time = runs.map(|run| run.started_at).min().unwrap_or_else(|| clock::now().wall);
        let mut container = |(name, run): (String, Arc<ContainerRun>)| {
            let cgroup = self.cgroup(&self.reader.container_cgroup(&path, &run.id)?, run.started_at)?;
            Some(Container { name, run, cgroup })
        };
        let sandbox = sandbox.and_then(|run| container((String::new(), run)));
        let containers: Vec<Container> = containers.into_iter().filter_map(container).collect();
        let cgroup = if path.is_empty() { None } else { self.cgroup(&path, start_time) };
        // All of a pod's processes share its network, and some runtimes keep none for the sandbox.
        let network = |it: &Container| interfaces(&self.reader.root, &self.reader.processes(&it.cgroup.path)?.next()?);
        let interfaces = if self.is_full { sandbox.iter().chain(&containers).find_map(network) } else { None };
        Pod { reference, start_time, cgroup, sandbox, containers, interfaces }
    }

    /// The time on its directory is the best that the kernel offers, and moves when a child is made.
    fn cgroup_of_unknown_age(&mut self, path: &str) -> Option<Cgroup> {
        let known = self.previous.as_ref().and_then(|previous| previous.get(path)).map(|cgroup| cgroup.start_time);
        let on_directory = || {
            let file = self.reader.hierarchy.directory("memory", path)?.join("cgroup.procs");
            file.metadata().ok()?.modified().ok()?.try_into().ok()
        };
        let start_time = known.or_else(on_directory)?;
        self.cgroup(path, start_time)
    }

    fn cgroup(&mut self, path: &str, start_time: Timestamp) -> Option<Cgroup> {
        let (cpu_time, now) = (self.reader.cpu_time(path), clock::now());
        let memory = self.reader.memory(path);
        if cpu_time.is_none() && memory.is_none() {
            return None;
        }
        let details = if self.is_full { Some(self.reader.details(path, &mut self.device_names).into()) } else { None };
        let (path, time, steady_time) = (path.to_owned(), now.wall, now.steady);
        let mut cgroup = Cgroup { path, start_time, time, steady_time, cpu_time, memory, details, ..Cgroup::default() };
        if let Some(previous) = &self.previous {
            cgroup.nano_cores = nano_cores(previous.get(cgroup.path.as_str()).copied(), &cgroup);
        }
        Some(cgroup)
    }
}

/// A cgroup that is new since the last reading has counted from zero since its start.
pub(super) fn nano_cores(previous: Option<&Cgroup>, current: &Cgroup) -> Option<u64> {
    let total = current.cpu_time?;
    let since_previous = previous.and_then(|previous| {
        Some((total.checked_sub(previous.cpu_time?)?, current.steady_time.checked_sub(previous.steady_time)?))
    });
    let (used, window) = since_previous.unwrap_or_else(|| {
        let age = Duration::try_from(current.time.duration_since(current.start_time)).unwrap_or_default();
        (total, age.max(MIN_RATE_WINDOW))
    });
    (u128::from(used) * 1_000_000_000).checked_div(window.as_nanos())?.try_into().ok()
}

fn boot_time(reader: &CgroupReader) -> Option<Timestamp> {
    Timestamp::from_second(value(&read(&reader.root, "proc/stat")?, "btime")?.try_into().ok()?).ok()
}
