//! The child process that runs the sandbox's nodes, and the wait until they can take pods.

use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nodeling_agent::apiserver::path::{NODES, PODS};
use nodeling_agent::error::{Error, Result};
use nodeling_model::condition::READY;
use nodeling_model::fit::NOT_READY_TAINT;
use nodeling_model::node::{Node, NodeCondition};
use nodeling_model::pod::Pod;
use nodeling_model::signal::Pressure;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Sandbox, kill_and_wait, log_tail, progress};

/// The exit status of a node with containers whose containerd stopped. The agent never exits with it.
pub const CONTAINERD_STOPPED: u8 = 4;

pub struct NodeAgent {
    process: Child,
    log: PathBuf,
    containerd_log: PathBuf,
}

impl NodeAgent {
    pub fn start(sandbox: &Sandbox, mut command: Command) -> Result<Self> {
        sandbox.tie(&mut command);
        Self::start_untied(sandbox, command)
    }

    /// For a process that something else ends if the sandbox is killed.
    pub fn start_untied(sandbox: &Sandbox, mut command: Command) -> Result<Self> {
        for inherited in ["NOTIFY_SOCKET", "JOURNAL_STREAM"] {
            command.env_remove(inherited);
        }
        let process = sandbox.spawn_logged("nodeling", &mut command)?;
        Ok(Self { process, log: sandbox.log_path("nodeling"), containerd_log: sandbox.log_path("containerd") })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn check_running(&mut self) -> Result<()> {
        let Ok(Some(status)) = self.process.try_wait() else { return Ok(()) };
        if status.code() == Some(CONTAINERD_STOPPED.into()) {
            return Err(Error::runtime(format!("containerd stopped:\n{}", log_tail(&self.containerd_log))));
        }
        let report = format!("the node agent stopped ({status}):\n{}", log_tail(&self.log));
        Err(if status.code() == Some(2) { Error::input(report) } else { Error::runtime(report) })
    }

    pub fn wait_for_port(&mut self, sandbox: &Sandbox, port: u16) -> Result<()> {
        let is_open = || self.check_running().map(|()| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        sandbox.wait_for("the nodes' port", &sandbox.deadline(), is_open)
    }

    /// Lists the collection until `done`, and gives the last list.
    fn poll<T: DeserializeOwned>(
        &mut self,
        sandbox: &Sandbox,
        what: &str,
        path: &str,
        done: impl Fn(&[T]) -> bool,
    ) -> Result<Vec<T>> {
        let (mut last, mut next_list) = (None, Instant::now());
        sandbox.wait_for(what, &sandbox.deadline(), || {
            self.check_running()?;
            let now = Instant::now();
            if now < next_list {
                return Ok(false);
            }
            last = list(sandbox, path);
            // Listing thousands of objects must not take the CPU from writing them.
            next_list = now + now.elapsed() * 10;
            Ok(last.as_deref().is_some_and(&done))
        })?;
        Ok(last.unwrap_or_default())
    }

    fn wait_for_nodes(
        &mut self,
        sandbox: &Sandbox,
        what: &str,
        count: usize,
        is_done: fn(&Node) -> bool,
    ) -> Result<Vec<Node>> {
        let style = ProgressStyle::with_template("Nodes {wide_bar} {pos}/{len}").map_err(Error::runtime)?;
        let bar = ProgressBar::new(count as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        self.poll(sandbox, what, &format!("{NODES}?resourceVersion=0"), |nodes| {
            bar.set_position(nodes.iter().filter(|node| is_done(node)).count() as u64);
            bar.position() >= count as u64
        })
    }

    /// Waits until `count` nodes are Ready, and each bound pod has its status, which needs no controller.
    pub fn wait_until_running(&mut self, sandbox: &Sandbox, count: usize) -> Result<()> {
        self.wait_for_nodes(sandbox, "the nodes to be Ready", count, is_ready)?;
        let pending = format!("{PODS}?resourceVersion=0&fieldSelector=status.phase=Pending,spec.nodeName!=");
        self.poll(sandbox, "the pods to run", &pending, |pods: &[Pod]| {
            pods.iter().all(|pod| pod.status.start_time.is_some())
        })
        .map(drop)
    }

    /// Waits until `count` nodes are Ready and have lost the not-ready taint. Other taints may never go, so they are ignored.
    pub fn wait_until_schedulable(&mut self, sandbox: &Sandbox, count: usize) -> Result<()> {
        let nodes = self.wait_for_nodes(sandbox, "the nodes to be schedulable", count, is_schedulable)?;
        for pressure in Pressure::ALL.map(Pressure::condition) {
            if let Some(condition) = nodes.iter().find_map(|node| true_condition(node, pressure)) {
                progress(&format!("warning: {pressure} will keep pods from being scheduled: {}", condition.message));
            }
        }
        Ok(())
    }
}

impl Drop for NodeAgent {
    fn drop(&mut self) {
        kill_and_wait(&mut self.process);
    }
}

fn list<T: DeserializeOwned>(sandbox: &Sandbox, path: &str) -> Option<Vec<T>> {
    #[derive(Deserialize)]
    struct List<T> {
        items: Vec<T>,
    }
    let response = sandbox.request("GET", path, "application/json", "").ok()?;
    Some(serde_json::from_str::<List<T>>(&response.body).ok()?.items)
}

fn true_condition<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.condition(kind).filter(|condition| condition.status == "True")
}

pub fn is_ready(node: &Node) -> bool {
    true_condition(node, READY).is_some()
}

pub fn is_schedulable(node: &Node) -> bool {
    is_ready(node) && node.spec.taints.iter().all(|taint| taint.key() != NOT_READY_TAINT)
}
