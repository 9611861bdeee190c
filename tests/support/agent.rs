//! `nodeling run`, with its own name, state directory and health port.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use nodeling::sandbox::Port;
use tempfile::TempDir;

use super::cluster::Cluster;
use super::process::{Process, Run, clean, nodeling};
use super::{eventually, http_get, repo, series, unique};

/// One machine's installation. Start it again for a restart.
pub struct Agent<'a> {
    pub name: String,
    /// Passed as `--kubeconfig`.
    pub kubeconfig: Option<PathBuf>,
    cluster: Option<&'a Cluster>,
    args: Vec<OsString>,
    port: Port,
    dir: TempDir,
}

impl<'a> Agent<'a> {
    /// Without a cluster.
    pub fn standalone() -> Self {
        let (port, dir) = (Port::reserve().unwrap(), TempDir::new().unwrap());
        Self { name: unique("node"), kubeconfig: None, cluster: None, args: Vec::new(), port, dir }
    }

    /// With a unique name, and the rights of that node.
    pub fn new(cluster: &'a Cluster) -> Self {
        Self::named(cluster, &unique("node"))
    }

    pub fn named(cluster: &'a Cluster, name: &str) -> Self {
        let kubeconfig = Some(cluster.node_kubeconfig(name).unwrap());
        Self { name: name.to_owned(), kubeconfig, cluster: Some(cluster), ..Self::standalone() }
    }

    /// Flags for every start.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// On the example capture, so that nothing depends on the machine that runs the tests.
    pub fn replayed(self) -> Self {
        self.args(["--host-capture", &repo("examples/host.toml")])
    }

    /// With a KubeletConfiguration of these YAML lines. Call it again, and send SIGHUP, for a reload.
    pub fn config(self, yaml: &str) -> Self {
        let path = self.dir().join("config.yaml");
        let first = !path.exists();
        let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
        std::fs::write(&path, format!("{header}\n{yaml}\n")).unwrap();
        if first { self.args([OsStr::new("--config"), path.as_os_str()]) } else { self }
    }

    /// A scratch directory, which holds the state directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir().join("state")
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// For one start with further flags or variables.
    pub fn command(&self) -> Command {
        let mut command = nodeling(["run", "--hostname-override", &self.name]);
        command.arg(format!("--healthz-port={}", self.port())).arg("--state-dir").arg(self.state_dir());
        if let Some(kubeconfig) = &self.kubeconfig {
            command.arg("--kubeconfig").arg(kubeconfig);
        }
        if let Some(cluster) = self.cluster {
            cluster.tie(&mut command);
        }
        command.args(&self.args);
        command
    }

    /// Like [`Self::command`], after these bash commands.
    pub fn command_after(&self, script: &str) -> Command {
        let (inner, mut outer) = (self.command(), clean("bash"));
        outer.args(["-c", &format!("{script}; exec \"$@\""), "bash"]).arg(inner.get_program()).args(inner.get_args());
        if let Some(cluster) = self.cluster {
            cluster.tie(&mut outer);
        }
        outer
    }

    /// Starts it, and waits until `/readyz` says so.
    #[track_caller]
    pub fn start(&self) -> Process {
        let mut process = self.command().background();
        eventually(&format!("{} to be ready", self.name), || {
            assert!(process.is_running(), "{} has stopped", self.name);
            self.is_ready()
        });
        process
    }

    pub fn is_ready(&self) -> bool {
        http_get(self.port(), "/readyz").is_some_and(|(status, _)| status == 200)
    }

    /// The status and body of one of its endpoints.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        eventually(&format!("an answer to {path}"), || http_get(self.port(), path))
    }

    /// The value of one series, written as `/metrics` writes it.
    #[track_caller]
    pub fn metric(&self, name: &str) -> Option<f64> {
        series(&self.get("/metrics").1, name)
    }
}
