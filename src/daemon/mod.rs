//! This host's node as a long-running service: one agent, with its samplers, watches and endpoints.

mod addresses;
mod blocking;
mod check;
mod cluster;
mod containers;
mod instance;
mod iptables;
mod memory_lock;
mod reload;
mod runtime;
mod sampler;
mod shutdown;
mod status;
mod systemd;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::Arc;

use nodeling_agent::agent::Agent;
use nodeling_agent::apiserver::EventRecorder;
use nodeling_agent::apiserver::credentials::{CredentialConfig, Credentials, Expiry};
use nodeling_agent::error::Result;
use nodeling_agent::host::{Disk, Host};
use nodeling_agent::kubelet_api::{ApiConfig, KubeletApi, NO_PORT, PreparedApi};
use nodeling_agent::node::{NodeConfig, NodeKind, fallback_pod_cidr};
use nodeling_agent::pods::StaticPodSet;
use nodeling_agent::server::{Endpoints, HeartbeatMetrics};
use nodeling_agent::settings::Settings;
use nodeling_agent::signals::{Signals, Stop};
use nodeling_containers::Containers;
use nodeling_containers::pod::WholePod;
use nodeling_model::allocatable::Allocation;
use nodeling_model::digest::number_of;
use nodeling_model::machine::Machine;
use nodeling_model::signal::Sample;
use nodeling_simulator::runtime::{ReferenceChecker, SimulatedRuntime};
use serde_json::Value;
use tokio::sync::mpsc;

use self::blocking::{spawn_blocking, warn_if_hung};
pub use self::check::check;
use self::containers::ClaimedRuntime;
use self::instance::Instance;
pub use self::memory_lock::lock_program;
use self::runtime::HostRuntime;
use self::sampler::Sampler;
use crate::logging;

type HostAgent = Agent<HostRuntime>;
/// Reads the settings and the host. It may block for ever, as on a hung mount.
type Load = Arc<dyn Fn() -> Result<DaemonConfig> + Send + Sync>;

/// The settings, and the host as it was when they were read.
pub struct DaemonConfig {
    pub settings: Settings,
    pub configz: Value,
    /// The health port was not chosen.
    pub default_port: bool,
    pub host: Host,
    pub machine: Machine,
    pub allocation: Allocation,
    pub sample: Sample,
}

impl DaemonConfig {
    fn access(&self) -> CredentialConfig {
        let settings = &self.settings;
        CredentialConfig {
            name: self.machine.name.clone(),
            kubeconfig: settings.kubeconfig.clone(),
            bootstrap_kubeconfig: settings.bootstrap_kubeconfig.clone(),
            cert_dir: settings.cert_dir.clone(),
            rotate: settings.rotate_certificates,
            in_place_of_kubelet: settings.containers.is_some(),
        }
    }

    fn kubelet_api(&self) -> Option<ApiConfig> {
        let settings = self.settings.containers.as_ref()?.api.clone();
        Some(ApiConfig { settings, node: self.machine.name.clone(), cert_dir: self.settings.cert_dir.clone() })
    }

    fn agent(&self, runtime: HostRuntime) -> HostAgent {
        let made_up_cidr = fallback_pod_cidr(number_of(self.machine.name.as_str()));
        let config = NodeConfig {
            kind: NodeKind::Host,
            machine: self.machine.clone(),
            policy: Arc::new(self.settings.policy.clone()),
            allocation: Arc::new(self.allocation.clone()),
            version: self.allocation.version,
            fallback_pod_cidr: if self.settings.containers.is_some() { None } else { Some(made_up_cidr) },
            kubelet_port: Some(self.settings.containers.as_ref().map_or(NO_PORT, |settings| settings.api.port)),
        };
        Agent::new(config, self.sample.clone(), runtime)
    }
}

struct Daemon {
    agent: Arc<HostAgent>,
    /// Only with `--runtime cri`.
    containers: Option<Containers>,
    kubelet_api: Option<KubeletApi>,
    /// Only simulated pods use it.
    references: ReferenceChecker,
    recorder: Arc<EventRecorder>,
    host: Host,
    sampler: Sampler,
    /// As at the start. Those that a reload can change are in the agent's config.
    settings: Settings,
    configz: RefCell<Value>,
    heartbeats: HeartbeatMetrics,
    last_reload_successful: Cell<bool>,
    in_cluster: bool,
    expiry: Option<Expiry>,
}

/// Runs until it is told to stop, or finds that something else is running its Node.
pub async fn run(mut signals: Signals, load: impl Fn() -> Result<DaemonConfig> + Send + Sync + 'static) -> Result<()> {
    let load: Load = Arc::new(load);
    let Prepared { loaded, membership, runtime, kubelet_api } = tokio::select! {
        // Boxed, so that its memory is freed after the start.
        prepared = Box::pin(prepare(load.clone())) => prepared?,
        _ = signals.stop.asked() => {
            tracing::info!("stopping");
            return Ok(());
        }
    };
    announce(&loaded, membership.as_ref().map(|(credentials, _)| credentials));
    let endpoints = Endpoints::open(loaded.settings.health, loaded.default_port)?;
    let containers = runtime.as_ref().map(|runtime| runtime.containers.clone());
    let static_pods = containers.as_ref().and_then(|containers| containers.static_pods(loaded.machine.name.as_str()));
    let references = ReferenceChecker::default();
    let agent = Arc::new(match &containers {
        Some(containers) => {
            let agent = loaded.agent(HostRuntime::Cri(containers.start().into()));
            agent.set_runtime_status(containers.status().borrow().clone());
            agent
        }
        None => loaded.agent(HostRuntime::Simulated(SimulatedRuntime::new(&references).into())),
    });
    if static_pods.is_some() {
        agent.expect_static_pods(membership.is_none());
    }
    if let Some(containers) = &containers {
        containers.serve_evictions(&loaded.host, &agent)?;
    }
    shutdown::start(&loaded.settings, &agent)?;
    let kubelet_api = kubelet_api.zip(containers.as_ref()).map(|(prepared, containers)| {
        let agent = agent.clone();
        prepared.serve(containers.api_backend(Arc::new(move |uid| agent.pod_status(uid))), endpoints.router())
    });
    let service = Daemon {
        sampler: Sampler::start(&loaded.host, &agent, loaded.settings.node_ips.clone())?,
        agent,
        containers,
        kubelet_api,
        references,
        recorder: Arc::default(),
        host: loaded.host,
        settings: loaded.settings,
        configz: RefCell::new(loaded.configz),
        heartbeats: HeartbeatMetrics::default(),
        last_reload_successful: Cell::new(true),
        in_cluster: membership.is_some(),
        expiry: membership.as_ref().map(|(credentials, _)| credentials.expiry()),
    };
    memory_lock::lock_threads();
    tokio::select! {
        error = if_some(membership.map(|(credentials, instance)| service.join_cluster(credentials, instance))) => Err(error),
        never = service.agent.run_pods(&service.recorder) => match never {},
        never = service.follow_runtime() => match never {},
        never = if_some(static_pods.map(|sets| service.follow_static_pods(sets))) => match never {},
        () = service.stop_when_asked(signals.stop) => Ok(()),
        never = service.reload_when_asked(signals.reload, &load) => match never {},
        never = iptables::keep_chains(&service.settings) => match never {},
        never = service.notify_systemd() => match never {},
        never = endpoints.serve(&service, &service.heartbeats) => match never {},
    }
}

/// What a start has read and claimed.
struct Prepared {
    loaded: DaemonConfig,
    membership: Option<(Credentials, Instance)>,
    runtime: Option<ClaimedRuntime>,
    kubelet_api: Option<PreparedApi>,
}

/// Reads all that the agent needs from files, for as long as that takes.
async fn prepare(load: Load) -> Result<Prepared> {
    let mut loaded = warn_if_hung("the config files or the host's files", spawn_blocking(move || load())).await?;
    logging::set_verbosity(loaded.settings.verbosity);
    containers::require_root_and_real_host(&loaded.settings)?;
    let credentials = Credentials::check(loaded.access()).await?;
    let runtime = containers::claim(&loaded.settings, &loaded.machine.name, credentials.as_ref()).await?;
    if let Some(runtime) = &runtime {
        let settings = &loaded.settings;
        let find = runtime.containers.find_image_filesystem(settings.imagefs_dir.clone());
        let imagefs_dir = warn_if_hung("the container runtime's image directory", find).await?;
        loaded.host = Host::live(&settings.host_root, &settings.root_dir, imagefs_dir.as_deref());
        drop_imagefs(&mut loaded.sample, &loaded.host);
    }
    let config = loaded.kubelet_api();
    let kubelet_api = spawn_blocking(move || config.map(ApiConfig::prepare).transpose());
    let kubelet_api = warn_if_hung("the kubelet API's certificates", kubelet_api).await?;
    let Some(credentials) = credentials else { return Ok(Prepared { loaded, membership: None, runtime, kubelet_api }) };
    let (state_dir, machine) = (loaded.settings.state_dir.clone(), loaded.machine.clone());
    let claim = spawn_blocking(move || Instance::claim(&state_dir, &machine));
    let instance = warn_if_hung("the state directory", claim).await?;
    Ok(Prepared { loaded, membership: Some((credentials, instance)), runtime, kubelet_api })
}

/// Settings are read without the runtime, so their sample may have taken imagefs from the wrong filesystem.
fn drop_imagefs(sample: &mut Sample, host: &Host) {
    if host.disks().contains(&Disk::Image) {
        sample.retain(|signal, _| !host.signals_of(Disk::Image).contains(signal));
    }
}

async fn if_some<T>(work: Option<impl Future<Output = T>>) -> T {
    match work {
        Some(work) => work.await,
        None => std::future::pending().await,
    }
}

fn announce(loaded: &DaemonConfig, credentials: Option<&Credentials>) {
    let (version, name) = (env!("CARGO_PKG_VERSION"), &loaded.machine.name);
    match credentials {
        Some(credentials) => {
            tracing::info!("nodeling {version} is starting as {name}, with {}", credentials.describe())
        }
        None if loaded.settings.containers.as_ref().is_some_and(|own| own.static_pod_path.is_some()) => {
            tracing::info!("nodeling {version} runs only static pods on {name}, as no cluster is named")
        }
        None => tracing::info!("nodeling {version} is only watching {name}, as no cluster is named"),
    }
}

impl Daemon {
    async fn follow_runtime(&self) -> Infallible {
        if let Some(mut status) = self.containers.as_ref().map(Containers::status) {
            loop {
                let latest = status.borrow_and_update().clone();
                self.agent.set_runtime_status(latest);
                if status.changed().await.is_err() {
                    break;
                }
            }
        }
        std::future::pending().await
    }

    async fn follow_static_pods(&self, mut sets: mpsc::Receiver<StaticPodSet<WholePod>>) -> Infallible {
        while let Some(set) = sets.recv().await {
            self.agent.set_static_pods(set);
        }
        std::future::pending().await
    }

    /// A plain stop leaves the Node and its containers as they are, so that a restart makes nothing flap.
    async fn stop_when_asked(&self, mut stop: Stop) {
        stop.asked().await;
        if !self.in_cluster || !systemd::is_shutting_down().await {
            return tracing::info!("stopping");
        }
        tracing::info!("the machine is shutting down; reporting the Node not Ready");
        self.agent.shut_down();
        let reported = async {
            while !self.agent.has_reported_shutdown() {
                tokio::time::sleep(shutdown::POLL_PERIOD).await;
            }
        };
        if tokio::time::timeout(shutdown::REPORT_TIMEOUT, reported).await.is_err() {
            tracing::warn!("the API server did not take the last report in time");
        }
    }

    async fn notify_systemd(&self) -> Infallible {
        systemd::notify_loop(self, || self.status_line()).await
    }
}
