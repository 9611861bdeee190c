//! The child process that runs the sandbox's nodes, and the wait until they can take pods.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nodeling_agent::apiserver::path::NODES;
use nodeling_agent::error::{Error, Result};
use nodeling_model::condition::READY;
use nodeling_model::fit::NOT_READY_TAINT;
use nodeling_model::node::{Node, NodeCondition};
use nodeling_model::signal::Pressure;
use serde::Deserialize;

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

    /// Waits until `count` nodes are Ready and have lost the not-ready taint. Other taints may never go, so they are ignored.
    pub fn wait_until_schedulable(&mut self, sandbox: &Sandbox, count: usize) -> Result<()> {
        let style = ProgressStyle::with_template("Nodes {wide_bar} {pos}/{len}").map_err(Error::runtime)?;
        let bar = ProgressBar::new(count as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let (mut nodes, mut next_list) = (Vec::new(), Instant::now());
        sandbox.wait_for("the nodes to be schedulable", &sandbox.deadline(), || {
            self.check_running()?;
            let now = Instant::now();
            if now < next_list {
                return Ok(false);
            }
            nodes = list_nodes(sandbox).unwrap_or_default();
            // Listing thousands of nodes must not take the CPU from registering them.
            next_list = now + now.elapsed() * 10;
            bar.set_position(nodes.iter().filter(|node| is_schedulable(node)).count() as u64);
            Ok(bar.position() >= count as u64)
        })?;
        drop(bar);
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

fn list_nodes(sandbox: &Sandbox) -> Option<Vec<Node>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Node>,
    }
    let response = sandbox.request("GET", &format!("{NODES}?resourceVersion=0"), "application/json", "").ok()?;
    Some(serde_json::from_str::<List>(&response.body).ok()?.items)
}

fn true_condition<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.condition(kind).filter(|condition| condition.status == "True")
}

fn is_schedulable(node: &Node) -> bool {
    true_condition(node, READY).is_some() && node.spec.taints.iter().all(|taint| taint.key() != NOT_READY_TAINT)
}
