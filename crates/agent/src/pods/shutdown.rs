//! Stopping the pods before the host shuts down: one range of priorities at a time, the lowest first.

use std::time::Duration;

use nodeling_model::moment::Moment;

use super::record::{PodFailure, PodRecord, PodState};
use super::runtime::PodRuntime;
use crate::settings::ShutdownGracePeriod;

const TERMINATED: &str = "Terminated";
const MESSAGE: &str = "Pod was terminated in response to imminent node shutdown.";

pub struct Shutdown {
    periods: Vec<ShutdownGracePeriod>,
    /// The priority of the group whose turn it is. `None` after the last.
    group: Option<i32>,
    /// The steady time at which that turn ends, once it has begun.
    ends_at: Option<Duration>,
}

impl Shutdown {
    pub fn new(periods: &[ShutdownGracePeriod]) -> Self {
        Self { periods: periods.to_vec(), group: periods.iter().map(|period| period.priority).min(), ends_at: None }
    }

    pub fn is_over(&self) -> bool {
        self.group.is_none()
    }

    /// A turn ends early once its pods have stopped, which includes unmounting their volumes. Returns when to sync again.
    pub fn sync<R: PodRuntime>(&mut self, pods: &mut [PodRecord<R>], runtime: &R, now: Moment) -> Option<Duration> {
        loop {
            let group = self.group?;
            let mut members = pods.iter_mut().filter_map(|record| {
                let period = period_of(&self.periods, record.summary.priority)?;
                let runs = matches!(record.state, PodState::Admitted) && record.is_active(runtime);
                (runs && period.priority == group).then_some((record, Duration::from_secs(period.seconds)))
            });
            match self.ends_at {
                Some(ends_at) if now.steady < ends_at && members.next().is_some() => return Some(ends_at),
                Some(_) => {}
                None => {
                    for (record, period) in members {
                        terminate(record, period, now);
                        self.ends_at = Some(now.steady.saturating_add(period));
                    }
                    if self.ends_at.is_some() {
                        return Some(now.steady);
                    }
                }
            }
            self.group = self.periods.iter().map(|period| period.priority).filter(|priority| *priority > group).min();
            self.ends_at = None;
        }
    }
}

pub fn owes_final_status<R: PodRuntime>(record: &PodRecord<R>) -> bool {
    record.failure.is_some() && record.api_uid().is_some() && !record.status.stored.phase.is_final()
}

/// That of the highest priority which is not above the pod's, or else that of the lowest.
fn period_of(periods: &[ShutdownGracePeriod], priority: i32) -> Option<&ShutdownGracePeriod> {
    let reached = periods.iter().filter(|period| period.priority <= priority).max_by_key(|period| period.priority);
    reached.or_else(|| periods.iter().min_by_key(|period| period.priority))
}

/// A pod that is already failing, as in an eviction, keeps its reason.
fn terminate<R: PodRuntime>(record: &mut PodRecord<R>, period: Duration, now: Moment) {
    let failure =
        PodFailure { reason: TERMINATED.to_owned(), message: MESSAGE.to_owned(), disruption: Some(MESSAGE.to_owned()) };
    record.failure.get_or_insert(Box::new(failure));
    record.stop(record.summary.grace_period.min(period), now);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_belongs_to_the_range_at_or_below_its_priority() {
        let periods = [1000, 0, 100].map(|priority| ShutdownGracePeriod { priority, seconds: 1 });
        let groups = [-5, 0, 99, 100, 999, 1000, i32::MAX].map(|it| period_of(&periods, it).unwrap().priority);
        assert_eq!(groups, [0, 0, 0, 100, 100, 1000, 1000]);
    }
}
