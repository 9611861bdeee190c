//! Making and removing the pod's cgroup.

use nodeling_model::event::Event;

use super::PodWorker;
use crate::retry::Retry;

impl PodWorker {
    /// Goes on until it has succeeded, or the pod is to stop. It holds the turn, so that no removal can overtake it.
    pub(super) async fn create_cgroup(&self) {
        let mut retry = Retry::default();
        while let Some(turn) = self.stopping.run_until_cancelled(self.turn.lock()).await {
            let pod = self.pod();
            let Err(error) = self.shared.cgroups.create_pod(&pod.trimmed).await else { return };
            let message = format!("unable to ensure pod container exists: {error}");
            self.record(Event::warning(pod.involved_object(), "FailedCreatePodContainer", message));
            drop(turn);
            self.stopping.run_until_cancelled(retry.pause()).await;
        }
    }

    pub(super) async fn remove_cgroup(&self) {
        let mut retry = Retry::default();
        while let Err(error) = self.shared.cgroups.remove_pod(&self.uid()).await {
            // A process with much memory takes a while to end, which is no failure.
            if !retry.pause_unless_spent().await {
                self.failed_to_kill(&error);
                retry.pause().await;
            }
        }
    }
}
