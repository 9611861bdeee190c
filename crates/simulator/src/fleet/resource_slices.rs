//! Publishing the pools' DRA devices: a ResourceSlice for each node and driver, and a DeviceClass for each driver.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use nodeling_agent::apiserver::{Api, ApiError, Patch, ThrottledErrorLog};
use nodeling_agent::clock;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::fleet_file::{Devices, Pool};
use nodeling_model::digest::hash;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::Fleet;

const API: &str = "/apis/resource.k8s.io/v1";
const CHECK_PERIOD: Duration = Duration::from_millis(250);
const RETRY_PERIOD: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: usize = 8;

/// By a slice's name, a hash of its Node's UID and its devices.
pub type Published = HashMap<String, u64>;

/// A class that exists is left as it is.
pub async fn create_classes(api: &Api, pools: &[Pool]) -> Result<()> {
    for driver in pools.iter().flat_map(|pool| &pool.devices).map(|it| &it.driver).collect::<BTreeSet<_>>() {
        let selector = json!({"cel": {"expression": format!("device.driver == '{driver}'")}});
        let class = json!({"metadata": {"name": driver}, "spec": {"selectors": [selector]}});
        let Err(error) = api.create::<IgnoredAny>(&format!("{API}/deviceclasses"), &class).await else { continue };
        let fix = "use Kubernetes 1.34 or later, with the rights to create deviceclasses and resourceslices";
        match error {
            _ if error.is_conflict() => {}
            _ if error.is_transient() => return Err(Error::runtime(format!("cannot publish devices: {error}"))),
            _ => return Err(Error::input(format!("devices: cannot create the DeviceClass {driver}: {error}; {fix}"))),
        }
    }
    Ok(())
}

fn slice(name: &str, node: &str, uid: &str, devices: &Devices) -> Value {
    let typed = |value: &Value| match value {
        Value::Bool(_) => json!({"bool": value}),
        Value::Number(_) => json!({"int": value}),
        _ => json!({"string": value}),
    };
    let attributes: Map<_, _> = devices.attributes.iter().map(|(key, value)| (key.clone(), typed(value))).collect();
    let capacity: Map<_, _> =
        devices.capacity.iter().map(|(key, value)| (key.clone(), json!({"value": value}))).collect();
    let each = |index| json!({"name": format!("device-{index}"), "attributes": attributes, "capacity": capacity});
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]},
        "spec": {
            "driver": devices.driver,
            "nodeName": node,
            // It must rise with each change, in this run and the next.
            "pool": {"name": node, "generation": clock::now().wall.as_second(), "resourceSliceCount": 1},
            "devices": (0..devices.count).map(each).collect::<Value>(),
        },
    })
}

impl Fleet {
    /// A slice goes with its Node, through the garbage collector.
    pub(super) async fn publish_devices(&self, pools: &[Pool]) -> Infallible {
        let errors = ThrottledErrorLog::new("publish devices");
        while pools.iter().any(|pool| !pool.devices.is_empty()) || !self.published.borrow().is_empty() {
            let outcome = self.sync_slices(pools).await;
            outcome.as_ref().map_or_else(|error| errors.failed(error), |()| errors.succeeded());
            let is_settled = outcome.is_ok() && self.registered().len() == self.nodes.borrow().len();
            tokio::time::sleep(if is_settled || outcome.is_err() { RETRY_PERIOD } else { CHECK_PERIOD }).await;
        }
        std::future::pending().await
    }

    async fn sync_slices(&self, pools: &[Pool]) -> Result<(), ApiError> {
        let (mut unwanted, mut changes) = (self.published.borrow().clone(), Vec::new());
        for (pool, devices) in pools.iter().flat_map(|pool| pool.devices.iter().map(move |devices| (pool, devices))) {
            let description = format!("{devices:?}");
            for node in (0..pool.count).map(|index| pool.name(index)) {
                let Some(uid) = self.nodes.borrow().get(node.as_str()).and_then(|it| it.agent.uid()) else { continue };
                let (name, digest) = (format!("{node}-{}", devices.driver), hash((&uid, &description)));
                if unwanted.remove(&name) != Some(digest) {
                    changes.push((name, Some((node, uid, devices, digest))));
                }
            }
        }
        let write = async |(name, wanted): (String, Option<(String, String, &Devices, u64)>)| {
            let (api, path) = (&self.context.api, format!("{API}/resourceslices/{name}"));
            let _permit = self.context.limiter.other().await;
            if let Some((node, uid, devices, digest)) = wanted {
                let path = format!("{path}?fieldManager=nodeling&force=true");
                api.patch_briefly::<IgnoredAny>(&path, Patch::Apply, &slice(&name, &node, &uid, devices)).await?;
                self.published.borrow_mut().insert(name, digest);
            } else {
                api.delete(&path, None)
                    .await
                    .or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?;
                self.published.borrow_mut().remove(&name);
            }
            Ok(())
        };
        let all = changes.into_iter().chain(unwanted.into_keys().map(|name| (name, None)));
        stream::iter(all)
            .map(write)
            .buffer_unordered(CONCURRENT_WRITES)
            .fold(Ok(()), async |first, next| first.and(next))
            .await
    }
}
