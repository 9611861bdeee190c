//! The kubelet's own series on `/metrics` that come from the pods.

use nodeling_agent::stats::Body;
use nodeling_agent::stats::prometheus::Metric;

use crate::registry::PodView;
use crate::shared::Shared;
use crate::usage::disk::VolumeDisk;

const NODE_NAME: Metric = Metric::gauge("kubelet_node_name", "Always 1, with the node's name.");
const PODS: Metric = Metric::gauge("kubelet_running_pods", "Pods whose sandbox runs.");
const CONTAINERS: Metric = Metric::gauge("kubelet_running_containers", "Containers in the runtime, by state.");

type Figure = fn(&VolumeDisk) -> u64;
const VOLUMES: [(&str, &str, Figure); 6] = [
    ("kubelet_volume_stats_available_bytes", "Bytes left in a volume.", |it| it.filesystem.available.bytes),
    ("kubelet_volume_stats_capacity_bytes", "The size of a volume.", |it| it.filesystem.capacity.bytes),
    ("kubelet_volume_stats_inodes", "The most inodes that a volume can hold.", |it| it.filesystem.capacity.inodes),
    ("kubelet_volume_stats_inodes_free", "Inodes left in a volume.", |it| it.filesystem.available.inodes),
    ("kubelet_volume_stats_inodes_used", "Inodes in use in a volume.", |it| it.used.inodes),
    ("kubelet_volume_stats_used_bytes", "Bytes in use in a volume.", |it| it.used.bytes),
];

/// It asks nothing of the runtime, and measures only the pods that have a claim.
pub async fn render(shared: &Shared) -> Body {
    let (mut pods, mut running, mut exited, mut with_claims) = (0, 0, 0, Vec::new());
    for view in shared.pods.all() {
        let (pod, state) = (view.pod.borrow().clone(), view.state.borrow());
        for run in state.containers.iter().flat_map(|it| it.current.iter().chain(&it.previous)) {
            *if run.exit.is_some() { &mut exited } else { &mut running } += 1;
        }
        if state.ready_sandbox().is_some() {
            pods += 1;
            if pod
                .spec
                .volumes
                .iter()
                .flatten()
                .any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some())
            {
                with_claims.push(view.clone());
            }
        }
    }
    // Pods can share a claim.
    let mut claims: Vec<(String, String, VolumeDisk)> = Vec::new();
    let ask = |view: &PodView| crate::usage::disk::csi_volumes(&shared.dependencies, view);
    let answers: Vec<_> = with_claims.iter().map(ask).collect();
    for (view, of_drivers) in with_claims.iter().zip(answers) {
        let namespace = view.pod.borrow().metadata().namespace.clone();
        let measured = shared.usage.disks.volumes(&shared.dependencies, view).await;
        for mut volume in measured.into_iter().chain(of_drivers.await) {
            if let Some(name) = volume.claim.take()
                && !claims.iter().any(|known| known.0 == namespace && known.1 == name)
            {
                claims.push((namespace.clone(), name, volume));
            }
        }
    }

    let mut text = String::new();
    let mut add = |metric: Metric, samples: Vec<String>| text.extend(metric.family(samples.into_iter()));
    add(NODE_NAME, vec![NODE_NAME.sample(&[("node", &shared.dependencies.node().name)], 1.0, None)]);
    let containers = |state, count: u32| CONTAINERS.sample(&[("container_state", state)], count.into(), None);
    add(CONTAINERS, vec![containers("exited", exited), containers("running", running)]);
    add(PODS, vec![PODS.sample(&[], f64::from(pods), None)]);
    for (name, help, figure) in VOLUMES {
        let metric = Metric::gauge(name, help);
        let samples = claims.iter().map(|(namespace, claim, volume)| {
            metric.sample(&[("namespace", namespace), ("persistentvolumeclaim", claim)], figure(volume) as f64, None)
        });
        add(metric, samples.collect());
    }
    Box::new(std::iter::once(text.into()))
}
