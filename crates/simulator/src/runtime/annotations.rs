//! The annotations that say what a simulated pod does.

use std::time::Duration;

use jiff::Timestamp;
use nodeling_model::lifecycle::{ContainerRef, ContainerType};
use nodeling_model::pod::{ANNOTATION_PREFIX, HELM_HOOK_ANNOTATION, Pod, RestartPolicy};
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::MEMORY;
use nodeling_model::signal::Usage;
use nodeling_model::text::{quoted, suggest};
use nodeling_model::{Invalid, duration};

use super::schedule::Schedule;

/// With a dot and a container's name after it, each of these is for that container alone.
pub const CONTAINER_KEYS: [&str; 7] =
    ["run-time", "exit-code", "stop-delay", "pull-error", "ready", "cpu-usage", "memory-usage"];
pub const POD_KEYS: [&str; 8] = [
    "start-delay",
    "init-exit-code",
    "storage-usage",
    "inode-usage",
    "pid-usage",
    "check-references",
    "skip-admission",
    SCHEDULE_START,
];
pub const SCHEDULE_START: &str = "schedule-start";
/// For a container that is meant to exit and does not say when.
const DEFAULT_RUN_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Behaviour {
    pub start_delay: Duration,
    /// Without memory, which is the containers'.
    pub usage: Usage,
    pub check_references: bool,
    pub skip_admission: bool,
    schedule_start: Option<Timestamp>,
    init_exit_code: Option<u8>,
    /// It is a Job's or a Helm hook, so its containers are meant to exit.
    completes: bool,
    regular: ContainerBehaviour,
    named: Vec<(Box<str>, ContainerBehaviour)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct ContainerBehaviour {
    /// The inner `None` is for ever.
    run_time: Option<Option<Duration>>,
    exit_code: Option<u8>,
    stop_delay: Option<Duration>,
    pull_error: Option<bool>,
    ready: Option<Schedule>,
    millicores: Option<Schedule>,
    memory: Option<Schedule>,
    /// What `memory` must stay within.
    memory_limit: Option<u64>,
}

/// What a running container does at one time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    pub ready: bool,
    pub millicores: u64,
    pub memory: u64,
    pub out_of_memory: bool,
    /// How long until its readiness or its memory changes.
    pub lasts: Option<Duration>,
}

impl Behaviour {
    /// An annotation that cannot be read is left out, and named in the second result.
    pub fn of(pod: &Pod) -> (Self, Vec<Invalid>) {
        let (annotations, spec) = (&pod.metadata.annotations, &pod.spec);
        let is_hook = annotations.contains_key(HELM_HOOK_ANNOTATION) && spec.restart_policy != RestartPolicy::Always;
        let mut behaviour = Self { completes: is_hook || pod.is_owned_by("Job"), ..Self::default() };
        let containers = || spec.all_containers().chain(&spec.ephemeral_containers);
        let mut errors = Vec::new();
        for (key, value) in annotations {
            let Some(name) = key.strip_prefix(ANNOTATION_PREFIX) else { continue };
            let outcome = match name.split_once('.') {
                Some((_, container)) if containers().all(|it| it.name != container) => {
                    let names: Vec<&str> = containers().map(|it| it.name.as_str()).collect();
                    Err(Invalid(format!("the pod has no such container; {}", suggest(container, &names))))
                }
                Some((name, container)) => behaviour.named_mut(container).set(name, value.trim(), &[]),
                None => behaviour.set(name, value.trim()),
            };
            errors.extend(outcome.err().map(|error| Invalid(format!("The annotation {key} is ignored: {error}"))));
        }
        if behaviour.regular.memory.is_some() {
            behaviour.regular.memory_limit = spec.limit(MEMORY).map(Quantity::whole);
        }
        for (name, own) in &mut behaviour.named {
            let limit = containers().find(|it| *it.name == **name).and_then(|it| it.resources.limits.get(MEMORY));
            own.memory_limit = limit.map(|limit| limit.whole()).filter(|limit| *limit > 0);
        }
        (behaviour, errors)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        match name {
            "start-delay" => self.start_delay = duration::parse(value)?,
            "init-exit-code" => self.init_exit_code = Some(exit_code(value)?),
            "storage-usage" => self.usage.storage = amount(value)?.whole(),
            "inode-usage" => self.usage.inodes = amount(value)?.whole(),
            "pid-usage" => self.usage.pids = amount(value)?.whole(),
            "check-references" => self.check_references = truth(value)?,
            "skip-admission" => self.skip_admission = truth(value)?,
            SCHEDULE_START => {
                let fix =
                    |_| Invalid(format!("{} is not a time; write one such as 2027-01-31T12:00:00Z", quoted(value)));
                self.schedule_start = Some(value.parse().map_err(fix)?);
            }
            _ => return self.regular.set(name, value, &POD_KEYS),
        }
        Ok(())
    }

    fn named_mut(&mut self, container: &str) -> &mut ContainerBehaviour {
        let index = self.named.iter().position(|(name, _)| **name == *container).unwrap_or(self.named.len());
        if index == self.named.len() {
            self.named.push((container.into(), ContainerBehaviour::default()));
        }
        &mut self.named[index].1
    }

    /// The container's own settings, and then the pod's if it is a regular one.
    fn layers(&self, container: &ContainerRef) -> impl Iterator<Item = &ContainerBehaviour> {
        let own = self.named.iter().find(|(name, _)| *name == container.name).map(|(_, own)| own);
        own.into_iter().chain((container.kind == ContainerType::Regular).then_some(&self.regular))
    }

    /// How long it runs, and its exit code. `None` for a server, which runs until it is stopped.
    pub fn exit(&self, container: &ContainerRef) -> Option<(Duration, u8)> {
        let of_init = self.init_exit_code.filter(|_| container.kind == ContainerType::Init);
        let code = self.layers(container).find_map(|it| it.exit_code).or(of_init);
        let usual = match container.kind {
            ContainerType::Init if code.unwrap_or(0) == 0 => Some(Duration::ZERO),
            kind => (code.is_some() || (self.completes && kind == ContainerType::Regular)).then_some(DEFAULT_RUN_TIME),
        };
        Some((self.layers(container).find_map(|it| it.run_time).unwrap_or(usual)?, code.unwrap_or(0)))
    }

    pub fn stop_delay(&self, container: &ContainerRef) -> Duration {
        self.layers(container).find_map(|it| it.stop_delay).unwrap_or_default()
    }

    pub fn fails_to_pull(&self, container: &ContainerRef) -> bool {
        self.layers(container).find_map(|it| it.pull_error).unwrap_or(false)
    }

    /// Of the container at `index`, in a pod that started at `started`.
    pub fn activity(&self, containers: &[ContainerRef], index: usize, started: Timestamp, now: Timestamp) -> Activity {
        let elapsed = now.duration_since(self.schedule_start.unwrap_or(started)).try_into().unwrap_or_default();
        let find = |schedule: fn(&ContainerBehaviour) -> &Option<Schedule>| {
            self.layers(&containers[index]).find_map(|layer| Some((schedule(layer).as_ref()?.at(elapsed), layer)))
        };
        // The regular containers share what is stated for the pod, and the first takes what does not divide.
        let share = |((total, _), layer): ((u64, _), &ContainerBehaviour)| {
            if !std::ptr::eq(layer, &self.regular) {
                return total;
            }
            let count =
                |some: &[ContainerRef]| some.iter().filter(|it| it.kind == ContainerType::Regular).count() as u64;
            total / count(containers) + if count(&containers[..index]) == 0 { total % count(containers) } else { 0 }
        };
        let (ready, memory) = (find(|it| &it.ready), find(|it| &it.memory));
        Activity {
            ready: ready.is_none_or(|((ready, _), _)| ready != 0),
            millicores: find(|it| &it.millicores).map_or(0, share),
            memory: memory.map_or(0, share),
            out_of_memory: memory.is_some_and(|((used, _), it)| it.memory_limit.is_some_and(|limit| used > limit)),
            lasts: ready.into_iter().chain(memory).filter_map(|((_, lasts), _)| lasts).min(),
        }
    }
}

impl ContainerBehaviour {
    /// `others` are the further keys that could have been meant.
    fn set(&mut self, name: &str, value: &str, others: &[&str]) -> Result<(), Invalid> {
        match name {
            "run-time" if value == "forever" => self.run_time = Some(None),
            "run-time" => self.run_time = Some(Some(duration::parse(value)?)),
            "exit-code" => self.exit_code = Some(exit_code(value)?),
            "stop-delay" => self.stop_delay = Some(duration::parse(value)?),
            "pull-error" => self.pull_error = Some(truth(value)?),
            "ready" => self.ready = Some(Schedule::parse(value, |word| truth(word).map(u64::from))?),
            "cpu-usage" => self.millicores = Some(Schedule::parse(value, |word| Ok(amount(word)?.whole_millis()))?),
            "memory-usage" => self.memory = Some(Schedule::parse(value, |word| Ok(amount(word)?.whole()))?),
            _ => {
                let what = if others.is_empty() { "container" } else { "pod" };
                let fix = suggest(name, &[&CONTAINER_KEYS, others].concat());
                return Err(Invalid(format!("a {what} has no such setting; {fix}")));
            }
        }
        Ok(())
    }
}

fn amount(text: &str) -> Result<Quantity, Invalid> {
    let amount: Quantity = text.parse()?;
    if amount.is_negative() {
        return Err(Invalid(format!("{} is negative; use zero or more", quoted(text))));
    }
    Ok(amount)
}

fn exit_code(text: &str) -> Result<u8, Invalid> {
    text.parse().map_err(|_| Invalid(format!("{} is not an exit code; use 0 to 255", quoted(text))))
}

fn truth(text: &str) -> Result<bool, Invalid> {
    text.parse().map_err(|_| Invalid(format!("{} is neither true nor false; use one of them", quoted(text))))
}
