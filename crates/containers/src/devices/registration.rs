//! How plugins come and go.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use nodeling_model::names::check_key;
use nodeling_model::resources::is_extended;
use nodeling_model::text::{printable, quoted};
use tonic::Code;

use super::ledger::Resource;
use super::manager::{DeviceManager, SOCKET_NAME};
use super::messages::RegisterRequest;
use super::plugin::Client;
use crate::grpc_server::{self, Service};
use crate::plugins::{Handler, Plugin};
use crate::{cri, files};

const VERSION: &str = "v1beta1";
/// How long a resource stays on the Node without its plugin.
pub const GRACE_PERIOD: Duration = Duration::from_secs(300);

impl DeviceManager {
    /// Removes the sockets that plugins have left, which is their sign to register again, and listens for that.
    pub async fn serve_registration(self: Arc<Self>) {
        let socket = self.directory.join(SOCKET_NAME);
        if self.is_foreign {
            return tracing::warn!(
                "another agent listens on {}, so this node gets no device plugins",
                socket.display()
            );
        }
        let (expected, is_in_doubt): (Vec<_>, _) = {
            let ledger = self.ledger();
            (ledger.resources.keys().cloned().collect(), ledger.is_in_doubt)
        };
        for resource in expected {
            self.follow(&resource, None);
        }
        if is_in_doubt {
            let manager = self.clone();
            self.spawn(async move {
                tokio::time::sleep(GRACE_PERIOD).await;
                manager.save().await;
                manager.ledger.send_modify(|ledger| ledger.is_in_doubt = false);
            });
        }
        let directory = self.directory.clone();
        // A fault of the directory shows when the socket is made.
        let _ = files::blocking(move || {
            for path in fs::read_dir(directory)?.flatten().map(|entry| entry.path()) {
                if path.metadata().is_ok_and(|file| file.file_type().is_socket()) {
                    let _ = fs::remove_file(path);
                }
            }
            Ok(())
        })
        .await;
        if let Err(error) = grpc_server::serve(&socket, self).await {
            tracing::warn!("cannot listen on {}, so no device plugin can register: {error}", socket.display());
        }
    }

    /// The plugin takes the place of any other that has this resource.
    async fn connect(self: &Arc<Self>, resource: &str, socket: &Path) -> Result<(), String> {
        if !is_extended(resource) || check_key(&format!("requests.{resource}")).is_err() {
            return Err(format!("the ResourceName {} is invalid", quoted(resource)));
        }
        let client = Client::connect(socket).await?;
        self.follow(resource, Some((client, socket)));
        tracing::info!("the device plugin for {resource} has registered");
        Ok(())
    }

    /// Follows a plugin's devices until it goes, and then keeps its resource for the grace period.
    pub(super) fn follow(self: &Arc<Self>, name: &str, plugin: Option<(Client, &Path)>) {
        let mut endpoints = self.endpoints();
        let endpoint = endpoints.entry(name.to_owned()).or_default();
        let (manager, name, client) = (self.clone(), name.to_owned(), plugin.as_ref().map(|it| it.0.clone()));
        if let Some((client, socket)) = plugin {
            (endpoint.client, endpoint.socket) = (Some(client), socket.to_owned());
        }
        let task = self.spawn(async move {
            if let Some(client) = client {
                let receive = |devices| manager.change(Box::new(|ledger| ledger.set_devices(&name, devices)));
                let why = client.list_and_watch(receive).await.map_or_else(|it| it.to_string(), |()| "it ended".into());
                tracing::warn!("the device plugin for {name} has stopped listing its devices: {}", printable(&why));
            }
            manager.change(Box::new(|ledger| ledger.mark_unhealthy(&name)));
            tokio::time::sleep(GRACE_PERIOD).await;
            manager.change(Box::new(|ledger| {
                if let Some(resource) = ledger.resources.get_mut(&name) {
                    *resource = Resource::Removed;
                }
            }));
        });
        if let Some(earlier) = endpoint.task.replace(task) {
            earlier.abort();
        }
    }
}

impl Service for DeviceManager {
    fn call<'a>(self: Arc<Self>, method: &'a str, request: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>, cri::Error>> {
        Box::pin(async move {
            if method != "/v1beta1.Registration/Register" {
                return Err(grpc_server::unknown_method(method));
            }
            let RegisterRequest { version, endpoint, resource_name } = grpc_server::decode(request)?;
            let within = Path::new(endpoint.trim_start_matches('/'));
            let outcome = if version != VERSION {
                let version = quoted(&version);
                Err(format!(
                    "requested API version {version} is not supported by kubelet. Supported version is [{VERSION:?}]"
                ))
            } else if within.components().any(|part| part == Component::ParentDir) {
                Err(format!("the endpoint {} must be a socket in {}", quoted(&endpoint), self.directory.display()))
            } else {
                self.connect(&resource_name, &self.directory.join(within)).await
            };
            outcome.map(|()| Vec::new()).map_err(|error| {
                tracing::warn!("refused the device plugin for {}: {}", quoted(&resource_name), printable(&error));
                cri::Error::new(Code::Unknown, error)
            })
        })
    }
}

/// For a plugin that announces itself under `plugins_registry`.
impl Handler for Arc<DeviceManager> {
    fn register<'a>(&'a self, plugin: &'a Plugin) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            if !plugin.versions.iter().any(|version| version == VERSION) {
                let versions = quoted(&plugin.versions.join(" "));
                return Err(format!("manager version, {VERSION}, is not among plugin supported versions {versions}"));
            }
            self.connect(&plugin.name, &plugin.endpoint).await
        })
    }

    fn deregister(&self, plugin: &Plugin) {
        let is_latest = self.endpoints().get(&plugin.name).is_some_and(|endpoint| endpoint.socket == plugin.endpoint);
        if is_latest {
            self.follow(&plugin.name, None);
        }
    }
}
