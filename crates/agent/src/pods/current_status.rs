//! A pod's whole status as it is now, for the kubelet's API.

use std::net::IpAddr;

use nodeling_model::lifecycle::pod_status;
use nodeling_model::moment::Moment;
use serde_json::{Value, json};

use super::record::{PodRecord, PodState};
use super::runtime::PodRuntime;
use super::status_patch;

pub fn of<R: PodRuntime>(record: &PodRecord<R>, runtime: &R, host_ips: &[IpAddr], now: Moment) -> Value {
    let mut patch = match record.state {
        PodState::Admitted => {
            let observed = runtime.observe(&record.handle);
            let status = pod_status(&record.summary, &observed, record.kill_at.is_some(), record.failure.is_some());
            let details: Vec<_> =
                (0..status.containers.len()).map_while(|index| runtime.details(&record.handle, index)).collect();
            let mut patch = status_patch::admitted(record, runtime, &status, &details, now);
            status_patch::set_addresses(&mut patch, observed.ips, host_ips, false);
            patch
        }
        PodState::Terminal if record.failure.is_some() => status_patch::never_started(record, now),
        _ => return json!({"phase": record.phase(runtime)}),
    };
    remove_patch_parts(&mut patch);
    patch["status"].take()
}

/// A patch has nulls that remove fields, and dates a condition by when it is sent.
fn remove_patch_parts(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, field| !field.is_null() && name != "lastTransitionTime");
            fields.values_mut().for_each(remove_patch_parts);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_patch_parts),
        _ => {}
    }
}
