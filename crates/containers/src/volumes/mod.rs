//! A pod's volumes.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;

use crate::cluster::PodObjects;
use crate::cri;
use crate::dependencies::Dependencies;
use crate::pod::WholePod;

pub struct PodVolumes;

impl PodVolumes {
    pub fn new(
        _dependencies: Arc<Dependencies>,
        _objects: Arc<PodObjects>,
        _pod: watch::Receiver<Arc<WholePod>>,
    ) -> Self {
        todo!()
    }

    /// Sets every volume up, or takes it over as it is, and then keeps it current. Failures are Events, and are retried.
    /// After `stop` it returns as soon as no file work is under way.
    pub async fn run(&self, _stop: &tokio_util::sync::CancellationToken) {
        todo!()
    }

    /// Returns once every volume that a container uses is set up.
    pub async fn ready(&self) {
        todo!()
    }

    /// A container's mounts. `env` is for `subPathExpr`. An error is the message of `CreateContainerConfigError`.
    pub async fn mounts(
        &self,
        _pod: &WholePod,
        _index: usize,
        _env: &[(String, String)],
    ) -> Result<Vec<cri::Mount>, String> {
        todo!()
    }
}

/// Unmounts and removes whatever volumes and subPaths are in a pod's directory. It needs no spec, so it serves orphans too.
pub async fn tear_down(_dependencies: &Dependencies, _uid: &str) -> io::Result<()> {
    todo!()
}

pub fn unsupported(_pod: &WholePod) -> Option<String> {
    todo!()
}
