//! A pod's own limits on storage: `emptyDir.sizeLimit`, and `ephemeral-storage` for the pod and for each container.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nodeling_agent::clock;
use nodeling_model::lifecycle::SandboxState;
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{STORAGE, amount_of};

use super::exchange::Exchange;
use crate::pod::WholePod;
use crate::registry::PodView;
use crate::shared::Shared;
use crate::stats::{self, PodDisk};

const PERIOD: Duration = Duration::from_secs(10);
/// As often as the kubelet walks a volume.
const LONGEST_PERIOD: Duration = Duration::from_secs(60);
/// A pod with many files is looked at less often, so that walking them takes about this part of the time.
const WALKING_SHARE: u32 = 100;

/// Holds the eviction's message once a limit is exceeded.
pub struct LimitWatch(Arc<OnceLock<String>>);

impl LimitWatch {
    /// A pod that has no such limit, or is never evicted, costs nothing.
    pub fn start(shared: &Arc<Shared>, exchange: &Exchange, view: PodView) -> Self {
        let (pod, exceeded) = (view.pod.borrow().clone(), Arc::<OnceLock<String>>::default());
        if pod.trimmed.is_critical() || (pod_limit(&pod).is_none() && volume_limits(&pod).next().is_none()) {
            return Self(exceeded);
        }
        let (watch, kept) = (Self(exceeded.clone()), shared.clone());
        let dedicated_imagefs = exchange.dedicated_imagefs.load(Ordering::Relaxed);
        shared.tasks.spawn(async move {
            let mut state = view.state.clone();
            let stopped = async { drop(state.wait_for(|state| state.sandbox_state == SandboxState::Stopped).await) };
            tokio::select! {
                () = stopped => {}
                message = until_exceeded(&kept, &view, dedicated_imagefs) => {
                    exceeded.get_or_init(|| message);
                    kept.dependencies.recorder.wake_agent();
                }
            }
        });
        watch
    }

    pub fn exceeded(&self) -> Option<String> {
        self.0.get().cloned()
    }
}

async fn until_exceeded(shared: &Shared, view: &PodView, dedicated_imagefs: bool) -> String {
    let mut period = PERIOD;
    loop {
        tokio::time::sleep(period).await;
        let began = clock::steady();
        let disks = stats::disk_usage(shared, std::slice::from_ref(view), PERIOD / 2).await;
        period = ((clock::steady() - began) * WALKING_SHARE).clamp(PERIOD, LONGEST_PERIOD);
        if let Some(message) = disks.first().and_then(|disk| exceeded(&view.pod.borrow(), disk, dedicated_imagefs)) {
            return message;
        }
    }
}

/// A container without a limit adds nothing to the pod's.
fn pod_limit(pod: &WholePod) -> Option<Quantity> {
    let spec = &pod.trimmed.spec;
    Some(*spec.total_limits().get(STORAGE)? + amount_of(&spec.overhead, STORAGE))
}

/// A volume in memory cannot outgrow its limit, which is its size.
fn volume_limits(pod: &WholePod) -> impl Iterator<Item = (&str, Quantity)> {
    let limits = pod.spec.volumes.iter().flatten().filter_map(|volume| {
        let source = volume.empty_dir.as_ref().filter(|source| source.medium.as_deref().is_none_or(str::is_empty))?;
        Some((volume.name.as_str(), source.size_limit.as_ref()?.0.parse().ok()?))
    });
    limits.filter(|(_, limit)| *limit > Quantity::ZERO)
}

/// The kubelet's message for the first limit that is exceeded, in its order.
fn exceeded(pod: &WholePod, disk: &PodDisk, dedicated_imagefs: bool) -> Option<String> {
    for (name, limit) in volume_limits(pod) {
        if disk.volumes.iter().any(|volume| volume.name == name && Quantity::bytes(volume.used.bytes) > limit) {
            return Some(format!("Usage of EmptyDir volume \"{name}\" exceeds the limit \"{limit}\". "));
        }
    }
    if let Some(limit) = pod_limit(pod)
        && Quantity::bytes(disk.ephemeral().bytes) > limit
    {
        return Some(format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}. "));
    }
    for spec in &pod.trimmed.spec.containers {
        let (name, limit) = (&spec.name, amount_of(&spec.resources.limits, STORAGE));
        let Some(container) = disk.containers.iter().find(|container| container.name == *name) else { continue };
        let used = if dedicated_imagefs { container.logs } else { container.logs + container.layer };
        if !limit.is_zero() && Quantity::bytes(used.bytes) > limit {
            return Some(format!("Container {name} exceeded its local ephemeral storage limit \"{limit}\". "));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::{ContainerDisk, DiskUsage};
    use crate::usage::disk::VolumeDisk;

    #[test]
    fn a_limit_is_exceeded_only_above_it_and_a_layer_on_another_disk_counts_only_for_the_pod() {
        let pod = WholePod::from_yaml(
            "spec: {volumes: [{name: v, emptyDir: {sizeLimit: 1Ki}}], containers: [
                {name: a, resources: {limits: {ephemeral-storage: 2Ki}}},
                {name: b, resources: {limits: {ephemeral-storage: 2Ki}}}, {name: unlimited}]}",
        );
        let verdict = |volume, layer, dedicated_imagefs| {
            let used = |bytes| DiskUsage { bytes, inodes: 1 };
            let volumes =
                vec![VolumeDisk { name: "v".into(), used: used(volume), is_ephemeral: true, ..Default::default() }];
            let containers = vec![ContainerDisk { name: "a".into(), layer: used(layer), logs: used(48) }];
            exceeded(&pod, &PodDisk { containers, volumes, ..Default::default() }, dedicated_imagefs)
                .unwrap_or_default()
        };
        assert_eq!([verdict(1024, 2000, false), verdict(0, 4048, true)], ["", ""]);
        assert_eq!(verdict(1025, 9000, false), "Usage of EmptyDir volume \"v\" exceeds the limit \"1Ki\". ");
        assert_eq!(verdict(0, 2001, false), "Container a exceeded its local ephemeral storage limit \"2Ki\". ");
        assert_eq!(
            verdict(1, 4048, true),
            "Pod ephemeral local storage usage exceeds the total limit of containers 4Ki. "
        );
    }
}
