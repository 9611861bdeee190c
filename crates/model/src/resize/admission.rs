//! Whether a node has room for a pod's new size, and which resize it considers first.

use std::cmp::Reverse;

use jiff::Timestamp;

use crate::allocatable::Allocation;
use crate::fit::{NodeInfo, NodeRequests, PodRequests, Rejection, admission};
use crate::pod::{Pod, QosClass};
use crate::resources::{CPU, MEMORY, amount_of, to_units};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// It would not fit even if the node were empty.
    Infeasible(String),
    /// Never empty.
    Deferred(Vec<Rejection>),
}

impl Refusal {
    /// Of the `PodResizePending` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Infeasible(_) => "Infeasible",
            Self::Deferred(_) => "Deferred",
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Infeasible(message) => message.clone(),
            Self::Deferred(rejections) => rejections.first().map(Rejection::message).unwrap_or_default(),
        }
    }
}

/// `others` is what the node's other pods hold. Like the kubelet, it calls a size infeasible only beyond capacity less
/// the reservations, which is more than allocatable. Without an `allocation`, it goes by allocatable.
pub fn admit(
    pod: &Pod,
    wanted: &PodRequests,
    node: &NodeInfo<'_>,
    allocation: Option<&Allocation>,
    others: &NodeRequests,
) -> Result<(), Refusal> {
    for resource in [MEMORY, CPU] {
        let unreserved = allocation.map_or(amount_of(node.allocatable, resource), |allocation| {
            let terms = allocation.of(resource);
            terms.capacity.less(terms.system_reserved + terms.kube_reserved)
        });
        let (requested, capacity) = (wanted.amounts.get(resource), to_units(resource, unreserved));
        if requested > capacity {
            return Err(Refusal::Infeasible(format!(
                "Node didn't have enough capacity: {resource}, requested: {requested}, capacity: {capacity}"
            )));
        }
    }
    let rejections = admission(pod, wanted, node, others);
    if rejections.is_empty() { Ok(()) } else { Err(Refusal::Deferred(rejections)) }
}

/// Sorts resizes into the kubelet's order, the most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Urgency {
    grows: bool,
    priority: Reverse<i32>,
    is_guaranteed: Reverse<bool>,
    waiting_since: Timestamp,
}

impl Urgency {
    pub fn new(pod: &Pod, allocated: &PodRequests, wanted: &PodRequests, waiting_since: Timestamp) -> Self {
        Self {
            grows: [CPU, MEMORY].iter().any(|name| wanted.amounts.get(name) > allocated.amounts.get(name)),
            priority: Reverse(pod.priority()),
            is_guaranteed: Reverse(pod.spec.qos() == QosClass::Guaranteed),
            waiting_since,
        }
    }
}
