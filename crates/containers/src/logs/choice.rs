//! Which of a container's runs a request means. As for the kubelet, that follows from the container's status.

use std::sync::Arc;

use nodeling_model::lifecycle::{ObservedPod, PodSummary, ReportedState, SandboxState, pod_status};

use crate::downward::go_quoted;
use crate::pod::WholePod;
use crate::pod_state::PodState;
use crate::runs::ContainerRun;

pub fn run_to_show(
    pod: &WholePod,
    state: &PodState,
    index: usize,
    previous: bool,
) -> Result<Arc<ContainerRun>, String> {
    let name =
        format!("container {} in pod {}", go_quoted(&pod.container(index).name), go_quoted(&pod.metadata().name));
    let (summary, containers) = (PodSummary::of(&pod.trimmed, Default::default()), state.observed_containers());
    // A pod that has not been admitted has no containers' statuses. A new ephemeral container has none for a moment.
    if state.sandbox_state == SandboxState::NotCreated || containers.len() < summary.containers.len() {
        return Err(format!("{name} is not available"));
    }
    let observed = ObservedPod { sandbox: state.sandbox_state, ips: &[], containers: &containers };
    let stopping = state.kill_at.is_some() || state.stopping_sandbox || state.sandbox_state == SandboxState::Stopped;
    let (reported, record) =
        (pod_status(&summary, &observed, stopping, false).containers[index].state, &state.containers[index]);
    let last = match reported {
        ReportedState::CrashLoopBackOff(_) | ReportedState::Waiting { .. } => record.current.as_ref(),
        _ => record.last_run(),
    };
    let chosen = match reported {
        _ if previous => last.ok_or_else(|| format!("previous terminated {name} not found")),
        ReportedState::Waiting { reason } => last.ok_or_else(|| {
            let why = match reason {
                "ErrImagePull" => "image can't be pulled",
                "ImagePullBackOff" => "trying and failing to pull image",
                reason => reason,
            };
            format!("{name} is waiting to start: {why}")
        }),
        _ => record.current.as_ref().ok_or_else(|| format!("{name} is terminated")),
    };
    chosen.cloned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::Waiting;
    use crate::pod_state::ContainerRecord;
    use crate::runs::Exit;

    fn run(id: &str, has_exited: bool) -> Option<Arc<ContainerRun>> {
        let exit = has_exited.then(|| Exit { code: 1, ..Exit::default() });
        Some(Arc::new(ContainerRun { id: id.to_owned(), exit, ..ContainerRun::default() }))
    }

    /// The ID or the refusal, without and with `previous`.
    fn shown(sandbox_state: SandboxState, record: ContainerRecord) -> [String; 2] {
        let pod = WholePod::from_yaml("{metadata: {name: p}, spec: {restartPolicy: Always, containers: [{name: c}]}}");
        let state = PodState { sandbox_state, containers: vec![record], ..PodState::default() };
        [false, true]
            .map(|previous| run_to_show(&pod, &state, 0, previous).map_or_else(|why| why, |run| run.id.clone()))
    }

    #[test]
    fn the_run_is_the_one_that_the_status_names() {
        let ready = |record| shown(SandboxState::Ready, record);
        let restarted = |has_exited| ContainerRecord {
            current: run("new", has_exited),
            previous: run("old", true),
            crash_count: 1,
            ..ContainerRecord::default()
        };
        assert_eq!(ready(restarted(false)), ["new", "old"]);
        assert_eq!(ready(restarted(true)), ["new", "new"], "in back-off");
        assert_eq!(shown(SandboxState::Stopped, restarted(true)), ["new", "old"]);
        let waiting = Some(Waiting { reason: "ErrImagePull", message: String::new() });
        assert_eq!(ready(ContainerRecord { waiting, ..restarted(true) }), ["new", "new"]);
    }

    #[test]
    fn a_container_that_has_not_run_says_why() {
        let none = r#"previous terminated container "c" in pod "p" not found"#;
        for (reason, why) in [
            (None, "ContainerCreating"),
            (Some("ErrImagePull"), "image can't be pulled"),
            (Some("ImagePullBackOff"), "trying and failing to pull image"),
            (Some("CreateContainerConfigError"), "CreateContainerConfigError"),
        ] {
            let waiting = reason.map(|reason| Waiting { reason, message: String::new() });
            let shown = shown(SandboxState::Ready, ContainerRecord { waiting, ..ContainerRecord::default() });
            assert_eq!(shown, [&format!(r#"container "c" in pod "p" is waiting to start: {why}"#), none]);
        }
        let never_ran = |sandbox_state| shown(sandbox_state, ContainerRecord::default());
        assert_eq!(never_ran(SandboxState::Stopped), [r#"container "c" in pod "p" is terminated"#, none]);
        assert_eq!(never_ran(SandboxState::NotCreated), [r#"container "c" in pod "p" is not available"#; 2]);
    }
}
