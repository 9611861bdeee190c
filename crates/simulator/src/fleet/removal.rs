//! Taking a fleet's own Nodes, and their Leases, out of the cluster, until a list shows that none is left.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use nodeling_agent::agent::AgentContext;
use nodeling_agent::apiserver::{ApiError, Backoff, Selector, path};
use nodeling_model::node::Node;
use nodeling_model::text::{counted, some_of};
use tokio::time::{Instant, sleep};

use super::FleetNode;
use super::console::Console;

const CONCURRENT_DELETES: usize = 24;
/// How long a request may go on failing, or a deleted Node may stay, before the removal fails.
const RETRY_PERIOD: Duration = Duration::from_secs(15);
/// A server that was stalled works through the requests that it had queued. It gets this long for them.
const LATE_CREATION_PERIOD: Duration = Duration::from_secs(5);
const LIST_PERIOD: Duration = Duration::from_secs(1);
const NAMES_SHOWN: usize = 3;

/// What is still to be removed. It outlives an attempt that fails or is interrupted, so the next one goes on from there.
#[derive(Default)]
pub struct Removal {
    /// Names and UIDs. An entry stays until both the Node and its Lease are deleted.
    pending: BTreeMap<String, String>,
    /// The Nodes that a request with no response may still create.
    unconfirmed: BTreeSet<String>,
    removed: BTreeSet<String>,
    /// An attempt is unfinished, so `pending` may hold Nodes that have since become someone else's.
    unfinished: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RemovalError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("deleted Nodes are still listed, so a finalizer may be holding them")]
    StillListed,
}

impl Removal {
    /// Stops the node's agent.
    pub fn add_running(&mut self, name: &str, FleetNode { agent, task, .. }: FleetNode) {
        task.abort();
        if agent.has_unconfirmed_creation() {
            self.unconfirmed.insert(name.to_owned());
        }
        self.pending.extend(agent.uid().map(|uid| (name.to_owned(), uid)));
    }

    pub fn add(&mut self, node: Node) {
        self.pending.insert(node.metadata.name, node.metadata.uid);
    }

    /// The node is wanted again.
    pub fn cancel(&mut self, name: &str) {
        self.pending.remove(name);
        self.unconfirmed.remove(name);
    }

    pub fn is_done(&self) -> bool {
        self.pending.is_empty() && self.unconfirmed.is_empty() && !self.unfinished
    }

    /// Deletes and lists in turn, until the cluster has no Node that `is_unwanted`. Returns how many it removed.
    pub async fn run(
        &mut self,
        context: &AgentContext,
        console: &Console,
        is_unwanted: impl Fn(&Node) -> bool,
    ) -> Result<usize, RemovalError> {
        let requests = Requests { context, responding_since: Cell::new(None) };
        if std::mem::replace(&mut self.unfinished, true) {
            self.list(&requests, &is_unwanted).await?;
        }
        let mut last_progress = Instant::now();
        loop {
            let removed = self.removed.len();
            self.delete_pending(&requests, console).await?;
            if self.removed.len() > removed {
                last_progress = Instant::now();
            }
            let list_began = Instant::now();
            self.list(&requests, &is_unwanted).await?;
            let settled =
                requests.responding_since.get().is_some_and(|since| list_began >= since + LATE_CREATION_PERIOD);
            if self.pending.is_empty() && (self.unconfirmed.is_empty() || settled) {
                return Ok(std::mem::take(self).removed.len());
            }
            if self.pending.keys().all(|name| self.removed.contains(name)) {
                if !self.pending.is_empty() && last_progress.elapsed() > RETRY_PERIOD {
                    return Err(RemovalError::StillListed);
                }
                sleep(LIST_PERIOD).await;
            }
        }
    }

    /// What an unfinished removal leaves in the cluster, as far as is known.
    pub fn remainder(&self) -> String {
        let names: Vec<&str> = self.pending.keys().map(String::as_str).collect();
        let is_known = |name: &String| self.pending.contains_key(name) || self.removed.contains(name);
        let left = format!("{} left ({})", counted(names.len(), "node"), some_of(&names, NAMES_SHOWN));
        match (names.len(), self.unconfirmed.iter().filter(|name| !is_known(name)).count()) {
            (0, 0) => "no list has confirmed that the nodes are gone".to_owned(),
            (0, unknown) => format!("up to {} left", counted(unknown, "node")),
            (_, 0) => left,
            (_, unknown) => format!("{left}, and up to {unknown} more"),
        }
    }

    async fn list(&mut self, requests: &Requests<'_>, is_unwanted: &impl Fn(&Node) -> bool) -> Result<(), ApiError> {
        let everything = Selector::default();
        let list = async || {
            let sort = |node: Node| {
                if is_unwanted(&node) {
                    self.add(node);
                } else {
                    self.pending.remove(&node.metadata.name);
                }
            };
            for skipped in requests.context.api.list(path::NODES, &everything, sort).await?.unreadable {
                if !self.pending.contains_key(&skipped.object.name) {
                    tracing::warn!("cannot tell whose this Node is, so it is not removed: {skipped}");
                }
            }
            Ok(())
        };
        requests.retry(list).await
    }

    /// A Node whose deletion is refused does not keep the others.
    async fn delete_pending(&mut self, requests: &Requests<'_>, console: &Console) -> Result<(), ApiError> {
        let total = self.pending.len();
        let bar = console.bar("Removing", total);
        let delete = async |(name, uid): (String, String)| (requests.delete_node(&name, &uid).await, name);
        let mut deletions = stream::iter(self.pending.clone()).map(delete).buffer_unordered(CONCURRENT_DELETES);
        let mut refusal = None;
        while let Some((outcome, name)) = deletions.next().await {
            match outcome {
                Ok(()) => {
                    self.pending.remove(&name);
                    self.removed.insert(name);
                }
                // Another Node has the name now, and the Lease with it.
                Err(error) if error.is_conflict() => drop(self.pending.remove(&name)),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => refusal = Some(error),
            }
            bar.set_position(total - self.pending.len());
        }
        refusal.map_or(Ok(()), Err)
    }
}

struct Requests<'a> {
    context: &'a AgentContext,
    /// The first response since the last request that failed.
    responding_since: Cell<Option<Instant>>,
}

impl Requests<'_> {
    async fn delete_node(&self, name: &str, uid: &str) -> Result<(), ApiError> {
        self.delete(&path::node(name), Some(uid)).await?;
        // The garbage collector would get to it, slowly, where there is one.
        self.delete(&path::lease(name), None).await
    }

    async fn delete(&self, path: &str, uid: Option<&str>) -> Result<(), ApiError> {
        let delete = async || {
            let _permit = self.context.limiter.other().await;
            self.context.api.delete(path, uid).await
        };
        match self.retry(delete).await {
            Err(error) if error.is_not_found() => Ok(()),
            outcome => outcome,
        }
    }

    async fn retry(&self, mut request: impl AsyncFnMut() -> Result<(), ApiError>) -> Result<(), ApiError> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            match request().await {
                Err(error) if error.is_transient() => {
                    self.responding_since.set(None);
                    if began.elapsed() >= RETRY_PERIOD {
                        return Err(error);
                    }
                    sleep(backoff.after(&error)).await;
                }
                outcome => {
                    self.responding_since.set(self.responding_since.get().or(Some(Instant::now())));
                    return outcome;
                }
            }
        }
    }
}
