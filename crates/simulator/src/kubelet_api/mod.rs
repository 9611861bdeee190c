//! One port that answers the kubelet's API for every simulated node, and the metrics API for all of them.
//!
//! Usage is worked out from the API server's pods when it is asked for, so a pod that nobody measures costs nothing.

mod directory;
mod metrics_api;
mod node;
mod statistics;
mod usage;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Uri;
use nodeling_agent::apiserver::Api;
use nodeling_agent::error::Result;
use nodeling_agent::kubelet_api::{Backend, Failure, KubeletApi, Nodes};
use nodeling_model::names::NodeName;

pub use self::directory::Directory;
pub use self::metrics_api::{GROUP as METRICS_GROUP, VERSION as METRICS_VERSION};
use self::node::NodeBackend;
use self::statistics::Meters;

struct SimulatedNodes {
    api: Api,
    directory: Arc<Directory>,
    meters: Arc<Meters>,
}

pub fn serve(port: u16, client_ca_file: Option<PathBuf>, api: &Api, directory: Arc<Directory>) -> Result<KubeletApi> {
    KubeletApi::on_loopback(port, client_ca_file, api, |api| {
        Box::new(SimulatedNodes { api, directory, meters: Arc::default() })
    })
}

impl Nodes for SimulatedNodes {
    fn find(&self, address: IpAddr) -> Option<(NodeName, Arc<dyn Backend>)> {
        let name = self.directory.node_at(address)?;
        let (api, rules, meters) = (self.api.clone(), self.directory.rules(), self.meters.clone());
        Some((name.clone(), Arc::new(NodeBackend { name, api, rules, meters })))
    }

    fn are_many(&self) -> bool {
        true
    }

    fn aggregated<'a>(&'a self, uri: &'a Uri) -> BoxFuture<'a, Result<String, Failure>> {
        metrics_api::answer(&self.api, &self.directory, uri).boxed()
    }
}
