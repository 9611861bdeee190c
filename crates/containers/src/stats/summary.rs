//! A reading, in the terms of the Summary API.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use nodeling_agent::stats::summary::*;

use crate::files::filesystem::Filesystem;
use crate::files::walk::DiskUsage;
use crate::usage::cgroup::Memory;
use crate::usage::disk::PodDisk;
use crate::usage::network::Interface;
use crate::usage::reading::{Cgroup, Container, Pod, Reading};

const DEFAULT_INTERFACE: &str = "eth0";

#[derive(Clone)]
pub enum Scope {
    CpuAndMemory,
    All(Arc<Storage>),
}

pub struct Storage {
    pub runtime: RuntimeStats,
    pub image_fs: Option<Filesystem>,
    /// By UID.
    pub pods: HashMap<String, PodDisk>,
}

pub fn node(reading: &Reading, scope: &Scope, name: &str, agent_start: Timestamp) -> NodeStats {
    let ContainerStats { start_time, cpu, memory, io, swap, .. } = cgroup_stats("", &reading.node, scope);
    let mut node = NodeStats { node_name: name.to_owned(), start_time, cpu, memory, io, swap, ..NodeStats::default() };
    let Some(host) = &reading.host else { return node };
    // Readers look for the node's agent under the kubelet's name.
    let agent = host.agent.as_ref().map(|cgroup| cgroup_stats("kubelet", cgroup, scope));
    node.system_containers.extend(agent.map(|agent| ContainerStats { start_time: Time(agent_start), ..agent }));
    node.system_containers.extend(host.kubepods.as_ref().map(|cgroup| cgroup_stats("pods", cgroup, scope)));
    if let Scope::All(storage) = scope {
        let time = Time(reading.node.time);
        node.network = reading.node.interfaces.as_deref().map(|interfaces| network(time, interfaces));
        node.fs = host.node_fs.map(|filesystem| fs_stats(time, Some(filesystem), filesystem.used));
        node.runtime = Some(storage.runtime.clone());
        node.rlimit = host.pids.map(|pids| RlimitStats {
            time,
            maxpid: pids.capacity,
            curproc: pids.capacity.saturating_sub(pids.available),
        });
    }
    node
}

/// As under the kubelet, only those in which a container runs.
pub fn pods(reading: Arc<Reading>, scope: Scope) -> impl Iterator<Item = PodStats> + Clone + Send {
    (0..reading.pods.len()).filter_map(move |index| pod_stats(&reading, &reading.pods[index], &scope))
}

fn pod_stats(reading: &Reading, pod: &Pod, scope: &Scope) -> Option<PodStats> {
    let time = pod.containers.first()?.cgroup.time;
    let ContainerStats { cpu, memory, io, swap, .. } = match &pod.cgroup {
        Some(cgroup) => cgroup_stats("", cgroup, scope),
        None => cgroup_stats("", &sum_of(&pod.containers, time), scope),
    };
    let mut stats = PodStats {
        pod_ref: pod.reference.clone(),
        start_time: Time(pod.start_time),
        containers: pod.containers.iter().map(|it| cgroup_stats(&it.name, &it.cgroup, scope)).collect(),
        cpu,
        memory,
        io,
        swap,
        ..PodStats::default()
    };
    if let Scope::All(storage) = scope {
        stats.network = pod.interfaces.as_deref().map(|interfaces| network(Time(time), interfaces));
        let processes = pod.containers.iter().map(|it| it.cgroup.details.as_ref()?.processes).sum::<Option<u64>>();
        stats.process_stats = processes.map(|process_count| ProcessStats { process_count });
        add_storage(&mut stats, storage, reading.host.as_ref().and_then(|host| host.node_fs));
    }
    Some(stats)
}

fn add_storage(pod: &mut PodStats, storage: &Storage, node_fs: Option<Filesystem>) {
    let Some(disk @ PodDisk { time: Some(time), .. }) = storage.pods.get(&pod.pod_ref.uid) else { return };
    let time = Time(*time);
    for container in &mut pod.containers {
        if let Some(used) = disk.containers.iter().find(|it| it.name == container.name) {
            container.rootfs = Some(fs_stats(time, storage.image_fs, used.layer));
            container.logs = Some(fs_stats(time, node_fs, used.logs));
        }
    }
    let volumes = disk.volumes.iter().map(|volume| VolumeStats {
        fs: fs_stats(time, Some(volume.filesystem), volume.used),
        name: volume.name.clone(),
        pvc_ref: volume.claim.clone().map(|name| PvcReference { name, namespace: pod.pod_ref.namespace.clone() }),
    });
    pod.volume = volumes.collect();
    pod.ephemeral_storage = Some(fs_stats(time, node_fs, disk.ephemeral()));
}

/// For a pod that has no cgroup of its own.
fn sum_of(containers: &[Container], time: Timestamp) -> Cgroup {
    let cgroups = || containers.iter().map(|container| &container.cgroup);
    let memory = cgroups().try_fold(Memory::default(), |sum, cgroup| {
        let memory = cgroup.memory?;
        Some(Memory {
            usage: sum.usage + memory.usage,
            working_set: sum.working_set + memory.working_set,
            rss: sum.rss + memory.rss,
            swap: sum.swap + memory.swap,
            page_faults: sum.page_faults + memory.page_faults,
            major_page_faults: sum.major_page_faults + memory.major_page_faults,
            ..sum
        })
    });
    let cpu_time = cgroups().map(|cgroup| cgroup.cpu_time).sum();
    let nano_cores = cgroups().map(|cgroup| cgroup.nano_cores).sum();
    Cgroup { time, cpu_time, nano_cores, memory, ..Cgroup::default() }
}

fn cgroup_stats(name: &str, cgroup: &Cgroup, scope: &Scope) -> ContainerStats {
    let (time, details) = (Time(cgroup.time), cgroup.details.as_deref());
    let cpu = cgroup.cpu_time.map(|usage_core_nano_seconds| CpuStats {
        time,
        usage_core_nano_seconds,
        usage_nano_cores: cgroup.nano_cores,
        psi: details.and_then(|details| details.cpu_pressure.clone()),
    });
    let memory = cgroup.memory.map(|memory| MemoryStats {
        time,
        usage_bytes: memory.usage,
        working_set_bytes: memory.working_set,
        rss_bytes: memory.rss,
        page_faults: memory.page_faults,
        major_page_faults: memory.major_page_faults,
        available_bytes: memory.limit.map(|limit| limit.saturating_sub(memory.working_set)),
        psi: details.and_then(|details| details.memory_pressure.clone()),
    });
    let swap = cgroup.memory.map(|memory| SwapStats {
        time,
        swap_usage_bytes: memory.swap,
        swap_available_bytes: memory.swap_limit.map(|limit| limit.saturating_sub(memory.swap)),
    });
    let io = match scope {
        Scope::All(_) => details.and_then(|details| details.io_pressure.clone()).map(|psi| IoStats { time, psi }),
        Scope::CpuAndMemory => None,
    };
    let start_time = Time(cgroup.start_time);
    ContainerStats { name: name.to_owned(), start_time, cpu, memory, io, swap, rootfs: None, logs: None }
}

fn network(time: Time, interfaces: &[Interface]) -> NetworkStats {
    let stats = |Interface { name, received, sent }: &Interface| InterfaceStats {
        name: name.clone(),
        rx_bytes: Some(received.bytes),
        rx_errors: Some(received.errors),
        tx_bytes: Some(sent.bytes),
        tx_errors: Some(sent.errors),
    };
    let default_interface = interfaces.iter().find(|it| it.name == DEFAULT_INTERFACE).map(stats).unwrap_or_default();
    NetworkStats { time, default_interface, interfaces: interfaces.iter().map(stats).collect() }
}

pub fn fs_stats(time: Time, filesystem: Option<Filesystem>, used: DiskUsage) -> FsStats {
    FsStats {
        time,
        available_bytes: filesystem.map(|it| it.available.bytes),
        capacity_bytes: filesystem.map(|it| it.capacity.bytes),
        used_bytes: Some(used.bytes),
        inodes_free: filesystem.map(|it| it.available.inodes),
        inodes: filesystem.map(|it| it.capacity.inodes),
        inodes_used: Some(used.inodes),
    }
}
