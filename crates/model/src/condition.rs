//! A Node's conditions, with the kubelet's reasons.

use super::policy::RuntimeKind;
use super::pressure::PressureState;
use super::signal::Pressure;

pub const READY: &str = "Ready";

/// A condition without its timestamps.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub status: &'static str,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    pub fn of_pressure(pressure: Pressure, verdict: &PressureState) -> Self {
        let (healthy, pressed, calm) = match pressure {
            Pressure::Memory => ("KubeletHasSufficientMemory", "KubeletHasInsufficientMemory", "sufficient memory"),
            Pressure::Disk => ("KubeletHasNoDiskPressure", "KubeletHasDiskPressure", "no disk pressure"),
            Pressure::Pid => ("KubeletHasSufficientPID", "KubeletHasInsufficientPID", "sufficient PIDs"),
        };
        let (status, reason, message) = match verdict {
            PressureState::Healthy => ("False", healthy, format!("nodeling has {calm}")),
            PressureState::UnderPressure(cause) => ("True", pressed, cause.to_string()),
            PressureState::Unreadable(cause) => ("Unknown", "SignalUnreadable", cause.to_string()),
        };
        Self { kind: pressure.condition(), status, reason, message }
    }

    pub fn ready(runtime: RuntimeKind) -> Self {
        let message = match runtime {
            RuntimeKind::None => "nodeling is ready; it runs no containers",
            RuntimeKind::Simulated => "nodeling is ready; pods are simulated, and no container runs",
            RuntimeKind::Cri => "kubelet is posting ready status",
        };
        Self { kind: READY, status: "True", reason: "KubeletReady", message: message.to_owned() }
    }

    pub fn not_ready(message: String) -> Self {
        Self { kind: READY, status: "False", reason: "KubeletNotReady", message }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}
