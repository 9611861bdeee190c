//! The objects that pods refer to, read with a node's rights and kept through an outage of the API server.
//!
//! Except for [`Cluster::connect`], call all of this on the containers' thread, which then carries the watches.

mod connections;
mod content;
mod references;
mod services;
#[cfg(test)]
mod tests;
mod watched;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use nodeling_agent::apiserver::Api;
use tokio::sync::watch;

use self::connections::Connections;
use self::content::{Content, Key, Kind};
use self::services::Services;
use self::watched::{Store, Subscription};
use crate::pod::WholePod;

#[derive(Clone)]
pub struct Cluster {
    connections: Arc<Connections>,
    store: Arc<Store>,
    services: Arc<Services>,
}

/// The ConfigMaps, Secrets and RuntimeClass that one pod names. They are watched for as long as this lives.
pub struct PodObjects {
    store: Arc<Store>,
    namespace: String,
    subscriptions: Mutex<BTreeMap<Key, Arc<Subscription>>>,
    changes: Arc<watch::Sender<()>>,
}

/// Shown in the kubelet's words, such as `secret "a" not found`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ObjectError {
    #[error("{kind} \"{name}\" not found")]
    NotFound { kind: &'static str, name: String },
    #[error("{0}")]
    Unavailable(String),
}

impl Default for Cluster {
    fn default() -> Self {
        let connections = Arc::<Connections>::default();
        Self { store: Arc::new(Store::new(connections.clone())), services: Arc::default(), connections }
    }
}

impl Cluster {
    /// Pods can start before there is an API server, so it comes later. Any thread may call it, once.
    pub fn connect(&self, api: Api) {
        self.connections.connect(api);
    }

    /// Lets containers start in a test that has no API server.
    #[cfg(test)]
    pub fn assume_no_services(&self) {
        self.services.assume_none();
    }

    /// For single requests.
    pub fn api(&self) -> Result<Api, ObjectError> {
        let api = self.connections.for_request();
        api.ok_or_else(|| ObjectError::Unavailable("there is no connection to the API server yet".to_owned()))
    }

    /// Waits for a connection, and holds a place on it for one watch.
    pub async fn api_for_watch(&self) -> Arc<Api> {
        self.connections.wait_for_watch().await
    }

    /// Starts watching all that the pod names.
    pub fn objects_of(&self, pod: &WholePod) -> PodObjects {
        let objects = PodObjects {
            store: self.store.clone(),
            namespace: pod.metadata().namespace.clone(),
            subscriptions: Mutex::default(),
            changes: Arc::default(),
        };
        self.services.start(&self.connections);
        self.services.announce_first_list_to(&objects.changes);
        references::visit(pod, &mut |kind, name| drop(objects.subscription(kind, name)));
        objects
    }

    /// The variables for the `kubernetes` Service and, with `enableServiceLinks`, those of the pod's namespace, by name.
    pub async fn service_variables(&self, pod: &WholePod) -> Result<Vec<(String, String)>, ObjectError> {
        self.services.start(&self.connections);
        // A static pod may be the API server itself, so it does without them.
        if pod.trimmed.is_static() && self.api().is_err() {
            return Ok(Vec::new());
        }
        let variables =
            self.services.variables(&pod.metadata().namespace, pod.spec.enable_service_links != Some(false));
        match variables.await {
            Some(variables) => Ok(variables),
            None if pod.trimmed.is_static() => Ok(Vec::new()),
            None => Err(ObjectError::Unavailable(
                "services have not yet been read at least once, cannot construct envvars".to_owned(),
            )),
        }
    }

    /// Empty for a pod without a RuntimeClass. During an outage it is the copy that the pod's [`PodObjects`] keeps.
    pub async fn runtime_handler(&self, pod: &WholePod) -> Result<String, ObjectError> {
        let name = pod.spec.runtime_class_name.as_deref().unwrap_or_default();
        if name.is_empty() {
            return Ok(String::new());
        }
        let key = Key::new(Kind::RuntimeClass, "", name);
        match read(&self.store.subscribe(key.clone(), &Arc::default())).await? {
            Content::RuntimeHandler(handler) => Ok(handler),
            _ => Err(not_found(&key)),
        }
    }
}

impl PodObjects {
    /// Waits a short while for the first answer. After that it is the last copy seen.
    pub async fn config_map(&self, name: &str) -> Result<Arc<ConfigMap>, ObjectError> {
        let subscription = self.subscription(Kind::ConfigMap, name);
        match read(&subscription).await? {
            Content::ConfigMap(config_map) => Ok(config_map),
            _ => Err(not_found(subscription.key())),
        }
    }

    pub async fn secret(&self, name: &str) -> Result<Arc<Secret>, ObjectError> {
        let subscription = self.subscription(Kind::Secret, name);
        match read(&subscription).await? {
            Content::Secret(secret) => Ok(secret),
            _ => Err(not_found(subscription.key())),
        }
    }

    /// Marked as changed whenever one of the objects appears, changes or goes, and when the Services are first read.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// An ephemeral container can name an object that the pod's first version did not, so any name is taken.
    fn subscription(&self, kind: Kind, name: &str) -> Arc<Subscription> {
        let mut subscriptions = self.subscriptions.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = subscriptions.entry(Key::new(kind, &self.namespace, name));
        entry.or_insert_with_key(|key| Arc::new(self.store.subscribe(key.clone(), &self.changes))).clone()
    }
}

async fn read(subscription: &Subscription) -> Result<Content, ObjectError> {
    subscription.read().await.ok_or_else(|| {
        let kind = subscription.key().kind.name();
        ObjectError::Unavailable(format!("failed to sync {kind} cache: timed out waiting for the condition"))
    })
}

fn not_found(key: &Key) -> ObjectError {
    ObjectError::NotFound { kind: key.kind.name(), name: key.name.clone() }
}
