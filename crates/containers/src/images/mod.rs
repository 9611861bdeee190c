//! Making sure that a container's image is on the node.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::PodObjects;
use crate::cri;
use crate::dependencies::Dependencies;
use crate::pod::{Waiting, WholePod};

pub struct ImageManager;

/// One container's failed pulls. Its caller keeps it between attempts.
#[derive(Debug, Default)]
pub struct PullBackOff;

pub struct ImageRequest<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    pub sandbox: &'a cri::PodSandboxConfig,
    pub runtime_handler: &'a str,
    pub objects: &'a PodObjects,
}

pub struct ImageFailure {
    pub waiting: Waiting,
    /// When to call again, unless the pod or one of its objects changes sooner.
    pub retry_after: Duration,
}

impl ImageManager {
    pub fn new(_dependencies: Arc<Dependencies>) -> Self {
        todo!()
    }

    /// One attempt, with its Events. Returns the reference to create the container from. Dropping it cancels a pull.
    pub async fn ensure(
        &self,
        _request: &ImageRequest<'_>,
        _back_off: &mut PullBackOff,
    ) -> Result<String, ImageFailure> {
        todo!()
    }
}
