//! When one probe of one container is made, and how its results are counted.
//!
//! Probes that count fall on whole periods from the container's start, from the first one after the initial delay. That is
//! never sooner than the kubelet's, spreads them as the containers' starts were spread, and holds across a restart of the
//! agent. Before them come early probes, of which only a success counts.

use std::time::Duration;

use k8s_openapi::api::core::v1::Probe;
use tokio::time::{Instant, sleep_until};

use super::outcome::Outcome;

/// The kubelet probes readiness whenever it works out an unready container's status, which it does up to two seconds after
/// the start. Early probes go on for a little longer, so that no container is ready later here.
const EARLY_SPAN: Duration = Duration::from_millis(2500);
const FIRST_EARLY_GAP: Duration = Duration::from_millis(10);
/// An exec costs the runtime a hundred times what a request costs us.
const FIRST_EARLY_EXEC_GAP: Duration = Duration::from_millis(160);
const LONGEST_EARLY_GAP: Duration = Duration::from_millis(640);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Startup,
    Liveness,
    Readiness,
}

/// What a worker needs done.
pub trait Probing: Sync {
    fn probe(&self, kind: Kind) -> impl Future<Output = Outcome> + Send;
    fn record(&self, kind: Kind, outcome: &Outcome);
}

/// When the container started, which can be before the first moment that an `Instant` can hold.
#[derive(Clone, Copy)]
pub struct Start {
    seen: Instant,
    age_then: Duration,
}

pub struct Worker {
    kind: Kind,
    period: Duration,
    success_threshold: i32,
    failure_threshold: i32,
    next: Instant,
    early: Option<Early>,
}

struct Early {
    from: Instant,
    gap: Duration,
    /// Whether a container that fails them all gets an Event, as from the kubelet's early probes.
    record_last: bool,
}

impl Start {
    pub fn ago(age: Duration) -> Self {
        Self { seen: Instant::now(), age_then: age }
    }
}

/// A probe's field in seconds. The API server fills in the defaults.
pub fn seconds(field: Option<i32>, default: u64) -> Duration {
    Duration::from_secs(
        field.and_then(|seconds| seconds.try_into().ok()).filter(|seconds| *seconds > 0).unwrap_or(default),
    )
}

impl Worker {
    pub fn new(kind: Kind, probe: &Probe, start: Start) -> Self {
        let (delay, period) = (seconds(probe.initial_delay_seconds, 0), seconds(probe.period_seconds, 10));
        let now = Instant::now();
        let age = start.age_then + (now - start.seen);
        let periods = age.max(delay).as_secs() / period.as_secs() + 1;
        let early = Early {
            from: now + delay.saturating_sub(age),
            gap: if probe.exec.is_some() { FIRST_EARLY_EXEC_GAP } else { FIRST_EARLY_GAP },
            record_last: kind == Kind::Readiness && age >= delay,
        };
        Self {
            kind,
            period,
            success_threshold: probe.success_threshold.unwrap_or(1),
            failure_threshold: probe.failure_threshold.unwrap_or(3),
            next: now + (Duration::from_secs(periods * period.as_secs()) - age),
            early: Some(early),
        }
    }

    /// Probes until a threshold is met for another result than `current`, and returns that result.
    pub async fn next_change(&mut self, prober: &impl Probing, current: Option<bool>) -> bool {
        let (mut last, mut run) = (true, 0_i32);
        if let Some(early) = self.early.take()
            && current != Some(true)
            && self.passes_early(prober, early).await
        {
            run = 1;
            self.next = Instant::now() + self.period;
        }
        loop {
            let threshold = if last { self.success_threshold } else { self.failure_threshold };
            if run >= threshold.max(1) && current != Some(last) {
                return last;
            }
            sleep_until(self.next).await;
            // After a probe that outlasts its period, or a suspended host, one probe is due at once, and not all that were missed.
            let missed = self.next.elapsed().as_secs() / self.period.as_secs();
            self.next += Duration::from_secs((missed + 1) * self.period.as_secs());
            let outcome = prober.probe(self.kind).await;
            prober.record(self.kind, &outcome);
            if let Some(passed) = outcome.passed() {
                run = if passed == last { run.saturating_add(1) } else { 1 };
                last = passed;
            }
        }
    }

    async fn passes_early(&self, prober: &impl Probing, Early { from, mut gap, record_last }: Early) -> bool {
        // Even a timer that is already due waits for the next millisecond.
        if from > Instant::now() {
            sleep_until(from).await;
        }
        loop {
            let outcome = prober.probe(self.kind).await;
            let passed = outcome.passed() == Some(true);
            let over = from.elapsed() >= EARLY_SPAN;
            if passed || (over && record_last) {
                prober.record(self.kind, &outcome);
            }
            let again = Instant::now() + gap;
            if passed || over || again >= self.next {
                return passed;
            }
            sleep_until(again).await;
            gap = LONGEST_EARLY_GAP.min(2 * gap);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use serde_json::{Value, json};

    use super::*;

    /// Answers by the time, and notes when it was asked and when it had a failure to record, in milliseconds.
    struct Script {
        began: Instant,
        answer: fn(u128) -> Option<bool>,
        probes: Mutex<Vec<u128>>,
        events: Mutex<Vec<u128>>,
    }

    impl Probing for Script {
        async fn probe(&self, _: Kind) -> Outcome {
            let now = self.began.elapsed().as_millis();
            self.probes.lock().unwrap().push(now);
            match (self.answer)(now) {
                Some(true) => Outcome::Success,
                Some(false) => Outcome::Failure(String::new()),
                None => Outcome::unknown(""),
            }
        }

        fn record(&self, _: Kind, outcome: &Outcome) {
            if *outcome != Outcome::Success {
                self.events.lock().unwrap().push(self.began.elapsed().as_millis());
            }
        }
    }

    /// The first change, if one comes within an hour, and the times of the probes and of the Events.
    async fn first_change(
        kind: Kind,
        probe: Value,
        age_seconds: u64,
        current: Option<bool>,
        answer: fn(u128) -> Option<bool>,
    ) -> (Option<bool>, Vec<u128>, Vec<u128>) {
        let script = Script { began: Instant::now(), answer, probes: Mutex::default(), events: Mutex::default() };
        let start = Start::ago(Duration::from_secs(age_seconds));
        let mut worker = Worker::new(kind, &serde_json::from_value(probe).unwrap(), start);
        let change = tokio::time::timeout(Duration::from_secs(3600), worker.next_change(&script, current)).await.ok();
        (change, script.probes.into_inner().unwrap(), script.events.into_inner().unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_takes_a_moment_is_ready_a_moment_later_without_an_event() {
        let seen = first_change(Kind::Readiness, json!({}), 0, Some(false), |now| Some(now > 20)).await;
        assert_eq!(seen, (Some(true), vec![0, 10, 30], vec![]));
    }

    #[tokio::test(start_paused = true)]
    async fn early_probes_end_with_one_event_and_the_period_takes_over() {
        let seen = first_change(Kind::Readiness, json!({}), 0, Some(false), |now| Some(now > 15_000)).await;
        let probes = vec![0, 10, 30, 70, 150, 310, 630, 1270, 1910, 2550, 10_000, 20_000];
        assert_eq!(seen, (Some(true), probes, vec![2550, 10_000]));
    }

    #[tokio::test(start_paused = true)]
    async fn early_failures_leave_a_start_up_probe_all_of_its_periods() {
        let probe = json!({"periodSeconds": 2, "failureThreshold": 2, "exec": {}});
        let seen = first_change(Kind::Startup, probe, 0, None, |_| Some(false)).await;
        assert_eq!(seen, (Some(false), vec![0, 160, 480, 1120, 1760, 2000, 4000], vec![2000, 4000]));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_probed_during_the_initial_delay() {
        let probe = json!({"initialDelaySeconds": 15, "failureThreshold": 1});
        let seen = first_change(Kind::Liveness, probe.clone(), 0, Some(true), |_| Some(false)).await;
        assert_eq!(seen, (Some(false), vec![20_000], vec![20_000]));
        let seen = first_change(Kind::Readiness, probe, 4, Some(false), |_| Some(true)).await;
        assert_eq!(seen, (Some(true), vec![11_000], vec![]));
    }

    #[tokio::test(start_paused = true)]
    async fn successes_must_come_in_a_row_and_a_period_apart() {
        let probe = json!({"successThreshold": 2});
        let seen = first_change(Kind::Readiness, probe, 0, Some(false), |now| Some(now != 10_000)).await;
        assert_eq!(seen, (Some(true), vec![0, 10_000, 20_000, 30_000], vec![10_000]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_container_that_was_found_ready_keeps_its_rhythm_and_its_whole_threshold() {
        let (change, probes, _) = first_change(Kind::Readiness, json!({}), 1003, Some(true), |_| Some(false)).await;
        assert_eq!((change, probes), (Some(false), vec![7000, 17_000, 27_000]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_cannot_be_made_neither_counts_nor_breaks_a_run() {
        assert_eq!(first_change(Kind::Liveness, json!({}), 0, Some(true), |_| None).await.0, None);
        let answer = |now| if now == 20_000 { None } else { Some(false) };
        let (change, probes, _) = first_change(Kind::Liveness, json!({}), 0, Some(true), answer).await;
        assert_eq!((change, probes), (Some(false), vec![10_000, 20_000, 30_000, 40_000]));
    }

    #[tokio::test(start_paused = true)]
    async fn the_largest_settings_do_not_overflow() {
        let probe = json!({"initialDelaySeconds": i32::MAX, "periodSeconds": i32::MAX});
        assert_eq!(first_change(Kind::Startup, probe, 0, None, |_| Some(true)).await, (None, vec![], vec![]));
    }
}
