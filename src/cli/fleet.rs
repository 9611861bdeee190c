//! `nodeling fleet`.

use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use nodeling_agent::apiserver::Api;
use nodeling_agent::clock;
use nodeling_agent::document::Document;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::fleet_file::{self as description, FleetFile, POOL_KEYS, PoolBuilder};
use nodeling_agent::settings::{Defaults, Key, resolve};
use nodeling_agent::signals::Signals;
use nodeling_model::resources::MI;
use nodeling_model::text::quoted;
use nodeling_model::{Invalid, duration};
use nodeling_simulator::fleet::{self, Adoption, Console, FleetConfig, Options, Shard};
use nodeling_simulator::rules::Rules;
use tokio::time::timeout;

use super::settings_flags::{Flags, Selection};
use super::{block_on, output};
use crate::logging;

const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of a pool that an adopted Node states for itself.
const SIZING_KEYS: [Key; 9] = [
    Key::SystemReserved,
    Key::KubeReserved,
    Key::ReservedCpus,
    Key::MaxPods,
    Key::PodsPerCore,
    Key::ExtendedResources,
    Key::Profile,
    Key::Instance,
    Key::HostCapture,
];

const EXAMPLES: &str = "\
Examples:
  # sim-0 to sim-99, until Ctrl-C removes them
  nodeling fleet --kubeconfig test.conf --nodes 100 --name-prefix sim --capacity cpu=4,memory=32Gi

  # Pools from a file, ready for pods. Edit the file and send SIGHUP to grow or shrink them
  nodeling fleet --kubeconfig test.conf --file examples/fleet.toml --guard-taint=false

  # Bring to life the Nodes that an autoscaler makes
  nodeling fleet --kubeconfig test.conf --adopt type=kwok

  # Simulate a fault, and end it
  kubectl annotate node sim-3 nodeling/fault=memory-pressure
  kubectl annotate node sim-3 nodeling/fault-

  # Remove what an earlier run left
  nodeling fleet --kubeconfig test.conf --name-prefix sim --delete";

struct PoolSettings;

impl Selection for PoolSettings {
    const KEYS: &[Key] = POOL_KEYS;
}

struct ProcessSettings;

impl Selection for ProcessSettings {
    const KEYS: &[Key] = &[Key::HealthzBindAddress, Key::HealthzPort, Key::Verbosity];
}

/// Fill a test cluster with simulated nodes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The cluster to fill [default: the service account of the pod that this runs in]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,
    /// Read pools (groups of identical nodes) and rules for pods from a fleet file. A flag overrides that setting in every pool
    #[arg(short, long, alias = "fleet", value_name = "FILE")]
    #[arg(conflicts_with_all = ["nodes", "name_prefix", "capacity", "zones", "address_range"])]
    file: Option<PathBuf>,
    /// Share the fleet among N processes: this one runs every Nth node of each pool, starting at number I
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: Shard,
    /// Also bring to life the Nodes that others make with these labels, such as type=kwok. They are never deleted. May be
    /// repeated
    #[arg(long, value_name = "SELECTOR", conflicts_with = "delete")]
    adopt: Vec<String>,
    /// Answer the kubelet's API for all the nodes on this loopback port, or with 0 on none [default: a free one]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// The CA of the client certificates that this port believes, such as the API server's. Tokens work without it
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// Leave the Nodes in the cluster on exit
    #[arg(long)]
    keep: bool,
    /// Remove the Nodes that an earlier run of these pools left, and exit
    #[arg(long, conflicts_with = "keep")]
    delete: bool,
    /// Run even if the cluster has real kubelets
    #[arg(long)]
    allow_real_cluster: bool,

    /// How many nodes
    #[arg(long, value_name = "COUNT", help_heading = "Pool", allow_negative_numbers = true)]
    #[arg(required_unless_present_any = ["file", "delete", "adopt"])]
    nodes: Option<String>,
    /// The nodes are PREFIX-0, PREFIX-1 and so on [default: sim]
    #[arg(long, value_name = "PREFIX", help_heading = "Pool")]
    name_prefix: Option<String>,
    /// Each node's capacity, with any extended resources [default: cpu=4,memory=16Gi,ephemeral-storage=100Gi,pods=110]
    #[arg(long, value_name = "RESOURCE=AMOUNT,..", value_delimiter = ',', help_heading = "Pool")]
    capacity: Vec<String>,
    /// Zones to spread the nodes over, in turn
    #[arg(long, value_name = "ZONE,..", value_delimiter = ',', help_heading = "Pool")]
    zones: Vec<String>,
    /// Where the nodes' addresses come from [default: 127.16.0.0/12]
    #[arg(long, value_name = "CIDR", help_heading = "Pool")]
    address_range: Option<String>,
    /// Labels for the Nodes. Role labels, such as node-role.kubernetes.io/worker=, are allowed
    #[arg(long, value_name = "KEY=VALUE,..", value_delimiter = ',', help_heading = "Pool")]
    node_labels: Vec<String>,
    /// Taints for the Nodes, such as size=large:NoSchedule
    #[arg(long, value_name = "TAINT,..", value_delimiter = ',', help_heading = "Pool")]
    register_with_taints: Vec<String>,

    #[command(flatten)]
    pool: Flags<PoolSettings>,
    #[command(flatten)]
    process: Flags<ProcessSettings>,
}

impl Args {
    /// Checks the pools, the rules and the selectors, without a cluster.
    pub fn node_count(&self) -> Result<usize> {
        self.adoption()?;
        Ok(self.config()?.pools.iter().map(|pool| pool.count).sum())
    }

    fn adoption(&self) -> Result<Option<Adoption>> {
        if self.adopt.is_empty() {
            return Ok(None);
        }
        let selectors =
            self.adopt.iter().map(|text| text.parse().map_err(|why| Error::input(format!("--adopt: {why}"))));
        let defaults = PoolBuilder::default().finish(&[self.pool.layer()], "the flags")?;
        Ok(Some(Adoption::new(selectors.collect::<Result<_>>()?, defaults)))
    }

    fn config(&self) -> Result<FleetConfig> {
        let config = self.pools_and_rules()?;
        let lists = [("capacity", &self.capacity), ("zones", &self.zones), ("node-labels", &self.node_labels)];
        let lists = lists.into_iter().chain([("register-with-taints", &self.register_with_taints)]);
        let values = [("name-prefix", &self.name_prefix), ("address-range", &self.address_range)];
        let given = lists.map(|(name, it)| (name, !it.is_empty())).chain(values.map(|(name, it)| (name, it.is_some())));
        let layer = self.pool.layer();
        match given.chain(SIZING_KEYS.map(|key| (key.name(), layer.has(key)))).find(|(_, is_given)| *is_given) {
            Some((flag, _)) if config.pools.is_empty() && !self.adopt.is_empty() => Err(Error::input(format!(
                "--{flag} describes a pool, and an adopted or replayed Node stays as it is stated; add --nodes, or leave it out"
            ))),
            _ => Ok(config),
        }
    }

    fn pools_and_rules(&self) -> Result<FleetConfig> {
        let mut draft = PoolBuilder::default();
        each("--nodes", &self.nodes, |text| draft.set_count(text))?;
        each("--name-prefix", &self.name_prefix, |text| draft.set_prefix(text))?;
        each("--capacity", &self.capacity, |text| {
            pair(text).and_then(|(name, amount)| draft.add_capacity(name, amount))
        })?;
        each("--zones", &self.zones, |text| draft.add_zone(text))?;
        each("--address-range", &self.address_range, |text| draft.set_address_range(text))?;
        each("--node-labels", &self.node_labels, |text| {
            pair(text).and_then(|(key, value)| draft.add_label(key, value))
        })?;
        each("--register-with-taints", &self.register_with_taints, |text| draft.add_taint(text))?;
        let Some(path) = &self.file else {
            let pool = draft.finish(&[self.pool.layer()], "the pool in the flags")?;
            let has_pool = self.nodes.is_some() || self.adopt.is_empty();
            return Ok(FleetConfig { pools: has_pool.then_some(pool).into_iter().collect(), ..FleetConfig::default() });
        };
        let document = Document::read(path, 4 * MI)?;
        let FleetFile { pools, rules } = description::read(&document, &self.pool.layer(), &draft)?;
        if pools.is_empty() && !rules.is_empty() && self.adopt.is_empty() {
            return Err(document.place(1).error("there are rules and no nodes; add a [[pool]], or pass --adopt"));
        }
        Ok(FleetConfig { pools, rules: Rules::read(&rules, clock::now().wall)?.into() })
    }
}

fn each<'a>(
    flag: &str,
    values: impl IntoIterator<Item = &'a String>,
    take: impl FnMut(&str) -> Result<(), Invalid>,
) -> Result<()> {
    let mut given = values.into_iter().map(|text| text.trim()).filter(|text| !text.is_empty());
    given.try_for_each(take).map_err(|invalid| Error::input(format!("{flag}: {invalid}")))
}

fn pair(text: &str) -> Result<(&str, &str), Invalid> {
    let pair = text.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    pair.ok_or_else(|| Invalid(format!("{} has no '='; write KEY=VALUE", quoted(text))))
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let _log = logging::start()?;
    let layer = args.process.layer();
    let default_port = !layer.has(Key::HealthzPort);
    let settings = resolve(&[layer], Defaults::Nodeling).checked()?.settings;
    logging::set_verbosity(settings.verbosity);
    let Args { shard, keep, allow_real_cluster, .. } = args;
    let (adoption, port, client_ca_file) = (args.adoption()?, args.port, args.client_ca_file.clone());
    let options = Options {
        adoption,
        port,
        client_ca_file,
        shard,
        keep,
        allow_real_cluster,
        health: settings.health,
        default_port,
    };
    let console = Console::start(|line| drop(output::print(&format!("{line}\n"))))?;
    let args = Arc::new(args);
    block_on(async {
        let Signals { mut stop, reload: mut hangup } = Signals::listen()?;
        let prepare = async {
            let config = first_config(&args).await?;
            Ok::<_, Error>((config, Api::for_writer(args.kubeconfig.as_deref(), args.context.as_deref()).await?))
        };
        let (config, api) = tokio::select! {
            prepared = prepare => prepared?,
            _ = stop.asked() => {
                return if args.delete { Err(Error::runtime("stopped before any node was removed")) } else { Ok(()) };
            }
        };
        if args.delete {
            return fleet::delete(api, &config.pools, shard, stop, console).await;
        }
        let next_config = async || {
            hangup.recv().await;
            timeout(READ_TIMEOUT, read_config(&args)).await.unwrap_or_else(|_| Err(Error::runtime(slow_read(&args))))
        };
        fleet::run(api, config, options, stop, next_config, console).await
    })?;
    Ok(ExitCode::SUCCESS)
}

/// On another thread, because the file, or a capture that it names, may be on a mount that hangs.
async fn read_config(args: &Arc<Args>) -> Result<FleetConfig> {
    let args = args.clone();
    tokio::task::spawn_blocking(move || args.config()).await.map_err(Error::runtime)?
}

/// Has no time limit, since the file may be a pipe from a slow program.
async fn first_config(args: &Arc<Args>) -> Result<FleetConfig> {
    let mut reading = pin!(read_config(args));
    if let Ok(config) = timeout(READ_TIMEOUT, &mut reading).await {
        return config;
    }
    tracing::warn!("still waiting: {}", slow_read(args));
    reading.await
}

fn slow_read(args: &Args) -> String {
    let file = args.file.as_deref().map_or("the pool".to_owned(), |path| path.display().to_string());
    format!("{file}, or a file that it names, was not read within {}", duration::format(READ_TIMEOUT))
}
