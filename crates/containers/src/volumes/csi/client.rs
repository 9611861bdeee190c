//! Calls to a driver's Node service.

use std::path::Path;
use std::time::Duration;

use prost::Message;
use tonic::Code;
use tonic::transport::Channel;

use super::messages::*;
use crate::cri::{Error, unary};
use crate::dependencies::Dependencies;

const TIMEOUT: Duration = Duration::from_secs(120);
/// Drivers register anew a moment after the agent starts.
const REGISTRATION_LAG: Duration = Duration::from_secs(2);

pub struct NodeClient(Channel);

#[derive(Debug, Default)]
pub struct Capabilities(pub Vec<i32>);

impl Capabilities {
    pub fn has(&self, capability: Capability) -> bool {
        self.0.contains(&(capability as i32))
    }
}

/// Whether the driver has stopped working on the call. After any other error, the call may yet take effect.
pub fn is_final(error: &Error) -> bool {
    use Code::*;
    !matches!(error.code(), Cancelled | DeadlineExceeded | Unavailable | ResourceExhausted | Aborted)
}

pub fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl NodeClient {
    pub async fn of(dependencies: &Dependencies, driver: &str) -> Result<Self, String> {
        let drivers = &dependencies.csi_drivers;
        let _ = tokio::time::timeout(REGISTRATION_LAG, drivers.changes().wait_for(|()| drivers.get(driver).is_some()))
            .await;
        let found = drivers.get(driver).map(|driver| Self(driver.channel));
        found.ok_or_else(|| format!("driver name {driver} not found in the list of registered CSI drivers"))
    }

    pub async fn capabilities(&self) -> Result<Capabilities, Error> {
        let response: CapabilitiesResponse =
            unary(&self.0, "/csi.v1.Node/NodeGetCapabilities", &Empty {}, Some(TIMEOUT)).await?;
        Ok(Capabilities(response.capabilities.into_iter().filter_map(|it| Some(it.rpc?.kind)).collect()))
    }

    pub async fn stage(&self, request: &StageRequest) -> Result<(), Error> {
        self.call("/csi.v1.Node/NodeStageVolume", request).await
    }

    pub async fn publish(&self, request: &PublishRequest) -> Result<(), Error> {
        self.call("/csi.v1.Node/NodePublishVolume", request).await
    }

    pub async fn expand(&self, request: &ExpandRequest) -> Result<(), Error> {
        self.call("/csi.v1.Node/NodeExpandVolume", request).await
    }

    pub async fn unpublish(&self, handle: &str, target: &Path) -> Result<(), Error> {
        self.call("/csi.v1.Node/NodeUnpublishVolume", &at(handle, target)).await
    }

    pub async fn unstage(&self, handle: &str, staging: &Path) -> Result<(), Error> {
        self.call("/csi.v1.Node/NodeUnstageVolume", &at(handle, staging)).await
    }

    pub async fn stats(&self, handle: &str, path: &Path) -> Result<StatsResponse, Error> {
        unary(&self.0, "/csi.v1.Node/NodeGetVolumeStats", &at(handle, path), Some(TIMEOUT)).await
    }

    async fn call(&self, path: &'static str, request: &impl Message) -> Result<(), Error> {
        unary(&self.0, path, request, Some(TIMEOUT)).await.map(|Empty {}| ())
    }
}

fn at(handle: &str, path: &Path) -> PathRequest {
    PathRequest { volume_id: handle.to_owned(), path: text(path) }
}
