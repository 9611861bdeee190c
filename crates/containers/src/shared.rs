//! What the pods' workers and the housekeeping share.

use std::sync::Arc;

use nodeling_model::node::RuntimeStatus;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::cgroups::Cgroups;
use crate::checkpoints::Checkpoints;
use crate::dependencies::Dependencies;
use crate::devices::DeviceManager;
use crate::images::{ImageManager, ImageRecords};
use crate::log_files::{OpenLogs, Watcher};
use crate::owners::Owners;
use crate::registry::Registry;
use crate::runs::LiveIds;
use crate::start_queue::StartQueue;
use crate::usage::Usage;

pub struct Shared {
    pub dependencies: Arc<Dependencies>,
    /// Of the containers' thread.
    pub tasks: Handle,
    pub cgroups: Arc<Cgroups>,
    pub images: ImageManager,
    /// Held for a whole garbage collection.
    pub image_records: tokio::sync::Mutex<ImageRecords>,
    pub open_logs: watch::Sender<OpenLogs>,
    pub log_watcher: Watcher,
    pub status: watch::Sender<RuntimeStatus>,
    pub relists: watch::Sender<LiveIds>,
    pub usage: Usage,
    pub owners: Owners,
    pub checkpoints: Checkpoints,
    pub devices: Arc<DeviceManager>,
    pub pods: Registry,
    pub starts: StartQueue,
}
