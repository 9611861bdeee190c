//! Readings of small trees that are laid out as the kernel lays out its own.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::cgroup::{CgroupReader, Memory};
use super::cgroup_details::{DeviceIo, Throttling};
use super::disk;
use super::reading::{Cgroup, Plan, PlannedHost, PlannedPod, Reading, nano_cores};
use crate::cgroups::Hierarchy;
use crate::files::Paths;
use crate::pod::WholePod;
use crate::runs::ContainerRun;

const HOST: &[(&str, &str)] = &[
    ("proc/meminfo", "MemTotal:    100 kB\nSwapTotal:   8 kB\nSwapFree:    6 kB"),
    ("proc/stat", "cpu  1 2 3\nbtime 1000"),
    ("sys/dev/block/8:0/uevent", "MAJOR=8\nDEVNAME=sda"),
    (
        "proc/41/net/dev",
        "Inter-|   Receive\n face |bytes\n    lo: 9 9 0 0 0 0 0 0 9 9 0 0 0 0 0 0\n  a\"b:1 2 3 4 0 0 0 0 5 6 7 8 0 0 0 0",
    ),
];
const V1: &[(&str, &str)] = &[
    ("memory/@/memory.usage_in_bytes", "1000"),
    (
        "memory/@/memory.stat",
        "rss 1\npgfault 7\ntotal_rss_huge 2\ntotal_rss 500\ntotal_cache 400\ntotal_swap 30\ntotal_inactive_file 300",
    ),
    ("memory/@/memory.limit_in_bytes", "4096"),
    ("memory/@/memory.memsw.limit_in_bytes", "5000"),
    ("memory/@/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3"),
    ("memory/@/cgroup.procs", "41\n42"),
    ("cpuacct/@/cpuacct.usage", "5000000000"),
    ("cpuacct/@/cpuacct.stat", "user 300\nsystem 200"),
    ("cpu/@/cpu.shares", "106"),
    ("cpu/@/cpu.cfs_period_us", "100000"),
    ("cpu/@/cpu.cfs_quota_us", "20000"),
    ("cpu/@/cpu.stat", "nr_periods 9\nnr_throttled 4\nthrottled_time 6000"),
    ("blkio/@/blkio.throttle.io_serviced_recursive", "8:0 Read 1\n8:0 Write 2\n8:0 Total 3\nTotal 3"),
    ("blkio/@/blkio.throttle.io_service_bytes_recursive", "8:0 Read 10\n8:0 Write 20\n8:0 Total 30\nTotal 30"),
];
const V2: &[(&str, &str)] = &[
    ("cgroup.controllers", "cpu io memory pids"),
    ("memory.stat", "anon 600\nfile 300\ninactive_file 100"),
    ("@/memory.current", "1000"),
    ("@/memory.stat", "anon_thp 2\nanon 500\nfile 400\ninactive_file 300\npgfault 7"),
    ("@/memory.max", "4096"),
    ("@/memory.swap.max", "904"),
    ("@/pids.max", "max"),
    ("@/memory.swap.current", "30"),
    ("@/memory.events.local", "max 5\noom 1\noom_kill 3"),
    (
        "@/memory.pressure",
        "some avg10=1.50 avg60=0.00 avg300=0.00 total=12\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=8",
    ),
    ("@/cgroup.procs", "41\n42"),
    (
        "@/cpu.stat",
        "usage_usec 5000000\nuser_usec 3000000\nsystem_usec 2000000\nnr_periods 9\nnr_throttled 4\nthrottled_usec 6",
    ),
    ("@/cpu.weight", "5"),
    ("@/cpu.max", "20000 100000"),
    ("@/io.stat", "8:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=0 dios=0\n7:0 "),
];

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("{text}\n")).unwrap();
}

/// A host with one container, `abc`, whose cgroup takes the place of `@`. Another container has just gone.
fn read(files: &[(&str, &str)], pod_cgroup: &str, container_cgroup: &str) -> Reading {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in HOST {
        write(&root.path().join(path), text);
    }
    for (path, text) in files {
        write(&root.path().join("sys/fs/cgroup").join(path.replace('@', &container_cgroup[1..])), text);
    }
    let container = |id: &str| ("main".to_owned(), Arc::new(ContainerRun { id: id.into(), ..Default::default() }));
    let containers = vec![container("abc"), container("gone")];
    let plan = Plan {
        reader: CgroupReader { hierarchy: Hierarchy::read(root.path()), root: root.path().to_owned() },
        pods: vec![PlannedPod { reference: Default::default(), cgroup: pod_cgroup.into(), sandbox: None, containers }],
        host: Some(PlannedHost {
            kubepods: "/kubepods".into(),
            qos_classes: ["/kubepods/burstable".into(), "/kubepods/besteffort".into()],
            root_dir: root.path().to_owned(),
        }),
    };
    plan.read(None)
}

#[test]
fn a_container_reads_the_same_on_either_version_under_either_driver() {
    let places = [
        ("/kubepods/podu", "/kubepods/podu/abc"),
        ("/kubepods.slice/kubepods-podu.slice", "/kubepods.slice/kubepods-podu.slice/cri-containerd-abc.scope"),
        ("", "/k8s.io/abc"),
    ];
    for (files, (pod_cgroup, path)) in [V1, V2].into_iter().flat_map(|files| places.map(|place| (files, place))) {
        let reading = read(files, pod_cgroup, path);
        let [container] = &reading.pods[0].containers[..] else { panic!("not one container in {path}") };
        let Cgroup { cpu_time, nano_cores, memory, details, .. } = &container.cgroup;
        assert_eq!((container.cgroup.path.as_str(), *cpu_time, *nano_cores), (path, Some(5_000_000_000), None));
        let used = Memory { usage: 1000, working_set: 700, rss: 500, cache: 400, swap: 30, ..Default::default() };
        let memory_and_swap_limit = if files == V1 { Some(5000) } else { None };
        let limited = Memory { limit: Some(4096), swap_limit: Some(904), memory_and_swap_limit, ..used };
        assert_eq!(*memory, Some(Memory { page_faults: 7, ..limited }));

        let it = details.as_ref().unwrap();
        assert_eq!((it.user_time, it.system_time), (Some(3_000_000_000), Some(2_000_000_000)));
        assert_eq!((it.cpu_shares, it.cpu_quota, it.cpu_period), (Some(106), Some(20_000), Some(100_000)));
        assert_eq!(it.throttling, Some(Throttling { periods: 9, throttled_periods: 4, throttled_time: 6000 }));
        assert_eq!((it.oom_kills, it.processes, it.thread_limit), (Some(3), Some(2), None));
        let io = DeviceIo { device: "/dev/sda".into(), reads: 1, writes: 2, read_bytes: 10, written_bytes: 20 };
        assert_eq!(it.devices, [io]);
        let stalls = it.memory_pressure.as_ref().map(|psi| (psi.some.avg10, psi.some.total, psi.full.total));
        assert_eq!(stalls, if files == V2 { Some((1.5, 12, 8)) } else { None });

        let [interface] = reading.pods[0].interfaces.as_deref().unwrap() else { panic!("not one interface") };
        assert_eq!((interface.name.as_str(), interface.received.dropped, interface.sent.bytes), ("a\"b", 4, 5));
    }
}

#[test]
fn the_root_of_cgroup_v2_is_worked_out_from_its_parts_and_the_machine() {
    let node = read(V2, "/pod", "/pod/abc").node;
    let Memory { usage, working_set, limit, swap, swap_limit, .. } = node.memory.unwrap();
    assert_eq!((usage, working_set, limit, swap, swap_limit), (900, 800, Some(102_400), 2048, Some(8192)));
    assert_eq!(node.start_time.as_second(), 1000);
}

#[test]
fn processes_are_counted_at_any_depth() {
    let root = tempfile::tempdir().unwrap();
    for (cgroup, ids) in [("pod", "1"), ("pod/a", "2\n3"), ("pod/a/nested", "4"), ("other", "5")] {
        write(&root.path().join("sys/fs/cgroup/memory").join(cgroup).join("cgroup.procs"), ids);
    }
    let reader = CgroupReader { hierarchy: Hierarchy::read(root.path()), root: root.path().to_owned() };
    assert_eq!(["/pod", "/pod/a", "/gone"].map(|cgroup| reader.process_count(cgroup)), [Some(4), Some(3), None]);
}

#[test]
fn a_rate_is_taken_since_the_last_reading_or_else_since_the_start() {
    let at = |milliseconds: u32, used_milliseconds: u64| Cgroup {
        time: Timestamp::from_millisecond(milliseconds.into()).unwrap(),
        steady_time: Duration::from_millis(milliseconds.into()),
        cpu_time: Some(used_milliseconds * 1_000_000),
        ..Cgroup::default()
    };
    assert_eq!(nano_cores(Some(&at(8000, 100)), &at(10_000, 1100)), Some(500_000_000));
    assert_eq!(nano_cores(None, &at(10_000, 1000)), Some(100_000_000));
    // Made anew under the same name.
    assert_eq!(nano_cores(Some(&at(8000, 5000)), &at(10_000, 1000)), Some(100_000_000));
    // Its first milliseconds are averaged over a whole second.
    assert_eq!(nano_cores(None, &at(10, 20)), Some(20_000_000));
}

#[test]
fn ephemeral_storage_is_logs_the_hosts_file_and_volumes_on_the_nodes_disk() {
    let root = tempfile::tempdir().unwrap();
    let paths = Paths { root: root.path().into(), pod_logs: root.path().join("logs"), container_logs: "".into() };
    let pod = WholePod::from_yaml(
        "{metadata: {name: p, namespace: ns, uid: u}, spec: {containers: [{name: main}], volumes: [
            {name: disk, emptyDir: {}}, {name: ram, emptyDir: {medium: Memory}}, {name: map, configMap: {name: c}},
            {name: key, secret: {secretName: s}}, {name: host, hostPath: {path: /}}, {name: unused, emptyDir: {}}]}}",
    );
    for volume in ["empty-dir/disk", "empty-dir/ram", "configmap/map", "secret/key"] {
        write(&root.path().join(format!("pods/u/volumes/kubernetes.io~{volume}/file")), "text");
    }
    for file in ["pods/u/etc-hosts", "logs/ns_p_u/main/0.log", "logs/ns_p_u/main/1.log"] {
        write(&root.path().join(file), "text");
    }
    let disk = disk::measure(&paths, &pod);
    let volumes: Vec<_> = disk.volumes.iter().map(|it| (it.name.as_str(), it.is_ephemeral, it.used.inodes)).collect();
    assert_eq!(volumes, [("disk", true, 2), ("ram", false, 2), ("map", true, 2), ("key", false, 2)]);
    assert_eq!((disk.containers[0].logs.inodes, disk.ephemeral().inodes), (2, 7));
}
