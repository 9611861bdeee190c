//! Something worth recording about a Node, a pod or a claim.

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum InvolvedObject {
    Node,
    Pod { namespace: String, name: String, uid: String },
    Claim { namespace: String, name: String, uid: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub involved_object: InvolvedObject,
    /// The container that it is about, such as `spec.containers{web}`.
    pub field_path: Option<String>,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub annotations: Vec<(&'static str, String)>,
    /// Part of every healthy start or stop. A fleet skips these, which would triple the API server's work.
    pub routine: bool,
}

impl Event {
    pub fn normal(involved_object: InvolvedObject, reason: impl Into<String>, message: impl Into<String>) -> Self {
        let (reason, message) = (reason.into(), message.into());
        Self {
            involved_object,
            field_path: None,
            warning: false,
            reason,
            message,
            annotations: Vec::new(),
            routine: false,
        }
    }

    pub fn warning(involved_object: InvolvedObject, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(involved_object, reason, message) }
    }

    pub fn routine(self) -> Self {
        Self { routine: true, ..self }
    }
}
