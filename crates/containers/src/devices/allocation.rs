//! Getting devices for a pod when it is admitted, and making them ready when a container starts.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use nodeling_model::event::Event;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::ledger::{Grant, Plan, demands};
use super::manager::DeviceManager;
use super::plugin::Client;
use super::run_options::RunOptions;
use crate::pod::WholePod;
use crate::recorder::Recorder;

/// A longer wait gets an Event.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Claimant<'a> {
    pub pod: &'a WholePod,
    pub recorder: &'a Recorder,
    /// Cancelled before the pod's devices are released.
    pub stopping: &'a CancellationToken,
}

impl Claimant<'_> {
    async fn wait_for<T>(self, what: &str, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(done) = timeout(PATIENCE, &mut work).await {
            return done;
        }
        let message = format!("Waiting for {what}");
        self.recorder.record(Event::warning(self.pod.involved_object(), "WaitingForDevices", message));
        work.await
    }
}

/// The resource, the container's index and the amount of each of a pod's limits on extended resources.
fn all_demands(pod: &WholePod) -> Vec<(&str, usize, usize)> {
    let of_container = |index| demands(pod, index).into_iter().map(move |(resource, needed)| (resource, index, needed));
    (0..pod.containers().count()).flat_map(of_container).collect()
}

impl DeviceManager {
    /// Whether [`Self::admit`] has anything to do.
    pub fn concerns(&self, pod: &WholePod) -> bool {
        all_demands(pod)
            .into_iter()
            .any(|(resource, index, needed)| self.ledger().plan(pod, index, resource, needed) != Plan::NoPlugin)
    }

    /// Returns the resources that plugins have supplied, or the message with which the pod is rejected.
    pub async fn admit(self: &Arc<Self>, claimant: Claimant<'_>) -> Result<Vec<String>, String> {
        let mut supplied = Vec::new();
        for (resource, ..) in all_demands(claimant.pod) {
            if supplied.iter().any(|done| done == resource) {
                continue;
            }
            let mut containers = all_demands(claimant.pod);
            containers.retain(|(other, ..)| *other == resource);
            match self.allocate(claimant, resource, &containers).await {
                Ok(has_plugin) => supplied.extend(has_plugin.then(|| resource.to_owned())),
                Err(error) => {
                    // At once, for the pod whose turn is next.
                    self.release(&claimant.pod.metadata().uid);
                    return Err(format!("Allocate failed due to {error}, which is unexpected"));
                }
            }
        }
        Ok(supplied)
    }

    /// Comes before each run of a container. One that has no devices yet, as after a damaged checkpoint, gets them here.
    pub async fn prepare(self: &Arc<Self>, claimant: Claimant<'_>, index: usize) -> Result<RunOptions, String> {
        let (uid, container) = (&claimant.pod.metadata().uid, &claimant.pod.container(index).name);
        let mut options = RunOptions::default();
        if !demands(claimant.pod, index).is_empty() {
            // Its last run has ended.
            self.ledger
                .send_modify(|ledger| ledger.unrecorded.retain(|it| it.uid != *uid || it.container != *container));
        }
        for (resource, needed) in demands(claimant.pod, index) {
            self.allocate(claimant, resource, &[(resource, index, needed)]).await?;
            let Some(grant) = self.ledger().grant(uid, container, resource).cloned() else { continue };
            self.save().await;
            self.client(resource)?.pre_start(grant.ids()).await?;
            options.add(&grant.response).map_err(|error| format!("cannot read how to reach {resource}: {error}"))?;
        }
        Ok(options)
    }

    /// Meets some of [`all_demands`], which are for one resource. False if no plugin has that.
    async fn allocate(
        self: &Arc<Self>,
        claimant: Claimant<'_>,
        resource: &str,
        containers: &[(&str, usize, usize)],
    ) -> Result<bool, String> {
        let (pod, mut changes, mut turn, mut next) = (claimant.pod, self.ledger.subscribe(), None, 0);
        let answer = format!("the device plugin for {resource} to answer");
        while let Some(&(_, index, needed)) = containers.get(next) {
            let (uid, container) = (&pod.metadata().uid, &pod.container(index).name);
            let plan = changes.borrow_and_update().plan(pod, index, resource, needed);
            match plan {
                Plan::NoPlugin => return Ok(false),
                Plan::Refuse(message) => return Err(message),
                Plan::Granted => {
                    self.ledger.send_modify(|ledger| {
                        let own = ledger.grants.iter_mut().filter(|grant| grant.is_for(uid, container, resource));
                        own.for_each(|grant| grant.is_unconfirmed = false);
                    });
                    next += 1;
                }
                Plan::Wait(ref what) => {
                    turn = None;
                    let other_plan = async {
                        let _ = changes.wait_for(|ledger| ledger.plan(pod, index, resource, needed) != plan).await;
                    };
                    claimant.wait_for(what, other_plan).await;
                }
                Plan::Allocate(_) if turn.is_none() => {
                    let queue = self.endpoints().entry(resource.to_owned()).or_default().turn.clone();
                    turn = Some(claimant.wait_for(&answer, queue.lock_owned()).await);
                }
                Plan::Allocate(choice) => {
                    let (ids, response) = claimant.wait_for(&answer, self.client(resource)?.allocate(choice)).await?;
                    self.change(Box::new(|ledger| {
                        let devices = ledger.by_numa_node(resource, &ids);
                        let (uid, container, resource) = (uid.clone(), container.clone(), resource.to_owned());
                        // Under the ledger's lock, so that a release cannot be missed.
                        if !claimant.stopping.is_cancelled() {
                            ledger.grants.push(Grant {
                                uid,
                                container,
                                resource,
                                devices,
                                response,
                                ..Grant::default()
                            });
                        }
                    }));
                    next += 1;
                }
            }
        }
        Ok(true)
    }

    fn client(&self, resource: &str) -> Result<Client, String> {
        let client = self.endpoints().get(resource).and_then(|endpoint| endpoint.client.clone());
        client.ok_or_else(|| format!("unknown Device Plugin {resource}"))
    }
}
