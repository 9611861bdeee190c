//! Evicting pods: one at a time while a threshold is met, and any that exceeds its own storage limits.

use std::cmp::Reverse;
use std::time::Duration;

use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::lifecycle::{ContainerType, PodSummary};
use nodeling_model::moment::Moment;
use nodeling_model::pressure::ThresholdMet;
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{MEMORY, STORAGE};
use nodeling_model::signal::{Pressure, Signal};

use super::measurement::{ContainerUsage, PodUsage, Shortage, Statistics};
use super::record::{PodFailure, PodRecord};
use super::runtime::PodRuntime;

const EVICTED: &str = "Evicted";
const HARD_EVICTION_GRACE: Duration = Duration::from_secs(1);
/// From one evicted pod's end to the choice of the next. The kubelet takes this long to see a pod cleaned up.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a pod that cannot be stopped or cleaned up holds up the next eviction, as under the kubelet.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// From a measurement that found no victim to the next.
const RETRY: Duration = Duration::from_secs(10);

type Annotations = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct EvictionManager {
    /// An evicted pod was still stopping at the last sync.
    evicting: bool,
    paused_until: Duration,
    episode: Option<Box<Episode>>,
}

/// An unbroken time in which one kind of pressure calls for evictions.
struct Episode {
    pressure: Pressure,
    since: Duration,
    /// The Node has the Event for the attempt that is under way.
    announced: bool,
    retry_at: Duration,
}

impl EvictionManager {
    /// Starts at most one eviction for the thresholds. Returns when the pods need another sync on its account.
    pub fn sync<R: PodRuntime>(
        &mut self,
        pods: &mut [PodRecord<R>],
        runtime: &R,
        thresholds_met: &[ThresholdMet],
        max_pod_grace: Duration,
        now: Moment,
        events: &mut Vec<Event>,
    ) -> Option<Duration> {
        if enforce_limits(pods, runtime, now, events) {
            self.evicting = true;
            return Some(now.steady);
        }
        let earliest = self.earliest_eviction(pods, runtime, now.steady);
        let Some(met) = thresholds_met.first() else {
            self.episode = None;
            return None;
        };
        let (signal, pressure) = (met.signal, met.signal.pressure());
        self.episode.take_if(|episode| episode.pressure != pressure);
        let begin = || Box::new(Episode { pressure, since: now.steady, announced: false, retry_at: Duration::ZERO });
        let episode = self.episode.get_or_insert_with(begin);
        let earliest = earliest.max(episode.retry_at);
        if now.steady < earliest && !(pressure == Pressure::Memory && runtime.is_running_out()) {
            return Some(earliest);
        }

        let mut announce = |episode: &mut Episode| {
            if !std::mem::replace(&mut episode.announced, true) {
                let reclaiming = format!("Attempting to reclaim {}", resource_of(signal));
                events.push(Event::warning(InvolvedObject::Node, "EvictionThresholdMet", reclaiming));
            }
        };
        let measured =
            match runtime.measure(Shortage { signal, threshold: met.threshold.whole(), since: episode.since }) {
                Statistics::Continuous => None,
                Statistics::Pending => {
                    announce(episode);
                    return None;
                }
                Statistics::Measured(measurement) => Some(measurement),
            };
        let amount = |record: &PodRecord<R>| match &measured {
            Some(measurement) => measurement.get(&*record.summary.uid).map(|usage| usage.amount),
            // A running pod always uses a little, which puts one that requests nothing above its request.
            None => record.usage(runtime).map(|usage| usage.of(signal).max(1)),
        };
        let candidates = pods.iter_mut().filter(|record| is_evictable(record, runtime));
        let Some(victim) = candidates.min_by_key(|record| rank(&record.summary, amount(record), signal)) else {
            episode.announced = false;
            measured.as_ref()?;
            episode.retry_at = now.steady + RETRY;
            return Some(episode.retry_at);
        };
        announce(episode);
        episode.announced = false;

        let (offenders, annotations) = match &measured {
            Some(measurement) => match measurement.get(&*victim.summary.uid) {
                Some(usage) => offenders(&victim.summary.name, usage, signal),
                None => Default::default(),
            },
            None => {
                let amount = victim.usage(runtime).unwrap_or_default().of(signal);
                let usage = as_first_container(&victim.summary, amount, signal);
                (offenders(&victim.summary.name, &usage, signal).0, Vec::new())
            }
        };
        let message = threshold_message(met) + &offenders;
        let failure = PodFailure { reason: EVICTED.to_owned(), disruption: Some(message.clone()), message };
        let grace = if met.hard { HARD_EVICTION_GRACE } else { victim.summary.grace_period.min(max_pod_grace) };
        runtime.evict(&victim.handle);
        victim.fail(failure, grace, now, events);
        if let Some(evicted) = events.last_mut() {
            evicted.annotations = annotations;
        }
        self.evicting = true;
        Some(now.steady)
    }

    /// When what the earlier victims held can be taken to be free.
    fn earliest_eviction<R: PodRuntime>(&mut self, pods: &[PodRecord<R>], runtime: &R, now: Duration) -> Duration {
        let stopping = pods.iter().filter(|record| record.is_stopping_for(EVICTED, runtime));
        let timeout = stopping.filter_map(|record| Some(record.kill_at?.saturating_add(CLEAN_UP_TIMEOUT))).max();
        if let Some(timeout) = timeout.filter(|timeout| now < *timeout) {
            return timeout;
        }
        if std::mem::take(&mut self.evicting) {
            self.paused_until = now + PAUSE;
        }
        self.paused_until
    }
}

fn is_evictable<R: PodRuntime>(record: &PodRecord<R>, runtime: &R) -> bool {
    record.can_be_killed(runtime) && !record.summary.critical
}

/// True if a pod was evicted. The fault is the pod's own, so it gets no `DisruptionTarget`.
fn enforce_limits<R: PodRuntime>(pods: &mut [PodRecord<R>], runtime: &R, now: Moment, events: &mut Vec<Event>) -> bool {
    let mut evicted = false;
    for record in pods {
        if let Some(message) = runtime.exceeded_limit(&record.handle)
            && is_evictable(record, runtime)
        {
            runtime.evict(&record.handle);
            let failure = PodFailure { reason: EVICTED.to_owned(), message, disruption: None };
            record.fail(failure, HARD_EVICTION_GRACE, now, events);
            evicted = true;
        }
    }
    evicted
}

/// The name that the kubelet's messages give to what a signal measures.
fn resource_of(signal: Signal) -> &'static str {
    match signal.pressure() {
        Pressure::Memory => MEMORY,
        Pressure::Disk if signal.is_bytes() => STORAGE,
        Pressure::Disk => "inodes",
        Pressure::Pid => "pids",
    }
}

/// The lowest goes first: pods without statistics, then those above their request; then by priority; then by excess.
fn rank(pod: &PodSummary, amount: Option<u64>, signal: Signal) -> impl Ord + use<> {
    let request = pod.requests.amounts.get(resource_of(signal));
    let excess = amount.map(|amount| i128::from(amount) - i128::from(request));
    // PIDs cannot be requested, so priority comes first for them.
    let within_request = if signal == Signal::Pid { None } else { excess.map(|excess| excess <= 0) };
    (within_request, pod.priority, excess.map(Reverse))
}

fn threshold_message(met: &ThresholdMet) -> String {
    let ThresholdMet { signal, threshold, available, .. } = *met;
    let available = if signal.is_bytes() { Quantity::bytes(available) } else { Quantity::count(available) };
    let resource = resource_of(signal);
    format!("The node was low on resource: {resource}. Threshold quantity: {threshold}, available: {available}. ")
}

/// For a runtime that knows only the whole pod's use.
fn as_first_container(pod: &PodSummary, amount: u64, signal: Signal) -> PodUsage {
    let request = Quantity::bytes(pod.requests.amounts.get(resource_of(signal)));
    let first = pod.containers.iter().find(|container| container.kind == ContainerType::Regular);
    let containers = first.map(|container| ContainerUsage { name: container.name.to_string(), amount, request });
    PodUsage { amount, pod_level_request: None, containers: containers.into_iter().collect() }
}

/// The sentences and the Event's annotations that name what uses more than it requests.
fn offenders(pod_name: &str, usage: &PodUsage, signal: Signal) -> (String, Annotations) {
    let resource = resource_of(signal);
    let sentence = |kind: &str, name: &str, used: Quantity, request: Quantity| {
        format!("{kind} {name} was using {used}, request is {request}, has larger consumption of {resource}. ")
    };
    let (mut text, mut annotations) = (String::new(), Vec::new());
    if let Some(request) = usage.pod_level_request {
        let used = Quantity::bytes(usage.amount);
        text += &sentence("Pod", pod_name, used, request);
        annotations.extend([("offending_pod", pod_name.to_owned()), ("offending_pod_usage", used.to_string())]);
    }
    let (mut names, mut amounts) = (Vec::new(), Vec::new());
    for container in &usage.containers {
        let used = Quantity::bytes(container.amount);
        if signal.is_bytes() && used > container.request {
            text += &sentence("Container", &container.name, used, container.request);
            names.push(container.name.as_str());
            amounts.push(used.to_string());
        }
    }
    annotations.extend([
        ("offending_containers", names.join(",")),
        ("offending_containers_usage", amounts.join(",")),
        ("starved_resource", resource.to_owned()),
    ]);
    (text, annotations)
}

#[cfg(test)]
mod tests {
    use nodeling_model::pod::Pod;

    use super::*;

    #[test]
    fn pods_above_their_request_go_first_and_priority_decides_among_them() {
        let pod = |priority: i32, request: u64| {
            let containers = format!("[{{resources: {{requests: {{memory: {request}}}}}}}]");
            let pod = Pod::from_yaml(&format!("spec: {{priority: {priority}, containers: {containers}}}"));
            PodSummary::of(&pod, Default::default())
        };
        let in_order = [
            (pod(9, 0), None),
            (pod(0, 10), Some(30)),
            (pod(0, 90), Some(100)),
            (pod(9, 0), Some(500)),
            (pod(0, 10), Some(10)),
        ];
        let ranks = in_order.map(|(pod, amount)| rank(&pod, amount, Signal::Memory));
        assert!(ranks.is_sorted_by(|first, second| first < second));
    }

    #[test]
    fn the_message_names_only_what_exceeds_its_request() {
        let container =
            |name: &str, amount| ContainerUsage { name: name.into(), amount, request: Quantity::bytes(1024) };
        let containers = vec![container("a", 2048), container("b", 1024), container("c", 1025)];
        let usage = PodUsage { amount: 8192, pod_level_request: Some(Quantity::bytes(4096)), containers };
        let (text, annotations) = offenders("web", &usage, Signal::AllocatableMemory);
        assert_eq!(
            text,
            "Pod web was using 8Ki, request is 4Ki, has larger consumption of memory. \
             Container a was using 2Ki, request is 1Ki, has larger consumption of memory. \
             Container c was using 1025, request is 1Ki, has larger consumption of memory. "
        );
        let values: Vec<_> = annotations.iter().map(|(_, value)| value).collect();
        assert_eq!(values, ["web", "8Ki", "a,c", "2Ki,1025", "memory"]);
        assert_eq!(offenders("web", &PodUsage { pod_level_request: None, ..usage }, Signal::NodeFsInodes).0, "");
    }
}
