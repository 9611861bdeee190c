//! PIDs, logs and addresses: what pods can run out of besides CPU and memory.

use nodeling_agent::settings::Key;
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{MI, PID, PODS, STORAGE, amount_of};
use nodeling_model::signal::Signal;

use crate::audit::advice;
use crate::audit::edit::{Edit, Value};
use crate::audit::finding::{Problem, Rule};
use crate::audit::inputs::RuleInputs;
use crate::report::Severity;

/// Enough for an ordinary pod with many threads.
const USUAL_POD_PIDS: u64 = 4096;
/// A lower limit would break ordinary pods, so it is never suggested.
const FEWEST_POD_PIDS: u64 = 1024;
/// The highest `pid_max` that Linux allows.
const MOST_PIDS: u64 = 1 << 22;

pub fn evaluate(inputs: &RuleInputs) -> Vec<Problem> {
    if !inputs.config.runs_containers {
        return Vec::new();
    }
    [pod_pids(inputs), logs_unreserved(inputs)].into_iter().flatten().collect()
}

fn number(setting: Key, value: u64) -> [Edit; 1] {
    [Edit { setting, value: Value::Number(value) }]
}

fn has_threshold(inputs: &RuleInputs, signal: Signal) -> bool {
    inputs.config.eviction.hard.contains_key(&signal) || inputs.config.eviction.soft.contains_key(&signal)
}

fn pod_pids(inputs: &RuleInputs) -> Option<Problem> {
    let sizing = &inputs.config.sizing;
    let pods = inputs.allocation.of(PODS).capacity.whole().max(1);
    let reserved = (amount_of(&sizing.system_reserved, PID) + amount_of(&sizing.kube_reserved, PID)).whole();
    let room = inputs.capacity_of(Signal::Pid).map(|capacity| capacity.saturating_sub(reserved));
    let fair = room.map_or(USUAL_POD_PIDS, |room| room / pods);
    let limited = |problem: Problem, limit: u64| {
        match fair {
        FEWEST_POD_PIDS.. => problem.set(number(Key::PodMaxPids, limit.min(fair))),
        _ => problem
            .advise("the host has too few PIDs for a useful limit; raise them, add the same to /etc/sysctl.d, and audit again")
            .run(format!("sysctl -w kernel.pid_max={MOST_PIDS} kernel.threads-max={MOST_PIDS}")),
    }
    };
    let Some(limit) = inputs.config.kubelet.pod_pids_limit else {
        let message = "Pods have no PID limit, so a pod that keeps forking can use every PID on the host.";
        return Some(limited(Problem::new(Rule::NoPodPidLimit, message), USUAL_POD_PIDS).at(Severity::Info));
    };
    let (room, total) = (room?, limit.saturating_mul(pods));
    if total <= room {
        return None;
    }
    let message = format!(
        "{pods} pods with a limit of {limit} PIDs each can use {total} PIDs, but the host has only {room} for pods."
    );
    let problem = limited(Problem::new(Rule::PidLimitsOvercommitted, message), limit);
    if has_threshold(inputs, Signal::Pid) {
        return Some(
            problem.downgrade(Some("The eviction threshold on pid.available still protects the host.".to_owned())),
        );
    }
    Some(problem)
}

/// A twentieth of the filesystem, up to the 4Gi at which the journal stops growing.
pub fn log_space(inputs: &RuleInputs) -> u64 {
    (inputs.hardware.storage.unwrap_or(0) / 20).min(4 << 30).div_ceil(MI) * MI
}

fn logs_unreserved(inputs: &RuleInputs) -> Option<Problem> {
    let has_storage = !inputs.allocation.of(STORAGE).capacity.is_zero();
    let message = "Logs share a filesystem with the kubelet's root directory and no storage is reserved, so \
                   allocatable includes space that logs will use.";
    if !inputs.logs_on_nodefs || !has_storage || advice::reserved(inputs, STORAGE).total() > 0 {
        return None;
    }
    let edit = Edit::entry(Key::SystemReserved, STORAGE, Quantity::bytes(log_space(inputs)));
    Some(Problem::new(Rule::LogsUnreserved, message).set([edit]).info_if(has_threshold(inputs, Signal::NodeFs)))
}

pub fn pod_cidr(inputs: &RuleInputs) -> Option<Problem> {
    let (range, pods) = (inputs.pod_cidr?, inputs.allocation.of(PODS).capacity.whole());
    let addresses = 1_u64.checked_shl((range.max_prefix_len() - range.prefix_len()).into())?.saturating_sub(2).max(1);
    if pods <= addresses {
        return None;
    }
    // The message omits the range's address, so that the nodes of one pool can share the finding.
    let message = format!(
        "{pods} pods are allowed, but a /{} pod CIDR has {addresses} addresses; pods beyond that never start.",
        range.prefix_len()
    );
    Some(Problem::new(Rule::PodCidrTooSmall, message).set(number(Key::MaxPods, addresses)))
}
