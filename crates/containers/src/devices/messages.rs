//! The device plugin API, v1beta1.

use crate::cri::{CdiDevice, Device as DeviceSpec, message, messages};

messages! {
    RegisterRequest { 1 version: String, 2 endpoint: String, 3 resource_name: String, }
    DevicePluginOptions { 1 pre_start_required: bool, 2 get_preferred_allocation_available: bool, }
    ListAndWatchResponse { 1 devices: Vec<Device>, }
    Device { 1 id: String, 2 health: String, 3 topology: Option<TopologyInfo>, }
    TopologyInfo { 1 nodes: Vec<NumaNode>, }
    NumaNode { 1 id: i64, }
    /// The API has several messages of this form.
    DeviceIds { 1 ids: Vec<String>, }
    /// Both `AllocateRequest` and `PreferredAllocationResponse`.
    DevicesOfContainers { 1 containers: Vec<DeviceIds>, }
    PreferredAllocationRequest { 1 containers: Vec<Choice>, }
    Choice { 1 available: Vec<String>, 2 must_include: Vec<String>, 3 size: i32, }
    AllocateResponse { 1 containers: Vec<ContainerAllocateResponse>, }
    ContainerAllocateResponse {
        1 envs: Map, 2 mounts: Vec<Mount>, 3 devices: Vec<DeviceSpec>, 4 annotations: Map, 5 cdi_devices: Vec<CdiDevice>,
    }
    Mount { 1 container_path: String, 2 host_path: String, 3 read_only: bool, }
}
