//! A throwaway control plane on loopback, for users and for tests alike.

mod builder;
mod client;
mod cluster;
mod component;
mod control;
mod cri_node;
mod deadline;
mod detach;
mod egress;
mod exported_kubeconfig;
mod install;
mod load_balancers;
mod metrics_service;
mod node_agent;
mod nodes;
mod pki;
mod reload;
mod replay;
mod running;
mod scheduler_config;
mod stand_in;
mod tunnel;
mod user_command;
mod volumes;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builder::Builder;
pub use client::Response;
pub use component::Component;
pub use control::{reload, stop};
pub use cri_node::{SUBCOMMAND as NODE_SUBCOMMAND, run_role as run_node_role};
use deadline::Deadline;
pub use detach::{is_detached, start_detached};
use nodeling_agent::error::{Error, Result};
use nodeling_agent::output::write_with_timeout;
use nodeling_model::text::printable_lines;
pub use nodes::Nodes;
pub use running::{ClusterInfo, RunOptions, run};

pub use crate::port::Port;

const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
/// The admission plugins that would change or refuse an object that a cluster has already admitted.
const WITHOUT_ADMISSION: &str = "--disable-admission-plugins=ServiceAccount,Priority,LimitRanger,ResourceQuota,PodSecurity,\
    RuntimeClass,DefaultStorageClass,DefaultTolerationSeconds,DefaultIngressClass";

/// A running control plane.
pub struct Sandbox {
    options: Builder,
    programs: install::Programs,
    authority: pki::Authority,
    client: client::Client,
    kubeconfig: PathBuf,
    kubeconfigs_issued: AtomicUsize,
    processes: Mutex<BTreeMap<Component, Child>>,
    workspace: workspace::Workspace,
    port: Port,
}

impl Sandbox {
    /// The default settings, to change and then [`start`](Builder::start).
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn start(options: Builder) -> Result<Self> {
        let programs = install::find_or_install(options.wanted_version()?, options.components(), &options.stop)?;
        if options.announce {
            progress(&format!("Starting Kubernetes {}", programs.version));
        }
        let workspace = workspace::Workspace::create()?;
        workspace.link(&programs.path(install::KUBECTL), "bin/kubectl")?;
        let port = Port::reserve()?;
        let authority = pki::Authority::create(&workspace)?;
        let mut admin = authority.kubeconfig(&url(&port), "admin", "system:masters")?;
        admin["extensions"] = control::extensions(workspace.dir());
        for (name, text) in &options.own_files {
            workspace.write(name, text)?;
        }
        let sandbox = Self {
            kubeconfig: workspace.write(ADMIN_KUBECONFIG, &format!("{admin:#}\n"))?,
            client: client::Client::connect(admin)?,
            kubeconfigs_issued: AtomicUsize::new(0),
            processes: Mutex::default(),
            options,
            programs,
            authority,
            workspace,
            port,
        };
        sandbox.spawn(Component::Etcd, &[])?;
        let deadline = sandbox.deadline();
        sandbox.wait_for("etcd", &deadline, || Ok(sandbox.dir().join(component::ETCD_SOCKET).exists()))?;
        let is_for_loading = sandbox.options.is_for_loading;
        sandbox.run_api_server(&deadline, is_for_loading.then_some(WITHOUT_ADMISSION).as_slice())?;
        sandbox.check_scheduler_config(&deadline)?;
        if sandbox.options.controllers && !is_for_loading {
            sandbox.start_controllers(&deadline)?;
        }
        Ok(sandbox)
    }

    fn start_controllers(&self, deadline: &Deadline) -> Result<()> {
        self.spawn(Component::Scheduler, &[])?;
        self.spawn(Component::ControllerManager, &[])?;
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        self.wait_for("the default ServiceAccount", deadline, || Ok(self.exists(account)))
    }

    /// A scheduler that refuses its configuration might otherwise stop only after the cluster was reported ready.
    fn check_scheduler_config(&self, deadline: &Deadline) -> Result<()> {
        let Some(path) = &self.options.scheduler_config else { return Ok(()) };
        let name = "kube-scheduler-check";
        let mut check =
            self.spawn_logged(name, &mut self.command(Component::Scheduler, &["--write-config-to=/dev/null"]))?;
        self.wait_for("the scheduler to check its configuration", deadline, || {
            Ok(!matches!(check.try_wait(), Ok(None)))
        })?;
        if check.wait().is_ok_and(|status| status.success()) {
            return Ok(());
        }
        Err(Error::input(format!(
            "kube-scheduler refuses {}; correct it:\n{}",
            path.display(),
            log_tail(&self.log_path(name))
        )))
    }

    /// The API server's address, such as `https://127.0.0.1:23456`.
    pub fn url(&self) -> String {
        url(&self.port)
    }

    /// The version of Kubernetes, such as `1.34.3`.
    pub fn version(&self) -> String {
        self.programs.version.to_string()
    }

    /// A private directory that is removed with the sandbox.
    pub fn dir(&self) -> &Path {
        self.workspace.dir()
    }

    /// An administrator's kubeconfig. Like the others, it is JSON and refers to no other file.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a new kubeconfig with the rights of the kubelet on this node, and no more.
    pub fn node_kubeconfig(&self, node: &str) -> Result<PathBuf> {
        self.user_kubeconfig(&format!("system:node:{node}"), "system:nodes")
    }

    /// Writes a new kubeconfig for any user, who has only the rights that RBAC grants.
    pub fn user_kubeconfig(&self, user: &str, group: &str) -> Result<PathBuf> {
        let name = format!("user-{}.kubeconfig", self.kubeconfigs_issued.fetch_add(1, Ordering::Relaxed));
        self.workspace.write(&name, &format!("{:#}\n", self.authority.kubeconfig(&self.url(), user, group)?))
    }

    /// The environment in which a program finds kubectl, and uses this cluster as its administrator.
    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        let mut path = self.kubectl_dir().into_os_string();
        if let Some(rest) = std::env::var_os("PATH").filter(|rest| !rest.is_empty()) {
            path.extend([":".into(), rest]);
        }
        vec![
            ("KUBECONFIG", self.kubeconfig.clone().into()),
            ("KUBECACHEDIR", self.dir().join("kubectl-cache").into()),
            ("PATH", path),
        ]
    }

    /// kubectl, as the administrator.
    pub fn kubectl(&self) -> Command {
        let mut kubectl = Command::new(self.programs.path(install::KUBECTL));
        kubectl.envs(self.env());
        kubectl
    }

    /// Makes the command's process end with the sandbox. It cannot read from the terminal.
    pub fn tie<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.workspace.tie(command)
    }

    /// Calls the API as the administrator, reusing one connection. An error status is a [`Response`] too.
    pub fn request(&self, method: &str, path: &str, content_type: &str, body: &str) -> Result<Response> {
        self.client.request(method, path, content_type, body)
    }

    /// The component's process ID, while it runs.
    pub fn pid(&self, component: Component) -> Option<u32> {
        self.processes().get(&component).map(Child::id)
    }

    /// The file that holds the component's output.
    pub fn log(&self, component: Component) -> PathBuf {
        self.log_path(component.program())
    }

    /// Kills the API server, as a crash would. Its port stays reserved.
    pub fn stop_api_server(&self) {
        self.processes().remove(&Component::ApiServer).iter_mut().for_each(kill_and_wait);
    }

    /// Starts the API server anew, at the same address and with the same data, and waits until it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        self.stop_api_server();
        self.run_api_server(&self.deadline(), &[])
    }

    fn run_api_server(&self, deadline: &Deadline, more: &[&str]) -> Result<()> {
        self.spawn(Component::ApiServer, more)?;
        let needed = ["/readyz", "/api/v1/namespaces/kube-node-lease", "/api/v1/namespaces/default"];
        self.wait_for("the API server", deadline, || Ok(needed.iter().all(|path| self.exists(path))))
    }

    fn exists(&self, path: &str) -> bool {
        self.request("GET", path, "application/json", "").is_ok_and(|response| response.status == 200)
    }

    pub(crate) fn kubectl_dir(&self) -> PathBuf {
        self.dir().join("bin")
    }

    pub(crate) fn client_config(&self) -> kube::Config {
        self.client.config.clone()
    }

    pub(crate) fn deadline(&self) -> Deadline {
        Deadline::new(self.options.timeout, &self.options.stop)
    }

    /// Polls `done` until it is true. Fails at once if a component exits.
    pub(crate) fn wait_for(
        &self,
        what: &str,
        deadline: &Deadline,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        deadline.wait_for(what, || self.check_running().and_then(|()| done()))
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        for (component, process) in self.processes().iter_mut() {
            let Ok(Some(status)) = process.try_wait() else { continue };
            let report = format!("{} stopped ({status}):\n{}", component.program(), log_tail(&self.log(*component)));
            return Err(match self.options.arguments.get(component) {
                Some(extra) => Error::input(format!("{report}\ncheck its extra arguments: {}", extra.join(" "))),
                None => Error::runtime(report),
            });
        }
        Ok(())
    }

    pub(crate) fn log_path(&self, name: &str) -> PathBuf {
        self.options.log_dir.as_deref().unwrap_or(self.dir()).join(format!("{name}.log"))
    }

    /// Starts a process, and adds its output to `NAME.log`.
    pub(crate) fn spawn_logged(&self, name: &str, command: &mut Command) -> Result<Child> {
        let path = self.log_path(name);
        let open = || OpenOptions::new().create(true).append(true).open(&path).map_err(cannot("write", &path));
        command.stdin(Stdio::null()).stdout(open()?).stderr(open()?);
        command.spawn().map_err(cannot("run", Path::new(command.get_program())))
    }

    fn command(&self, component: Component, more: &[&str]) -> Command {
        let mut command = Command::new(self.programs.path(component.program()));
        // The user's variables could configure etcd, or point the others at a proxy or another cluster. Only Go's are kept.
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GO")));
        command.current_dir(self.dir()).args(component.arguments(self.port.number(), self.options.controllers));
        command.args(self.options.own_arguments.get(&component).into_iter().flatten());
        command.args(self.options.arguments.get(&component).into_iter().flatten());
        self.tie(command.args(more));
        command
    }

    fn spawn(&self, component: Component, more: &[&str]) -> Result<()> {
        let process = self.spawn_logged(component.program(), &mut self.command(component, more))?;
        self.processes().insert(component, process);
        Ok(())
    }

    fn processes(&self) -> MutexGuard<'_, BTreeMap<Component, Child>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.processes().values_mut().rev().for_each(kill_and_wait);
    }
}

fn url(port: &Port) -> String {
    format!("https://127.0.0.1:{}", port.number())
}

fn kill_and_wait(process: &mut Child) {
    let _ = process.kill();
    let _ = process.wait();
}

/// The last lines of a log, indented for a message.
fn log_tail(path: &Path) -> String {
    let log = std::fs::read(path).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(5)..].iter().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

fn progress(text: &str) {
    let text = printable_lines(text).to_string();
    write_with_timeout(move || drop(writeln!(std::io::stderr(), "{text}")));
}

fn cannot(verb: &str, path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::runtime(format!("cannot {verb} {}: {error}", path.display()))
}
