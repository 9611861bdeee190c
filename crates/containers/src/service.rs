//! The containers' thread.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;
use nodeling_agent::agent::Agent;
use nodeling_agent::apiserver::Api;
use nodeling_agent::apiserver::credentials::Credentials;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::event_loop;
use nodeling_agent::host::Host;
use nodeling_agent::kubelet_api::Backend;
use nodeling_agent::pods::{PodRuntime, StaticPodSet};
use nodeling_agent::settings::{CgroupDriver, ContainerSettings};
use nodeling_model::allocatable::Sizing;
use nodeling_model::node::RuntimeStatus;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use crate::api::{CriBackend, StatusOf};
use crate::cgroups::{self, Cgroups};
use crate::checkpoints::Checkpoints;
use crate::dependencies::Dependencies;
use crate::devices::DeviceManager;
use crate::eviction::{self, Exchange};
use crate::files::Paths;
use crate::host::HostFacts;
use crate::images::{ImageManager, Providers};
use crate::inventory::{self, Inventory};
use crate::pod::WholePod;
use crate::runtime::CriRuntime;
use crate::shared::Shared;
use crate::start_queue::StartQueue;
use crate::take_over::{self, Survey};
use crate::{cri, csi_registrar, image_gc, logs, plugins, pod_resources, runtime_status, static_pods};

/// Each hung mount holds one.
const MAX_FILE_THREADS: usize = 512;

/// The containers' thread, connected to the runtime. It ends when this, its clones and its [`CriRuntime`] have gone, which
/// stops no container.
#[derive(Clone)]
pub struct Containers {
    shared: Arc<Shared>,
    inventory: Arc<Mutex<Inventory>>,
    evictions: Arc<Exchange>,
    keep_thread: Arc<oneshot::Sender<()>>,
}

impl Containers {
    /// Starts the thread and reads what the runtime holds. It changes nothing, there or on disk.
    pub async fn connect(settings: ContainerSettings) -> Result<Self> {
        let (tasks, keep_thread) = event_loop::start("containers", "pod-files", MAX_FILE_THREADS)?;
        let (shared, inventory) = tasks.spawn(read_runtime(settings)).await.map_err(Error::runtime)??;
        Ok(Self {
            shared: Arc::new(shared),
            inventory: Arc::new(Mutex::new(inventory)),
            evictions: Arc::new(
                Exchange::new().map_err(|error| Error::runtime(format!("cannot open an eventfd: {error}")))?,
            ),
            keep_thread: Arc::new(keep_thread),
        })
    }

    /// `NAMESPACE/NAME` of each pod that the runtime held at the start.
    pub fn pods_found(&self) -> Vec<String> {
        let inventory = self.inventory.lock().unwrap_or_else(PoisonError::into_inner);
        let mut names: Vec<_> = inventory.values().map(|pod| pod.describe()).collect();
        names.sort();
        names
    }

    /// Which of the running pods could not be carried on. It writes nothing. Call it before [`Self::static_pods`].
    pub async fn survey(&self, node: &str, credentials: Option<&Credentials>) -> Survey {
        let inventory = || self.inventory.lock().unwrap_or_else(PoisonError::into_inner);
        let mut found = std::mem::take(&mut *inventory());
        let survey = take_over::survey(&self.shared.dependencies, &mut found, node, credentials).await;
        *inventory() = found;
        survey
    }

    /// Whether the settings can be enforced with the driver that the runtime uses. It blocks, and changes nothing.
    pub fn check_cgroups(&self, sizing: &Sizing) -> Result<()> {
        let Dependencies { settings, host, .. } = &*self.shared.dependencies;
        cgroups::check(settings, sizing, &host.cgroups)
    }

    pub fn status(&self) -> watch::Receiver<RuntimeStatus> {
        self.shared.status.subscribe()
    }

    pub fn set_api(&self, api: Api) {
        let _on_its_thread = self.shared.tasks.enter();
        self.shared.dependencies.cluster.connect(api);
    }

    pub fn api_backend(&self, status_of: StatusOf) -> Box<dyn Backend> {
        Box::new(CriBackend::new(self.shared.clone(), status_of))
    }

    #[cfg(test)]
    pub(crate) fn dependencies(&self) -> &Dependencies {
        &self.shared.dependencies
    }

    /// Follows `staticPodPath`, if it is set. Call it before [`Self::start`], which takes what the runtime held.
    pub fn static_pods(&self, node: &str) -> Option<mpsc::Receiver<StaticPodSet<WholePod>>> {
        let inventory = self.inventory.lock().unwrap_or_else(PoisonError::into_inner);
        let _on_its_thread = self.shared.tasks.enter();
        static_pods::follow(&self.shared.dependencies.settings, node, &inventory)
    }

    /// Begins to look after the pods. Call it once.
    pub fn start(&self) -> CriRuntime {
        let shared = self.shared.clone();
        self.shared.tasks.spawn(async move { logs::rotation::run(&shared.dependencies, &shared.open_logs).await });
        let shared = self.shared.clone();
        self.shared.tasks.spawn(async move { image_gc::run(&shared).await });
        let shared = self.shared.clone();
        self.shared.tasks.spawn(async move { runtime_status::follow(&shared.dependencies, &shared.status).await });
        self.shared.tasks.spawn(self.shared.devices.clone().serve_registration().boxed());
        self.shared.tasks.spawn(pod_resources::serve(self.shared.clone()).boxed());
        let dependencies = &self.shared.dependencies;
        let csi = csi_registrar::Registrar::new(dependencies.clone(), self.shared.tasks.clone());
        self.shared.tasks.spawn(csi.clone().follow_node());
        let mut handlers: plugins::Handlers = vec![("CSIPlugin", Arc::new(csi))];
        handlers.push(("DevicePlugin", Arc::new(self.shared.devices.clone())));
        self.shared.tasks.spawn(plugins::run(dependencies.paths.root.clone(), handlers));
        self.shared.tasks.spawn(Box::pin(crate::volumes::recover_csi(self.shared.dependencies.clone())));
        let inventory = std::mem::take(&mut *self.inventory.lock().unwrap_or_else(PoisonError::into_inner));
        CriRuntime::new(self.shared.clone(), inventory, self.evictions.clone(), self.keep_thread.clone())
    }

    /// The directory at which imagefs is measured, unless that is the root directory. Call it before [`Self::start`].
    pub async fn find_image_filesystem(&self, given: Option<PathBuf>) -> Result<Option<PathBuf>> {
        let (shared, exchange) = (self.shared.clone(), self.evictions.clone());
        let find = async move { eviction::find_image_filesystem(&shared.dependencies, &exchange, given).await };
        self.shared.tasks.spawn(find).await.map_err(Error::runtime)
    }

    /// Begins to follow the pods' memory, and to measure pods for the agent's evictions. Call it once.
    pub fn serve_evictions<R: PodRuntime + 'static>(&self, host: &Host, agent: &Arc<Agent<R>>) -> Result<()>
    where
        Agent<R>: Send + Sync,
    {
        let parts = || (self.shared.clone(), self.evictions.clone(), host.clone(), agent.clone());
        let (shared, exchange, host, agent) = parts();
        self.shared.tasks.spawn(async move { eviction::serve_disk(&shared, &exchange, &host, &agent).await });
        let (shared, exchange, host, agent) = parts();
        let thread = std::thread::Builder::new().name("memory".to_owned());
        let started = thread.spawn(move || eviction::watch_memory(&shared, &exchange, &host, &agent));
        started.map(drop).map_err(|error| Error::runtime(format!("cannot start a thread: {error}")))
    }
}

pub(crate) async fn read_runtime(settings: ContainerSettings) -> Result<(Shared, Inventory)> {
    let providers = Providers::of(&settings).await?;
    let mut dependencies = Dependencies {
        paths: Paths::new(&settings),
        host: HostFacts::read("/".as_ref()),
        cri: cri::Client::new(&settings),
        cluster: Default::default(),
        node: Default::default(),
        claimed_node: Default::default(),
        recorder: Default::default(),
        csi_drivers: Default::default(),
        volumes_in_use: Default::default(),
        csi_volumes: Default::default(),
        settings,
    };
    let status = runtime_status::read(&dependencies).await.map_err(Error::runtime)?;
    // As for the kubelet, a runtime that states its cgroup driver overrides the setting.
    match status.cgroup_driver.as_deref() {
        Some("systemd") => dependencies.settings.cgroup_driver = CgroupDriver::Systemd,
        Some("cgroupfs") => dependencies.settings.cgroup_driver = CgroupDriver::Cgroupfs,
        _ => {}
    }
    let inventory = inventory::read(&dependencies.cri).await.map_err(|error| {
        let socket = dependencies.settings.runtime_socket.display();
        Error::runtime(format!("cannot list the pods of the container runtime at {socket}: {error}; see its log"))
    })?;
    let dependencies = Arc::new(dependencies);
    let status = watch::Sender::new(status);
    let shared = Shared {
        devices: DeviceManager::read(&dependencies.settings.device_plugins_dir, status.clone()).await,
        cgroups: Arc::new(Cgroups::new(dependencies.clone())),
        images: ImageManager::new(dependencies.clone(), providers),
        image_records: Default::default(),
        open_logs: watch::Sender::new(inventory::open_logs(&inventory)),
        log_watcher: Default::default(),
        checkpoints: Checkpoints::read(&dependencies.settings.root_dir),
        dependencies,
        tasks: Handle::current(),
        status,
        relists: Default::default(),
        usage: Default::default(),
        owners: Default::default(),
        pods: Default::default(),
        starts: StartQueue::new(std::thread::available_parallelism().map_or(1, usize::from)),
    };
    Ok((shared, inventory))
}
