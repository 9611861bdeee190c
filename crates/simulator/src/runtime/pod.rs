//! One simulated pod: when each of its containers starts and exits.

use std::net::IpAddr;
use std::time::Duration;

use nodeling_agent::pods::Ownership;
use nodeling_model::Invalid;
use nodeling_model::lifecycle::{
    ContainerState, ContainerType, ObservedContainer, PodSummary, SandboxState, Termination,
};
use nodeling_model::moment::{Moment, SteadyTime};
use nodeling_model::pod::RestartPolicy;

use super::annotations::Behaviour;

const TIME_TO_RUN_OUT_OF_MEMORY: Duration = Duration::from_secs(1);
const KILLED: i32 = 128 + 9;
const TERMINATED: i32 = 128 + 15;

pub struct SimulatedPod {
    pub(super) behaviour: Behaviour,
    /// What is wrong with its annotations, and whether an Event has said so.
    pub(super) annotation_errors: Box<[Invalid]>,
    pub(super) errors_reported: bool,
    pub(super) ownership: Ownership,
    pub(super) sandbox: SandboxState,
    /// When the sandbox's creation began. It takes the start delay.
    pub(super) sandbox_since: SteadyTime,
    /// An Event has said that no address is free.
    pub(super) lacks_address: bool,
    /// They stay in the status after the sandbox has stopped, as under a kubelet.
    pub(super) ips: Box<[IpAddr]>,
    pub(super) containers: Box<[ObservedContainer]>,
    /// When its regular containers were first asked to stop.
    pub(super) stop_requested: Option<Duration>,
}

impl SimulatedPod {
    /// The addresses that no other pod may be given.
    pub(super) fn held_addresses(&self) -> &[IpAddr] {
        if self.sandbox == SandboxState::Stopped { &[] } else { &self.ips }
    }

    fn sandbox_ready_at(&self) -> Option<Duration> {
        (self.sandbox == SandboxState::Creating).then(|| self.sandbox_since.plus(self.behaviour.start_delay))
    }

    /// When a running container will exit, and with what code. The annotations govern only regular containers.
    fn next_exit(&self, pod: &PodSummary, index: usize) -> Option<(Duration, i32)> {
        let (container, behaviour) = (&self.containers[index], &self.behaviour);
        let ContainerState::Running { kill_at, .. } = container.state else { return None };
        match (pod.containers[index].kind, kill_at) {
            (ContainerType::Init, _) | (ContainerType::Sidecar | ContainerType::Ephemeral, Some(_)) => {
                Some((Duration::ZERO, 0))
            }
            (ContainerType::Sidecar | ContainerType::Ephemeral, None) => None,
            (ContainerType::Regular, Some(kill_at)) => {
                let stopped_at = self.stop_requested?.saturating_add(behaviour.stop_delay);
                // A server that is asked to stop has done nothing wrong. Work that is cut short must not count as done.
                let is_server = behaviour.run_time.is_none() && pod.restart_policy == RestartPolicy::Always;
                let exit_code = if is_server { 0 } else { TERMINATED };
                Some(if stopped_at > kill_at { (kill_at, KILLED) } else { (stopped_at, exit_code) })
            }
            (ContainerType::Regular, None) if behaviour.out_of_memory => {
                Some((container.since.plus(TIME_TO_RUN_OUT_OF_MEMORY), KILLED))
            }
            (ContainerType::Regular, None) => {
                Some((container.since.plus(behaviour.run_time?), behaviour.exit_code.into()))
            }
        }
    }

    pub(super) fn next_deadline(&self, pod: &PodSummary) -> Option<Duration> {
        let exits = (0..self.containers.len()).filter_map(|index| self.next_exit(pod, index));
        exits.map(|(at, _)| at).chain(self.sandbox_ready_at()).min()
    }

    /// Catches up with the time. True if anything changed.
    pub(super) fn advance(&mut self, pod: &PodSummary, now: Moment) -> bool {
        let mut changed = false;
        if self.sandbox_ready_at().is_some_and(|at| at <= now.steady) {
            (self.sandbox, changed) = (SandboxState::Ready, true);
        }
        for index in 0..self.containers.len() {
            if let Some((at, exit_code)) = self.next_exit(pod, index)
                && at <= now.steady
                && let ContainerState::Running { started_at, kill_at, .. } = self.containers[index].state
            {
                let oom_killed = self.behaviour.out_of_memory && exit_code == KILLED && kill_at.is_none();
                let exit = Termination { started_at, finished_at: now.wall_seconds(), exit_code, oom_killed };
                let container = &mut self.containers[index];
                (container.state, container.since, changed) = (ContainerState::Exited(exit), SteadyTime::of(now), true);
            }
        }
        changed
    }

    pub(super) fn start_container(&mut self, index: usize, restart_count: u32, crash_count: u32, now: Moment) {
        let container = &mut self.containers[index];
        *container = ObservedContainer {
            state: ContainerState::Running {
                started_at: now.wall_seconds(),
                started: true,
                ready: true,
                kill_at: None,
            },
            since: SteadyTime::of(now),
            restart_count,
            crash_count,
            last_termination: if let ContainerState::Exited(exit) = container.state { Some(exit) } else { None },
            ..ObservedContainer::default()
        };
    }

    /// True the first time that the container is asked.
    pub(super) fn stop_container(&mut self, index: usize, deadline: Duration, now: Moment) -> bool {
        self.stop_requested.get_or_insert(now.steady);
        match &mut self.containers[index].state {
            ContainerState::Running { kill_at, .. } => kill_at.replace(deadline).is_none(),
            _ => false,
        }
    }
}
