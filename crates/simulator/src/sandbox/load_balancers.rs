//! Gives each LoadBalancer Service an address, behind which there is nothing.

use std::convert::Infallible;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Service;
use nodeling_agent::apiserver::{Api, Patch, Selector, ThrottledErrorLog, WatchEvent, path};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::stand_in::{is_declined, with_retries};

/// Loopback, so that whatever dials one reaches no stranger.
const RANGE: [u8; 2] = [127, 8];

pub async fn assign(api: &Api) -> Infallible {
    let ((queue, mut patches), all) = (mpsc::unbounded_channel(), Selector::default());
    let watch = api.list_watch("/api/v1/services", &all, None, ThrottledErrorLog::new("watch Services"), |event| {
        if let WatchEvent::Apply(service) = event {
            patch_for(service).into_iter().for_each(|patch| drop(queue.send(patch)));
        }
    });
    let work = async {
        while let Some((path, patch)) = patches.recv().await {
            with_retries(async || api.patch::<IgnoredAny>(&path, Patch::Merge, &patch).await).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        never = watch => never,
        never = work => never,
    }
}

/// A Service with a class is that controller's.
fn patch_for(Service { metadata, spec, status }: Service) -> Option<(String, Value)> {
    let (spec, ingress) = (spec?, status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default());
    if spec.type_? != "LoadBalancer"
        || spec.load_balancer_class.is_some()
        || !ingress.is_empty()
        || is_declined(&metadata)
    {
        return None;
    }
    let [.., high, low] = spec.cluster_ip?.parse::<Ipv4Addr>().ok()?.octets();
    let address = spec.load_balancer_ip.unwrap_or_else(|| Ipv4Addr::new(RANGE[0], RANGE[1], high, low).to_string());
    let path = format!("{}/{}/services/{}/status", path::NAMESPACES, metadata.namespace?, metadata.name?);
    let status = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
    Some((path, json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status})))
}
