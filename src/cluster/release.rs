//! The API server's version.

use serde::Deserialize;

use super::{Api, ApiError};
use crate::model::node::Release;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    git_version: String,
}

impl Api {
    /// What its nodes should report. A server that keeps its version to itself gets our default.
    pub async fn release(&self) -> Result<Release, ApiError> {
        match self.get::<Version>("/version").await {
            Ok(version) => Ok(version.git_version.parse().map(Release::series).unwrap_or_default()),
            Err(error) if error.is_forbidden() => Ok(Release::default()),
            Err(error) => Err(error),
        }
    }
}
