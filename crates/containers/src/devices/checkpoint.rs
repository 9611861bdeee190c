//! The kubelet's record of which container has which devices.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ledger::{Grant, Ledger, Resource};
use crate::config::labels::go_hash;

pub const FILE_NAME: &str = "kubelet_internal_checkpoint";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    data: Value,
    checksum: u32,
}

pub fn encode(ledger: &Ledger) -> String {
    let entry = |grant: &Grant| {
        json!({
            "PodUID": grant.uid, "ContainerName": grant.container, "ResourceName": grant.resource,
            "DeviceIDs": grant.devices, "AllocResp": BASE64_STANDARD.encode(&grant.response),
        })
    };
    let entries = if ledger.grants.is_empty() { Value::Null } else { ledger.grants.iter().map(entry).collect() };
    let mut data = json!({"PodDeviceEntries": entries, "RegisteredDevices": {}});
    for (name, resource) in ledger.resources.iter().filter(|(_, resource)| !matches!(resource, Resource::Removed)) {
        data["RegisteredDevices"][name] = resource.healthy().map(|(id, _)| id.as_str()).collect();
    }
    json!({"Checksum": checksum(&data), "Data": data}).to_string()
}

/// Every resource that it names is expected back.
pub fn decode(bytes: &[u8]) -> io::Result<Ledger> {
    let Envelope { data, checksum: stated } = serde_json::from_slice(bytes)?;
    if checksum(&data) != Some(stated) {
        return Err(io::Error::other("its checksum is wrong"));
    }
    let mut ledger = Ledger::default();
    ledger.grants.extend(items(&data["PodDeviceEntries"]).iter().filter_map(grant));
    let registered = data["RegisteredDevices"].as_object().into_iter().flat_map(|devices| devices.keys());
    for name in registered.chain(ledger.grants.iter().map(|grant| &grant.resource)) {
        ledger.resources.insert(name.clone(), Resource::Expected);
    }
    Ok(ledger)
}

fn grant(entry: &Value) -> Option<Grant> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let mut devices = BTreeMap::new();
    for (node, ids) in entry["DeviceIDs"].as_object()? {
        devices.insert(node.parse().ok()?, items(ids).iter().filter_map(text).collect());
    }
    Some(Grant {
        uid: text(&entry["PodUID"])?,
        container: text(&entry["ContainerName"])?,
        resource: text(&entry["ResourceName"])?,
        devices,
        response: BASE64_STANDARD.decode(entry["AllocResp"].as_str().unwrap_or_default()).ok()?,
        is_unconfirmed: true,
    })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The hash of Go's debug print of the data. There a null list is not an empty one, and a map's keys are in order.
fn checksum(data: &Value) -> Option<u32> {
    let or_nil = |value: &Value, printed: String| if value.is_null() { "<nil>".to_owned() } else { printed };
    let ids = |ids: &Value| or_nil(ids, list(items(ids).iter().filter_map(Value::as_str)));
    let mut entries = Vec::new();
    for entry in items(&data["PodDeviceEntries"]) {
        let Grant { uid, container, resource, devices, response, .. } = grant(entry)?;
        let devices = list(devices.iter().map(|(node, ids)| format!("{node}:{}", list(ids.iter()))));
        let response = or_nil(&entry["AllocResp"], list(response.iter()));
        entries.push(format!(
            "{{PodUID:(string){uid} ContainerName:(string){container} ResourceName:(string){resource} \
             DeviceIDs:(checkpoint.DevicesPerNUMA)map{devices} AllocResp:([]uint8){response}}}"
        ));
    }
    let entries = or_nil(&data["PodDeviceEntries"], list(entries.iter()));
    let mut registered = data["RegisteredDevices"].as_object()?.clone();
    registered.sort_keys();
    let registered = list(registered.iter().map(|(name, devices)| format!("{name}:{}", ids(devices))));
    Some(go_hash(&format!(
        "(checkpoint.checkpointData){{PodDeviceEntries:([]checkpoint.PodDevicesEntry){entries} \
         RegisteredDevices:(map[string][]string)map{registered}}}"
    )))
}

fn list(items: impl Iterator<Item = impl Display>) -> String {
    format!("[{}]", items.map(|item| item.to_string()).collect::<Vec<_>>().join(" "))
}
