//! The kubelet's Summary API, `stats/v1alpha1`. What is not known is left out.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::body::{Body, body};

/// Declares objects: first the fields that each always has, and then in brackets those that it may have.
macro_rules! objects {
    ($($name:ident {
        $($(#[$always:meta])* $field:ident: $type:ty,)*
        [$($(#[$maybe:meta])* $optional:ident: $optional_type:ty,)*]
    })*) => {
        $(
            #[derive(Debug, Clone, Default, PartialEq, Serialize)]
            #[serde(rename_all = "camelCase")]
            pub struct $name {
                $($(#[$always])* pub $field: $type,)*
                $($(#[$maybe])* #[serde(skip_serializing_if = "Option::is_none")] pub $optional: Option<$optional_type>,)*
            }
        )*
    };
}

objects! {
    NodeStats {
        node_name: String,
        #[serde(skip_serializing_if = "Vec::is_empty")] system_containers: Vec<ContainerStats>,
        start_time: Time,
        [
            cpu: CpuStats, memory: MemoryStats, io: IoStats, network: NetworkStats, fs: FsStats, runtime: RuntimeStats,
            rlimit: RlimitStats, swap: SwapStats,
        ]
    }
    PodStats {
        pod_ref: PodReference, start_time: Time, containers: Vec<ContainerStats>,
        #[serde(skip_serializing_if = "Vec::is_empty")] volume: Vec<VolumeStats>,
        [
            cpu: CpuStats, memory: MemoryStats, io: IoStats, network: NetworkStats, swap: SwapStats,
            #[serde(rename = "ephemeral-storage")] ephemeral_storage: FsStats,
            #[serde(rename = "process_stats")] process_stats: ProcessStats,
        ]
    }
    PodReference { name: String, namespace: String, uid: String, [] }
    ContainerStats {
        name: String, start_time: Time,
        [cpu: CpuStats, memory: MemoryStats, io: IoStats, rootfs: FsStats, logs: FsStats, swap: SwapStats,]
    }
    CpuStats { time: Time, usage_core_nano_seconds: u64, [usage_nano_cores: u64, psi: PsiStats,] }
    MemoryStats {
        time: Time, usage_bytes: u64, working_set_bytes: u64, rss_bytes: u64, page_faults: u64, major_page_faults: u64,
        [available_bytes: u64, psi: PsiStats,]
    }
    SwapStats { time: Time, swap_usage_bytes: u64, [swap_available_bytes: u64,] }
    IoStats { time: Time, psi: PsiStats, [] }
    PsiStats { full: PsiData, some: PsiData, [] }
    PsiData {
        /// In microseconds.
        total: u64,
        avg10: f64, avg60: f64, avg300: f64,
        []
    }
    NetworkStats {
        time: Time,
        /// That of `eth0`, or else one with no name.
        #[serde(flatten)] default_interface: InterfaceStats,
        #[serde(skip_serializing_if = "Vec::is_empty")] interfaces: Vec<InterfaceStats>,
        []
    }
    InterfaceStats { name: String, [rx_bytes: u64, rx_errors: u64, tx_bytes: u64, tx_errors: u64,] }
    FsStats {
        time: Time,
        [available_bytes: u64, capacity_bytes: u64, used_bytes: u64, inodes_free: u64, inodes: u64, inodes_used: u64,]
    }
    VolumeStats { #[serde(flatten)] fs: FsStats, name: String, [pvc_ref: PvcReference,] }
    PvcReference { name: String, namespace: String, [] }
    RuntimeStats { image_fs: FsStats, container_fs: FsStats, [] }
    RlimitStats { time: Time, maxpid: u64, curproc: u64, [] }
    ProcessStats { #[serde(rename = "process_count")] process_count: u64, [] }
}

/// Written in whole seconds, as Kubernetes writes times.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Time(pub Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.0}", self.0))
    }
}

/// The body of `/stats/summary`.
pub fn render(node: &NodeStats, pods: impl Iterator<Item = PodStats> + Send + 'static) -> Body {
    let start = format!("{{\"node\":{},\"pods\":[", json(node));
    let pods = pods.enumerate().map(|(index, pod)| format!("{}{}", if index == 0 { "" } else { "," }, json(&pod)));
    body([start].into_iter().chain(pods).chain(["]}\n".to_owned()]))
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types hold only what JSON can")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn any_number_of_pods_make_one_document_with_the_kubelets_names() {
        let start_time = Time("2026-01-02T03:04:05.9Z".parse().unwrap());
        let pod = PodStats {
            pod_ref: PodReference { name: "a\"b".into(), namespace: "n".into(), uid: "u".into() },
            start_time,
            ephemeral_storage: Some(FsStats { time: start_time, used_bytes: Some(1), ..Default::default() }),
            process_stats: Some(ProcessStats { process_count: 2 }),
            ..Default::default()
        };
        let time = "2026-01-02T03:04:05Z";
        let expected = json!({
            "podRef": {"name": "a\"b", "namespace": "n", "uid": "u"}, "startTime": time, "containers": [],
            "ephemeral-storage": {"time": time, "usedBytes": 1}, "process_stats": {"process_count": 2},
        });
        for count in [0, 1, 250] {
            let node = NodeStats { node_name: "host".into(), start_time, ..Default::default() };
            let text: Vec<u8> = render(&node, std::iter::repeat_n(pod.clone(), count)).flatten().collect();
            assert_eq!(
                serde_json::from_slice::<Value>(&text).unwrap(),
                json!({"node": {"nodeName": "host", "startTime": time}, "pods": vec![&expected; count]})
            );
        }
    }
}
