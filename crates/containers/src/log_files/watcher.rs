//! One inotify instance for all who follow logs. A user may have only 128 of them, and containers count too.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::LogDirectory;
use crate::files::mount_point::descriptor_path;

/// The instance is made at the first use, and served by the tokio runtime of that caller.
#[derive(Clone, Default)]
pub struct Watcher(Arc<Mutex<Weak<Instance>>>);

struct Instance {
    /// tokio's only safe way to wait on a descriptor is as a pipe.
    events: pipe::Receiver,
    /// By watch descriptor.
    waiting: Mutex<HashMap<i32, watch::Sender<()>>>,
}

impl Watcher {
    /// The channel closes at the directory's next change. The watch ends with that, so a log costs nothing while no
    /// one waits for it.
    pub fn next_change(&self, directory: &LogDirectory) -> io::Result<watch::Receiver<()>> {
        let instance = self.instance()?;
        // Held first, so that the event cannot be handled before its entry exists.
        let mut waiting = instance.waiting();
        let changes = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONESHOT;
        let descriptor = inotify::add_watch(&instance.events, descriptor_path(directory), changes)?;
        Ok(waiting.entry(descriptor).or_default().subscribe())
    }

    fn instance(&self) -> io::Result<Arc<Instance>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(instance) = known.upgrade() {
            return Ok(instance);
        }
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let events = pipe::Receiver::from_owned_fd_unchecked(descriptor)?;
        let instance = Arc::new(Instance { events, waiting: Mutex::default() });
        *known = Arc::downgrade(&instance);
        tokio::spawn(instance.clone().serve());
        Ok(instance)
    }
}

impl Instance {
    fn waiting(&self) -> MutexGuard<'_, HashMap<i32, watch::Sender<()>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(self: Arc<Self>) {
        while self.events.readable().await.is_ok() {
            if self.events.try_io(|| self.wake()).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Handles one buffer of events.
    fn wake(&self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let mut events = inotify::Reader::new(&self.events, &mut buffer);
        loop {
            let event = events.next()?;
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.waiting().clear();
            }
            self.waiting().remove(&event.wd());
            if events.is_buffer_empty() {
                return Ok(());
            }
        }
    }
}
