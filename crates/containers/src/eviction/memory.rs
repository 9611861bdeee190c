//! The thread that follows memory. It reads only the kernel's files, so neither a disk nor the runtime can hold it up.

use std::time::Duration;

use nodeling_agent::agent::Agent;
use nodeling_agent::clock;
use nodeling_agent::host::Host;
use nodeling_agent::pods::{PodRuntime, Shortage};
use nodeling_model::pressure::{hard_threshold, node_signals, pods_share};
use nodeling_model::signal::{Pressure, Sample, Signal, SignalLevel};
use nodeling_model::text::printable;

use super::exchange::Exchange;
use super::notifications::{self, Guarded, Notifications};
use super::room::{LONGEST_PAUSE, Room};
use super::usage;
use crate::cgroups::kill_all;
use crate::cgroups::name::CgroupName;
use crate::shared::Shared;
use crate::stats::CgroupReader;

const SIGNALS: [Signal; 2] = [Signal::Memory, Signal::AllocatableMemory];
/// A shortage that lasts this long is one that the kubelet would have seen too.
const KUBELET_PERIOD: Duration = Duration::from_secs(10);
/// With fewer, the runtime may be unable to start the process that stops a container.
const FEW_PIDS: u64 = 64;

struct MemoryWatch<'a, R: PodRuntime> {
    shared: &'a Shared,
    exchange: &'a Exchange,
    host: &'a Host,
    agent: &'a Agent<R>,
    reader: CgroupReader,
    /// The cgroup of each of the signals.
    cgroups: [String; 2],
    /// For each of the signals that could be read.
    rooms: [Option<Room>; 2],
    read_at: Duration,
    /// The bytes that were left when no victim had a process any more.
    after_kills: Option<u64>,
    /// The UIDs of the victims whose kill has been logged.
    killed: Vec<String>,
}

pub fn watch_memory<R: PodRuntime>(shared: &Shared, exchange: &Exchange, host: &Host, agent: &Agent<R>) -> ! {
    let (dependencies, settings) = (&shared.dependencies, &shared.dependencies.settings);
    let mut watch = MemoryWatch {
        shared,
        exchange,
        host,
        agent,
        reader: CgroupReader::new(dependencies),
        cgroups: ["/".to_owned(), CgroupName::kubepods(&settings.cgroup_root).path(settings.cgroup_driver)],
        rooms: [None; 2],
        read_at: Duration::ZERO,
        after_kills: None,
        killed: Vec::new(),
    };
    let (mut notifications, mut notified) = (Notifications::default(), false);
    loop {
        let guarded = watch.read();
        watch.kill_if_out_of_time();
        watch.respond();
        notifications.follow(guarded, dependencies.host.cgroups.is_v2());
        let mut pause = watch.rooms.iter().flatten().map(|room| room.pause()).min().unwrap_or(LONGEST_PAUSE);
        // A host that streams files reclaims all the time, and must not have every notice acted on.
        if notified {
            let quiet = pause / 4;
            pause -= quiet;
            notifications::wait_for_waker(exchange.memory_waker(), quiet);
        }
        notified = notifications.wait(exchange.memory_waker(), pause);
    }
}

impl<R: PodRuntime> MemoryWatch<'_, R> {
    /// Gives both signals to the agent. Returns the cgroups that have a hard threshold.
    fn read(&mut self) -> Vec<Guarded> {
        let (dependencies, config, node) = (&self.shared.dependencies, self.agent.config(), self.host.memory());
        let mut readings = Sample::from([(Signal::Memory, node)]);
        // For each signal, how far the kernel is from killing: the limit, and the room under it.
        let mut left = [None; 2];
        if let Some(Ok(node)) = node_signals(&readings, &config.allocation).remove(&Signal::Memory) {
            left[0] = Some((node.capacity, node.available.saturating_add(self.host.active_cache().unwrap_or(0))));
            if dependencies.settings.cgroups_per_qos
                && let Some(pods) = self.reader.memory(&self.cgroups[1])
            {
                let limit = pods.limit.map_or(node.capacity, |limit| limit.min(node.capacity));
                left[1] = Some((limit, limit.saturating_sub(pods.working_set).saturating_add(pods.active_file)));
                // Not the cgroup's present limit, which may be from earlier settings: it is raised a moment after the
                // start, and lowered only once evictions have made the pods fit.
                let is_enforced = dependencies.settings.enforcement.levels.iter().any(|level| level == "pods");
                let capacity = if is_enforced { pods_share(&config.allocation) } else { node.capacity };
                let available = capacity.saturating_sub(pods.working_set);
                readings.insert(Signal::AllocatableMemory, Ok(SignalLevel { available, capacity }));
            }
        }
        self.agent.set_readings(&SIGNALS, readings);

        let (mut guarded, now) = (Vec::new(), clock::steady());
        for (index, signal) in SIGNALS.into_iter().enumerate() {
            let earlier = self.rooms[index].take();
            let Some((capacity, bytes)) = left[index] else { continue };
            let threshold = hard_threshold(&config.policy.eviction, signal, capacity).unwrap_or(0);
            self.rooms[index] = Some(Room::new(bytes, threshold, earlier, now - self.read_at));
            if threshold > 0
                && let Some(directory) = dependencies.host.cgroups.directory("memory", &self.cgroups[index])
            {
                guarded.push(Guarded { directory, capacity, threshold });
            }
        }
        self.read_at = now;
        guarded
    }

    /// Cuts short the grace period of every evicted pod, and asks for another victim if that is not enough.
    fn kill_if_out_of_time(&mut self) {
        let (dependencies, victims) = (&self.shared.dependencies, self.exchange.victims());
        let short = self.rooms.into_iter().flatten().filter(|room| room.is_nearly_gone()).min_by_key(|room| room.bytes);
        if victims.is_empty() {
            self.killed.clear();
        }
        let mut any_alive = false;
        if short.is_some() || (!victims.is_empty() && self.host.pids().is_ok_and(|pids| pids.available < FEW_PIDS)) {
            for victim in &victims {
                let cgroups = usage::container_cgroups(&self.reader, &dependencies.settings, victim);
                let directories =
                    cgroups.iter().filter_map(|(_, it)| dependencies.host.cgroups.directory("memory", it));
                if directories.filter(|directory| kill_all(directory)).count() == 0 {
                    continue;
                }
                any_alive = true;
                let pod = victim.pod.borrow().clone();
                if !self.killed.contains(&pod.metadata().uid) {
                    self.killed.push(pod.metadata().uid.clone());
                    let (name, resource) = (pod.describe(), if short.is_some() { "memory" } else { "PIDs" });
                    tracing::warn!("killed the evicted pod {} early, before {resource} ran out", printable(&name));
                }
            }
        }
        match short {
            Some(room) if !any_alive => {
                if room.has_shrunk_from(*self.after_kills.get_or_insert(room.bytes)) {
                    self.after_kills = Some(room.bytes);
                    self.exchange.set_running_out(true, victims.len());
                    dependencies.recorder.wake_agent();
                }
            }
            _ => {
                self.after_kills = None;
                self.exchange.set_running_out(false, victims.len());
            }
        }
    }

    /// Measures the pods, if the agent waits for that.
    fn respond(&self) {
        let Some(shortage) = self.exchange.request() else { return };
        let measure = match shortage.signal.pressure() {
            Pressure::Disk => return,
            Pressure::Memory if may_be_passing_cache(shortage, self.rooms, self.read_at) => return,
            Pressure::Memory => usage::memory,
            Pressure::Pid => {
                self.agent.set_readings(&[], Sample::from([(Signal::Pid, self.host.pids())]));
                usage::processes
            }
        };
        let dependencies = &self.shared.dependencies;
        let pods = self.shared.pods.all().into_iter().filter(usage::has_begun_and_not_stopped).filter_map(|view| {
            let uid = view.pod.borrow().metadata().uid.clone();
            Some((uid, measure(&self.reader, &dependencies.settings, &view)?))
        });
        self.exchange.respond(shortage, pods.collect(), clock::steady());
        dependencies.recorder.wake_agent();
    }
}

/// Only page cache meets the threshold, and has not yet done so for long enough that the kubelet must have seen it.
fn may_be_passing_cache(shortage: Shortage, rooms: [Option<Room>; 2], now: Duration) -> bool {
    let is_enough = |(signal, room): (Signal, Option<Room>)| {
        let asked = if signal == shortage.signal { shortage.threshold } else { 0 };
        room.is_none_or(|room| room.bytes >= room.threshold.max(asked))
    };
    now < shortage.since + KUBELET_PERIOD && SIGNALS.into_iter().zip(rooms).all(is_enough)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_cache_evicts_only_once_the_kubelet_must_have_seen_it() {
        let soft = Shortage { signal: Signal::Memory, threshold: 500, since: Duration::from_secs(5) };
        let waits = |node, pods, second| {
            let rooms = [node, pods].map(|bytes| Some(Room { bytes, threshold: 100, loss: 0 }));
            may_be_passing_cache(soft, rooms, Duration::from_secs(second))
        };
        assert!(waits(500, 100, 14));
        assert!(!waits(500, 100, 15) && !waits(499, 100, 5) && !waits(500, 99, 5));
    }
}
