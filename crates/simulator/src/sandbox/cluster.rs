//! A control plane with its nodes, and what stands in for a cloud around them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use nodeling_agent::apiserver::Api;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::kubelet_api::KubeletApi;
use tokio::net::UnixListener;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio_util::sync::DropGuard;

use super::cri_node::CriNode;
use super::egress::Egress;
use super::node_agent::NodeAgent;
use super::pki::SIMULATED_NODES_CA;
use super::reload::Reloader;
use super::{Builder, Nodes, Port, Sandbox, cannot, control, load_balancers, metrics_service, progress, volumes};
use crate::kubelet_api::{self, Directory};

const PROCESS_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Cluster {
    /// First, so that it is dropped first and logs no errors about a control plane that has gone.
    agent: NodeAgent,
    backing: Backing,
    pub sandbox: Sandbox,
    nodes: Nodes,
    api: Api,
    control: UnixListener,
}

enum Backing {
    Containers(CriNode),
    Simulation(Simulation),
}

struct Simulation {
    reloader: Mutex<Reloader>,
    /// A fleet serves its nodes' port itself.
    _host_api: Option<KubeletApi>,
    _egress: DropGuard,
    _port: Port,
}

impl Cluster {
    /// Blocks, on a thread that may use the tokio runtime.
    pub fn start(builder: Builder, mut nodes: Nodes) -> Result<Self> {
        let (sandbox, backing, mut agent);
        if let Some((node, options)) = nodes.with_containers() {
            let mut created = CriNode::create(options)?;
            sandbox = created.connect_api_server(builder)?.announced().start()?;
            agent = created.start(options, &sandbox, node, nodes.args())?;
            backing = Backing::Containers(created);
        } else {
            let simulation;
            (sandbox, simulation, agent) = Simulation::start(builder, &mut nodes)?;
            backing = Backing::Simulation(simulation);
        }
        agent.wait_until_schedulable(&sandbox, nodes.count())?;
        let (api, control) = (Api::new(sandbox.client_config())?, control::listen(sandbox.dir())?);
        let is_default = nodes.replay.as_ref().is_none_or(|replay| !replay.has_default_class);
        Handle::current().block_on(volumes::create_default_class(&api, is_default)).map_err(Error::runtime)?;
        Ok(Self { agent, backing, sandbox, nodes, api, control })
    }

    pub fn summary(&self) -> String {
        format!("Kubernetes {} at {}, with {}", self.sandbox.version(), self.sandbox.url(), self.nodes.summary())
    }

    pub fn notes(&self) -> Vec<String> {
        match &self.backing {
            Backing::Containers(node) => node.notes().to_vec(),
            Backing::Simulation(_) => self.nodes.replay.iter().flat_map(|replay| replay.notes.clone()).collect(),
        }
    }

    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        if let Backing::Containers(node) = &self.backing { node.env() } else { Vec::new() }
    }

    /// Until one of the cluster's processes exits.
    pub async fn serve(&mut self) -> Error {
        let Self { agent, backing, sandbox, nodes, api, control } = self;
        let (backing, sandbox, nodes, api) = (&*backing, &*sandbox, &*nodes, &*api);
        let storage = if let Backing::Containers(node) = backing { Some(node.storage()) } else { None };
        let network = async {
            match backing {
                Backing::Containers(node) => node.relay_local_registries(api).await,
                Backing::Simulation(_) => load_balancers::assign(api).await,
            }
        };
        let reload = async || {
            nodes.check_reload().await?;
            let Backing::Simulation(simulation) = backing else { unreachable!("a fleet's nodes are simulated") };
            simulation.reloader.lock().await.reload(api, &sandbox.deadline()).await
        };
        let process_exit = async {
            loop {
                tokio::time::sleep(PROCESS_CHECK_INTERVAL).await;
                if let Err(error) = sandbox.check_running().and_then(|()| agent.check_running()) {
                    return Error::runtime(error);
                }
            }
        };
        tokio::select! {
            error = process_exit => error,
            never = volumes::provision(api, storage.as_ref()) => match never {},
            never = network => match never {},
            never = control::serve(control, reload) => match never {},
        }
    }
}

impl Simulation {
    fn start(builder: Builder, nodes: &mut Nodes) -> Result<(Sandbox, Self, NodeAgent)> {
        let (port, is_replay) = (Port::reserve()?, nodes.replay.is_some());
        let has_metrics = nodes.can_be_simulated() && metrics_service::is_possible(&builder);
        let builder = if has_metrics { metrics_service::configure(builder) } else { builder };
        let builder = if is_replay { builder.for_loading() } else { builder };
        let sandbox = Egress::configure(builder).announced().start()?;
        let egress = Egress { kubelet_port: port.number(), is_host: nodes.host_node().is_some(), is_closed: is_replay };
        let (egress, api) = (egress.start(sandbox.dir())?, Api::new(sandbox.client_config())?);
        if let Some(replay) = &mut nodes.replay {
            progress("Loading the dump");
            Handle::current().block_on(replay.load(&api, &sandbox.deadline()))?;
            sandbox.start_api_server()?;
        }
        let host_api = nodes.host_node().map(|node| {
            let (directory, machine) = (Arc::<Directory>::default(), &node.machine);
            let addresses = machine.addresses.internal.iter().copied().chain([Ipv4Addr::LOCALHOST.into()]);
            directory.nodes().extend(addresses.map(|address| (address, machine.name.clone())));
            kubelet_api::serve(port.number(), Some(sandbox.dir().join(SIMULATED_NODES_CA)), &api, directory)
        });
        let (host_api, log) = (host_api.transpose()?, sandbox.log_path("nodeling"));
        let output = File::options().read(true).append(true).create(true).open(&log);
        let output =
            output.and_then(|mut file| file.seek(SeekFrom::End(0)).map(|_| file)).map_err(cannot("write", &log))?;
        let mut agent = NodeAgent::start(&sandbox, nodes.command(&sandbox, port.number())?)?;
        if has_metrics {
            agent.wait_for_port(&sandbox, port.number())?;
            metrics_service::register(&sandbox, port.number())?;
        }
        if is_replay {
            // The controllers then find every workload whole and available, and have nothing to mend.
            agent.wait_until_running(&sandbox, nodes.count())?;
            sandbox.start_controllers(&sandbox.deadline())?;
        }
        let reloader = Reloader::new(agent.pid(), output).into();
        Ok((sandbox, Self { reloader, _host_api: host_api, _egress: egress, _port: port }, agent))
    }
}
