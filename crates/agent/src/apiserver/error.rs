//! How a request to the API server fails.

use std::time::Duration;

use http::StatusCode;
use http::header::RETRY_AFTER;
use nodeling_model::duration;
use serde::Deserialize;

use super::protobuf;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {code})")]
    Status { code: u16, message: String, retry_after: Option<Duration> },
    #[error("the API server is unreachable: {0}")]
    Unreachable(String),
    #[error("the API server gave no response within {}", duration::format(*.0))]
    Timeout(Duration),
    #[error("the API server's response is unreadable: {0}")]
    Decode(String),
}

/// The API server's own account of a failure.
#[derive(Deserialize)]
pub(super) struct StatusBody {
    code: u16,
    message: String,
}

impl From<StatusBody> for ApiError {
    fn from(status: StatusBody) -> Self {
        Self::Status { code: status.code, message: status.message, retry_after: None }
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Decode(error.to_string())
    }
}

impl ApiError {
    /// A body that is not a Status is left out: a proxy's error page may echo our credentials.
    pub(super) fn from_response(head: &http::response::Parts, body: &[u8]) -> Self {
        // Go's TLS listener says this with a 400, which would pass for the API server's own response.
        if body.starts_with(b"Client sent an HTTP request to an HTTPS server") {
            return Self::Unreachable("it expects TLS; start the kubeconfig's server with https://".to_owned());
        }
        let message = match (serde_json::from_slice::<StatusBody>(body), protobuf::decode(body)) {
            (Ok(StatusBody { message, .. }), _) | (_, Some(protobuf::Status { message })) => message,
            _ => head.status.canonical_reason().unwrap_or("unknown status").to_owned(),
        };
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self::Status { code: head.status.as_u16(), message, retry_after: seconds.map(Duration::from_secs) }
    }

    pub fn code(&self) -> Option<StatusCode> {
        match self {
            Self::Status { code, .. } => StatusCode::from_u16(*code).ok(),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(StatusCode::NOT_FOUND)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(StatusCode::CONFLICT)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(StatusCode::FORBIDDEN)
    }

    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(StatusCode::UNAUTHORIZED)
    }

    pub fn is_throttled(&self) -> bool {
        self.code() == Some(StatusCode::TOO_MANY_REQUESTS)
    }

    /// A 429, or a 5xx with `Retry-After`: the responses that client-go waits out.
    pub fn asks_to_wait(&self) -> bool {
        self.is_throttled() || matches!(self, Self::Status { code: 500.., retry_after: Some(_), .. })
    }

    /// Whether the same request may succeed later with nobody's help.
    pub fn is_transient(&self) -> bool {
        self.is_throttled() || self.code().is_none_or(|code| code.is_server_error())
    }
}
