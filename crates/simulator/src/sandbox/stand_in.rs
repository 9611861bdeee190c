//! What the sandbox's stand-ins for a cloud's controllers share.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodeling_agent::apiserver::{ApiError, Backoff};

/// With `false`, a StorageClass or a Service is left to the user's own controller.
const ANNOTATION: &str = "nodeling/stand-in";

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn is_declined(metadata: &ObjectMeta) -> bool {
    annotation(metadata, ANNOTATION) == Some("false")
}

/// Retries only transient errors. Any other means that the work is done or out of date, or that a policy forbids it.
pub async fn with_retries<T>(mut request: impl AsyncFnMut() -> Result<T, ApiError>) -> Option<T> {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Err(error) if error.is_transient() => tokio::time::sleep(backoff.after(&error)).await,
            outcome => return outcome.ok(),
        }
    }
}
