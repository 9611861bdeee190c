//! The kinds of object that are watched by name, and what is kept of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodeling_agent::apiserver::path::{NAMESPACES, escape};
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    Secret,
    RuntimeClass,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    namespace: String,
    pub name: String,
}

#[derive(Clone, Default)]
pub enum Content {
    #[default]
    Absent,
    ConfigMap(Arc<ConfigMap>),
    Secret(Arc<Secret>),
    RuntimeHandler(String),
}

/// An object as it was at one time. The default is one that does not exist.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub resource_version: String,
    pub immutable: bool,
    pub content: Content,
}

/// Any of the kinds, as the API server sends it. Annotations, which can repeat all of the data, are left out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    metadata: Metadata,
    immutable: Option<bool>,
    data: Option<Data>,
    binary_data: Option<Data>,
    r#type: Option<String>,
    handler: String,
}

type Data = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
}

impl Kind {
    /// As the kubelet's messages give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
            Self::RuntimeClass => "runtimeclass.node.k8s.io",
        }
    }
}

impl Key {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind == Kind::RuntimeClass { "" } else { namespace };
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The API server does not check the names of a pod's pull secrets, which are often empty.
    pub fn can_exist(&self) -> bool {
        self.name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    }

    pub fn collection(&self) -> String {
        match self.kind {
            Kind::RuntimeClass => "/apis/node.k8s.io/v1/runtimeclasses".to_owned(),
            kind => format!("{NAMESPACES}/{}/{}s", escape(&self.namespace), kind.name()),
        }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.name))
    }
}

impl Object {
    /// `None` if its bytes are not base64.
    pub fn into_snapshot(self, key: &Key) -> Option<Snapshot> {
        let Self { metadata: Metadata { uid, resource_version }, immutable, data, binary_data, r#type, handler } = self;
        let metadata = ObjectMeta {
            name: Some(key.name.clone()),
            namespace: Some(key.namespace.clone()),
            uid: Some(uid),
            resource_version: Some(resource_version.clone()),
            ..ObjectMeta::default()
        };
        let content = match key.kind {
            Kind::ConfigMap => {
                let data =
                    data.map(|data| data.into_iter().map(|(key, text)| (key, text.unwrap_or_default())).collect());
                let binary_data = binary_data.map(decode).transpose().ok()?;
                Content::ConfigMap(Arc::new(ConfigMap { metadata, immutable, data, binary_data }))
            }
            Kind::Secret => {
                let data = data.map(decode).transpose().ok()?;
                Content::Secret(Arc::new(Secret { metadata, immutable, data, type_: r#type, string_data: None }))
            }
            Kind::RuntimeClass => Content::RuntimeHandler(handler),
        };
        Some(Snapshot { resource_version, immutable: immutable == Some(true), content })
    }
}

fn decode(data: Data) -> Result<BTreeMap<String, ByteString>, base64::DecodeError> {
    data.into_iter().map(|(key, text)| Ok((key, ByteString(BASE64.decode(text.unwrap_or_default())?)))).collect()
}
