//! From samples to pressure conditions, and to the thresholds that call for an eviction.

use std::time::Duration;

use super::allocatable::Allocation;
use super::eviction::{Eviction, Threshold};
use super::quantity::Quantity;
use super::resources::MEMORY;
use super::signal::{Pressure, Sample, Signal, SignalLevel, Usage};

/// A threshold that is met and whose grace period has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThresholdMet {
    pub signal: Signal,
    pub hard: bool,
    pub threshold: Quantity,
    pub available: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum PressureState {
    #[default]
    Healthy,
    /// Holds the values at onset, so that a moving signal causes no writes.
    UnderPressure(Box<str>),
    Unreadable(Box<str>),
}

/// The host's signals as the node's release defines them.
pub fn node_signals(host: &Sample, allocation: &Allocation) -> Sample {
    let mut sample = host.clone();
    if let Some(Ok(memory)) = sample.get_mut(&Signal::Memory) {
        memory.available = memory.available.saturating_sub(allocation.unavailable_huge_pages());
    }
    sample
}

/// The pods' cgroup is limited by the reservations alone; the eviction threshold lies inside it.
pub fn pods_share(allocation: &Allocation) -> u64 {
    let memory = allocation.of(MEMORY);
    memory.capacity.less(memory.system_reserved + memory.kube_reserved).whole()
}

/// The node's signals, plus `allocatableMemory.available`: the pods' share of memory less what they use.
pub fn with_pods(host: &Sample, allocation: &Allocation, usage: Usage) -> Sample {
    let limit = pods_share(allocation);
    let mut sample = node_signals(host, allocation);
    sample.insert(
        Signal::AllocatableMemory,
        Ok(SignalLevel { available: limit.saturating_sub(usage.memory), capacity: limit }),
    );
    sample
}

/// Takes simulated pods' usage out of the host's signals. Real pods' usage is in the host's readings already.
pub fn subtract_simulated_usage(sample: &mut Sample, usage: Usage) {
    for (signal, reading) in sample {
        if let Ok(level) = reading
            && *signal != Signal::AllocatableMemory
        {
            level.available = level.available.saturating_sub(usage.of(*signal));
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Rule {
    signal: Signal,
    threshold: Threshold,
    /// `None` for a hard threshold.
    grace: Option<Duration>,
    reclaim: Option<Threshold>,
}

/// In the order of eviction: by signal, hard before soft.
fn rules(eviction: &Eviction) -> impl Iterator<Item = Rule> {
    Signal::ALL.into_iter().filter(|signal| signal.takes_thresholds()).flat_map(|signal| {
        let source = match signal {
            Signal::AllocatableMemory if !eviction.hard.contains_key(&signal) => Signal::Memory,
            _ => signal,
        };
        let rule = |threshold, grace, source| Rule {
            signal,
            threshold,
            grace,
            reclaim: eviction.minimum_reclaim.get(&source).copied(),
        };
        let hard = eviction.hard.get(&source).map(|threshold| rule(*threshold, None, source));
        let soft = eviction.soft.get(&signal).map(|soft| rule(soft.threshold, Some(soft.grace), signal));
        hard.into_iter().chain(soft)
    })
}

/// The amount below which this signal evicts pods at once.
pub fn hard_threshold(eviction: &Eviction, signal: Signal, capacity: u64) -> Option<u64> {
    let rule = rules(eviction).find(|rule| rule.signal == signal && rule.grace.is_none())?;
    Some(rule.threshold.of(capacity).whole())
}

#[derive(Debug, Clone, Copy)]
struct Met {
    what: ThresholdMet,
    /// The threshold plus the minimum reclaim.
    target: Quantity,
    due: Duration,
    overdue: bool,
}

impl Met {
    fn is(&self, signal: Signal, hard: bool) -> bool {
        self.what.signal == signal && self.what.hard == hard
    }

    fn describe(&self) -> String {
        let ThresholdMet { signal, hard, threshold, available } = self.what;
        let kind = if hard { "hard" } else { "soft" };
        let limit = format!("the {kind} threshold of {}", signal.readable(threshold.whole()));
        let value = signal.readable(available);
        if Quantity::count(available) < threshold {
            format!("{signal} is {value}, below {limit}")
        } else {
            format!(
                "{signal} is {value}, and must reach {} after crossing {limit}",
                signal.readable(self.target.whole())
            )
        }
    }
}

#[derive(Debug, Clone, Default)]
struct Held {
    verdict: PressureState,
    /// When the last threshold stopped being met, while the condition is still True.
    relieved: Option<Duration>,
}

/// The memory that minimum reclaim, grace periods and the transition period need.
#[derive(Debug, Clone, Default)]
pub struct PressureTracker {
    met: Vec<Met>,
    held: [Held; 3],
}

impl PressureTracker {
    /// Takes in a sample. True if a verdict changed, or the thresholds that call for an eviction did.
    pub fn observe(&mut self, eviction: &Eviction, sample: &Sample, now: Duration) -> bool {
        let met: Vec<Met> = rules(eviction).filter_map(|rule| self.judge(rule, sample, now)).collect();
        let before = std::mem::replace(&mut self.met, met);
        let key = |met: &Met| (met.what.signal, met.what.hard, met.overdue);
        let mut changed = !before.iter().map(key).eq(self.met.iter().map(key));
        for (pressure, held) in Pressure::ALL.into_iter().zip(&mut self.held) {
            let causes: Vec<&Met> = self.met.iter().filter(|met| met.what.signal.pressure() == pressure).collect();
            let verdict = if causes.is_empty() {
                let pressed = matches!(held.verdict, PressureState::UnderPressure(_));
                if pressed && now < *held.relieved.get_or_insert(now) + eviction.transition_period {
                    continue;
                }
                calm(pressure, sample)
            } else if causes.iter().all(|met| before.iter().any(|old| old.is(met.what.signal, met.what.hard))) {
                continue;
            } else {
                PressureState::UnderPressure(
                    causes.iter().map(|met| met.describe()).collect::<Vec<_>>().join("; ").into(),
                )
            };
            changed |= held.verdict != verdict;
            *held = Held { verdict, relieved: None };
        }
        changed
    }

    fn judge(&self, rule: Rule, sample: &Sample, now: Duration) -> Option<Met> {
        let level = sample.get(&rule.signal)?.as_ref().ok()?;
        let hard = rule.grace.is_none();
        let earlier = self.met.iter().find(|met| met.is(rule.signal, hard));
        let threshold = rule.threshold.of(level.capacity);
        let target = threshold + rule.reclaim.map_or(Quantity::ZERO, |reclaim| reclaim.of(level.capacity));
        let limit = if earlier.is_some_and(|met| met.overdue) { target } else { threshold };
        let due = earlier.map_or(now + rule.grace.unwrap_or_default(), |met| met.due);
        let what = ThresholdMet { signal: rule.signal, hard, threshold, available: level.available };
        (Quantity::count(level.available) < limit).then_some(Met { what, target, due, overdue: now >= due })
    }

    pub fn verdict(&self, pressure: Pressure) -> &PressureState {
        &self.held[pressure as usize].verdict
    }

    pub fn thresholds_met(&self) -> Vec<ThresholdMet> {
        self.met.iter().filter(|met| met.overdue).map(|met| met.what).collect()
    }

    /// When the same sample would give another result.
    pub fn next_change(&self, eviction: &Eviction) -> Option<Duration> {
        let graces = self.met.iter().filter(|met| !met.overdue).map(|met| met.due);
        let transitions = self.held.iter().filter_map(|held| Some(held.relieved? + eviction.transition_period));
        graces.chain(transitions).min()
    }
}

fn calm(pressure: Pressure, sample: &Sample) -> PressureState {
    let mut readings = sample.iter().filter(|(signal, _)| signal.pressure() == pressure);
    readings
        .find_map(|(signal, reading)| Some(format!("{signal} cannot be read: {}", reading.as_ref().err()?)))
        .map_or(PressureState::Healthy, |cause| PressureState::Unreadable(cause.into()))
}

/// How soon a signal might cross a threshold, which sets how often it is worth reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closeness {
    Unguarded,
    Far,
    /// Above a threshold by less than 2% of capacity.
    Near,
}

pub fn closeness(eviction: &Eviction, signal: Signal, level: Option<SignalLevel>) -> Closeness {
    let judge = |rule: Rule| {
        let room = level.and_then(|level| {
            Some((level.available.checked_sub(rule.threshold.of(level.capacity).whole())?, level.capacity))
        });
        if room.is_some_and(|(room, capacity)| room < capacity / 50) { Closeness::Near } else { Closeness::Far }
    };
    rules(eviction).filter(|rule| rule.signal == signal).map(judge).max().unwrap_or(Closeness::Unguarded)
}

#[cfg(test)]
mod tests {
    use super::super::eviction::{SoftThreshold, Thresholds};
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn amount(count: u64) -> Threshold {
        Threshold::absolute(Quantity::count(count))
    }

    fn hard(transition: u32) -> Eviction {
        Eviction {
            hard: Thresholds::from([(Signal::Pid, amount(100))]),
            transition_period: SECOND * transition,
            ..Eviction::default()
        }
    }

    fn pressed(tracker: &mut PressureTracker, eviction: &Eviction, second: u32, available: u64) -> bool {
        let sample = Sample::from([(Signal::Pid, Ok(SignalLevel { available, capacity: 1000 }))]);
        tracker.observe(eviction, &sample, SECOND * second);
        matches!(tracker.verdict(Pressure::Pid), PressureState::UnderPressure(_))
    }

    #[test]
    fn a_threshold_is_met_strictly_below_it_and_the_message_holds_still() {
        let (mut tracker, eviction) = (PressureTracker::default(), hard(0));
        assert!(!pressed(&mut tracker, &eviction, 0, 100));
        assert!(pressed(&mut tracker, &eviction, 1, 99) && pressed(&mut tracker, &eviction, 2, 50));
        let message = "pid.available is 99, below the hard threshold of 100";
        assert_eq!(*tracker.verdict(Pressure::Pid), PressureState::UnderPressure(message.into()));
        assert!(!pressed(&mut tracker, &eviction, 3, 100), "a transition period of zero clears at once");
    }

    #[test]
    fn the_transition_period_restarts_with_each_relapse() {
        let (mut tracker, eviction) = (PressureTracker::default(), hard(300));
        for (second, available) in [(0, 1), (1, 500), (200, 1), (201, 500), (500, 500)] {
            assert!(pressed(&mut tracker, &eviction, second, available), "at {second} s");
        }
        assert_eq!(tracker.next_change(&eviction), Some(SECOND * 501));
        assert!(!pressed(&mut tracker, &eviction, 501, 500));
        assert_eq!(tracker.next_change(&eviction), None);
    }

    #[test]
    fn minimum_reclaim_holds_only_a_threshold_that_was_met() {
        let eviction = Eviction { minimum_reclaim: Thresholds::from([(Signal::Pid, amount(50))]), ..hard(0) };
        let mut tracker = PressureTracker::default();
        let seen = [120, 99, 149, 150].map(|available| pressed(&mut tracker, &eviction, 0, available));
        assert_eq!(seen, [false, true, true, false]);
    }

    #[test]
    fn a_soft_threshold_raises_the_condition_at_once_and_starves_after_its_grace() {
        let soft = [(Signal::Pid, SoftThreshold { threshold: amount(200), grace: SECOND * 60 })].into();
        let eviction = Eviction { soft, minimum_reclaim: Thresholds::from([(Signal::Pid, amount(50))]), ..hard(0) };
        let mut tracker = PressureTracker::default();
        assert!(pressed(&mut tracker, &eviction, 0, 150) && tracker.thresholds_met().is_empty());
        assert!(!pressed(&mut tracker, &eviction, 30, 210), "no reclaim is owed within the grace period");
        for second in [31, 90] {
            assert!(pressed(&mut tracker, &eviction, second, 150) && tracker.thresholds_met().is_empty());
        }
        assert!(pressed(&mut tracker, &eviction, 91, 150) && !tracker.thresholds_met()[0].hard);
        assert!(pressed(&mut tracker, &eviction, 92, 210));
    }

    #[test]
    fn an_unreadable_signal_is_never_healthy() {
        let mut tracker = PressureTracker::default();
        let sample = Sample::from([(Signal::Pid, Err("gone".into()))]);
        assert!(tracker.observe(&Eviction::default(), &sample, SECOND));
        assert_eq!(
            *tracker.verdict(Pressure::Pid),
            PressureState::Unreadable("pid.available cannot be read: gone".into())
        );
        assert!(!tracker.observe(&Eviction::default(), &sample, SECOND));
    }

    #[test]
    fn the_hard_memory_threshold_guards_the_pods_share_too() {
        let mut tracker = PressureTracker::default();
        let sample = Sample::from([(Signal::AllocatableMemory, Ok(SignalLevel { available: 1, capacity: 1 << 30 }))]);
        tracker.observe(&Eviction::default(), &sample, SECOND);
        assert_eq!(tracker.thresholds_met()[0].threshold, Quantity::bytes(100 << 20));
        assert_eq!(hard_threshold(&Eviction::default(), Signal::AllocatableMemory, 1 << 30), Some(100 << 20));
        assert_eq!(hard_threshold(&hard(0), Signal::AllocatableMemory, 1 << 30), None);
    }

    #[test]
    fn a_signal_is_near_just_above_its_threshold() {
        let at = |available| closeness(&hard(0), Signal::Pid, Some(SignalLevel { available, capacity: 1000 }));
        assert_eq!([at(120), at(119), at(99)], [Closeness::Far, Closeness::Near, Closeness::Far]);
        assert_eq!(closeness(&hard(0), Signal::NodeFs, None), Closeness::Unguarded);
    }
}
