//! The parts of CSI's Node service that volumes use.

use crate::cri::{enumerations, message, messages};

messages! {
    Empty {}
    CapabilitiesResponse { 1 capabilities: Vec<ServiceCapability>, }
    ServiceCapability { 1 rpc: Option<Rpc>, }
    Rpc { 1 kind: i32, }

    VolumeCapability { 1 block: Option<Empty>, 2 mount: Option<MountVolume>, 3 access_mode: Option<AccessMode>, }
    MountVolume { 1 fs_type: String, 2 mount_flags: Vec<String>, 3 volume_mount_group: String, }
    AccessMode { 1 mode: i32, }

    #[prost(skip_debug)]
    StageRequest {
        1 volume_id: String, 2 publish_context: Map, 3 staging_target_path: String,
        4 volume_capability: Option<VolumeCapability>, 5 secrets: Map, 6 volume_context: Map,
    }
    #[prost(skip_debug)]
    PublishRequest {
        1 volume_id: String, 2 publish_context: Map, 3 staging_target_path: String, 4 target_path: String,
        5 volume_capability: Option<VolumeCapability>, 6 readonly: bool, 7 secrets: Map, 8 volume_context: Map,
    }
    #[prost(skip_debug)]
    ExpandRequest {
        1 volume_id: String, 2 volume_path: String, 3 capacity_range: Option<CapacityRange>,
        4 staging_target_path: String, 5 volume_capability: Option<VolumeCapability>, 6 secrets: Map,
    }
    CapacityRange { 1 required_bytes: i64, }

    /// NodeUnstageVolume, NodeUnpublishVolume and NodeGetVolumeStats all ask in this form.
    PathRequest { 1 volume_id: String, 2 path: String, }
    StatsResponse { 1 usage: Vec<VolumeUsage>, }
    VolumeUsage { 1 available: i64, 2 total: i64, 3 used: i64, 4 unit: enum Unit, }
}

enumerations! {
    Unit { Unknown = 0, Bytes = 1, Inodes = 2, }
}

#[derive(Debug, Clone, Copy)]
pub enum Capability {
    StageUnstage = 1,
    VolumeStats = 2,
    Expand = 3,
    SingleNodeMultiWriter = 5,
    VolumeMountGroup = 6,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Unknown = 0,
    SingleNodeWriter = 1,
    MultiNodeReaderOnly = 3,
    MultiNodeMultiWriter = 5,
    SingleNodeSingleWriter = 6,
    SingleNodeMultiWriter = 7,
}
