//! The pod-resources socket, from which exporters and network plugins learn which container has which devices.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use nodeling_model::lifecycle::SandboxState;
use prost::Message;
use tonic::Code;

use crate::cri::{Error, message, messages};
use crate::devices::{NO_NUMA_NODE, NumaNode, TopologyInfo};
use crate::grpc_server::{self, Service};
use crate::registry::PodView;
use crate::shared::Shared;

// The fields for CPUs and memory are left out. They are empty unless a static policy pins those.
messages! {
    GetRequest { 1 name: String, 2 namespace: String, }
    /// The answer to `Get` is written as a list of one.
    ListResponse { 1 pods: Vec<PodResources>, }
    AllocatableResponse { 1 devices: Vec<ContainerDevices>, }
    PodResources { 1 name: String, 2 namespace: String, 3 containers: Vec<ContainerResources>, }
    ContainerResources { 1 name: String, 2 devices: Vec<ContainerDevices>, }
    ContainerDevices { 1 resource_name: String, 2 device_ids: Vec<String>, 3 topology: Option<TopologyInfo>, }
}

pub async fn serve(shared: Arc<Shared>) {
    let socket = shared.dependencies.settings.root_dir.join("pod-resources/kubelet.sock");
    if let Err(error) = grpc_server::serve(&socket, Arc::new(Lister(shared))).await {
        tracing::warn!("cannot listen on {}, so nothing can ask for pods' devices: {error}", socket.display());
    }
}

struct Lister(Arc<Shared>);

impl Service for Lister {
    fn call<'a>(self: Arc<Self>, method: &'a str, request: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>, Error>> {
        Box::pin(std::future::ready(self.answer(method, request)))
    }
}

impl Lister {
    fn answer(&self, method: &str, request: &[u8]) -> Result<Vec<u8>, Error> {
        let pods = match method {
            // The older version's answer is a part of the newer's.
            "/v1.PodResourcesLister/List" | "/v1alpha1.PodResourcesLister/List" => {
                let mut pods = self.0.pods.all();
                pods.retain(|view| {
                    let state = view.state.borrow();
                    !state.is_abandoned && state.sandbox_state != SandboxState::Stopped
                });
                pods
            }
            "/v1.PodResourcesLister/Get" => {
                let GetRequest { name, namespace } = grpc_server::decode(request)?;
                let missing = || Error::new(Code::Unknown, format!("pod {name} in namespace {namespace} not found"));
                vec![self.0.pods.find(&namespace, &name).ok_or_else(missing)?]
            }
            "/v1.PodResourcesLister/GetAllocatableResources" => return Ok(self.allocatable().encode_to_vec()),
            _ => return Err(grpc_server::unknown_method(method)),
        };
        Ok(ListResponse { pods: pods.iter().map(|view| self.of_pod(view)).collect() }.encode_to_vec())
    }

    fn of_pod(&self, view: &PodView) -> PodResources {
        let pod = view.pod.borrow().clone();
        let (ledger, metadata, mut containers) = (self.0.devices.ledger(), pod.metadata(), Vec::new());
        for (_, container) in pod.containers().enumerate().filter(|(index, _)| pod.is_lasting(*index)) {
            let mut devices = Vec::new();
            for grant in ledger.grants.iter().filter(|it| it.uid == metadata.uid && it.container == container.name) {
                for (node, ids) in &grant.devices {
                    devices.extend(ids.iter().map(|id| device(&grant.resource, id, *node)));
                }
            }
            containers.push(ContainerResources { name: container.name.clone(), devices });
        }
        PodResources { name: metadata.name.clone(), namespace: metadata.namespace.clone(), containers }
    }

    fn allocatable(&self) -> AllocatableResponse {
        let mut devices = Vec::new();
        for (name, resource) in &self.0.devices.ledger().resources {
            for (id, offer) in resource.healthy() {
                devices.extend(offer.numa_nodes.iter().map(|node| device(name, id, *node)));
            }
        }
        AllocatableResponse { devices }
    }
}

/// As from the kubelet, each device has an entry for each of its NUMA nodes.
fn device(resource: &str, id: &str, numa_node: i64) -> ContainerDevices {
    let topology = (numa_node != NO_NUMA_NODE).then(|| TopologyInfo { nodes: vec![NumaNode { id: numa_node }] });
    ContainerDevices { resource_name: resource.to_owned(), device_ids: vec![id.to_owned()], topology }
}
