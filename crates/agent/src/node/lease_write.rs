//! One write of a Lease, as JSON or as protobuf. Renewals are most of a fleet's load, and protobuf is the cheaper to serve.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nodeling_model::names::Labels;
use serde::Deserialize;
use serde_json::{Value, json};

pub const API_VERSION: &str = "coordination.k8s.io/v1";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectVersion {
    pub(super) uid: String,
    pub(super) resource_version: String,
}

#[derive(Debug, Deserialize)]
pub struct WrittenLease {
    pub metadata: ObjectVersion,
}

#[derive(Debug, PartialEq)]
pub struct LeaseWrite {
    /// `None` to create it. With the UID, updating a deleted Lease is a conflict and not a creation.
    pub stored: Option<ObjectVersion>,
    pub name: String,
    pub(super) node_uid: String,
    pub(super) labels: Labels,
    pub(super) annotations: Labels,
    pub(super) duration: Duration,
    pub(super) renew_time: Timestamp,
    pub(super) track_fields: bool,
}

impl LeaseWrite {
    pub fn to_json(&self) -> Value {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.node_uid});
        let mut metadata = json!({"name": self.name, "labels": self.labels, "annotations": self.annotations, "ownerReferences": [owner]});
        if let Some(stored) = &self.stored {
            (metadata["uid"], metadata["resourceVersion"]) = (json!(stored.uid), json!(stored.resource_version));
        }
        if !self.track_fields {
            metadata["managedFields"] = json!([{}]);
        }
        let spec = json!({
            "holderIdentity": self.name,
            "leaseDurationSeconds": self.duration.as_secs(),
            "renewTime": MicroTime(self.renew_time),
        });
        json!({"apiVersion": API_VERSION, "kind": "Lease", "metadata": metadata, "spec": spec})
    }

    pub fn into_message(self) -> LeaseMessage {
        let ObjectVersion { uid, resource_version } = self.stored.unwrap_or_default();
        let owner =
            Owner { kind: "Node".into(), name: self.name.clone(), uid: self.node_uid, api_version: "v1".into() };
        let spec = Spec {
            holder_identity: self.name.clone(),
            lease_duration_seconds: self.duration.as_secs().try_into().unwrap_or(i32::MAX),
            renew_time: Time {
                seconds: self.renew_time.as_second(),
                nanos: self.renew_time.subsec_microsecond() * 1000,
            },
        };
        let metadata = Metadata {
            name: self.name,
            uid,
            resource_version,
            labels: self.labels,
            annotations: self.annotations,
            owner_references: vec![owner],
            managed_fields: if self.track_fields { Vec::new() } else { vec![()] },
        };
        LeaseMessage { metadata, spec }
    }
}

#[derive(prost::Message)]
pub struct LeaseMessage {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
}

#[derive(prost::Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: Labels,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: Labels,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<Owner>,
    #[prost(message, repeated, tag = "17")]
    managed_fields: Vec<()>,
}

#[derive(prost::Message)]
struct Owner {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    uid: String,
    #[prost(string, tag = "5")]
    api_version: String,
}

#[derive(prost::Message)]
struct Spec {
    #[prost(string, tag = "1")]
    holder_identity: String,
    #[prost(int32, tag = "2")]
    lease_duration_seconds: i32,
    #[prost(message, required, tag = "4")]
    renew_time: Time,
}

#[derive(prost::Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

impl From<LeaseMessage> for ObjectVersion {
    fn from(LeaseMessage { metadata, .. }: LeaseMessage) -> Self {
        Self { uid: metadata.uid, resource_version: metadata.resource_version }
    }
}
