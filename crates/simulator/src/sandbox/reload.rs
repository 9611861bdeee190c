//! Having the sandbox's fleet read its file again, and waiting for the outcome.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeling_agent::apiserver::{Api, Selector, path};
use nodeling_agent::error::{Error, Result};
use tokio::time::{Instant, sleep};

use super::deadline::Deadline;
use super::node_agent::{is_ready, is_schedulable};
use crate::fleet::{NOT_RELOADED, SUMMARY_MARK};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Reloader {
    fleet: Pid,
    /// The fleet's output, which tells how each start and reload ended.
    output: BufReader<File>,
    line: Vec<u8>,
    has_started: bool,
}

impl Reloader {
    pub fn new(fleet: u32, output: File) -> Self {
        Self {
            fleet: Pid::from_raw(fleet.cast_signed()),
            output: BufReader::new(output),
            line: Vec::new(),
            has_started: false,
        }
    }

    pub async fn reload(&mut self, api: &Api, deadline: &Deadline) -> Result<String> {
        if !self.has_started {
            self.wait_for_outcome(deadline).await?;
            self.has_started = true;
        }
        while self.next_outcome().is_some() {}
        kill(self.fleet, Signal::SIGHUP).map_err(Error::runtime)?;
        let summary = self.wait_for_outcome(deadline).await?;
        loop {
            let (began, mut is_done) = (Instant::now(), true);
            let check = |node| is_done &= !is_ready(&node) || is_schedulable(&node);
            let _ = api.list(path::NODES, &Selector::default(), check).await.map_err(Error::runtime)?;
            if is_done {
                return Ok(summary);
            }
            deadline.check("the nodes to be schedulable")?;
            sleep(POLL_INTERVAL.max(began.elapsed() * 10)).await;
        }
    }

    async fn wait_for_outcome(&mut self, deadline: &Deadline) -> Result<String> {
        loop {
            if let Some(outcome) = self.next_outcome() {
                return outcome;
            }
            deadline.check("the fleet")?;
            sleep(POLL_INTERVAL).await;
        }
    }

    fn next_outcome(&mut self) -> Option<Result<String>> {
        while self.output.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let line = String::from_utf8_lossy(&std::mem::take(&mut self.line)).trim_end().to_owned();
            if let Some(start) = line.find(NOT_RELOADED) {
                return Some(Err(Error::runtime(&line[start..])));
            } else if line.contains(SUMMARY_MARK) {
                return Some(Ok(line));
            }
        }
        None
    }
}
