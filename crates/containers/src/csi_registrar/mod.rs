//! Takes the plugins that are CSI drivers, and keeps the API server's record of them.

mod node_info;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nodeling_agent::apiserver::{Api, Backoff, ThrottledErrorLog};
use nodeling_model::text::{printable, quoted};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use self::node_info::{Error, NodeInfo, write_csi_node, write_node};
use crate::cri::{channel, message, messages, unary};
use crate::csi::Driver;
use crate::dependencies::{ClaimedNode, Dependencies};
use crate::plugins::{Handler, Plugin};

const CALL_TIMEOUT: Option<Duration> = Some(Duration::from_mins(2));
/// No driver has this name, so writing that it is absent only sees to the CSINode itself.
const NO_DRIVER: &str = "";

messages! {
    NodeGetInfoResponse {
        1 node_id: String,
        2 max_volumes_per_node: i64,
        3 accessible_topology: Option<Topology>,
    }
    Topology {
        1 segments: Map,
    }
}

#[derive(Clone)]
pub struct Registrar(Arc<State>);

struct State {
    dependencies: Arc<Dependencies>,
    tasks: Handle,
    registered: Mutex<BTreeMap<String, Registered>>,
    /// Held from reading what is registered until that is written, so that the last write is the newest.
    writing: tokio::sync::Mutex<()>,
    errors: ThrottledErrorLog,
}

struct Registered {
    socket: PathBuf,
    version: Version,
    info: NodeInfo,
}

type Version = Vec<u64>;

impl Registrar {
    pub fn new(dependencies: Arc<Dependencies>, tasks: Handle) -> Self {
        let (registered, writing) = Default::default();
        let errors = ThrottledErrorLog::new("write the CSINode");
        Self(Arc::new(State { dependencies, tasks, registered, writing, errors }))
    }

    /// Writes the CSINode, the drivers and the volumes in use for each Node that becomes ours.
    pub async fn follow_node(self) {
        let Dependencies { claimed_node, volumes_in_use, cluster, .. } = &*self.0.dependencies;
        let mut claimed = claimed_node.subscribe();
        loop {
            let node = claimed.borrow_and_update().clone();
            let report = async {
                let Some(node) = &node else { return std::future::pending().await };
                self.publish_or_log(NO_DRIVER);
                self.0.registered().keys().for_each(|name| self.publish_or_log(name));
                volumes_in_use.report(cluster, &node.name, &node.uid).await;
            };
            tokio::select! {
                _ = claimed.changed() => {}
                () = report => {}
            }
        }
    }

    /// A task, so that no write is abandoned halfway.
    fn publish(&self, name: &str) -> JoinHandle<Result<(), String>> {
        self.0.tasks.spawn(self.0.clone().publish(name.to_owned()))
    }

    fn publish_or_log(&self, name: &str) {
        let (state, written) = (self.0.clone(), self.publish(name));
        self.0.tasks.spawn(async move {
            if let Ok(Err(error)) = written.await {
                state.errors.gave_up(&printable(&error));
            }
        });
    }

    async fn add(&self, plugin: &Plugin) -> Result<(), String> {
        let Plugin { name, socket, .. } = plugin;
        let version = highest_version(&plugin.versions)?;
        may_replace(self.0.registered().get(name), &version)?;
        let channel = channel(&plugin.endpoint, watch::Sender::new(()));
        let answer = unary(&channel, "/csi.v1.Node/NodeGetInfo", &(), CALL_TIMEOUT).await;
        let NodeGetInfoResponse { node_id, max_volumes_per_node, accessible_topology } =
            answer.map_err(|error| error.to_string())?;
        if node_id.is_empty() {
            return Err("error adding CSI driver node info: driverNodeID must not be empty".to_owned());
        }
        let topology = accessible_topology.unwrap_or_default().segments;
        let info = NodeInfo { node_id, max_volumes: max_volumes_per_node, topology };
        may_replace(self.0.registered().get(name), &version)?;
        self.0.registered().insert(name.clone(), Registered { socket: socket.clone(), version, info });
        // Pods need not wait for the API server to hear of it.
        self.0.dependencies.csi_drivers.set(name, Some(Driver { channel }));
        self.publish(name).await.map_err(|error| error.to_string())?
    }
}

impl Handler for Registrar {
    fn register<'a>(&'a self, plugin: &'a Plugin) -> BoxFuture<'a, Result<(), String>> {
        let explain = |error| format!("the CSI driver {} was not registered: {error}", quoted(&plugin.name));
        self.add(plugin).map(move |outcome| outcome.map_err(explain)).boxed()
    }

    fn deregister(&self, plugin: &Plugin) {
        let mut registered = self.0.registered();
        if registered.get(&plugin.name).is_some_and(|driver| driver.socket == plugin.socket) {
            registered.remove(&plugin.name);
            drop(registered);
            self.0.dependencies.csi_drivers.set(&plugin.name, None);
            self.publish_or_log(&plugin.name);
        }
    }
}

impl State {
    fn registered(&self) -> MutexGuard<'_, BTreeMap<String, Registered>> {
        self.registered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes whether the driver is registered. It waits for a Node that is ours, and through an outage.
    async fn publish(self: Arc<Self>, name: String) -> Result<(), String> {
        let (mut backoff, _writing) = (Backoff::default(), self.writing.lock().await);
        loop {
            let claimed =
                self.dependencies.claimed_node.subscribe().wait_for(Option::is_some).await.map(|it| it.clone());
            let Ok(Some(node)) = claimed else { return Ok(()) };
            let api = self.dependencies.cluster.api_for_watch().await;
            match self.write(&api, &node, &name).await {
                Err(Error::Api(error))
                    if error.is_transient()
                        || error.is_conflict()
                        || error.is_not_found()
                        || error.is_unauthorized() =>
                {
                    if backoff.is_repeated() {
                        self.errors.failed(&error);
                    }
                    tokio::time::sleep(backoff.after(&error)).await;
                }
                outcome => return outcome.map_err(|error| error.to_string()),
            }
        }
    }

    /// Whoever finds the driver in the CSINode can count on the Node's labels.
    async fn write(&self, api: &Api, node: &ClaimedNode, name: &str) -> Result<(), Error> {
        let info = self.registered().get(name).map(|driver| driver.info.clone());
        if info.is_some() {
            write_node(api, node, name, info.as_ref()).await?;
        }
        write_csi_node(api, node, name, info.as_ref()).await?;
        if info.is_none() && name != NO_DRIVER {
            write_node(api, node, name, None).await?;
        }
        Ok(())
    }
}

/// Of those that are 1.x, written as `1.0.0` or `v1.2`.
fn highest_version(versions: &[String]) -> Result<Version, String> {
    let parse = |text: &String| {
        let text = text.trim_start().trim_start_matches('v');
        let numbers = text.split(|letter: char| letter != '.' && !letter.is_ascii_digit()).next()?;
        let mut version: Version = numbers.split('.').map_while(|number| number.parse().ok()).collect();
        let is_supported = version.len() >= 2 && version[0] == 1;
        version.resize(version.len().max(3), 0);
        is_supported.then_some(version)
    };
    versions
        .iter()
        .filter_map(parse)
        .max()
        .ok_or_else(|| format!("its versions are {}, and only 1.x of CSI is supported", quoted(&versions.join(", "))))
}

fn may_replace(existing: Option<&Registered>, version: &Version) -> Result<(), String> {
    match existing {
        Some(existing) if existing.version >= *version => Err(format!(
            "another driver with the same name is already registered at {}, with the same or a higher version",
            existing.socket.display()
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_version_of_csi_1_counts() {
        let highest = |text: &str| highest_version(&text.split(' ').map(str::to_owned).collect::<Vec<_>>()).ok();
        assert_eq!(highest("0.3.0 v1.2 1.10.0-rc1 2.0.0 x"), Some(vec![1, 10, 0]));
        assert_eq!(highest("v1.0"), highest("1.0.0"));
        for unsupported in ["", "1", "1.", "0.3.0 2.0.0", "one"] {
            assert_eq!(highest(unsupported), None, "{unsupported}");
        }
    }
}
