//! `postStart` and `preStop`.

use k8s_openapi::api::core::v1::LifecycleHandler;

use crate::dependencies::Dependencies;
use crate::probes::Target;

/// Has no time limit: its caller drops it. An error is the kubelet's account of the failure.
pub async fn run(_dependencies: &Dependencies, _target: Target<'_>, _handler: &LifecycleHandler) -> Result<(), String> {
    todo!()
}
