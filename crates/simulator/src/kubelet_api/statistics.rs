//! One simulated node's statistics, in the kubelet's form.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};
use nodeling_agent::stats::summary::{
    ContainerStats, CpuStats, FsStats, MemoryStats, NodeStats, PodReference, PodStats, Time,
};
use nodeling_model::names::NodeName;

use super::usage::{LEAST_MEMORY, PodUsage, add};

/// metrics-server drops whatever has used no CPU at all.
const START_NANOSECONDS: u64 = 1_000_000;
const NANOCORES_IN_A_MILLICORE: u64 = 1_000_000;
/// A node that nobody has asked about for this long may be gone.
const FORGET_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// CPU counters, which only rise. Each adds the present rate for the time since it was last read.
#[derive(Default)]
pub struct Meters(Mutex<HashMap<NodeName, Reading>>);

/// By container ID, by pod UID, and for the node under the empty name.
struct Reading {
    time: Timestamp,
    nanoseconds: HashMap<String, u64>,
}

impl Meters {
    pub fn read(&self, node: &NodeName, pods: &[PodUsage], now: Timestamp) -> (NodeStats, Vec<PodStats>) {
        let mut meters = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let last = meters.remove(node);
        if last.is_none() {
            meters.retain(|_, reading| now.duration_since(reading.time) < FORGET_AFTER);
        }
        // A request that began first may come here second.
        let now = last.as_ref().map_or(now, |last| now.max(last.time));
        let (time, mut nanoseconds) = (Time(now), HashMap::new());
        let mut measure = |key: &str, started: Timestamp, [millicores, bytes]: [u64; 2]| {
            let earlier = last.as_ref().and_then(|last| Some((*last.nanoseconds.get(key)?, last.time)));
            let (used, since) = earlier.unwrap_or((START_NANOSECONDS, started));
            let microseconds = u64::try_from(now.duration_since(since).as_micros()).unwrap_or(0);
            let used = used.saturating_add(millicores.saturating_mul(microseconds));
            nanoseconds.insert(key.to_owned(), used);
            let usage_nano_cores = Some(millicores.saturating_mul(NANOCORES_IN_A_MILLICORE));
            let cpu = CpuStats { time, usage_core_nano_seconds: used, usage_nano_cores, psi: None };
            let memory = MemoryStats {
                time,
                usage_bytes: bytes,
                working_set_bytes: bytes,
                rss_bytes: bytes,
                ..Default::default()
            };
            (Some(cpu), Some(memory))
        };
        let of_pods = pods.iter().map(|pod| {
            let containers = pod.containers.iter().map(|it| {
                let (cpu, memory) = measure(&it.id, it.started, [it.millicores, it.memory]);
                ContainerStats {
                    name: it.name.clone(),
                    start_time: Time(it.started),
                    cpu,
                    memory,
                    ..Default::default()
                }
            });
            let (containers, meta) = (containers.collect(), &pod.metadata);
            let (cpu, memory) = measure(&meta.uid, pod.started, pod.total());
            PodStats {
                pod_ref: PodReference {
                    name: meta.name.clone(),
                    namespace: meta.namespace.clone(),
                    uid: meta.uid.clone(),
                },
                start_time: Time(pod.started),
                containers,
                cpu,
                memory,
                ephemeral_storage: Some(FsStats { time, used_bytes: Some(pod.storage), ..Default::default() }),
                ..Default::default()
            }
        });
        let of_pods = of_pods.collect();
        let [millicores, bytes] = pods.iter().map(PodUsage::total).fold([0; 2], add);
        let (cpu, memory) = measure("", now, [millicores, bytes.max(LEAST_MEMORY)]);
        meters.insert(node.clone(), Reading { time: now, nanoseconds });
        let booted =
            nodeling_agent::clock::steady().try_into().ok().and_then(|up: SignedDuration| now.checked_sub(up).ok());
        let start_time = Time(booted.unwrap_or(now));
        (NodeStats { node_name: node.to_string(), start_time, cpu, memory, ..Default::default() }, of_pods)
    }
}

#[cfg(test)]
mod tests {
    use super::super::usage::ContainerUsage;
    use super::*;

    #[test]
    fn a_counter_rises_at_the_present_rate_even_when_that_falls() {
        let (meters, started) = (Meters::default(), Timestamp::UNIX_EPOCH);
        let read = |seconds, millicores| {
            let container = ContainerUsage { name: "c".into(), id: "id".into(), started, millicores, memory: 1 };
            let metadata = nodeling_model::pod::PodMeta { uid: "uid".into(), ..Default::default() };
            let pod = PodUsage { metadata, node: "n".into(), started, storage: 0, containers: vec![container] };
            let (node, pods) = meters.read(&"n".parse().unwrap(), &[pod], Timestamp::from_second(seconds).unwrap());
            [&pods[0].containers[0].cpu, &node.cpu].map(|cpu| cpu.as_ref().unwrap().usage_core_nano_seconds / 1_000_000)
        };
        assert_eq!([read(10, 500), read(20, 100), read(15, 100)], [[5001, 1], [6001, 1001], [6001, 1001]]);
    }
}
