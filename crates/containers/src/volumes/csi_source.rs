//! What a CSI volume is made from.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::CSIVolumeSource;
use nodeling_model::digest::sha256_of;
use nodeling_model::pod::PodMeta;
use serde::{Deserialize, Serialize};

pub type Map = BTreeMap<String, String>;

/// A PersistentVolume's `spec.csi`, followed by what the rest of its spec says. An inline volume takes the same form.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiSource {
    pub driver: String,
    pub volume_handle: String,
    pub fs_type: String,
    pub volume_attributes: Map,
    pub node_stage_secret_ref: Option<SecretReference>,
    pub node_publish_secret_ref: Option<SecretReference>,
    pub node_expand_secret_ref: Option<SecretReference>,

    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
    pub block: bool,
    pub inline: bool,
    /// Of an inline volume. For a claim, the pod says so.
    #[serde(skip)]
    pub read_only: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretReference {
    pub namespace: String,
    pub name: String,
}

impl CsiSource {
    /// For the pod's volume `name`.
    pub fn inline(source: &CSIVolumeSource, pod: &PodMeta, name: &str) -> Self {
        let secret = source.node_publish_secret_ref.as_ref();
        Self {
            driver: source.driver.clone(),
            volume_handle: format!("csi-{}", sha256_of(&format!("{}{name}", pod.uid))),
            fs_type: source.fs_type.clone().unwrap_or_default(),
            volume_attributes: source.volume_attributes.clone().unwrap_or_default(),
            node_publish_secret_ref: secret
                .map(|it| SecretReference { namespace: pod.namespace.clone(), name: it.name.clone() }),
            inline: true,
            read_only: source.read_only == Some(true),
            ..Self::default()
        }
    }

    pub fn lifecycle_mode(&self) -> &'static str {
        if self.inline { "Ephemeral" } else { "Persistent" }
    }

    pub fn attachment_name(&self, node: &str) -> String {
        format!("csi-{}", sha256_of(&format!("{}{}{node}", self.volume_handle, self.driver)))
    }

    pub fn is_for_one_pod(&self) -> bool {
        self.access_modes == ["ReadWriteOncePod"]
    }
}
