//! A pod's status as a strategic merge patch, in the kubelet's words.
//!
//! Conditions merge by type, so those of readiness gates survive. A null removes what an earlier patch set.

use std::net::IpAddr;

use nodeling_model::duration;
use nodeling_model::lifecycle::{
    ComputedContainer, ComputedStatus, ContainerType, PodSummary, ReportedState, Termination,
};
use nodeling_model::moment::Moment;
use nodeling_model::pod::Phase;
use serde_json::{Value, json};

use super::record::PodRecord;
use super::runtime::{ContainerDetails, ExitDetails, PodRuntime};

/// `details` has one entry for each container, or none.
pub fn admitted<R: PodRuntime>(
    record: &PodRecord<R>,
    runtime: &R,
    status: &ComputedStatus<'_>,
    details: &[ContainerDetails],
    now: Moment,
) -> Value {
    let (pod, time) = (&record.summary, now.wall_seconds());
    let mut conditions = Vec::new();
    let kinds = ComputedStatus::CONDITIONS.into_iter().zip(record.status.stored.conditions);
    for ((kind, stored), condition) in kinds.zip(&status.conditions) {
        let truth = if condition.status { "True" } else { "False" };
        let mut entry =
            json!({"type": kind, "status": truth, "reason": condition.reason, "message": condition.message});
        if stored != Some(condition.status) {
            entry["lastTransitionTime"] = json!(time);
        }
        conditions.push(entry);
    }
    // Sent even where the scheduler has set it, since the kubelet keeps its `observedGeneration` up to date.
    let mut scheduled = json!({"type": "PodScheduled", "status": "True"});
    if !pod.has_scheduled_condition {
        scheduled["lastTransitionTime"] = json!(time);
    }
    conditions.push(scheduled);
    let mut patch = with_phase(record, status.phase, conditions, now);
    if let Some(resize) = &record.resize {
        resize.conditions.add_to(&mut patch, status.phase);
    }
    let mut containers: Vec<_> = status.containers.iter().enumerate().collect();
    // The kubelet lists init containers in their order, and the others by name.
    containers.sort_by_key(|(_, container)| if container.spec.kind.is_init() { "" } else { &*container.spec.name });
    for (index, container) in containers {
        let field = match container.spec.kind {
            ContainerType::Init | ContainerType::Sidecar => "initContainerStatuses",
            ContainerType::Regular => "containerStatuses",
            ContainerType::Ephemeral => "ephemeralContainerStatuses",
        };
        let id = runtime.container_id(&record.handle, pod, index);
        let mut entry =
            container_status(pod, container, id, details.get(index).unwrap_or(&ContainerDetails::default()));
        if let Some(resources) = runtime.resources(&record.handle, index) {
            if let Some(requests) = resources.get("requests") {
                entry["allocatedResources"] = requests.clone();
            }
            entry["resources"] = resources;
        }
        match &mut patch["status"][field] {
            Value::Array(list) => list.push(entry),
            list => *list = json!([entry]),
        }
    }
    patch
}

/// For a pod that was rejected, or deleted before it was admitted.
pub fn never_started<R: PodRuntime>(record: &PodRecord<R>, now: Moment) -> Value {
    // A pod that was simulated before a restart with `--runtime none` is still marked ready.
    let kinds = ComputedStatus::CONDITIONS.into_iter().zip(record.status.stored.conditions);
    let conditions = kinds
        .filter(|(kind, stored)| ["Ready", "ContainersReady"].contains(kind) && *stored == Some(true))
        .map(|(kind, _)| json!({"type": kind, "status": "False", "lastTransitionTime": now.wall_seconds()}));
    with_phase(record, Phase::Failed, conditions.collect(), now)
}

fn with_phase<R: PodRuntime>(record: &PodRecord<R>, phase: Phase, mut conditions: Vec<Value>, now: Moment) -> Value {
    let time = now.wall_seconds();
    let mut status = json!({"phase": phase, "startTime": record.start_time.unwrap_or(time)});
    if record.is_static() {
        // A static pod that failed is tried again when the agent restarts, and keeps its mirror.
        (status["reason"], status["message"]) = (Value::Null, Value::Null);
    }
    if let Some(failure) = &record.failure
        && phase.is_final()
    {
        status["reason"] = failure.reason.as_str().into();
        status["message"] = failure.message.as_str().into();
        if let Some(message) = &failure.disruption {
            conditions.push(json!({
                "type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet",
                "message": message, "lastTransitionTime": time,
            }));
        }
    }
    let generation = record.summary.generation;
    if generation > 0 {
        for part in conditions.iter_mut().chain([&mut status]) {
            part["observedGeneration"] = generation.into();
        }
    }
    if !conditions.is_empty() {
        status["conditions"] = conditions.into();
    }
    json!({"metadata": {"uid": record.api_uid()}, "status": status})
}

/// Address lists merge by default, so `replace` is needed where the pod has addresses already.
pub fn set_addresses(patch: &mut Value, pod_ips: &[IpAddr], host_ips: &[IpAddr], replace: bool) {
    for (field, addresses) in [("podIP", pod_ips), ("hostIP", host_ips)] {
        let Some(first) = addresses.first() else { continue };
        let mut list: Vec<Value> = addresses.iter().map(|address| json!({"ip": address})).collect();
        if replace {
            list.push(json!({"$patch": "replace"}));
        }
        patch["status"][field] = json!(first);
        patch["status"][format!("{field}s")] = list.into();
    }
}

fn container_status(
    pod: &PodSummary,
    container: &ComputedContainer<'_>,
    id: Option<String>,
    details: &ContainerDetails,
) -> Value {
    let name = &container.spec.name;
    let mut last_exit = &details.last_exit;
    let state = match container.state {
        ReportedState::Waiting { reason } => {
            if details.exit.is_some() {
                last_exit = &details.exit;
            }
            json!({"waiting": {"reason": reason, "message": details.waiting_message}})
        }
        ReportedState::CrashLoopBackOff(delay) => {
            last_exit = &details.exit;
            let (delay, pod) = (duration::format(delay), pod.describe());
            let message = format!("back-off {delay} restarting failed container={name} pod={pod}");
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
        }
        ReportedState::Running(since) => json!({"running": {"startedAt": since}}),
        ReportedState::Terminated(exit) => terminated(exit, details.exit.as_ref()),
        ReportedState::NeverRan => json!({"terminated": {
            "exitCode": 137,
            "reason": "ContainerStatusUnknown",
            "message": "The container could not be located when the pod was terminated",
        }}),
    };
    let mut status = json!({
        "name": name,
        "image": container.spec.image,
        "imageID": "",
        "containerID": id.unwrap_or_default(),
        "state": state,
        "lastState": container.last_termination.map_or(json!({}), |exit| terminated(exit, last_exit.as_ref())),
        "restartCount": i32::try_from(container.restart_count).unwrap_or(i32::MAX),
        "ready": container.ready,
    });
    if container.spec.kind != ContainerType::Ephemeral {
        status["started"] = container.started.into();
    }
    for (field, value) in &details.fields {
        status[field] = value.clone();
    }
    status
}

fn terminated(exit: Termination, details: Option<&ExitDetails>) -> Value {
    let reason = match exit.exit_code {
        _ if exit.oom_killed => "OOMKilled",
        0 => "Completed",
        _ => "Error",
    };
    let mut state = json!({
        "exitCode": exit.exit_code, "reason": reason, "startedAt": exit.started_at, "finishedAt": exit.finished_at,
    });
    if let Some(ExitDetails { container_id, reason, message }) = details {
        for (field, value) in [("containerID", container_id), ("reason", reason), ("message", message)] {
            state[field] = value.as_str().into();
        }
    }
    json!({"terminated": state})
}
