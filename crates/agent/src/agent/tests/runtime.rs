//! A runtime that works as a real one does: actions only queue up, and it wakes the agent when something happens.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nodeling_model::lifecycle::{ObservedContainer, ObservedPod, PodAction, PodSummary, SandboxState};
use nodeling_model::moment::Moment;
use nodeling_model::pod::Pod;
use nodeling_model::signal::Usage;

use crate::pods::{Ownership, PodRuntime, SyncContext};

/// The state of a pod with one container.
pub type PodView = (SandboxState, [ObservedContainer; 1]);

#[derive(Default)]
pub struct Worker {
    pub actions: Vec<PodAction>,
    pub removed: usize,
    pub usage: Usage,
    news: Option<PodView>,
    changed: bool,
    waker: Option<Waker>,
}

/// For one pod at a time.
#[derive(Clone, Default)]
pub struct QueueingRuntime(pub Rc<RefCell<Worker>>);

impl QueueingRuntime {
    pub fn report(&self, sandbox: SandboxState, container: ObservedContainer) {
        let mut worker = self.0.borrow_mut();
        (worker.news, worker.changed) = (Some((sandbox, [container])), true);
        worker.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn last_action(&self) -> Option<PodAction> {
        self.0.borrow().actions.last().copied()
    }
}

impl PodRuntime for QueueingRuntime {
    type Spec = Pod;
    type Handle = PodView;

    fn usage_is_simulated(&self) -> bool {
        false
    }

    fn add(&mut self, _: &Pod, _: &PodSummary, _: Moment) -> PodView {
        (SandboxState::NotCreated, Default::default())
    }

    fn update(&mut self, _: &mut PodView, _: &Pod) {}

    fn remove(&mut self, _: PodView) {
        self.0.borrow_mut().removed += 1;
    }

    fn ownership(&self, _: &PodView) -> Ownership {
        Ownership::NotStarted
    }

    fn refresh(&mut self, handle: &mut PodView, _: &PodSummary, _: &mut SyncContext<'_>) -> bool {
        self.0.borrow_mut().news.take().map(|news| *handle = news).is_some()
    }

    fn apply(&mut self, _: &mut PodView, _: &PodSummary, action: PodAction, _: &mut SyncContext<'_>) -> bool {
        self.0.borrow_mut().actions.push(action);
        false
    }

    fn observe<'a>(&self, handle: &'a PodView) -> ObservedPod<'a> {
        ObservedPod { sandbox: handle.0, ips: &[], containers: &handle.1 }
    }

    fn container_id(&self, _: &PodView, _: &PodSummary, _: usize) -> Option<String> {
        None
    }

    fn usage(&self, _: &PodView, _: &PodSummary) -> Option<Usage> {
        Some(self.0.borrow().usage)
    }

    fn next_deadline(&self, _: &PodView, _: &PodSummary) -> Option<Duration> {
        None
    }

    fn poll_changed(&mut self, task: &mut Context<'_>) -> Poll<()> {
        let mut worker = self.0.borrow_mut();
        worker.waker = Some(task.waker().clone());
        if std::mem::take(&mut worker.changed) { Poll::Ready(()) } else { Poll::Pending }
    }
}
