//! A pod's state when the agent first sees it: from the runtime, and from its status for what the runtime has lost.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Container;
use nodeling_model::lifecycle::SandboxState;
use nodeling_model::moment::Moment;
use nodeling_model::pod::{ContainerStatus, PodStatus};

use crate::config::labels::container_hash;
use crate::cri;
use crate::inventory::FoundPod;
use crate::pod::WholePod;
use crate::pod_state::{ContainerRecord, PodState, Sandbox};
use crate::runs::{ContainerRun, Exit};

impl PodState {
    /// `id_prefix` tells the statuses of this runtime's containers from those of simulated ones.
    pub fn recover(pod: &WholePod, mut found: Option<FoundPod>, id_prefix: &str, now: Moment) -> Self {
        let mut state = Self::default();
        let status = &pod.trimmed.status;
        for spec in pod.containers() {
            let runs = found.as_mut().and_then(|found| found.runs.remove(&spec.name)).unwrap_or_default();
            let mut record = recover_container(spec, runs, reported(status, spec, id_prefix), now);
            record.health_is_unknown = pod.trimmed.is_static() && record.running().is_some() && !record.health.ready;
            state.containers.push(record);
        }
        if found.is_some() || state.containers.iter().any(|container| container.current.is_some()) {
            state.sandbox_state = SandboxState::Dead;
            state.ips = status.pod_ips.iter().filter_map(|address| address.ip.parse().ok()).collect();
        }
        if let Some(FoundPod { sandbox, ips, .. }) = found {
            if sandbox.state() == cri::PodSandboxState::Ready && (pod.trimmed.spec.host_network || !ips.is_empty()) {
                (state.sandbox_state, state.ips) = (SandboxState::Ready, ips);
            }
            let attempt = sandbox.metadata.map_or(0, |metadata| metadata.attempt);
            state.sandbox = Some(Arc::new(Sandbox { id: sandbox.id, attempt }));
        }
        state.compare_with(pod);
        state
    }

    /// A static pod is recovered before its status, which is in its mirror, can be read.
    pub fn recover_health(&mut self, pod: &WholePod, status: &PodStatus, id_prefix: &str) {
        for (spec, record) in pod.containers().zip(&mut self.containers) {
            if std::mem::take(&mut record.health_is_unknown) {
                take_health(record, spec, reported(status, spec, id_prefix));
            }
        }
    }
}

/// A container's status, with its ID.
type Reported<'a> = Option<(&'a str, &'a ContainerStatus)>;

fn reported<'a>(status: &'a PodStatus, spec: &Container, id_prefix: &str) -> Reported<'a> {
    let own = status.all_containers().find(|reported| reported.name == spec.name)?;
    Some((own.container_id.strip_prefix(id_prefix)?, own))
}

/// `runs` has the newer first.
fn recover_container(
    spec: &Container,
    mut runs: Vec<ContainerRun>,
    reported: Reported<'_>,
    now: Moment,
) -> ContainerRecord {
    let mut record = ContainerRecord::default();
    // Without this, a container that had finished would run again if something removed it from the runtime.
    if let Some((id, status)) = reported
        && runs.first().is_none_or(|newest| newest.restart_count < status.restart_count)
    {
        runs.insert(0, lost_run(spec, id, status, now));
    }
    for run in runs.into_iter().take(2).rev() {
        record.begin_run(run, spec, 0, now);
    }
    take_health(&mut record, spec, reported);
    record
}

fn take_health(record: &mut ContainerRecord, spec: &Container, reported: Reported<'_>) {
    if let Some((id, status)) = reported
        && record.is_running_as(id)
    {
        record.health.started |= status.started == Some(true);
        record.health.ready = record.health.started && (status.ready || spec.readiness_probe.is_none());
    }
}

fn lost_run(spec: &Container, id: &str, status: &ContainerStatus, now: Moment) -> ContainerRun {
    let state = &status.state;
    // A container that waits to be restarted shows its exit as its last state.
    let ended = if state.running.is_some() {
        None
    } else {
        state.terminated.as_ref().or(status.last_state.terminated.as_ref())
    };
    let exit = ended.map_or(Exit::unknown(now.wall), |ended| Exit {
        finished_at: ended.finished_at.unwrap_or(now.wall),
        code: ended.exit_code,
        reason: ended.reason.clone(),
        message: String::new(),
    });
    ContainerRun {
        id: id.to_owned(),
        restart_count: status.restart_count,
        hash: container_hash(spec),
        image: spec.image.clone().unwrap_or_default(),
        started_at: ended.or(state.running.as_ref()).and_then(|it| it.started_at).unwrap_or_default(),
        exit: Some(exit),
        ..ContainerRun::default()
    }
}

#[cfg(test)]
mod tests {
    use nodeling_model::lifecycle::{ContainerState, Defect};

    use super::*;

    fn pod(status: &str) -> WholePod {
        let spec = "{containers: [{name: a, image: i, readinessProbe: {}, startupProbe: {}}]}";
        WholePod::from_yaml(&format!("{{spec: {spec}, status: {{containerStatuses: [{{name: a, {status}}}]}}}}"))
    }

    fn found(pod: &WholePod, state: cri::PodSandboxState) -> Option<FoundPod> {
        let hash = container_hash(pod.container(0));
        let run = ContainerRun { id: "one".into(), sandbox_id: "s".into(), hash, ..ContainerRun::default() };
        let sandbox = cri::PodSandbox { id: "s".into(), state: state.into(), ..Default::default() };
        let (ips, runs) = (vec![[10, 0, 0, 2].into()], [("a".into(), vec![run])].into());
        Some(FoundPod { sandbox, ips, runs, mirror_spec: None })
    }

    fn recover(pod: &WholePod, found: Option<FoundPod>) -> PodState {
        PodState::recover(pod, found, "real://", Moment::at(0.0))
    }

    #[test]
    fn readiness_is_kept_only_for_the_container_that_the_status_names() {
        for (id, ready) in [("real://one", true), ("real://other", false), ("nodeling://one", false)] {
            let pod = pod(&format!("containerID: '{id}', ready: true, started: true, state: {{running: {{}}}}"));
            let state = recover(&pod, found(&pod, cri::PodSandboxState::Ready));
            let container = &state.containers[0];
            assert_eq!(
                (container.health.started, container.health.ready, container.defect),
                (ready, ready, None),
                "{id}"
            );
        }
    }

    #[test]
    fn a_static_pod_takes_its_readiness_from_its_mirror_once() {
        let mirror = pod("containerID: 'real://one', ready: true, started: true").trimmed.status;
        let mut pod = pod("ready: false");
        pod.trimmed.metadata.from_file = true;
        let mut state = recover(&pod, found(&pod, cri::PodSandboxState::Ready));
        for is_first in [true, false] {
            state.containers[0].health.ready = false;
            state.recover_health(&pod, &mirror, "real://");
            assert_eq!(state.containers[0].health.ready, is_first);
        }
    }

    #[test]
    fn a_container_that_outlived_its_sandbox_is_to_be_stopped() {
        let pod = pod("ready: false");
        let state = recover(&pod, found(&pod, cri::PodSandboxState::NotReady));
        assert_eq!((state.sandbox_state, state.containers[0].defect), (SandboxState::Dead, Some(Defect::SandboxDied)));
    }

    #[test]
    fn a_container_that_the_runtime_has_lost_keeps_its_exit_and_its_count() {
        for (state, exit_code) in [("terminated: {exitCode: 0}", 0), ("running: {}", 137)] {
            let pod = pod(&format!("containerID: 'real://one', restartCount: 3, state: {{{state}}}"));
            let observed = recover(&pod, None).observed_containers()[0];
            assert!(
                matches!(observed.state, ContainerState::Exited(exit) if exit.exit_code == exit_code),
                "{observed:?}"
            );
            assert_eq!(observed.restart_count, 3);
        }
    }
}
