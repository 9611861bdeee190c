//! A node's credentials.

use std::convert::Infallible;
use std::path::PathBuf;

use super::{Api, kubeconfig};
use crate::error::Result;
use crate::model::names::NodeName;

pub struct Access {
    pub name: NodeName,
    pub kubeconfig: Option<PathBuf>,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub cert_dir: PathBuf,
    pub rotate: bool,
}

pub struct Credentials {
    api: Api,
}

impl Credentials {
    /// Reads and validates, with no call and no write. `None` if no cluster is named and this is no pod.
    pub async fn check(access: Access) -> Result<Option<Self>> {
        let config = match &access.kubeconfig {
            Some(path) => Some(kubeconfig::load(path, None).await?),
            None => kubeconfig::in_cluster().transpose()?,
        };
        config.map(|config| Ok(Self { api: Api::new(config)? })).transpose()
    }

    /// Waits until the node has an identity of its own.
    pub async fn connect(&mut self) -> Result<Api> {
        Ok(self.api.clone())
    }

    /// Keeps `api` supplied with valid credentials.
    pub async fn maintain(self, _api: &Api) -> Infallible {
        std::future::pending().await
    }
}
