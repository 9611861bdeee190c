//! A pod's devices, from its admission to its end.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::task::Poll;

use futures_util::future::BoxFuture;
use nodeling_model::lifecycle::SandboxState;

use super::PodWorker;
use crate::devices::{Claimant, RunOptions};
use crate::pod::WholePod;

/// `None` until devices have been asked for.
pub type Admission = Option<Poll<Result<Vec<String>, String>>>;

impl PodWorker {
    /// The first call begins the work, which wakes the agent at its end.
    pub fn allocate_devices(self: &Arc<Self>) -> Poll<Result<Vec<String>, String>> {
        let mut admission = self.device_admission();
        let admission = admission.get_or_insert_with(|| {
            let (worker, pod) = (self.clone(), self.pod());
            if !self.shared.devices.concerns(&pod) {
                return Poll::Ready(Ok(Vec::new()));
            }
            self.spawn(async move {
                let allocation = worker.shared.devices.admit(worker.claimant(&pod));
                if let Some(outcome) = worker.stopping.run_until_cancelled(allocation).await {
                    *worker.device_admission() = Some(Poll::Ready(outcome));
                    worker.dependencies().recorder.wake_agent();
                }
            });
            Poll::Pending
        });
        admission.clone()
    }

    pub(super) fn prepare_devices<'a>(
        &'a self,
        pod: &'a WholePod,
        index: usize,
    ) -> BoxFuture<'a, Result<RunOptions, String>> {
        Box::pin(self.shared.devices.prepare(self.claimant(pod), index))
    }

    /// The pod will never start.
    pub fn abandon(&self) {
        if !self.state.borrow().is_abandoned {
            self.state.send_modify(|state| state.is_abandoned = true);
            self.stopping.cancel();
            self.shared.devices.release(&self.uid());
        }
    }

    /// The pod is gone from its source. If it has begun, its devices are free only once it has stopped.
    pub fn give_up_devices(&self) {
        if self.state.borrow().sandbox_state == SandboxState::NotCreated {
            self.abandon();
        } else {
            self.shared.devices.expect_release(&self.uid());
        }
    }

    fn claimant<'a>(&'a self, pod: &'a WholePod) -> Claimant<'a> {
        Claimant { pod, recorder: &self.dependencies().recorder, stopping: &self.stopping }
    }

    fn device_admission(&self) -> MutexGuard<'_, Admission> {
        self.device_admission.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
