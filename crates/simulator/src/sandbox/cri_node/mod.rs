//! A node that runs real containers, in namespaces and cgroups of its own.
//!
//! This process stays on the host, with the control plane. It makes the node's directory, cgroups and network, and
//! relays the few connections that cross into that network. It starts this program again in each [`Role`].

mod cgroups;
mod containerd;
mod directory;
mod images;
mod init;
mod mounts;
mod network;
mod pause;
mod prerequisites;
mod registries;
mod relay;
mod role;

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use directory::NodeDirectory;
use init::InitConfig;
use network::{KUBERNETES_SERVICE_IP, NODE_IP, Network};
use nix::sched::{CloneFlags, unshare};
use nodeling_agent::apiserver::Api;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::host_node::HostNode;
use nodeling_agent::settings::Key;
use nodeling_model::text::{listed, shell_word};
use prerequisites::Programs;
use relay::Relays;
use role::Role;
pub use role::SUBCOMMAND;

use super::node_agent::NodeAgent;
use super::pki::CA_CERT;
use super::tunnel::route_api_server;
use super::volumes::Storage;
use super::{Builder, Component, Sandbox, cannot};

pub const POD_LOGS_DIR: &str = "/var/log/pods";
const KUBECONFIG: &str = "/run/nodeling/kubeconfig";
const CLIENT_CA: &str = "/run/nodeling/ca.crt";
const VOLUMES_DIR: &str = "/var/lib/sandbox-volumes";

/// Runs the part of the node that [`SUBCOMMAND`] was given.
pub fn run_role(name: &str, path: Option<&Path>) -> Result<ExitCode> {
    match (Role::from_name(name), path) {
        (Some(Role::Init), Some(config)) => init::run(config),
        (Some(Role::Sweeper), Some(dir)) => directory::sweep_when_unlocked(dir).map(|()| ExitCode::SUCCESS),
        (Some(Role::Pause), None) => pause::run().map(|()| ExitCode::SUCCESS),
        _ => Err(Error::input(format!("{SUBCOMMAND} is internal; use nodeling sandbox --runtime cri"))),
    }
}

/// What a node needs from the host and the user, all of it found to be there.
pub struct CriOptions {
    programs: Programs,
    image_archives: Vec<PathBuf>,
}

impl CriOptions {
    pub fn check(image_archives: Vec<PathBuf>) -> Result<Self> {
        image_archives.iter().try_for_each(|archive| images::check_archive(archive))?;
        Ok(Self { programs: prerequisites::check()?, image_archives })
    }
}

/// Dropping it removes the node. Drop its [`NodeAgent`] first.
pub struct CriNode {
    relays: Relays,
    network: Network,
    directory: NodeDirectory,
    notes: Vec<String>,
}

impl CriNode {
    /// Must be called within a tokio runtime, which then carries the relays.
    pub fn create(options: &CriOptions) -> Result<Self> {
        let directory = NodeDirectory::create()?;
        let network = Network::create(&options.programs.ip)?;
        Ok(Self { relays: Relays::new(network.clone()), network, directory, notes: Vec::new() })
    }

    /// Has the API server reach the node and its pods through a private socket, and never on the host's network, where
    /// the same addresses may be someone else's.
    pub fn connect_api_server(&self, builder: Builder) -> Result<Builder> {
        let socket = self.directory.path().join("egress.sock");
        self.relays.proxy_into_node(&socket).map_err(cannot("listen on", &socket))?;
        // Without kube-proxy, a webhook's Service is reached only at its pods' addresses.
        Ok(route_api_server(builder, &socket)
            .own_args(Component::ApiServer, ["--enable-aggregator-routing".to_owned()]))
    }

    /// Starts containerd and the agent, which gets `args`, and loads the images.
    pub fn start(
        &mut self,
        options: &CriOptions,
        sandbox: &Sandbox,
        node: &HostNode,
        args: &[String],
    ) -> Result<NodeAgent> {
        self.directory.also_remove(sandbox.dir())?;
        let proxy = self.start_relays(sandbox, node)?;
        for (path, text) in containerd::files(options.programs.containerd_version, &options.programs.cni_dir) {
            self.directory.write(path, &text)?;
        }
        let kubeconfig = sandbox.node_kubeconfig(node.machine.name.as_str())?;
        for (on_node, on_host) in [(KUBECONFIG, kubeconfig), (CLIENT_CA, sandbox.dir().join(CA_CERT))] {
            self.directory.write(on_node, &std::fs::read_to_string(&on_host).map_err(cannot("read", &on_host))?)?;
        }

        let program = std::env::current_exe().map_err(Error::runtime)?;
        let config_files = [Key::Config, Key::ConfigDir].into_iter().filter_map(|key| flag_value(args, key));
        let mut visible: Vec<PathBuf> = config_files.chain(options.programs.paths()).collect();
        visible.extend(node.settings.containers.iter().filter_map(|settings| settings.resolv_conf.clone()));
        // containerd trusts registries by these.
        let trusted = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| std::env::var_os(name).unwrap_or_default());
        visible.extend(trusted.iter().flat_map(std::env::split_paths).filter(|path| path.exists()));
        visible.extend([program.clone(), "/etc/resolv.conf".into()]);
        let config = InitConfig {
            dir: self.directory.path().to_owned(),
            cgroups: self.directory.cgroups().clone(),
            hostname: node.machine.name.to_string(),
            visible,
            containerd: options.programs.containerd.clone(),
            containerd_env: containerd::environment(&options.programs.search_path, proxy),
            containerd_log: sandbox.log_path("containerd"),
            agent: program,
            agent_args: agent_args(args),
        };
        let mut init = Role::Init.command()?;
        init.arg(config.save()?).process_group(0);
        let started = self.network.enter(|| {
            // This affects only the children of this thread, which ends here.
            unshare(CloneFlags::CLONE_NEWPID).map_err(network::no_namespace)?;
            NodeAgent::start_untied(sandbox, init)
        });
        let mut agent =
            started.map_err(|error| Error::runtime(format!("cannot enter the node's network: {error}")))??;

        let socket = self.socket();
        sandbox.wait_for("containerd", &sandbox.deadline(), || {
            agent.check_running().map(|()| containerd::is_listening(&socket))
        })?;
        let architecture = &node.machine.system.architecture;
        let loaded = images::load(&options.programs.ctr, &socket, architecture, &options.image_archives)?;
        self.notes = self.describe(agent.pid(), &loaded);
        Ok(agent)
    }

    /// Returns the address, in the node's network, of the proxy for image pulls.
    fn start_relays(&self, sandbox: &Sandbox, node: &HostNode) -> Result<SocketAddr> {
        let failed = |error| Error::runtime(format!("cannot listen in the sandbox's network: {error}"));
        let api_server = SocketAddr::from((Ipv4Addr::LOCALHOST, sandbox.port.number()));
        self.relays.node_to_host(api_server, api_server).map_err(failed)?;
        self.relays.node_to_host((KUBERNETES_SERVICE_IP, 443).into(), api_server).map_err(failed)?;
        if let Some(port) = node.settings.health.map(|address| address.port()) {
            self.relays.host_to_node((Ipv4Addr::LOCALHOST, port).into()).map_err(|error| {
                Error::runtime(format!("--healthz-port: cannot listen on port {port}: {error}; choose another"))
            })?;
        }
        self.relays.proxy_out_of_node().map_err(failed)
    }

    fn describe(&self, init: u32, loaded: &[String]) -> Vec<String> {
        let word = |path: PathBuf| shell_word(&path.to_string_lossy());
        let mut notes = vec![
            "Pods reach each other and the API server. They have no kube-proxy, no DNS and no way out.".to_owned(),
            format!("Their logs are in {}", word(self.directory.on_host(POD_LOGS_DIR))),
            format!("To reach a pod's address: nsenter --target {init} --net COMMAND"),
            format!("To load an image: ctr -a {} -n {} images import FILE", word(self.socket()), containerd::NAMESPACE),
            "Only root can use these, and the kubeconfig.".to_owned(),
        ];
        if !loaded.is_empty() {
            notes.push(format!("Loaded {}", listed(loaded)));
        }
        notes
    }

    /// What a user needs to know of this node, one line each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The environment in which `ctr` uses the node's containerd.
    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        vec![("CONTAINERD_ADDRESS", self.socket().into()), ("CONTAINERD_NAMESPACE", containerd::NAMESPACE.into())]
    }

    pub fn storage(&self) -> Storage {
        Storage { on_host: self.directory.on_host(VOLUMES_DIR), on_node: VOLUMES_DIR.into() }
    }

    pub async fn relay_local_registries(&self, api: &Api) -> Infallible {
        registries::relay(api, &self.relays).await
    }

    fn socket(&self) -> PathBuf {
        self.directory.on_host(containerd::SOCKET)
    }
}

fn flag_value(args: &[String], key: Key) -> Option<PathBuf> {
    let prefix = format!("--{}=", key.name());
    args.iter().rev().find_map(|arg| arg.strip_prefix(&prefix)).map(PathBuf::from)
}

/// The flags override whatever a config file says of the host's real cluster and runtime.
fn agent_args(given: &[String]) -> Vec<String> {
    let socket = containerd::SOCKET;
    let own = format!(
        "run --kubeconfig={KUBECONFIG} --bootstrap-kubeconfig= --register-node=true --node-ip={NODE_IP}
         --state-dir=/var/lib/nodeling --cert-dir=/var/lib/nodeling/pki --healthz-bind-address=127.0.0.1
         --root-dir=/var/lib/kubelet --imagefs-dir=/var/lib/containerd
         --container-runtime-endpoint=unix://{socket} --image-service-endpoint=unix://{socket}
         --cgroup-driver=cgroupfs --cgroup-root=/ --fail-swap-on=false --fail-cgroupv1=false --oom-score-adj=0
         --address=0.0.0.0 --client-ca-file={CLIENT_CA} --tls-cert-file= --tls-private-key-file=
         --rotate-server-certificates=false --protect-kernel-defaults=false --make-iptables-util-chains=false"
    );
    own.split_whitespace().map(str::to_owned).chain(given.iter().cloned()).collect()
}
