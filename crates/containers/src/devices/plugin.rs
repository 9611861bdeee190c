//! Calls to one device plugin. Errors have the kubelet's words.

use std::path::Path;
use std::time::Duration;

use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;

use super::messages::{
    AllocateResponse, Choice, Device, DeviceIds, DevicePluginOptions, DevicesOfContainers, ListAndWatchResponse,
    PreferredAllocationRequest,
};
use crate::cri;

/// A plugin may register a moment before it listens.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const DIAL_PAUSE: Duration = Duration::from_millis(100);
const PRE_START_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    channel: Channel,
    options: DevicePluginOptions,
}

impl Client {
    pub async fn connect(socket: &Path) -> Result<Self, String> {
        let (channel, deadline) = (cri::channel(socket, watch::Sender::new(())), Instant::now() + DIAL_TIMEOUT);
        loop {
            match cri::unary(&channel, "/v1beta1.DevicePlugin/GetDevicePluginOptions", &(), Some(DIAL_TIMEOUT)).await {
                Ok(options) => return Ok(Self { channel, options }),
                Err(error) if !error.is_unavailable() => {
                    return Err(format!("failed to get device plugin options: {error}"));
                }
                Err(error) if Instant::now() >= deadline => {
                    return Err(format!("failed to dial device plugin: {}", error.message()));
                }
                Err(_) => sleep(DIAL_PAUSE).await,
            }
        }
    }

    /// Gives `receive` each list of devices, until the plugin goes.
    pub async fn list_and_watch(&self, mut receive: impl FnMut(Vec<Device>)) -> Result<(), cri::Error> {
        let receive = |response: ListAndWatchResponse| receive(response.devices);
        cri::server_streaming(&self.channel, "/v1beta1.DevicePlugin/ListAndWatch", &(), receive).await
    }

    /// Returns the devices, and the encoded answer that says how a container reaches them. As for the kubelet, the
    /// plugin may take any time.
    pub async fn allocate(&self, choice: Choice) -> Result<(Vec<String>, Vec<u8>), String> {
        let mut preferred = DevicesOfContainers::default();
        if self.options.get_preferred_allocation_available && choice.must_include.len() < choice.size as usize {
            let request = PreferredAllocationRequest { containers: vec![choice.clone()] };
            preferred = cri::unary(&self.channel, "/v1beta1.DevicePlugin/GetPreferredAllocation", &request, None)
                .await
                .map_err(|error| format!("device plugin GetPreferredAllocation rpc failed with err: {error}"))?;
        }
        let ids = choice.pick(preferred.containers.first().map_or(&[], |container| &container.ids));
        let request = DevicesOfContainers { containers: vec![DeviceIds { ids: ids.clone() }] };
        let response = cri::unary(&self.channel, "/v1beta1.DevicePlugin/Allocate", &request, None).await;
        let AllocateResponse { containers } = response.map_err(|error| error.to_string())?;
        Ok((ids, containers.first().ok_or("no containers return in allocation response ")?.encode_to_vec()))
    }

    pub async fn pre_start(&self, ids: Vec<String>) -> Result<(), String> {
        if !self.options.pre_start_required {
            return Ok(());
        }
        let (path, request) = ("/v1beta1.DevicePlugin/PreStartContainer", DeviceIds { ids });
        let called = cri::unary(&self.channel, path, &request, Some(PRE_START_TIMEOUT)).await;
        called.map_err(|error| format!("device plugin PreStartContainer rpc failed with err: {error}"))
    }
}
