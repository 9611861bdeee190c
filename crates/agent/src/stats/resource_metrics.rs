//! `/metrics/resource`, which metrics-server reads.

use jiff::Timestamp;

use super::body::{Body, body};
use super::prometheus::{Metric, seconds};
use super::summary::{ContainerStats, CpuStats, MemoryStats, NodeStats, PodStats, SwapStats};

/// A value, and when it was read.
type Sample = Option<(f64, Option<Timestamp>)>;
type Table<T> = &'static [(Metric, fn(&T) -> Sample)];

const NODE: Table<NodeStats> = &[
    (Metric::counter("node_cpu_usage_seconds_total", "CPU time that the node has used."), |it| cpu(&it.cpu)),
    (Metric::gauge("node_memory_working_set_bytes", "The node's working set."), |it| working_set(&it.memory)),
    (Metric::gauge("node_swap_usage_bytes", "Swap that the node uses."), |it| swap(&it.swap)),
];
const POD: Table<PodStats> = &[
    (Metric::counter("pod_cpu_usage_seconds_total", "CPU time that the pod has used."), |it| cpu(&it.cpu)),
    (Metric::gauge("pod_memory_working_set_bytes", "The pod's working set."), |it| working_set(&it.memory)),
    (Metric::gauge("pod_swap_usage_bytes", "Swap that the pod uses."), |it| swap(&it.swap)),
];
const CONTAINER: Table<ContainerStats> = &[
    (Metric::counter("container_cpu_usage_seconds_total", "CPU time that the container has used."), |it| cpu(&it.cpu)),
    (Metric::gauge("container_memory_working_set_bytes", "The container's working set."), |it| working_set(&it.memory)),
    (Metric::gauge("container_start_time_seconds", "When the container started, as a Unix time."), |it| {
        Some((it.start_time.0.as_duration().as_secs_f64(), None))
    }),
    (Metric::gauge("container_swap_limit_bytes", "Swap that the container may use."), |it| swap_limit(&it.swap)),
    (Metric::gauge("container_swap_usage_bytes", "Swap that the container uses."), |it| swap(&it.swap)),
];
const SCRAPE_ERROR: Metric = Metric::gauge("resource_scrape_error", "1 if the node's use could not be read, else 0.");

/// `pods` is gone through once for each metric, since a metric's samples must stand together.
pub fn resource_metrics(node: NodeStats, pods: impl Iterator<Item = PodStats> + Clone + Send + 'static) -> Body {
    let failed = node.cpu.is_none() || node.memory.is_none();
    let error = SCRAPE_ERROR.family([SCRAPE_ERROR.sample(&[], failed.into(), None)].into_iter());
    let of_node =
        NODE.iter().flat_map(move |&(metric, read)| metric.family(line(metric, &[], read(&node)).into_iter()));
    let all = pods.clone();
    let of_pods = POD.iter().flat_map(move |&(metric, read)| {
        metric.family(all.clone().filter_map(move |pod| {
            line(metric, &[("namespace", &pod.pod_ref.namespace), ("pod", &pod.pod_ref.name)], read(&pod))
        }))
    });
    let of_containers = CONTAINER.iter().flat_map(move |&(metric, read)| {
        metric.family(pods.clone().flat_map(move |PodStats { pod_ref: pod, containers, .. }| {
            containers.into_iter().filter_map(move |it| {
                line(metric, &[("container", &it.name), ("namespace", &pod.namespace), ("pod", &pod.name)], read(&it))
            })
        }))
    });
    body(of_containers.chain(of_node).chain(of_pods).chain(error))
}

fn line(metric: Metric, labels: &[(&str, &str)], sample: Sample) -> Option<String> {
    sample.map(|(value, time)| metric.sample(labels, value, time))
}

fn cpu(cpu: &Option<CpuStats>) -> Sample {
    cpu.as_ref().map(|cpu| (seconds(cpu.usage_core_nano_seconds), Some(cpu.time.0)))
}

fn working_set(memory: &Option<MemoryStats>) -> Sample {
    memory.as_ref().map(|memory| (memory.working_set_bytes as f64, Some(memory.time.0)))
}

fn swap(swap: &Option<SwapStats>) -> Sample {
    swap.as_ref().map(|swap| (swap.swap_usage_bytes as f64, Some(swap.time.0)))
}

fn swap_limit(swap: &Option<SwapStats>) -> Sample {
    let swap = swap.as_ref()?;
    Some((swap.swap_available_bytes? as f64 + swap.swap_usage_bytes as f64, Some(swap.time.0)))
}

#[cfg(test)]
mod tests {
    use super::super::summary::{PodReference, Time};
    use super::*;

    #[test]
    fn samples_stand_with_their_metric_and_a_node_that_was_not_read_is_an_error() {
        let time = Time(Timestamp::from_millisecond(7500).unwrap());
        let cpu = Some(CpuStats { time, usage_core_nano_seconds: 1_500_000_000, ..Default::default() });
        let pod = move |name: &str| PodStats {
            pod_ref: PodReference { name: name.into(), namespace: "n".into(), ..Default::default() },
            containers: vec![ContainerStats {
                name: "c".into(),
                start_time: time,
                cpu: cpu.clone(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let text = resource_metrics(NodeStats::default(), ["a", "b"].into_iter().map(pod)).flatten().collect();
        let text = String::from_utf8(text).unwrap();
        assert_eq!(
            text.lines().filter(|line| !line.starts_with("# HELP")).collect::<Vec<_>>(),
            [
                "# TYPE container_cpu_usage_seconds_total counter",
                r#"container_cpu_usage_seconds_total{container="c",namespace="n",pod="a"} 1.5 7500"#,
                r#"container_cpu_usage_seconds_total{container="c",namespace="n",pod="b"} 1.5 7500"#,
                "# TYPE container_start_time_seconds gauge",
                r#"container_start_time_seconds{container="c",namespace="n",pod="a"} 7.5"#,
                r#"container_start_time_seconds{container="c",namespace="n",pod="b"} 7.5"#,
                "# TYPE resource_scrape_error gauge",
                "resource_scrape_error 1",
            ]
        );
    }
}
