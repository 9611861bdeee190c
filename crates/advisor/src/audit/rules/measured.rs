//! Rules about measured resource use, and about enforcing allocatable.

use std::time::Duration;

use nodeling_agent::host::usage::{Measured, Stall};
use nodeling_agent::settings::Key;
use nodeling_model::resources::{CPU, MEMORY, from_units, readable, readable_bytes};
use nodeling_model::text::{counted, listed, quoted, shell_word};

use crate::audit::advice;
use crate::audit::config::effective::EffectiveConfig;
use crate::audit::edit::{Edit, Value};
use crate::audit::finding::{Problem, Rule};
use crate::audit::inputs::RuleInputs;
use crate::report::{Severity, percent};

/// Percentages of time: of the last five minutes, and of the time since boot.
const STALLED_NOW: f64 = 10.0;
const STALLED_SINCE_BOOT: f64 = 1.0;

pub fn evaluate(inputs: &RuleInputs) -> Vec<Problem> {
    let mut problems = Vec::from_iter(not_enforced(&inputs.config));
    if let Some(measured) = &inputs.measured {
        problems
            .extend([MEMORY, CPU].into_iter().filter_map(|resource| use_above_reserved(inputs, measured, resource)));
        problems.extend([oom_kills(measured), stalls(measured), swap(measured)].into_iter().flatten());
        problems.extend(measured.missing_cgroups.iter().map(|name| cgroup_missing(&inputs.config, name)));
    }
    problems
}

fn use_above_reserved(inputs: &RuleInputs, measured: &Measured, resource: &str) -> Option<Problem> {
    let (used, reserved) = (advice::used(inputs, resource)?, advice::reserved(inputs, resource));
    if used.total() <= reserved.total() {
        return None;
    }
    let shown = |units| readable(resource, from_units(resource, units));
    let message = format!(
        "The system uses {} of {resource} and the Kubernetes daemons {}, but {} is reserved for the two.",
        shown(used.system),
        shown(used.kubernetes),
        if reserved.total() == 0 { "none".to_owned() } else { format!("only {}", shown(reserved.total())) }
    );
    let problem = Problem::new(Rule::UseAboveReserved, message);
    let problem = if resource == CPU && !inputs.config.sizing.reserved_cpus.is_empty() {
        problem.advise("list one more CPU in reservedSystemCPUs")
    } else {
        problem.set(advice::enough(inputs, resource).edits(resource))
    };
    if resource == CPU && measured.sampled.is_zero() {
        return Some(
            problem.downgrade(Some("This is the average since boot; pass --sample to measure current use.".to_owned())),
        );
    }
    Some(problem)
}

fn oom_kills(measured: &Measured) -> Option<Problem> {
    let outside = measured.outside_pods().filter_map(|group| group.oom_kills).fold(0, u64::saturating_add);
    let all = measured.history.oom_kills.unwrap_or(0).max(outside);
    if all == 0 {
        return None;
    }
    let victims = match outside {
        0 => "None of them is known to have hit the system or the Kubernetes daemons".to_owned(),
        _ => format!("{outside} of them hit the system or the Kubernetes daemons"),
    };
    let message = format!("The kernel has made {} since boot. {victims}.", counted(all as usize, "OOM kill"));
    let problem = Problem::new(Rule::OomKills, message).info_if(outside == 0);
    Some(problem.advise("see what was killed, and at which limit").run("journalctl --dmesg --grep oom-kill"))
}

fn stalls(measured: &Measured) -> Option<Problem> {
    let history = &measured.history;
    let since_boot = |stall: Stall| stall.share_of(history.uptime.unwrap_or(Duration::MAX));
    let is_long = |stall: &Stall| stall.recent >= STALLED_NOW || since_boot(*stall) >= STALLED_SINCE_BOOT;
    let memory = history.memory_stall.filter(is_long)?;
    let message = format!(
        "All tasks were stalled waiting for memory for {} of the last five minutes, and for {} of the time since boot.",
        percent(memory.recent, 100.0),
        percent(since_boot(memory), 100.0)
    );
    let problem = Problem::new(Rule::PressureStalls, message).info_if(memory.recent < STALLED_NOW);
    Some(problem.advise("see which cgroups are stalled").run("grep full /sys/fs/cgroup/*/memory.pressure"))
}

fn swap(measured: &Measured) -> Option<Problem> {
    let now = measured.outside_pods().filter_map(|group| group.swap).fold(0, u64::saturating_add);
    let pages = measured.history.pages_swapped_out.unwrap_or(0);
    if now == 0 && pages == 0 {
        return None;
    }
    let message = format!(
        "The host has swapped out {} since boot. The system and the Kubernetes daemons have {} in swap now. \
         Measured memory use does not include swap.",
        counted(pages as usize, "page"),
        if now == 0 { "nothing".to_owned() } else { readable_bytes(now) }
    );
    let problem = Problem::new(Rule::SwapInUse, message).at(Severity::Info);
    Some(problem.advise("keep the system out of swap").run("systemctl set-property system.slice MemorySwapMax=0"))
}

fn not_enforced(config: &EffectiveConfig) -> Option<Problem> {
    let message = "Allocatable is not enforced on pods, so only the scheduler respects the reservations, and running \
                   pods can grow into them.";
    if !config.runs_containers || config.enforces("pods") {
        return None;
    }
    let kept = config.kubelet.enforce_node_allocatable.iter().filter(|level| *level != "none").cloned();
    let value = Value::List(["pods".to_owned()].into_iter().chain(kept).collect());
    let problem = Problem::new(Rule::NotEnforced, message).set([Edit { setting: Key::EnforceNodeAllocatable, value }]);
    if config.kubelet.cgroups_per_qos {
        return Some(problem);
    }
    // The kubelet refuses to enforce anything without these cgroups.
    Some(problem.set([Edit { setting: Key::CgroupsPerQos, value: Value::Bool(true) }]))
}

fn cgroup_missing(config: &EffectiveConfig, name: &str) -> Problem {
    let roles = [
        ("system-reserved", &config.kubelet.system_reserved_cgroup),
        ("kube-reserved", &config.kubelet.kube_reserved_cgroup),
    ];
    let roles: Vec<_> =
        roles.iter().filter(|(_, named)| named.as_deref() == Some(name)).map(|(role, _)| *role).collect();
    let (severity, effect) = if roles.iter().any(|role| config.enforces(role)) {
        (Severity::Error, "The kubelet does not create it, and will not start without it.")
    } else {
        (Severity::Info, "Nothing is enforced on it, so the kubelet still starts.")
    };
    let message = format!("The cgroup {} for {} does not exist. {effect}", quoted(name), listed(roles));
    let slice = format!("{}.slice", name.trim_matches('/').trim_end_matches(".slice"));
    let problem = Problem::new(Rule::CgroupMissing, message).at(severity);
    problem
        .advise("create the slice, and set Slice= in each daemon's unit")
        .run(format!("systemctl start -- {}", shell_word(&slice)))
}
