//! One watch for each object that pods name, which they share.
//!
//! A pod can start within milliseconds of its arrival, and so before a watch has brought an edit that was made just before
//! it. Each new subscription therefore has the object read afresh. If that read fails, the last copy serves.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use nodeling_agent::apiserver::{ApiError, Backoff, Selector, ThrottledErrorLog, WatchEvent};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::connections::Connections;
use super::content::{Content, Key, Object, Snapshot};

const READ_WAIT: Duration = Duration::from_secs(2);
/// A node's right to an object arrives a moment after the pod that names it. For this long a 403 is no fault.
const RIGHT_ARRIVES_WITHIN: Duration = Duration::from_secs(5);
const FIRST_FORBIDDEN_PAUSE: Duration = Duration::from_millis(2);

pub struct Store {
    connections: Arc<Connections>,
    errors: ThrottledErrorLog,
    watches: Mutex<BTreeMap<Key, Weak<Watch>>>,
}

/// Ends when its last subscription is dropped.
struct Watch {
    object: Arc<Watched>,
    task: AbortHandle,
}

struct Watched {
    store: Arc<Store>,
    key: Key,
    state: watch::Sender<State>,
    subscribers: Mutex<Vec<Weak<watch::Sender<()>>>>,
}

#[derive(Default)]
struct State {
    /// `None` until the API server has answered.
    last: Option<Snapshot>,
    /// Subscriptions so far, each of which asks for a read.
    asked: u64,
    /// How many of them came before the start of the last read that has ended.
    answered: u64,
}

pub struct Subscription {
    watch: Arc<Watch>,
    number: u64,
    since: Instant,
    /// A pod keeps an immutable object that it has read, even if a later pod finds it deleted or made anew.
    immutable: OnceLock<Content>,
}

impl Store {
    pub fn new(connections: Arc<Connections>) -> Self {
        let errors = ThrottledErrorLog::new("watch a ConfigMap, Secret or RuntimeClass");
        Self { connections, errors, watches: Mutex::default() }
    }

    /// `changes` is marked at the first answer, and at each change.
    pub fn subscribe(self: &Arc<Self>, key: Key, changes: &Arc<watch::Sender<()>>) -> Subscription {
        let mut watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        let watch = watches.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (state, subscribers) = Default::default();
            let object = Arc::new(Watched { store: self.clone(), key: key.clone(), state, subscribers });
            let task = tokio::spawn(object.clone().keep_current()).abort_handle();
            Arc::new(Watch { object, task })
        });
        watches.insert(key, Arc::downgrade(&watch));
        drop(watches);

        let mut subscribers = watch.object.subscribers.lock().unwrap_or_else(PoisonError::into_inner);
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(changes));
        drop(subscribers);

        let mut number = 0;
        watch.object.state.send_modify(|state| {
            state.asked += 1;
            number = state.asked;
        });
        Subscription { watch, number, since: Instant::now(), immutable: OnceLock::new() }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
        let mut watches = self.object.store.watches.lock().unwrap_or_else(PoisonError::into_inner);
        if watches.get(&self.object.key).is_some_and(|watch| watch.strong_count() == 0) {
            watches.remove(&self.object.key);
        }
    }
}

impl Subscription {
    pub fn key(&self) -> &Key {
        &self.watch.object.key
    }

    /// `None` if the API server has never answered.
    pub async fn read(&self) -> Option<Content> {
        if !self.key().can_exist() {
            return Some(Content::Absent);
        }
        if let Some(content) = self.immutable.get() {
            return Some(content.clone());
        }
        let mut state = self.watch.object.state.subscribe();
        // With a copy to fall back on, a silent server delays a pod only once.
        let start = if state.borrow().last.is_some() { self.since } else { Instant::now() };
        let fresh = state.wait_for(|state| state.last.is_some() && state.answered >= self.number);
        let is_fresh = timeout_at(start + READ_WAIT, fresh).await.is_ok();
        let last = state.borrow().last.clone()?;
        if last.immutable && is_fresh {
            self.immutable.get_or_init(|| last.content.clone());
        }
        Some(last.content)
    }
}

impl Watched {
    async fn keep_current(self: Arc<Self>) {
        if !self.key.can_exist() {
            return;
        }
        loop {
            self.read_until_answered().await;
            // Once the watch is dropped, no event that is older than the next read can follow that read.
            tokio::select! {
                () = self.watch_while_mutable() => self.until(|state| state.asked > state.answered).await,
                () = self.confirm_until_stale() => {}
            }
        }
    }

    async fn read_until_answered(&self) {
        let (mut backoff, mut forbidden_for) = (Backoff::default(), Duration::ZERO);
        loop {
            let asked = self.state.borrow().asked;
            let error = match self.get().await {
                Ok(snapshot) => {
                    self.publish(snapshot);
                    return self.answer(asked);
                }
                Err(error) => error,
            };
            if error.is_forbidden() && forbidden_for < RIGHT_ARRIVES_WITHIN {
                let pause = FIRST_FORBIDDEN_PAUSE + forbidden_for;
                forbidden_for += pause;
                sleep(pause).await;
            } else {
                self.store.errors.failed(&error);
                self.answer(asked);
                sleep(backoff.after(&error)).await;
            }
        }
    }

    /// Answers new subscriptions while the watch goes on. Returns when a read finds another version than the watch's.
    async fn confirm_until_stale(&self) {
        loop {
            self.until(|state| state.asked > state.answered).await;
            let asked = self.state.borrow().asked;
            match self.get().await {
                Ok(snapshot) if !self.state.borrow().holds(&snapshot) => return,
                Err(error) if error.is_forbidden() => return,
                _ => self.answer(asked),
            }
        }
    }

    async fn watch_while_mutable(&self) {
        let mut found = false;
        let handle = |event: WatchEvent<Object>| match event {
            WatchEvent::Init => found = false,
            WatchEvent::Apply(object) => {
                found = true;
                if let Some(snapshot) = object.into_snapshot(&self.key) {
                    self.publish(snapshot);
                }
            }
            WatchEvent::Unreadable(_) => found = true,
            WatchEvent::InitDone if found => {}
            WatchEvent::InitDone | WatchEvent::Delete(_) => self.publish(Snapshot::default()),
        };
        let watch = async {
            let api = self.store.connections.wait_for_watch().await;
            let by_name = Selector::fields(format!("metadata.name={}", self.key.name));
            api.list_watch(&self.key.collection(), &by_name, None, &self.store.errors, handle).await
        };
        tokio::select! {
            biased;
            () = self.until(|state| state.last.as_ref().is_some_and(|last| last.immutable)) => {}
            never = watch => match never {},
        }
    }

    /// Not a list, for which the API server can wait 100 ms until its cache has caught up with etcd.
    async fn get(&self) -> Result<Snapshot, ApiError> {
        match self.store.connections.wait_for_request().await.get::<Object>(&self.key.path()).await {
            Ok(object) => object.into_snapshot(&self.key).ok_or_else(|| ApiError::Decode("bad base64".to_owned())),
            // A proxy's 404 does not name the object, and says nothing about it.
            Err(ApiError::Status { code: 404, message, .. }) if message.contains(&format!("\"{}\"", self.key.name)) => {
                Ok(Snapshot::default())
            }
            Err(error) => Err(error),
        }
    }

    fn publish(&self, snapshot: Snapshot) {
        if self.state.borrow().holds(&snapshot) {
            return;
        }
        self.state.send_modify(|state| state.last = Some(snapshot));
        let subscribers = self.subscribers.lock().unwrap_or_else(PoisonError::into_inner);
        subscribers.iter().filter_map(Weak::upgrade).for_each(|changes| changes.send_replace(()));
    }

    fn answer(&self, asked: u64) {
        self.state.send_modify(|state| state.answered = asked);
    }

    async fn until(&self, condition: fn(&State) -> bool) {
        // The wait fails only without a sender, and `self` is one.
        self.state.subscribe().wait_for(condition).await.ok();
    }
}

impl State {
    fn holds(&self, snapshot: &Snapshot) -> bool {
        self.last.as_ref().is_some_and(|last| last.resource_version == snapshot.resource_version)
    }
}
