//! The API server's version.

use nodeling_model::Invalid;
use nodeling_model::release::KubernetesVersion;
use serde::Deserialize;

use super::{Api, ApiError, Backoff, ThrottledErrorLog};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    git_version: String,
}

impl Api {
    /// The API server's release, in one request.
    pub async fn version(&self) -> Result<KubernetesVersion, ApiError> {
        let Version { git_version } = self.get_with_retries("/version").await?;
        git_version.parse().map(KubernetesVersion::series).map_err(|Invalid(why)| ApiError::Decode(why))
    }

    /// The version for its nodes to report and follow, or `assumed` if the server will not tell. Retries until there
    /// is a response, or an error that `is_final`.
    pub async fn server_version(
        &self,
        assumed: KubernetesVersion,
        is_final: impl Fn(&ApiError) -> bool,
    ) -> Result<KubernetesVersion, ApiError> {
        let (errors, mut backoff) = (ThrottledErrorLog::new("connect"), Backoff::default());
        let answer = loop {
            match self.get::<Version>("/version").await {
                Ok(version) => break version.git_version.parse().map_err(|Invalid(why)| why),
                Err(error) if error.is_forbidden() => break Err(error.to_string()),
                Err(error) if is_final(&error) => return Err(error),
                Err(error) => {
                    errors.failed(&format_args!("{}: {error}", self.server()));
                    tokio::time::sleep(backoff.after(&error)).await;
                }
            }
        };
        errors.succeeded();
        let version = answer.unwrap_or_else(|why| {
            tracing::warn!("assuming Kubernetes {assumed}, as the API server's version cannot be read: {why}");
            assumed
        });
        if version.series() != assumed.series()
            && let Some(caveat) = version.caveat()
        {
            tracing::warn!("{caveat}");
        }
        Ok(version)
    }
}
