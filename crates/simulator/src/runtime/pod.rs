//! One simulated pod: when each of its containers starts, turns ready and exits.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use nodeling_agent::pods::{Ownership, SyncContext};
use nodeling_model::Invalid;
use nodeling_model::digest::hash;
use nodeling_model::event::Event;
use nodeling_model::lifecycle::{
    ContainerRef, ContainerState, ContainerType, Defect, ObservedContainer, PodSummary, SandboxState, Termination,
};
use nodeling_model::moment::{Moment, SteadyTime};
use nodeling_model::pod::{Pod, RestartPolicy};

use super::annotations::Behaviour;
use super::hold::Hold;
use super::references::Check;
use super::size::PodSize;

const TIME_TO_RUN_OUT_OF_MEMORY: Duration = Duration::from_secs(1);
const KILLED: i32 = 128 + 9;
const TERMINATED: i32 = 128 + 15;

static PLAIN: LazyLock<Behaviour> = LazyLock::new(Behaviour::default);

pub struct SimulatedPod {
    /// `None` for most pods, which say nothing of their own.
    pub(super) behaviour: Option<Box<Behaviour>>,
    /// What is wrong with its annotations, and whether an Event has said so.
    pub(super) annotation_errors: Box<[Invalid]>,
    pub(super) errors_reported: bool,
    pub(super) ownership: Ownership,
    pub(super) started: Timestamp,
    pub(super) sandbox: SandboxState,
    /// When the sandbox's creation began. It takes the start delay.
    pub(super) sandbox_since: SteadyTime,
    /// A hash of what Events have said keeps the sandbox from being made.
    pub(super) reported_obstacle: u64,
    /// They stay in the status after the sandbox has stopped, as under a kubelet.
    pub(super) ips: Box<[IpAddr]>,
    pub(super) containers: Box<[ObservedContainer]>,
    /// One for each of `containers`.
    pub(super) runs: Box<[Run]>,
    pub(super) size: PodSize,
    pub(super) references: Option<Arc<Check>>,
    /// Its spec has changed since it was created.
    pub(super) was_edited: bool,
    /// What its containers use now, and when a schedule next changes anything.
    pub(super) memory: u64,
    pub(super) next_step: Option<Duration>,
}

/// What the simulation knows of a container beyond its observed state.
#[derive(Default)]
pub(super) struct Run {
    /// A hash of the image that it last ran or tried to pull.
    image: u64,
    stop_requested: Option<Duration>,
    out_of_memory: bool,
    pub hold: Option<Box<Hold>>,
}

impl Run {
    pub fn of(container: &ContainerRef) -> Self {
        Self { image: hash(&container.image), ..Self::default() }
    }
}

pub(super) fn about(container: &ContainerRef, event: Event) -> Event {
    Event { field_path: Some(container.field_path()), ..event }
}

impl SimulatedPod {
    pub(super) fn behaviour(&self) -> &Behaviour {
        self.behaviour.as_deref().unwrap_or(&PLAIN)
    }

    pub(super) fn read_annotations(&mut self, spec: &Pod) {
        let (behaviour, errors) = Behaviour::of(spec);
        self.behaviour = (behaviour != *PLAIN).then(|| behaviour.into());
        if *errors != *self.annotation_errors {
            (self.annotation_errors, self.errors_reported) = (errors.into(), false);
        }
        if !self.behaviour().check_references {
            self.references = None;
        }
        self.started = spec.status.start_time.unwrap_or(self.started);
        self.was_edited = spec.metadata.generation > 1;
    }

    /// The addresses that no other pod may be given.
    pub(super) fn held_addresses(&self) -> &[IpAddr] {
        if self.sandbox == SandboxState::Stopped { &[] } else { &self.ips }
    }

    fn sandbox_ready_at(&self) -> Option<Duration> {
        (self.sandbox == SandboxState::Creating).then(|| self.sandbox_since.plus(self.behaviour().start_delay))
    }

    /// When a running container will exit, and with what code.
    fn next_exit(&self, pod: &PodSummary, index: usize) -> Option<(Duration, i32)> {
        let (spec, container, run) = (&pod.containers[index], &self.containers[index], &self.runs[index]);
        let ContainerState::Running { kill_at, .. } = container.state else { return None };
        let exit = self.behaviour().exit(spec);
        match kill_at {
            Some(kill_at) => {
                let stopped_at = run.stop_requested?.saturating_add(self.behaviour().stop_delay(spec));
                // A server that is asked to stop has done nothing wrong. Work that is cut short must not count as done.
                let is_server = exit.is_none()
                    && (spec.kind != ContainerType::Regular || pod.restart_policy == RestartPolicy::Always);
                let exit_code = if is_server { 0 } else { TERMINATED };
                Some(if stopped_at > kill_at { (kill_at, KILLED) } else { (stopped_at, exit_code) })
            }
            None if run.out_of_memory => Some((container.since.plus(TIME_TO_RUN_OUT_OF_MEMORY), KILLED)),
            None => exit.map(|(run_time, exit_code)| (container.since.plus(run_time), exit_code.into())),
        }
    }

    pub(super) fn next_deadline(&self, pod: &PodSummary) -> Option<Duration> {
        let exits = (0..self.containers.len()).filter_map(|index| self.next_exit(pod, index)).map(|(at, _)| at);
        let holds =
            self.runs.iter().filter(|_| self.sandbox == SandboxState::Ready).filter_map(|run| run.hold.as_ref()?.until);
        exits.chain(holds).chain(self.sandbox_ready_at()).chain(self.next_step).min()
    }

    /// Catches up with the time and the spec. True if anything changed.
    pub(super) fn advance(&mut self, pod: &PodSummary, context: &mut SyncContext<'_>) -> bool {
        let mut changed = false;
        if self.sandbox_ready_at().is_some_and(|at| at <= context.now.steady) {
            (self.sandbox, changed) = (SandboxState::Ready, true);
        }
        (self.memory, self.next_step) = (0, None);
        for index in 0..self.containers.len() {
            changed |= self.follow_image(pod, index);
            changed |= self.sandbox == SandboxState::Ready && self.try_start(pod, index, context);
            changed |= self.follow_schedules(pod, index, context);
            changed |= self.exit_if_due(pod, index, context.now);
        }
        changed
    }

    fn follow_image(&mut self, pod: &PodSummary, index: usize) -> bool {
        let (container, run, image) =
            (&mut self.containers[index], &mut self.runs[index], hash(&pod.containers[index].image));
        if std::mem::replace(&mut run.image, image) == image {
            return false;
        }
        run.hold.iter_mut().for_each(|hold| hold.forget_failures());
        if container.is_running() {
            container.defect = Some(Defect::DefinitionChanged);
        } else {
            // The back-off was the old image's.
            container.crash_count = 0;
        }
        true
    }

    fn follow_schedules(&mut self, pod: &PodSummary, index: usize, context: &mut SyncContext<'_>) -> bool {
        let (spec, now) = (&pod.containers[index], context.now);
        let activity = self.behaviour().activity(&pod.containers, index, self.started, now.wall);
        let ContainerState::Running { ready, .. } = &mut self.containers[index].state else { return false };
        self.runs[index].out_of_memory = activity.out_of_memory;
        // The kernel kills a container at its limit, so the node never feels the excess.
        self.memory = self.memory.saturating_add(if activity.out_of_memory { 0 } else { activity.memory });
        let next_step = activity.lasts.map(|lasts| now.steady.saturating_add(lasts));
        self.next_step = self.next_step.into_iter().chain(next_step).min();
        let changed = std::mem::replace(ready, activity.ready) != activity.ready;
        if changed && !activity.ready {
            let message = "Readiness probe failed: simulated by nodeling/ready";
            context.events.push(about(spec, Event::warning(pod.involved_object(), "Unhealthy", message)));
        }
        changed
    }

    fn exit_if_due(&mut self, pod: &PodSummary, index: usize, now: Moment) -> bool {
        let Some((_, exit_code)) = self.next_exit(pod, index).filter(|(at, _)| *at <= now.steady) else { return false };
        let container = &mut self.containers[index];
        let ContainerState::Running { started_at, kill_at, .. } = container.state else { return false };
        let oom_killed = self.runs[index].out_of_memory && kill_at.is_none();
        let exit = Termination { started_at, finished_at: now.wall_seconds(), exit_code, oom_killed };
        (container.state, container.since) = (ContainerState::Exited(exit), SteadyTime::of(now));
        true
    }

    /// Starts a container that has a hold, unless something is in its way. True if anything changed.
    pub(super) fn try_start(&mut self, pod: &PodSummary, index: usize, context: &mut SyncContext<'_>) -> bool {
        let Some(mut hold) = self.runs[index].hold.take() else { return false };
        let (spec, now) = (&pod.containers[index], context.now);
        let missing =
            self.references.as_ref().and_then(|check| check.missing().as_ref()?.containers.get(&*spec.name).cloned());
        let obstacle: Option<Vec<Event>> = match missing {
            _ if self.behaviour().fails_to_pull(spec) => {
                Some(hold.fail_pull(pod, spec, now.steady).into_iter().flatten().collect())
            }
            Some(why) => Some(hold.fail_config(pod, &why).into_iter().collect()),
            None => None,
        };
        let container = &mut self.containers[index];
        if let ContainerState::Exited(exit) = container.state {
            container.last_termination = Some(exit);
        }
        if let Some(events) = obstacle {
            container.state = ContainerState::Waiting { reason: hold.reason };
            self.runs[index].hold = Some(hold);
            let changed = !events.is_empty();
            context.events.extend(events.into_iter().map(|event| about(spec, event)));
            return changed;
        }
        *container = ObservedContainer {
            state: ContainerState::Running {
                started_at: now.wall_seconds(),
                started: true,
                ready: true,
                kill_at: None,
            },
            since: SteadyTime::of(now),
            restart_count: hold.restart_count,
            crash_count: hold.crash_count,
            last_termination: container.last_termination,
            ..ObservedContainer::default()
        };
        self.runs[index] = Run::of(spec);
        let started = Event::normal(pod.involved_object(), "Started", format!("Started container {}", spec.name));
        context.events.push(about(spec, started).routine());
        true
    }

    /// True the first time that the container is asked.
    pub(super) fn stop_container(&mut self, index: usize, deadline: Duration, now: Moment) -> bool {
        self.runs[index].stop_requested.get_or_insert(now.steady);
        match &mut self.containers[index].state {
            ContainerState::Running { kill_at, .. } => kill_at.replace(deadline).is_none(),
            _ => false,
        }
    }
}
