//! Many agents in one process, over shared connections and watches.

mod adoptable;
mod adoption;
mod cleanup;
mod console;
mod inventory;
mod layout;
mod lock;
mod pod_feed;
mod preflight;
mod progress;
mod reconcile;
mod removal;
mod resource_slices;
mod shard;
mod status;
#[cfg(test)]
mod tests;
mod upgrades;
mod watches;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nodeling_agent::agent::{Agent, AgentContext};
use nodeling_agent::apiserver::Api;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::fleet_file::Pool;
use nodeling_agent::kubelet_api::{KubeletApi, NO_PORT};
use nodeling_agent::node::FLEET_INSTANCE_PREFIX;
use nodeling_agent::server::{Endpoints, HeartbeatMetrics};
use nodeling_agent::signals::Stop;
use nodeling_model::digest::number_of;
use nodeling_model::names::NodeName;
use nodeling_model::node::KubernetesVersion;
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinHandle, LocalSet};

pub use self::adoptable::Adoption;
use self::adoption::Refused;
pub use self::cleanup::delete;
pub use self::console::Console;
use self::lock::Lock;
use self::pod_feed::PodFeed;
use self::preflight::Purpose;
pub(crate) use self::progress::SUMMARY_MARK;
use self::reconcile::Reconciled;
use self::removal::Removal;
use self::resource_slices::Published;
pub use self::shard::Shard;
use self::upgrades::Upgrades;
use crate::kubelet_api::{self, Directory};
use crate::port::Port;
use crate::rules::Rules;
use crate::runtime::{ReferenceChecker, SimulatedRuntime};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Begins the log line of a reload that failed.
pub(crate) const NOT_RELOADED: &str = "not reloaded, so the";

/// What a reload can change.
#[derive(Default)]
pub struct FleetConfig {
    pub pools: Vec<Pool>,
    pub rules: Arc<Rules>,
}

pub struct Options {
    pub adoption: Option<Adoption>,
    /// Of the kubelet's API. `None` is any that is free, and zero is none.
    pub port: Option<u16>,
    pub client_ca_file: Option<PathBuf>,
    pub shard: Shard,
    pub keep: bool,
    pub allow_real_cluster: bool,
    pub health: Option<SocketAddr>,
    /// The port was not chosen, so it is no error if it is taken.
    pub default_port: bool,
}

struct FleetNode {
    agent: Rc<Agent<SimulatedRuntime>>,
    task: JoinHandle<()>,
    is_adopted: bool,
}

struct Fleet {
    context: Rc<AgentContext>,
    options: Options,
    console: Console,
    /// One for each pool, including a pool that a reload dropped until its nodes are removed.
    locks: RefCell<Vec<Lock>>,
    nodes: RefCell<HashMap<NodeName, FleetNode>>,
    heartbeats: HeartbeatMetrics,
    /// The checks are passed, and the agents exist.
    started: Cell<bool>,
    last_reload_successful: Cell<bool>,
    /// Another run has taken one of our nodes.
    taken_over: Rc<Notify>,
    /// The API server's.
    version: Cell<KubernetesVersion>,
    /// The kubelet's port, as the Nodes state it.
    port: u16,
    directory: Arc<Directory>,
    references: ReferenceChecker,
    pods: PodFeed,
    has_listed_nodes: Cell<bool>,
    refused: RefCell<Refused>,
    /// Where an adopted node's agent sends the name and UID of a Node that turned out to be a host's.
    refusals: mpsc::UnboundedSender<(NodeName, String)>,
    upgrades: RefCell<Upgrades>,
    published: RefCell<Published>,
}

/// Runs the pools' nodes until it is told to stop, and then removes them.
///
/// `next_config` waits until a reload is asked for, and reads the fleet file again.
pub async fn run(
    api: Api,
    config: FleetConfig,
    options: Options,
    mut stop: Stop,
    next_config: impl AsyncFnMut() -> Result<FleetConfig>,
    console: Console,
) -> Result<()> {
    let endpoints = Endpoints::open(options.health, options.default_port)?;
    let (refusals, mut refused) = mpsc::unbounded_channel();
    let mut fleet = Fleet::new(&api.clone().thrifty(), options, console, refusals);
    let (_serving, mut removal) = (fleet.serve_kubelet_api(&api, &config.pools)?, Removal::default());
    let let_go_of_refused = async {
        while let Some((name, uid)) = refused.recv().await {
            fleet.refuse(&name, uid);
        }
        std::future::pending::<Infallible>().await
    };
    let life = async {
        tokio::select! {
            Err(error) = fleet.keep(config, next_config, &mut removal) => return Err(error),
            () = fleet.taken_over.notified() => {
                return Err(Error::runtime("another fleet has adopted these nodes, so they are left to it"));
            }
            _ = stop.asked() => {}
            never = fleet.context.write_events() => match never {},
            never = fleet.references.check(&fleet.context.api) => match never {},
            never = let_go_of_refused => match never {},
            never = endpoints.serve(&fleet, &fleet.heartbeats) => match never {},
        }
        fleet.shut_down(removal, stop.asked_again()).await
    };
    LocalSet::new().run_until(life).await
}

impl Fleet {
    fn new(api: &Api, options: Options, console: Console, refusals: mpsc::UnboundedSender<(NodeName, String)>) -> Self {
        let heartbeats = HeartbeatMetrics::default();
        let instance = format!("{FLEET_INSTANCE_PREFIX}{:016x}", fastrand::u64(..));
        Self {
            context: Rc::new(AgentContext::new(api.within(REQUEST_TIMEOUT), instance, heartbeats.clone())),
            options,
            console,
            locks: RefCell::default(),
            nodes: RefCell::default(),
            heartbeats,
            started: Cell::new(false),
            last_reload_successful: Cell::new(true),
            taken_over: Rc::default(),
            version: Cell::default(),
            port: NO_PORT,
            directory: Arc::default(),
            references: ReferenceChecker::default(),
            pods: PodFeed::default(),
            has_listed_nodes: Cell::new(false),
            refused: RefCell::default(),
            refusals,
            upgrades: RefCell::default(),
            published: RefCell::default(),
        }
    }

    /// A restart picks the same port if it can, so that it need not write to every Node.
    fn serve_kubelet_api(&mut self, api: &Api, pools: &[Pool]) -> Result<Option<(KubeletApi, Option<Port>)>> {
        let Options { port, shard, client_ca_file, .. } = &self.options;
        let seed = format!("{} {:?} {shard:?}", api.server(), pools.first().map(|pool| &pool.prefix));
        let reserved = port.is_none().then(|| Port::reserve_from(number_of(&seed))).transpose()?;
        let Some(number @ 1..) = port.or(reserved.as_ref().map(Port::number)) else { return Ok(None) };
        match kubelet_api::serve(number, client_ca_file.clone(), api, self.directory.clone()) {
            Ok(serving) => {
                self.port = number;
                Ok(Some((serving, reserved)))
            }
            Err(error @ Error::Runtime(_)) if port.is_none() => {
                tracing::warn!("{error}; the nodes will have no statistics or logs");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Brings the cluster to the pools, and again at each reload. Only the first time can fail.
    async fn keep(
        &self,
        FleetConfig { mut pools, rules }: FleetConfig,
        mut next_config: impl AsyncFnMut() -> Result<FleetConfig>,
        removal: &mut Removal,
    ) -> Result<Infallible> {
        let api = &self.context.api;
        self.locks.replace(self.claim(&pools)?);
        let version = api
            .server_version(KubernetesVersion::default(), |error| !error.is_transient())
            .await
            .map_err(preflight::cannot_connect)?;
        preflight::check_rights(api, if pools.is_empty() { Purpose::Adopt } else { Purpose::Run }).await?;
        self.version.set(version);
        self.directory.set_rules(rules);
        let mut reconciled = self.reconcile(&pools, &[], removal).await?;
        self.started.set(true);
        loop {
            let Reconciled { began, resource_version } = std::mem::take(&mut reconciled);
            let next_valid_config = async {
                loop {
                    match next_config().await {
                        Ok(next) => break next,
                        Err(error) => self.reload_failed(&pools, &error),
                    }
                }
            };
            self.pods.begin_list();
            let FleetConfig { pools: next, rules } = tokio::select! {
                never = self.watch_nodes(resource_version) => match never {},
                never = self.watch_pods() => match never {},
                never = self.upgrade_nodes() => match never {},
                never = self.publish_devices(&pools) => match never {},
                next = self.settle(&pools, began, removal, next_valid_config) => next,
            };
            let reload = async { Ok::<_, Error>((self.claim(&next)?, self.reconcile(&next, &pools, removal).await?)) };
            match reload.await {
                Ok((locks, reloaded)) => {
                    self.locks.replace(locks);
                    self.directory.set_rules(rules);
                    self.last_reload_successful.set(true);
                    (pools, reconciled) = (next, reloaded);
                }
                Err(error) => self.reload_failed(&pools, &error),
            }
        }
    }

    /// The locks that are held already, and those of these pools.
    fn claim(&self, pools: &[Pool]) -> Result<Vec<Lock>> {
        let held = self.locks.borrow();
        let mut locks = lock::claim(self.context.api.server(), pools, self.options.shard, &held)?;
        locks.extend(held.iter().filter(|lock| !lock.is_for_any(pools)).cloned());
        Ok(locks)
    }

    fn reload_failed(&self, running: &[Pool], error: &Error) {
        self.last_reload_successful.set(false);
        tracing::error!("{NOT_RELOADED} {} running pools stay: {error}", running.len());
    }
}
