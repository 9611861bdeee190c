//! The conditions that a node should have now.

use nodeling_model::condition::Condition;
use nodeling_model::node::{Node, RuntimeStatus, guard_taint};
use nodeling_model::policy::NodePolicy;
use nodeling_model::pressure::{PressureState, PressureTracker};
use nodeling_model::signal::Pressure;

use super::applied::lacks_guard;
use super::fault::{self, SimulatedFault, SimulatedFaults};

const NETWORK: &str = "NetworkUnavailable";
const NETWORK_FAULT: &str = "SimulatedFault";

pub struct ConditionInputs<'a> {
    pub policy: &'a NodePolicy,
    pub tracker: &'a PressureTracker,
    pub node: Option<&'a Node>,
    pub faults: SimulatedFaults<'a>,
    pub shutting_down: bool,
    /// Why the node has no InternalIP yet.
    pub missing_address: Option<&'a str>,
    pub runtime: Option<&'a RuntimeStatus>,
}

fn simulated_message() -> String {
    format!("simulated, as the annotation {} asks", fault::ANNOTATION)
}

impl ConditionInputs<'_> {
    pub fn conditions(&self) -> Vec<Condition> {
        let pressures = Pressure::ALL.map(|pressure| match self.faults.has(SimulatedFault::Pressure(pressure)) {
            true => Condition::of_pressure(pressure, &PressureState::UnderPressure(simulated_message().into())),
            false => Condition::of_pressure(pressure, self.tracker.verdict(pressure)),
        });
        let ready = self.why_not_ready().map_or_else(|| Condition::ready(self.policy.runtime), Condition::not_ready);
        self.network().into_iter().chain(pressures).chain([ready]).collect()
    }

    pub fn pressures(&self) -> Vec<Pressure> {
        let holds = |pressure: &Pressure| {
            self.faults.has(SimulatedFault::Pressure(*pressure))
                || matches!(self.tracker.verdict(*pressure), PressureState::UnderPressure(_))
        };
        Pressure::ALL.into_iter().filter(holds).collect()
    }

    pub fn why_not_ready(&self) -> Option<String> {
        let of_runtime = self.runtime.iter().flat_map(|status| [&status.runtime_error, &status.network_error]);
        let mut errors: Vec<&str> = of_runtime.flatten().map(String::as_str).collect();
        if self.shutting_down {
            errors.push("node is shutting down");
        }
        // The kubelet joins several errors in this way.
        match errors[..] {
            [] => {}
            [only] => return Some(only.to_owned()),
            _ => return Some(format!("[{}]", errors.join(", "))),
        }
        if self.faults.has(SimulatedFault::NotReady) {
            return Some(simulated_message());
        }
        if let Some(why) = self.missing_address {
            return Some(why.to_owned());
        }
        let unguarded = self.node.filter(|node| self.policy.guard && lacks_guard(node))?;
        Some(format!(
            "nodeling runs no containers, and this Node lacks the taint that keeps pods away; run \
             `kubectl taint node {} {}`, or start nodeling with --guard-taint=false",
            unguarded.metadata.name,
            guard_taint()
        ))
    }

    /// A network plugin owns this condition. We write it only to simulate a fault, and to clear that afterwards.
    fn network(&self) -> Option<Condition> {
        if self.faults.has(SimulatedFault::NetworkUnavailable) {
            return Some(Condition {
                kind: NETWORK,
                status: "True",
                reason: NETWORK_FAULT,
                message: simulated_message(),
            });
        }
        self.node?.condition(NETWORK).filter(|condition| condition.reason == NETWORK_FAULT)?;
        let message = "the simulated fault has ended".to_owned();
        Some(Condition { kind: NETWORK, status: "False", reason: "SimulatedFaultEnded", message })
    }
}
