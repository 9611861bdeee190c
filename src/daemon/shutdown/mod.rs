//! Graceful node shutdown: logind holds the host's shutdown back until the pods have stopped.

mod logind;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use nodeling_agent::agent::Agent;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::{Settings, ShutdownGracePeriod};
use nodeling_model::duration;
use nodeling_model::text::printable;

use self::logind::{InhibitLock, Monitor};
use super::blocking::spawn_blocking;
use super::runtime::HostRuntime;

/// How long the last writes may hold up a machine's shutdown.
pub const REPORT_TIMEOUT: Duration = Duration::from_secs(3);
/// The agent is asked this often, and only during a shutdown.
pub const POLL_PERIOD: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Starts the thread, if the settings ask for it.
pub fn start(settings: &Settings, agent: &Arc<Agent<HostRuntime>>) -> Result<()> {
    let Some(periods) = periods(settings) else { return Ok(()) };
    let manager = Manager {
        agent: agent.clone(),
        periods: periods.to_vec(),
        is_shutting_down: false,
        last_error: String::new(),
        retry: FIRST_RETRY,
    };
    let started = thread::Builder::new().name("shutdown".to_owned()).spawn(move || manager.run());
    started.map(drop).map_err(|error| Error::runtime(format!("cannot start a thread: {error}")))
}

/// What [`start`] would find, as a sentence for `--check`.
pub async fn check(settings: &Settings) -> Result<String> {
    let Some(wanted) = periods(settings).map(total) else { return Ok(String::new()) };
    Ok(match spawn_blocking(|| Ok(logind::inhibit_delay())).await? {
        Ok(allowed) if allowed >= wanted => String::new(),
        Ok(_) => format!(" It would raise logind's InhibitDelayMaxSec to {}.", duration::format(wanted)),
        Err(error) => format!(" A shutdown would not wait for pods: {}.", printable(&error.to_string())),
    })
}

fn periods(settings: &Settings) -> Option<&[ShutdownGracePeriod]> {
    Some(&settings.containers.as_ref()?.shutdown_grace_periods[..]).filter(|periods| !periods.is_empty())
}

fn total(periods: &[ShutdownGracePeriod]) -> Duration {
    Duration::from_secs(periods.iter().map(|period| period.seconds).sum())
}

struct Manager {
    agent: Arc<Agent<HostRuntime>>,
    periods: Vec<ShutdownGracePeriod>,
    is_shutting_down: bool,
    last_error: String,
    retry: Duration,
}

impl Manager {
    fn run(mut self) {
        loop {
            let Err(error) = self.follow_logind();
            let error = printable(&error.to_string()).into_owned();
            // The bus goes down with the host.
            if error != self.last_error && !self.is_shutting_down {
                tracing::warn!("a shutdown will not wait for pods until systemd-logind can be reached: {error}");
            }
            self.last_error = error;
            thread::sleep(self.retry);
            self.retry = LONGEST_RETRY.min(self.retry * 2);
        }
    }

    fn follow_logind(&mut self) -> io::Result<Infallible> {
        let wanted = total(&self.periods);
        if logind::inhibit_delay()? < wanted
            && let Err(error) = logind::raise_inhibit_delay(wanted)
        {
            let (allowed, wanted) = (duration::format(logind::inhibit_delay()?), duration::format(wanted));
            tracing::warn!("a shutdown will wait for pods for only {allowed} of {wanted}: {error}");
        }
        let (mut monitor, mut lock) = (Monitor::start()?, None);
        loop {
            let is_shutting_down = logind::is_preparing_for_shutdown()?;
            match (std::mem::replace(&mut self.is_shutting_down, is_shutting_down), is_shutting_down) {
                (false, true) => self.stop_pods(),
                (true, false) => {
                    tracing::info!("the shutdown was cancelled");
                    self.agent.cancel_shutdown();
                }
                _ => {}
            }
            if is_shutting_down {
                lock = None;
            } else if lock.is_none() {
                lock = Some(InhibitLock::take()?);
                tracing::info!("a shutdown will wait for pods to stop");
            }
            (self.last_error, self.retry) = (String::new(), FIRST_RETRY);
            monitor.wait()?;
        }
    }

    fn stop_pods(&self) {
        tracing::info!("the machine is shutting down; stopping its pods");
        self.agent.begin_shutdown(&self.periods);
        wait_until(total(&self.periods) + REPORT_TIMEOUT, || !self.agent.is_stopping_pods());
        // The network and the agent itself go soon after the lock does.
        wait_until(REPORT_TIMEOUT, || self.agent.has_reported_shutdown());
        tracing::info!("the shutdown can go on");
    }
}

fn wait_until(limit: Duration, is_done: impl Fn() -> bool) {
    let began = std::time::Instant::now();
    while !is_done() && began.elapsed() < limit {
        thread::sleep(POLL_PERIOD);
    }
}
