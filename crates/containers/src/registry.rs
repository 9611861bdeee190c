//! The node's pods, for whatever only reads them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use crate::pod::WholePod;
use crate::pod_state::PodState;

/// Follows one pod. Both channels close once the pod has been removed.
#[derive(Clone)]
pub struct PodView {
    pub pod: watch::Receiver<Arc<WholePod>>,
    pub state: watch::Receiver<PodState>,
}

#[derive(Default)]
pub struct Registry(Mutex<Vec<PodView>>);

impl Registry {
    pub fn add(&self, pod: PodView) {
        self.present().push(pod);
    }

    /// Pods that are waiting, were rejected or have finished are among them.
    pub fn all(&self) -> Vec<PodView> {
        self.present().clone()
    }

    /// The newest of that name.
    pub fn find(&self, namespace: &str, name: &str) -> Option<PodView> {
        let is_named = |view: &&PodView| {
            let pod = view.pod.borrow();
            pod.metadata().namespace == namespace && pod.metadata().name == name
        };
        self.present().iter().rfind(is_named).cloned()
    }

    fn present(&self) -> MutexGuard<'_, Vec<PodView>> {
        let mut pods = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pods.retain(|view| view.state.has_changed().is_ok());
        pods
    }
}
