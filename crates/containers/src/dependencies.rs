//! What the work on every pod shares.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nodeling_agent::settings::ContainerSettings;
use nodeling_model::resources::Resources;
use tokio::sync::watch;

use crate::cluster::Cluster;
use crate::cri;
use crate::csi::{Drivers, NodeVolumes, VolumesInUse};
use crate::files::Paths;
use crate::host::HostFacts;
use crate::recorder::Recorder;

pub struct Dependencies {
    pub settings: ContainerSettings,
    pub paths: Paths,
    pub host: HostFacts,
    pub cri: cri::Client,
    pub cluster: Cluster,
    pub node: watch::Sender<Arc<NodeFacts>>,
    /// `None` unless the Node exists and is ours.
    pub claimed_node: watch::Sender<Option<ClaimedNode>>,
    pub recorder: Recorder,
    pub csi_drivers: Drivers,
    pub csi_volumes: NodeVolumes,
    pub volumes_in_use: VolumesInUse,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClaimedNode {
    pub name: String,
    pub uid: String,
}

/// What pods can be told about their node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeFacts {
    pub name: String,
    pub host_ips: Vec<IpAddr>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Empty until the Node is known and has some.
    pub pod_cidrs: Vec<IpNet>,
}

impl Dependencies {
    pub fn node(&self) -> Arc<NodeFacts> {
        self.node.borrow().clone()
    }
}
