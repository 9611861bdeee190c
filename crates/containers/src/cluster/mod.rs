//! The objects that pods refer to, read with a node's rights and kept through an outage of the API server.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use nodeling_agent::apiserver::Api;
use tokio::sync::watch;

use crate::pod::WholePod;

#[derive(Clone, Default)]
pub struct Cluster;

/// The ConfigMaps and Secrets that one pod names. They are watched for as long as this lives.
pub struct PodObjects;

/// Shown in the kubelet's words, such as `secret "a" not found`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ObjectError {
    #[error("{kind} \"{name}\" not found")]
    NotFound { kind: &'static str, name: String },
    #[error("{0}")]
    Unavailable(String),
}

impl Cluster {
    /// Pods can start before there is an API server, so it comes later. Any thread may call it.
    pub fn connect(&self, _api: Api) {
        todo!()
    }

    /// For single requests.
    pub fn api(&self) -> Result<Api, ObjectError> {
        todo!()
    }

    /// Starts watching all that the pod names.
    pub fn objects_of(&self, _pod: &WholePod) -> PodObjects {
        todo!()
    }

    /// The variables for the `kubernetes` Service and, with `enableServiceLinks`, those of the pod's namespace.
    pub async fn service_variables(&self, _pod: &WholePod) -> Result<Vec<(String, String)>, ObjectError> {
        todo!()
    }

    /// Empty for a pod without a RuntimeClass.
    pub async fn runtime_handler(&self, _pod: &WholePod) -> Result<String, ObjectError> {
        todo!()
    }
}

impl PodObjects {
    /// Waits a short while for the first answer. After that it is the last copy seen.
    pub async fn config_map(&self, _name: &str) -> Result<Arc<ConfigMap>, ObjectError> {
        todo!()
    }

    pub async fn secret(&self, _name: &str) -> Result<Arc<Secret>, ObjectError> {
        todo!()
    }

    /// Marked as changed whenever one of the objects appears, changes or goes.
    pub fn changes(&self) -> watch::Receiver<()> {
        todo!()
    }
}
