use std::time::Duration;

use super::PodAction::{CreateSandbox, StartContainer, StopContainer, StopSandbox};
use super::*;
use crate::moment::{Moment, SteadyTime};
use crate::pod::{Phase, Pod};

const WITH_HELPERS: &str = "initContainers: [{name: setup}, {name: proxy, restartPolicy: Always}, \
                            {name: logs, restartPolicy: Always}], containers: [{name: a}, {name: b}]";

struct Case {
    pod: PodSummary,
    sandbox: SandboxState,
    containers: Vec<ObservedContainer>,
    kill_at: Option<Duration>,
}

impl Case {
    fn new(spec: &str, states: &[ContainerState]) -> Self {
        let pod = PodSummary::of(&Pod::from_yaml(&format!("spec: {{{spec}}}")), Default::default());
        let mut containers = vec![ObservedContainer::default(); pod.containers.len()];
        containers.iter_mut().zip(states).for_each(|(container, state)| container.state = *state);
        Self { pod, sandbox: SandboxState::Ready, containers, kill_at: None }
    }

    fn observed(&self) -> ObservedPod<'_> {
        ObservedPod { sandbox: self.sandbox, ips: &[], containers: &self.containers }
    }

    fn next(&self, now: u64) -> PodActions {
        compute_pod_actions(&self.pod, &self.observed(), self.kill_at, seconds(now))
    }

    fn actions(&self) -> Vec<PodAction> {
        self.next(0).actions
    }

    fn status(&self) -> ComputedStatus<'_> {
        pod_status(&self.pod, &self.observed(), self.kill_at.is_some(), false)
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn running(started: bool, ready: bool) -> ContainerState {
    ContainerState::Running { started_at: Moment::at(0.0).wall, started, ready, kill_at: None }
}

fn up() -> ContainerState {
    running(true, true)
}

fn exited_after(run_time: f64, exit_code: i32) -> ContainerState {
    let (started_at, finished_at) = (Moment::at(0.0).wall, Moment::at(run_time).wall);
    ContainerState::Exited(Termination { started_at, finished_at, exit_code, oom_killed: false })
}

fn exited(exit_code: i32) -> ContainerState {
    exited_after(1.0, exit_code)
}

fn start(index: usize) -> PodAction {
    StartContainer { index, restart_count: 0, crash_count: 0 }
}

fn restart(index: usize) -> PodAction {
    StartContainer { index, restart_count: 1, crash_count: 1 }
}

#[test]
fn the_sandbox_comes_first_then_each_init_container_in_turn_then_the_rest_together() {
    let mut case = Case::new(WITH_HELPERS, &[]);
    case.sandbox = SandboxState::NotCreated;
    assert_eq!(case.actions(), [CreateSandbox]);
    case.sandbox = SandboxState::Creating;
    assert_eq!(case.actions(), []);
    for (states, actions, incomplete) in [
        (vec![], vec![start(0)], Some("[setup proxy logs]")),
        (vec![up()], vec![], Some("[setup proxy logs]")),
        (vec![exited(0)], vec![start(1)], Some("[proxy logs]")),
        (vec![exited(0), running(false, false)], vec![], Some("[proxy logs]")),
        (vec![exited(0), running(true, false)], vec![start(2)], Some("[logs]")),
        (vec![exited(0), up(), up()], vec![start(3), start(4)], None),
    ] {
        let case = Case::new(WITH_HELPERS, &states);
        assert_eq!((case.actions(), case.status().phase), (actions, Phase::Pending), "{states:?}");
        let message = incomplete.map(|names| format!("containers with incomplete status: {names}"));
        assert_eq!(case.status().conditions[1].message, message);
    }
}

#[test]
fn the_restart_policy_decides_what_follows_an_exit() {
    for (policy, exit_code, action, phase) in [
        ("Always", 0, restart(0), Phase::Running),
        ("OnFailure", 1, restart(0), Phase::Running),
        ("OnFailure", 0, StopSandbox, Phase::Succeeded),
        ("Never", 1, StopSandbox, Phase::Failed),
    ] {
        let mut case = Case::new(&format!("restartPolicy: {policy}, containers: [{{name: a}}]"), &[exited(exit_code)]);
        assert_eq!((case.actions(), case.status().phase), (vec![action], Phase::Running), "{policy}");
        case.sandbox = SandboxState::Stopped;
        assert_eq!(case.status().phase, phase, "{policy}");
    }
}

#[test]
fn a_failed_init_container_is_retried_or_fails_the_pod() {
    assert_eq!(Case::new(WITH_HELPERS, &[exited(1)]).actions(), [restart(0)]);
    let mut case = Case::new(&format!("restartPolicy: Never, {WITH_HELPERS}"), &[exited(1)]);
    assert_eq!(case.actions(), [StopSandbox]);
    case.sandbox = SandboxState::Stopped;
    assert_eq!((case.actions(), case.status().phase), (vec![], Phase::Failed));
    assert_eq!(case.status().containers[3].state, ReportedState::Waiting { reason: "PodInitializing" });
}

#[test]
fn the_back_off_doubles_to_five_minutes_and_a_long_run_resets_it() {
    let mut case = Case::new("containers: [{name: a}]", &[exited(1)]);
    case.containers[0].since = SteadyTime::of(Moment::at(1000.0));
    for (crashes, delay) in [(1, 10), (2, 20), (5, 160), (6, 300), (u32::MAX, 300)] {
        case.containers[0].crash_count = crashes;
        assert_eq!(
            case.next(999 + delay),
            PodActions { actions: vec![], backing_off: vec![(0, seconds(1000 + delay))] }
        );
        assert_eq!(case.next(1000 + delay).actions.len(), 1);
        assert_eq!(case.status().containers[0].state, ReportedState::CrashLoopBackOff(seconds(delay)));
    }
    case.containers[0].state = exited_after(600.0, 1);
    assert_eq!(case.next(1000).actions, [restart(0)]);
}

#[test]
fn a_sidecar_that_crashes_later_is_restarted_and_holds_up_nothing() {
    let spec = format!("restartPolicy: OnFailure, {WITH_HELPERS}");
    let case = Case::new(&spec, &[exited(0), exited(0), up(), exited(1), up()]);
    assert_eq!(case.actions(), [restart(1), restart(3)]);
    assert!(case.status().conditions[1].status);
}

#[test]
fn regular_containers_stop_first_then_sidecars_in_reverse_then_the_sandbox() {
    let stop = |index| StopContainer { index, kill_at: seconds(30) };
    for (states, actions) in [
        ([exited(0), up(), up(), up(), up()], vec![stop(3), stop(4)]),
        ([exited(0), up(), up(), exited(0), exited(143)], vec![stop(2)]),
        ([exited(0), up(), exited(0), exited(0), exited(143)], vec![stop(1)]),
        ([exited(0), exited(0), exited(0), exited(0), exited(143)], vec![StopSandbox]),
    ] {
        let case = Case { kill_at: Some(seconds(30)), ..Case::new(WITH_HELPERS, &states) };
        assert_eq!((case.actions(), case.status().phase), (actions, Phase::Running));
    }
}

#[test]
fn a_container_is_asked_to_stop_again_only_to_hasten_it() {
    let stopping = ContainerState::Running {
        started_at: Moment::at(0.0).wall,
        started: true,
        ready: true,
        kill_at: Some(seconds(30)),
    };
    let case = |kill_at| Case { kill_at: Some(seconds(kill_at)), ..Case::new("containers: [{name: a}]", &[stopping]) };
    assert_eq!(case(30).actions(), []);
    assert_eq!(case(5).actions(), [StopContainer { index: 0, kill_at: seconds(5) }]);
}

#[test]
fn the_status_tells_each_containers_readiness_and_waiting_reason() {
    let pulling = ContainerState::Waiting { reason: "ImagePullBackOff" };
    let case = Case::new(WITH_HELPERS, &[exited(0), up(), running(true, false), up(), pulling]);
    let status = case.status();
    assert_eq!((status.phase, case.actions()), (Phase::Pending, vec![]));
    assert_eq!(status.containers.iter().map(|one| one.ready).collect::<Vec<_>>(), [true, true, false, true, false]);
    assert_eq!(status.containers[4].state, ReportedState::Waiting { reason: "ImagePullBackOff" });
    assert_eq!(status.conditions[2].message.as_deref(), Some("containers with unready status: [logs b]"));
}

#[test]
fn a_defect_stops_a_container_once_and_restarts_it_even_after_a_clean_exit() {
    for (policy, defect, after) in [
        ("OnFailure", Defect::FailedLivenessProbe, restart(0)),
        ("OnFailure", Defect::FailedStartupProbe, restart(0)),
        ("OnFailure", Defect::FailedPostStartHook, StopSandbox),
        ("Never", Defect::FailedLivenessProbe, StopSandbox),
        ("Never", Defect::DefinitionChanged, restart(0)),
        ("OnFailure", Defect::Resized, restart(0)),
    ] {
        let mut case = Case::new(&format!("restartPolicy: {policy}, containers: [{{name: a}}]"), &[up()]);
        case.containers[0].defect = Some(defect);
        assert_eq!(case.actions(), [PodAction::StopDefectiveContainer { index: 0 }]);
        if let ContainerState::Running { kill_at, .. } = &mut case.containers[0].state {
            *kill_at = Some(seconds(30));
        }
        assert_eq!(case.actions(), []);
        case.containers[0].state = exited(0);
        assert_eq!(case.actions(), [after], "{policy} {defect:?}");
        let observed = ObservedPod { sandbox: SandboxState::Ready, ips: &[], containers: &case.containers };
        let shown = pod_status(&case.pod, &observed, false, false).containers[0].state;
        assert_eq!(matches!(shown, ReportedState::Terminated(_)), after == StopSandbox, "{policy} {defect:?}");
    }
}

#[test]
fn a_container_that_cannot_be_started_backs_off() {
    let (started_at, finished_at) = (jiff::Timestamp::UNIX_EPOCH, Moment::at(0.0).wall);
    let exit = Termination { started_at, finished_at, exit_code: 128, oom_killed: false };
    let mut case = Case::new("containers: [{name: a}]", &[ContainerState::Exited(exit)]);
    case.containers[0].crash_count = 2;
    assert_eq!(case.next(0).backing_off, [(0, seconds(20))]);
}

#[test]
fn a_dead_sandbox_is_replaced_once_its_containers_have_stopped_and_is_initialised_again() {
    let mut case = Case::new(WITH_HELPERS, &[exited(0), exited(0), exited(0), exited(0), up()]);
    case.sandbox = SandboxState::Dead;
    case.containers[4].defect = Some(Defect::SandboxDied);
    assert_eq!(case.actions(), [PodAction::StopDefectiveContainer { index: 4 }]);
    case.containers[4].state = exited(0);
    assert_eq!(case.actions(), [CreateSandbox]);
    case.sandbox = SandboxState::Ready;
    case.containers.iter_mut().for_each(|container| container.in_old_sandbox = true);
    assert_eq!(case.actions(), [StartContainer { index: 0, restart_count: 1, crash_count: 0 }]);
    case.containers[0].in_old_sandbox = false;
    assert_eq!((case.actions(), case.status().phase), (vec![restart(1)], Phase::Running));
}

#[test]
fn a_dead_sandbox_ends_a_pod_that_is_never_restarted_if_it_had_begun() {
    for (states, action) in [(vec![], CreateSandbox), (vec![exited(0)], StopSandbox)] {
        let case = Case::new(&format!("restartPolicy: Never, {WITH_HELPERS}"), &states);
        assert_eq!(Case { sandbox: SandboxState::Dead, ..case }.actions(), [action]);
    }
}

#[test]
fn an_ephemeral_container_starts_during_initialisation_runs_once_and_decides_nothing() {
    let spec = "initContainers: [{name: setup}], containers: [{name: a}], ephemeralContainers: [{name: debug}]";
    assert_eq!(Case::new(spec, &[up()]).actions(), [start(2)]);
    let case = Case::new(spec, &[exited(0), up(), exited(1)]);
    assert_eq!((case.actions(), case.status().conditions[2].status), (vec![], true));
}

#[test]
fn a_stopped_pod_leaves_waiting_the_containers_whose_turn_had_not_come() {
    let never_ran = |states: &[ContainerState]| {
        let case =
            Case { sandbox: SandboxState::Stopped, kill_at: Some(seconds(0)), ..Case::new(WITH_HELPERS, states) };
        let containers = case.status().containers.into_iter();
        containers
            .filter(|it| it.state == ReportedState::NeverRan)
            .map(|it| it.spec.name.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(never_ran(&[]), ["setup"]);
    assert!(never_ran(&[exited(1)]).is_empty());
    assert_eq!(never_ran(&[exited(0), exited(0), exited(0), exited(0)]), ["b"]);
}

#[test]
fn an_ephemeral_container_keeps_its_index_when_another_is_put_before_it() {
    let with = |list| Case::new(&format!("containers: [{{name: a}}], ephemeralContainers: [{list}]"), &[]).pod;
    let later = with("{name: new}, {name: old}").in_order_of(&with("{name: old}"));
    assert_eq!(later.containers.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["a", "old", "new"]);
}
