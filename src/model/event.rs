//! Something worth recording about a Node or a pod.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Node,
    Pod { namespace: String, name: String, uid: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub subject: Subject,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    /// Part of every healthy start or stop. A fleet skips these, which would triple the API server's work.
    pub routine: bool,
}

impl Event {
    pub fn normal(subject: Subject, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { subject, warning: false, reason: reason.into(), message: message.into(), routine: false }
    }

    pub fn warning(subject: Subject, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(subject, reason, message) }
    }

    pub fn routine(self) -> Self {
        Self { routine: true, ..self }
    }
}
