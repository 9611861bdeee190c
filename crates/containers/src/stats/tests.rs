use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use nodeling_agent::stats::summary::{PodReference, RuntimeStats};

use super::cadvisor;
use super::summary::{self, Scope, Storage};
use crate::runs::ContainerRun;
use crate::scripted_runtime::ScriptedRuntime;
use crate::usage::cgroup::Memory;
use crate::usage::cgroup_details::{Details, DeviceIo};
use crate::usage::network::{Interface, Traffic};
use crate::usage::reading::{Cgroup, Container, Pod, Reading};

fn cgroup(path: String) -> Cgroup {
    let devices = vec![DeviceIo { device: "/dev/sda".into(), reads: 3, ..Default::default() }];
    Cgroup {
        path,
        cpu_time: Some(2_000_000_000),
        memory: Some(Memory { working_set: 100, ..Default::default() }),
        details: Some(Details { devices, ..Default::default() }.into()),
        ..Default::default()
    }
}

fn pod(index: usize) -> Pod {
    let container = |name: &str| Container {
        name: name.to_owned(),
        run: Arc::new(ContainerRun { id: format!("id{name}"), image: "i\"\n".into(), ..Default::default() }),
        cgroup: cgroup(format!("/pod{index}/id{name}")),
    };
    let traffic = Traffic { bytes: 5, packets: 0, errors: 0, dropped: 0 };
    Pod {
        reference: PodReference { name: format!("p{index}"), namespace: "n".into(), uid: index.to_string() },
        start_time: Default::default(),
        cgroup: Some(cgroup(format!("/pod{index}"))),
        sandbox: Some(container("")),
        containers: vec![container("a"), container("b")],
        interfaces: Some(vec![Interface { name: "eth0".into(), received: traffic, sent: traffic }]),
    }
}

fn reading(pods: Vec<Pod>) -> Arc<Reading> {
    Arc::new(Reading { node: cgroup("/".into()), pods, host: None })
}

#[test]
fn a_full_node_comes_in_small_chunks_with_each_series_once_under_its_heading() {
    let chunks: Vec<_> = cadvisor::render(reading((0..250).map(pod).collect())).collect();
    assert!(chunks.iter().all(|chunk| chunk.len() < 32 << 10));
    let text = String::from_utf8(chunks.concat()).unwrap();
    let (mut heading, mut seen) = ("", HashSet::new());
    for line in text.lines().filter(|line| !line.starts_with("# HELP ")) {
        if let Some(rest) = line.strip_prefix("# TYPE ") {
            heading = rest.split(' ').next().unwrap();
            assert!(seen.insert(heading), "{line}");
        } else {
            let series = line.rsplit_once('}').unwrap().0;
            assert!(series.starts_with(&format!("{heading}{{")) && seen.insert(series), "{line}");
        }
    }
    for expected in [
        r#"container_cpu_usage_seconds_total{container="a",cpu="total",id="/pod249/ida",image="i\"\n",name="ida",namespace="n",pod="p249"} 2 0"#,
        r#"container_fs_reads_total{container="",device="/dev/sda",id="/pod0",image="",name="",namespace="n",pod="p0"} 3 0"#,
        r#"container_network_receive_bytes_total{container="",id="/pod0/id",image="i\"\n",interface="eth0",name="id",namespace="n",pod="p0"} 5 0"#,
        r#"container_spec_memory_limit_bytes{container="",id="/",image="",name="",namespace="",pod=""} 0"#,
    ] {
        assert!(text.lines().any(|line| line == expected), "{expected}");
    }
    assert_eq!(text.matches("container_network_receive_bytes_total{").count(), 250);
}

#[test]
fn a_pod_without_a_cgroup_is_its_containers_sum_and_what_was_not_measured_is_left_out() {
    let storage = Storage { runtime: RuntimeStats::default(), image_fs: None, pods: HashMap::new() };
    let pods = vec![Pod { cgroup: None, ..pod(0) }, Pod { containers: Vec::new(), ..pod(1) }];
    let pods: Vec<_> = summary::pods(reading(pods), Scope::All(storage.into())).collect();
    let [pod] = &pods[..] else { panic!("{pods:?}") };
    let (cpu, memory) = (pod.cpu.as_ref().unwrap(), pod.memory.as_ref().unwrap());
    assert_eq!(
        (cpu.usage_core_nano_seconds, cpu.usage_nano_cores, memory.working_set_bytes),
        (4_000_000_000, None, 200)
    );
    assert_eq!((&pod.ephemeral_storage, &pod.containers[0].rootfs, &pod.process_stats), (&None, &None, &None));
}

#[tokio::test]
async fn requests_that_come_together_share_a_reading_and_the_first_rate_takes_a_second_one() {
    let runtime = ScriptedRuntime::start();
    let shared = runtime.shared().await;
    let (readings, dependencies) = (&shared.usage.readings, &shared.dependencies);
    tokio::time::pause();
    let together = join_all((0..8).map(|_| readings.full(dependencies, &shared.pods))).await;
    let first = together[0].as_ref().unwrap();
    assert!(together.iter().all(|reading| Arc::ptr_eq(reading.as_ref().unwrap(), first)));

    let second = readings.with_rates(dependencies, &shared.pods).await.unwrap();
    assert!(!Arc::ptr_eq(first, &second));
    assert!(Arc::ptr_eq(&second, &readings.with_rates(dependencies, &shared.pods).await.unwrap()));
}
