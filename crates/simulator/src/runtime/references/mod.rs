//! For pods with `nodeling/check-references`: asks the API server for their Secrets and ConfigMaps until all are there.

mod needs;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use nodeling_agent::apiserver::{Api, ApiError, path};
use nodeling_model::lifecycle::PodSummary;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};

pub use self::needs::Missing;
use self::needs::{Found, Kind, Need, needs};

const CONCURRENT_CHECKS: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// One for all the nodes of a process.
pub struct ReferenceChecker {
    sender: mpsc::UnboundedSender<Weak<Check>>,
    receiver: tokio::sync::Mutex<mpsc::UnboundedReceiver<Weak<Check>>>,
}

/// One node's way to the checker.
pub struct Checks {
    sender: mpsc::UnboundedSender<Weak<Check>>,
    wake: Option<Arc<Wake>>,
}

#[derive(Default)]
struct Wake {
    is_due: AtomicBool,
    waker: AtomicWaker,
}

/// One pod's. Dropping it ends the checking.
pub struct Check {
    namespace: String,
    name: String,
    missing: Mutex<Option<Missing>>,
    wake: Arc<Wake>,
}

impl Default for ReferenceChecker {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver: receiver.into() }
    }
}

impl ReferenceChecker {
    pub(super) fn for_node(&self) -> Checks {
        Checks { sender: self.sender.clone(), wake: None }
    }

    pub async fn check(&self, api: &Api) -> Infallible {
        let (mut receiver, turns) = (self.receiver.lock().await, Semaphore::new(CONCURRENT_CHECKS));
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(check) = receiver.recv() => running.push(follow(api, &turns, check)),
                Some(()) = running.next() => {}
            }
        }
    }
}

impl Checks {
    pub fn begin(&mut self, pod: &PodSummary) -> Arc<Check> {
        let (namespace, name, wake) =
            (pod.namespace.to_string(), pod.name.to_string(), self.wake.get_or_insert_default());
        let check = Arc::new(Check { namespace, name, missing: Mutex::default(), wake: wake.clone() });
        let _ = self.sender.send(Arc::downgrade(&check));
        check
    }

    pub fn poll_changed(&self, context: &Context<'_>) -> Poll<()> {
        let Some(wake) = &self.wake else { return Poll::Pending };
        wake.waker.register(context.waker());
        if wake.is_due.swap(false, Ordering::AcqRel) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Check {
    /// `None` until the first answer.
    pub fn missing(&self) -> MutexGuard<'_, Option<Missing>> {
        self.missing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, missing: Missing) {
        *self.missing() = Some(missing);
        self.wake.is_due.store(true, Ordering::Release);
        self.wake.waker.wake();
    }
}

async fn follow(api: &Api, turns: &Semaphore, check: Weak<Check>) {
    let (mut pause, mut known) = (FIRST_PAUSE, None);
    loop {
        let turn = turns.acquire().await;
        let Some(check) = check.upgrade() else { return };
        match look(api, &check, &mut known).await {
            Ok(missing) if missing == Missing::default() => return check.report(missing),
            Ok(missing) => check.report(missing),
            Err(error) if error.is_transient() || error.is_not_found() => {}
            Err(error) => {
                let why = format!("nodeling/check-references cannot read the pod: {error}");
                check.report(Missing { volumes: vec![why], ..Missing::default() });
            }
        }
        drop((check, turn));
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// The pod is read once, since these parts of it cannot change.
async fn look(api: &Api, check: &Check, known: &mut Option<Vec<Need>>) -> Result<Missing, ApiError> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Keys {
        data: BTreeMap<String, IgnoredAny>,
        binary_data: BTreeMap<String, IgnoredAny>,
    }
    let needs = match known {
        Some(needs) => needs,
        None => known.insert(needs(&api.get::<Value>(&path::pod(&check.namespace, &check.name)).await?["spec"])),
    };
    let mut found = Found::new();
    for Need { object: object @ (kind, name), .. } in needs.iter() {
        if found.contains_key(object) {
            continue;
        }
        let kind = if *kind == Kind::Secret { "secret" } else { "configmap" };
        let path = format!("{}/{}/{kind}s/{}", path::NAMESPACES, path::escape(&check.namespace), path::escape(name));
        let keys = match api.get::<Keys>(&path).await {
            Ok(keys) => Ok(keys.data.into_keys().chain(keys.binary_data.into_keys()).collect()),
            Err(error) if error.is_not_found() => Err(format!("{kind} {name:?} not found")),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => Err(error.to_string()),
        };
        found.insert(object.clone(), keys);
    }
    Ok(Missing::of(needs, &found, &check.namespace))
}
