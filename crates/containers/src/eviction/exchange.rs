//! What the agent's thread and the work on evictions tell each other. No method blocks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nodeling_agent::pods::{Measurement, Shortage, Statistics};
use nodeling_model::lifecycle::SandboxState;
use nodeling_model::signal::Pressure;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::Notify;

use crate::registry::PodView;

/// An older measurement is taken again.
const FRESH: Duration = Duration::from_secs(1);

pub struct Exchange {
    state: Mutex<State>,
    wake_memory: OwnedFd,
    wake_disk: Notify,
    /// Images and writable layers are not on the root directory's filesystem.
    pub(super) dedicated_imagefs: AtomicBool,
}

#[derive(Default)]
struct State {
    request: Option<Shortage>,
    /// With the steady time at which it was finished.
    response: Option<(Shortage, Duration, Measurement)>,
    /// The evicted pods that have not stopped yet.
    victims: Vec<PodView>,
    running_out: bool,
}

impl Exchange {
    pub fn new() -> io::Result<Self> {
        let wake_memory = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self {
            state: Mutex::default(),
            wake_memory,
            wake_disk: Notify::new(),
            dedicated_imagefs: AtomicBool::new(false),
        })
    }

    pub fn measure(&self, shortage: Shortage, now: Duration) -> Statistics {
        let mut state = self.state();
        if let Some((answered, at, measurement)) = state.response.take()
            && answered == shortage
            && now < at + FRESH
        {
            state.running_out = false;
            return Statistics::Measured(measurement);
        }
        if state.request.replace(shortage) != Some(shortage) {
            if shortage.signal.pressure() == Pressure::Disk { self.wake_disk.notify_one() } else { self.wake_memory() }
        }
        Statistics::Pending
    }

    pub fn add_victim(&self, pod: PodView) {
        let mut state = self.state();
        state.victims.push(pod);
        (state.request, state.response, state.running_out) = (None, None, false);
        self.wake_memory();
    }

    pub fn is_running_out(&self) -> bool {
        self.state().running_out
    }

    pub(super) fn request(&self) -> Option<Shortage> {
        self.state().request
    }

    pub(super) async fn disk_request(&self) -> Shortage {
        loop {
            match self.request() {
                Some(shortage) if shortage.signal.pressure() == Pressure::Disk => return shortage,
                _ => self.wake_disk.notified().await,
            }
        }
    }

    /// Dropped if the agent has asked for something else since, or has evicted a pod.
    pub(super) fn respond(&self, shortage: Shortage, measurement: Measurement, now: Duration) {
        let mut state = self.state();
        if state.request.take_if(|request| *request == shortage).is_some() {
            state.response = Some((shortage, now, measurement));
        }
    }

    pub(super) fn victims(&self) -> Vec<PodView> {
        let mut state = self.state();
        state
            .victims
            .retain(|pod| pod.state.has_changed().is_ok() && pod.state.borrow().sandbox_state != SandboxState::Stopped);
        state.victims.clone()
    }

    /// `victims` is how many were known when that was judged. It does not hold if one has been added since.
    pub(super) fn set_running_out(&self, running_out: bool, victims: usize) {
        let mut state = self.state();
        state.running_out = running_out && state.victims.len() == victims;
    }

    /// Readable when there is work for the memory's thread.
    pub(super) fn memory_waker(&self) -> BorrowedFd<'_> {
        self.wake_memory.as_fd()
    }

    fn wake_memory(&self) {
        let _ = rustix::io::write(&self.wake_memory, &1u64.to_ne_bytes());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use nodeling_model::signal::Signal;

    use super::*;

    #[test]
    fn a_measurement_is_given_once_while_fresh_and_only_for_its_own_shortage() {
        let (exchange, start) = (Exchange::new().unwrap(), Duration::ZERO);
        let disk = Shortage { signal: Signal::NodeFs, threshold: 1, since: start };
        let memory = Shortage { signal: Signal::Memory, ..disk };
        let is_given = |shortage, now| exchange.measure(shortage, now) != Statistics::Pending;

        assert!(!is_given(disk, start) && !is_given(memory, start));
        exchange.respond(disk, Measurement::new(), start);
        assert!(!is_given(memory, start));
        exchange.respond(memory, Measurement::new(), start);
        assert!(!is_given(memory, FRESH));
        exchange.respond(memory, Measurement::new(), FRESH);
        assert!(is_given(memory, FRESH) && !is_given(memory, FRESH));
    }
}
