//! Stopping other pods to make room for a critical one.

use nodeling_model::event::Event;
use nodeling_model::fit::Rejection;
use nodeling_model::lifecycle::PodSummary;
use nodeling_model::moment::Moment;
use nodeling_model::pod::QosClass;
use nodeling_model::resources::{CPU, MEMORY};

use super::record::{PodFailure, PodRecord};
use super::runtime::PodRuntime;

pub const PREEMPTING: &str = "Preempting";

/// Amounts to be freed, by resource.
type Needs<'a> = [(&'a str, u64)];
/// A pod that may be preempted, with its place among the node's.
type Candidate<'a> = (usize, &'a PodSummary);

/// Stops enough pods to cover the shortfalls. If that cannot be done, stops none and returns false.
pub fn preempt<R: PodRuntime>(
    pods: &mut [PodRecord<R>],
    runtime: &R,
    priority: i32,
    shortfalls: &[Rejection],
    now: Moment,
    events: &mut Vec<Event>,
) -> bool {
    let needs = shortfalls.iter().filter_map(|rejection| match rejection {
        Rejection::OutOf(shortfall) => Some((shortfall.resource.as_str(), shortfall.missing())),
        _ => None,
    });
    let killable = pods.iter().enumerate().filter(|(_, record)| record.can_be_killed(runtime));
    // A static pod without a priority cannot be compared with any other.
    let killable = killable.filter(|(_, record)| !record.is_static() || record.summary.priority != 0);
    let candidates = killable.map(|(index, record)| (index, &record.summary));
    let candidates: Vec<_> = candidates.filter(|(_, pod)| !pod.critical || pod.priority < priority).collect();
    let Some(victims) = choose_victims(&candidates, &needs.collect::<Vec<_>>()) else { return false };
    for index in victims {
        let failure = PodFailure {
            reason: PREEMPTING.to_owned(),
            message: "Preempted in order to admit critical pod".to_owned(),
            disruption: Some("Pod was preempted by Kubelet to accommodate a critical pod.".to_owned()),
        };
        let victim = &mut pods[index];
        victim.fail(failure, victim.summary.grace_period, now, events);
    }
    true
}

/// As the kubelet chooses: as few Guaranteed pods as possible, then as few Burstable, then as few BestEffort.
fn choose_victims(candidates: &[Candidate<'_>], needs: &Needs<'_>) -> Option<Vec<usize>> {
    let mut chosen: Vec<Candidate<'_>> = Vec::new();
    for class in [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort] {
        let lower_classes = candidates.iter().filter(|(_, pod)| pod.qos < class);
        let mut left = lower_classes.chain(&chosen).fold(needs.to_vec(), |left, (_, pod)| without(&left, pod));
        let mut pool: Vec<_> = candidates.iter().copied().filter(|(_, pod)| pod.qos == class).collect();
        while !left.is_empty() {
            let size = |pod: &PodSummary| [MEMORY, CPU].map(|resource| pod.requests.amounts.get(resource));
            let (closest, _) = pool.iter().enumerate().min_by(|(_, (_, one)), (_, (_, other))| {
                distance(&left, one).total_cmp(&distance(&left, other)).then_with(|| size(one).cmp(&size(other)))
            })?;
            let (index, pod) = pool.remove(closest);
            left = without(&left, pod);
            chosen.push((index, pod));
        }
    }
    Some(chosen.into_iter().map(|(index, _)| index).collect())
}

/// What is still needed once a pod has gone.
fn without<'a>(needs: &Needs<'a>, pod: &PodSummary) -> Vec<(&'a str, u64)> {
    let less =
        |(resource, amount): &(&'a str, u64)| (*resource, amount.saturating_sub(pod.requests.amounts.get(resource)));
    needs.iter().map(less).filter(|(_, amount)| *amount > 0).collect()
}

/// The sum of the squared shares of each need that a pod leaves unmet.
fn distance(needs: &Needs<'_>, pod: &PodSummary) -> f64 {
    let unmet = |(resource, amount): &(&str, u64)| {
        amount.saturating_sub(pod.requests.amounts.get(resource)) as f64 / *amount as f64
    };
    needs.iter().map(|need| unmet(need).powi(2)).sum()
}
