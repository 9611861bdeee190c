//! What the containers' thread has to tell the agent: Events, and that a pod has changed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use nodeling_model::event::Event;

#[derive(Clone, Default)]
pub struct Recorder(Arc<Outbox>);

#[derive(Default)]
struct Outbox {
    events: Mutex<Vec<Event>>,
    changed: AtomicBool,
    agent: AtomicWaker,
}

impl Recorder {
    pub fn record(&self, event: Event) {
        self.0.events.lock().unwrap_or_else(PoisonError::into_inner).push(event);
        self.wake_agent();
    }

    pub fn wake_agent(&self) {
        self.0.changed.store(true, Ordering::Release);
        self.0.agent.wake();
    }

    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.events.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn poll_changed(&self, context: &mut Context<'_>) -> Poll<()> {
        self.0.agent.register(context.waker());
        if self.0.changed.swap(false, Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }
}
