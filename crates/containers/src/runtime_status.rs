//! What the Node says about the runtime, and what the runtime is told about the Node.

use std::convert::Infallible;

use nodeling_model::node::RuntimeStatus;
use tokio::sync::watch;

use crate::dependencies::Dependencies;

/// The first reading. An error names the socket and the fix.
pub async fn read(_dependencies: &Dependencies) -> Result<RuntimeStatus, String> {
    todo!()
}

/// Keeps `status` current, marking it only when it differs, and passes the pod CIDR on.
pub async fn follow(_dependencies: &Dependencies, _status: &watch::Sender<RuntimeStatus>) -> Infallible {
    todo!()
}
