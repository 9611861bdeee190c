//! The signals that stop or reload a long-running command.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Error, Result};

pub struct Signals {
    pub stop: Stop,
    /// SIGHUP.
    pub reload: Signal,
}

/// SIGTERM and Ctrl-C.
pub struct Stop([Signal; 2]);

impl Signals {
    /// From now on, none of them ends the process by itself.
    pub fn listen() -> Result<Self> {
        let on = |kind| signal(kind).map_err(|error| Error::runtime(format!("cannot handle signals: {error}")));
        let stop = Stop([on(SignalKind::terminate())?, on(SignalKind::interrupt())?]);
        Ok(Self { stop, reload: on(SignalKind::hangup())? })
    }
}

impl Stop {
    pub async fn asked(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
