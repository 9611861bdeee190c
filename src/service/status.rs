//! What the service says of itself, to its endpoints and to systemd.

use super::Service;
use crate::agent::Standing;
use crate::cluster::credentials::Expiry;
use crate::model::condition::READY;
use crate::monitor::{Counts, NodeView, Subject, View};

impl Service {
    pub(super) fn status_line(&self) -> String {
        let name = self.agent.spec().machine.name;
        let standing = match self.readiness() {
            Ok(()) if self.in_cluster => format!("{name} is Ready"),
            Ok(()) => format!("Watching {name}, in no cluster"),
            Err(why) => format!("{name}: {why}"),
        };
        self.agent.pressures().into_iter().fold(standing, |line, pressure| format!("{line}; {}", pressure.condition()))
    }
}

impl Subject for Service {
    /// An outage of the API server is no fault of ours: only attempts count, not successes.
    fn health(&self) -> Result<(), String> {
        if self.sampler.is_stalled() {
            return Err("reading the host hangs".to_owned());
        }
        if self.agent.is_stalled() {
            return Err("the heartbeat has stalled".to_owned());
        }
        Ok(())
    }

    fn readiness(&self) -> Result<(), String> {
        match self.agent.standing() {
            _ if !self.in_cluster => Ok(()),
            Standing::Ready => Ok(()),
            Standing::Registering => Err("not registered yet".to_owned()),
            Standing::Deleted => Err("the Node was deleted".to_owned()),
            Standing::Silent => Err("not heartbeating".to_owned()),
            Standing::NotReady(why) => Err(format!("not Ready: {why}")),
        }
    }

    fn config(&self) -> serde_json::Value {
        self.configz.borrow().clone()
    }

    fn view(&self) -> View {
        let spec = self.agent.spec();
        let holds = |kind, is_true| if kind == READY { self.readiness().is_ok() } else { is_true };
        let conditions = self.agent.conditions().into_iter();
        let mut pods = Counts::new();
        self.agent.count_pods(&mut pods);
        View::Node(Box::new(NodeView {
            allocation: (*spec.allocation).clone(),
            sample: self.agent.sample(),
            eviction: spec.policy.eviction.clone(),
            conditions: conditions
                .map(|condition| (condition.kind, holds(condition.kind, condition.is_true())))
                .collect(),
            pods,
            certificate_expiry: self.expiry.as_ref().and_then(Expiry::get),
        }))
    }
}
