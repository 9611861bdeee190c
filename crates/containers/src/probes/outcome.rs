//! What one probe found.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// A success, with something to tell.
    Warning(String),
    Failure(String),
    /// The probe could not be made, which says nothing about the container. `state` is the kubelet's word in its Event.
    Error {
        state: &'static str,
        message: String,
    },
}

impl Outcome {
    pub fn unknown(message: impl Into<String>) -> Self {
        Self::Error { state: "unknown", message: message.into() }
    }

    /// `None` if the probe could not be made.
    pub fn passed(&self) -> Option<bool> {
        match self {
            Self::Success | Self::Warning(_) => Some(true),
            Self::Failure(_) => Some(false),
            Self::Error { .. } => None,
        }
    }
}
