//! How a node stands, for readiness checks, status lines and metrics.

use std::time::Duration;

use super::state::{Sight, State};
use crate::model::condition::READY;
use crate::model::duration::spell;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Registering,
    Ready,
    NotReady(String),
    Silent,
    Deleted,
}

impl State {
    pub fn lease_age(&self, now: Duration) -> Option<Duration> {
        Some(now.saturating_sub(self.present()?.heartbeat.renewed()?))
    }

    pub fn standing(&self, now: Duration) -> Standing {
        let (present, age) = match (&self.sight, self.lease_age(now)) {
            (Sight::Deleted { .. }, _) => return Standing::Deleted,
            _ if self.is_silent() => return Standing::Silent,
            (Sight::Present(present), Some(age)) if present.report_due.is_some() => (present, age),
            _ => return Standing::Registering,
        };
        if age > self.spec.policy.pace.lease_duration {
            let age = spell(Duration::from_secs(age.as_secs()));
            return Standing::NotReady(format!("the Lease was last renewed {age} ago"));
        }
        match present.node.condition(READY) {
            Some(ready) if *ready.status == *"True" => Standing::Ready,
            ready => Standing::NotReady(ready.map(|ready| ready.message.to_string()).unwrap_or_default()),
        }
    }
}
