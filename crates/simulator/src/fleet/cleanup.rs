//! When a fleet removes nodes, and which: after a shrink, on exit, and for `--delete`.

use std::pin::pin;
use std::time::{Duration, Instant};

use nodeling_agent::agent::AgentContext;
use nodeling_agent::apiserver::Api;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::fleet_file::Pool;
use nodeling_agent::server::HeartbeatMetrics;
use nodeling_agent::signals::Stop;
use nodeling_model::node::Node;
use nodeling_model::text::counted;

use super::inventory::{is_fleet_node, split};
use super::lock::{self, Lock};
use super::preflight::{self, Purpose};
use super::removal::{Removal, RemovalError};
use super::{Console, Fleet, Shard};

/// The pause before a shrink that failed is tried again.
const SHRINK_RETRY_PERIOD: Duration = Duration::from_secs(5);

/// Removes the Nodes that an earlier run of these pools left.
pub async fn delete(api: Api, pools: &[Pool], shard: Shard, mut stop: Stop, console: Console) -> Result<()> {
    let locks = lock::claim(api.server(), pools, shard, &[])?;
    tokio::select! {
        checked = preflight::check_rights(&api, Purpose::Delete) => checked?,
        _ = stop.asked() => return Err(Error::runtime("stopped before any node was removed")),
    }
    let context = AgentContext::new(api, String::new(), HeartbeatMetrics::default());
    let mut removal = Removal::default();
    let outcome = tokio::select! {
        outcome = removal.run(&context, &console, |node| is_own(node, &locks, shard)) => Some(outcome),
        _ = stop.asked() => None,
    };
    match final_outcome(outcome, &removal)? {
        0 => console.print("There are no nodes of this fleet to remove.".to_owned()),
        removed => print_removed(&console, removed),
    }
    Ok(())
}

/// Whether the Node belongs to this shard of one of the locked pools.
fn is_own(node: &Node, locks: &[Lock], shard: Shard) -> bool {
    let is_held = |(prefix, index)| shard.holds(index) && locks.iter().any(|lock| lock.prefix == prefix);
    is_fleet_node(node) && split(&node.metadata.name).is_some_and(is_held)
}

/// How a command ends after a removal, whose `outcome` is `None` if a signal interrupted it.
fn final_outcome(outcome: Option<Result<usize, RemovalError>>, removal: &Removal) -> Result<usize> {
    let cause = match outcome {
        Some(Ok(removed)) => return Ok(removed),
        Some(Err(error)) => format!("cannot remove the nodes: {error}"),
        None => "stopped while removing nodes".to_owned(),
    };
    Err(Error::runtime(format!("{cause}; {}; remove the rest with --delete", removal.remainder())))
}

fn print_removed(console: &Console, removed: usize) {
    if removed > 0 {
        console.print(format!("Removed {}.", counted(removed, "node")));
    }
}

impl Fleet {
    /// Removes the nodes that the pools no longer have and shows progress, until `next_pools` is ready.
    ///
    /// A reload never interrupts an attempt at removal, since it might adopt a Node whose deletion is in flight.
    pub(super) async fn settle<T>(
        &self,
        pools: &[Pool],
        began: Option<Instant>,
        removal: &mut Removal,
        next_pools: impl Future<Output = T>,
    ) -> T {
        let mut last_failure = None;
        let mut shrink = async || {
            if !removal.is_done() {
                match self.remove_unwanted(removal).await {
                    Ok(removed) => print_removed(&self.console, removed),
                    Err(error) => {
                        let failure = format!("{error}; {}", removal.remainder());
                        if last_failure.as_ref() != Some(&failure) {
                            tracing::error!("cannot remove the nodes yet, and will keep trying: {failure}");
                        }
                        last_failure = Some(failure);
                        return false;
                    }
                }
            }
            self.locks.borrow_mut().retain(|lock| lock.is_for_any(pools));
            true
        };
        let mut shrunk = shrink().await;
        let retry_until_reload = async {
            let mut next_pools = pin!(next_pools);
            loop {
                tokio::select! {
                    next = &mut next_pools => break next,
                    () = tokio::time::sleep(SHRINK_RETRY_PERIOD), if !shrunk => shrunk = shrink().await,
                }
            }
        };
        tokio::select! {
            never = self.show_progress(began) => match never {},
            next = retry_until_reload => next,
        }
    }

    /// Removes every Node of ours that has no agent.
    async fn remove_unwanted(&self, removal: &mut Removal) -> Result<usize, RemovalError> {
        let is_unwanted = |node: &Node| {
            is_own(node, &self.locks.borrow(), self.options.shard)
                && !self.nodes.borrow().contains_key(node.metadata.name.as_str())
        };
        removal.run(&self.context, &self.console, is_unwanted).await
    }

    /// Removes all the pools' nodes. With `--keep`, it only finishes a shrink.
    pub(super) async fn shut_down(&self, mut removal: Removal, interrupted: impl Future<Output = ()>) -> Result<()> {
        if !self.started.get() || (self.options.keep && removal.is_done()) {
            return Ok(());
        }
        if !self.options.keep {
            for (name, fleet_node) in self.nodes.take() {
                if fleet_node.is_adopted {
                    fleet_node.task.abort();
                } else {
                    removal.add_running(name.as_str(), fleet_node);
                }
            }
        }
        let outcome = tokio::select! {
            outcome = self.remove_unwanted(&mut removal) => Some(outcome),
            () = interrupted => None,
        };
        print_removed(&self.console, final_outcome(outcome, &removal)?);
        Ok(())
    }
}
