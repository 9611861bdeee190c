use jiff::Timestamp;

use super::ResizeStep::*;
use super::*;
use crate::allocatable::{Allocation, Sizing};
use crate::eviction::Eviction;
use crate::fit::{NodeInfo, NodeRequests, PodRequests};
use crate::lifecycle::PodSummary;
use crate::machine::Hardware;
use crate::pod::{Pod, ResourceRequirements};
use crate::signal::Pressure;

fn pod(resources: &str, more: &str) -> Pod {
    Pod::from_yaml(&format!("spec: {{containers: [{{name: a, resources: {{{resources}}}}}], {more}}}"))
}

fn requests(pod: &Pod) -> PodRequests {
    PodRequests::of(pod, Default::default())
}

fn resources(text: &str) -> ResourceRequirements {
    pod(text, "").spec.containers.remove(0).resources
}

/// With each request equal to its limit.
fn size(cpu: u64, memory: u64) -> Size {
    Size { cpu: Bounds { request: cpu, limit: cpu }, memory: Bounds { request: memory, limit: memory } }
}

fn change(from: Size, to: Size) -> Change {
    Change { from, to }
}

#[test]
fn a_size_is_infeasible_beyond_allocatable_and_deferred_beyond_what_is_free() {
    let allocatable = resources("requests: {cpu: 2, memory: 1000, pods: 9}").requests;
    let others: NodeRequests = [&requests(&pod("requests: {cpu: 500m}", ""))].into_iter().collect();
    let verdict = |amounts: &str, pressures| {
        let node =
            NodeInfo { name: "n", labels: &Default::default(), taints: &[], allocatable: &allocatable, pressures };
        let pod = pod(&format!("requests: {{{amounts}}}"), "");
        admit(&pod, &requests(&pod), &node, None, &others).err().map(|it| format!("{}: {}", it.reason(), it.message()))
    };
    assert_eq!(verdict("cpu: 1500m, memory: 1000", &[]), None);
    for (amounts, expected) in [
        ("cpu: 2", "Deferred: Node didn't have enough resource: cpu, requested: 2000, used: 500, capacity: 2000"),
        ("cpu: 2001m", "Infeasible: Node didn't have enough capacity: cpu, requested: 2001, capacity: 2000"),
        (
            "cpu: 3, memory: 1001",
            "Infeasible: Node didn't have enough capacity: memory, requested: 1001, capacity: 1000",
        ),
    ] {
        assert_eq!(verdict(amounts, &[]).unwrap(), expected);
    }
    assert_eq!(verdict("cpu: 1", &[Pressure::Disk]).unwrap(), "Deferred: The node had condition: [DiskPressure]. ");
}

#[test]
fn the_eviction_threshold_does_not_make_a_size_infeasible() {
    let hardware = Hardware { cpus: (0..1).collect(), memory: 1 << 30, ..Hardware::default() };
    let sizing = Sizing { kube_reserved: resources("requests: {memory: 24Mi}").requests, ..Sizing::default() };
    let allocation = Allocation::unchecked(&hardware, &sizing, &Eviction::default().hard, Default::default());
    let allocatable = allocation.allocatable();
    let node =
        NodeInfo { name: "n", labels: &Default::default(), taints: &[], allocatable: &allocatable, pressures: &[] };
    let reasons = ["900Mi", "1000Mi", "1001Mi"].map(|memory| {
        let pod = pod(&format!("requests: {{memory: {memory}}}"), "");
        admit(&pod, &requests(&pod), &node, Some(&allocation), &NodeRequests::default()).err().map(|it| it.reason())
    });
    assert_eq!(reasons, [None, Some("Deferred"), Some("Infeasible")]);
}

#[test]
fn shrinking_comes_first_then_priority_then_guaranteed_pods_then_the_longest_wait() {
    let allocated = requests(&pod("requests: {cpu: 2, memory: 2}", ""));
    let urgency = |resources, priority: i32, since| {
        let pod = pod(resources, &format!("priority: {priority}"));
        Urgency::new(&pod, &allocated, &requests(&pod), Timestamp::from_second(since).unwrap())
    };
    let in_order = [
        urgency("requests: {cpu: 1, memory: 2}", 0, 9),
        urgency("requests: {cpu: 1, memory: 3}", 5, 9),
        urgency("requests: {cpu: 3, memory: 2}, limits: {cpu: 3, memory: 2}", 0, 9),
        urgency("requests: {cpu: 3}", 0, 1),
        urgency("requests: {cpu: 3}", 0, 2),
    ];
    assert!(in_order.is_sorted_by(|one, other| one < other));
}

#[test]
fn the_containers_never_hold_more_than_their_pod() {
    let sizes = [size(1, 1), size(1, 3), size(2, 2), size(3, 1), size(3, 3)];
    let pairs: Vec<[Size; 2]> = sizes.iter().flat_map(|one| sizes.map(|other| [*one, other])).collect();
    let sum = |[one, other]: [Size; 2]| size(one.cpu.limit + other.cpu.limit, one.memory.limit + other.memory.limit);
    for (from, to) in pairs.iter().flat_map(|from| pairs.iter().map(move |to| (*from, *to))) {
        let (mut containers, mut pod, goal) = (from, sum(from), sum(to));
        for step in resize_steps(change(pod, goal), &[0, 1].map(|index| (index, change(from[index], to[index])))) {
            match step {
                PodMemoryLimit => pod.memory = goal.memory,
                PodCpuLimit => pod.cpu.limit = goal.cpu.limit,
                PodCpuRequest => pod.cpu.request = goal.cpu.request,
                Container { index, size } => containers[index] = size,
            }
            let held = sum(containers);
            assert!(held.cpu.limit <= pod.cpu.limit && held.memory.limit <= pod.memory.limit, "{from:?} to {to:?}");
        }
        assert_eq!((containers, pod), (to, goal));
    }
}

#[test]
fn memory_changes_before_cpu_and_nothing_else_is_touched() {
    let both = change(size(1, 9), size(2, 8));
    let container = |size| Container { index: 0, size };
    assert_eq!(
        resize_steps(both, &[(0, both), (1, change(size(5, 5), size(5, 5)))]),
        [container(size(1, 8)), PodMemoryLimit, PodCpuLimit, PodCpuRequest, container(size(2, 8))]
    );
    assert_eq!(resize_steps(change(size(0, 0), size(0, 4)), &[]), [PodMemoryLimit]);
    assert_eq!(resize_steps(change(size(0, 4), size(0, 0)), &[]), []);
}

#[test]
fn a_memory_limit_must_stay_above_what_is_in_use() {
    let lowered = |from, to| change(size(0, from), size(0, to)).lowered_memory_limit();
    assert_eq!([lowered(5, 4), lowered(0, 4), lowered(4, 5), lowered(4, 0)], [Some(4), Some(4), None, None]);
    assert_eq!(check_memory_use([(None, 5, Some(4))]), Ok(()));
    assert_eq!(
        check_memory_use([(None, 5, Some(5)), (Some("a"), 3, None)]).unwrap_err(),
        "cannot decrease memory limits: [attempting to set pod memory limit (5) below current usage (5), \
         missing container \"a\" memory usage]"
    );
}

#[test]
fn a_status_shows_what_is_in_force() {
    let shown = |allocated, actuated, reported| {
        let status = Size::of(&resources(actuated)).in_status(&resources(allocated), Size::of(&resources(reported)));
        serde_json::to_string(&status).unwrap().replace('"', "")
    };
    let (old, new) = ("requests: {memory: 1Mi}, limits: {cpu: 1}", "requests: {memory: 2Mi}, limits: {cpu: 2, a/b: 1}");
    for reported in ["limits: {cpu: 1}", ""] {
        assert_eq!(shown(new, old, reported), "{limits:{a/b:1,cpu:1},requests:{memory:1Mi}}");
    }
    let least = "requests: {cpu: 1m}, limits: {cpu: 1m, memory: 128M}";
    let rounded = "requests: {cpu: 2m}, limits: {cpu: 10m, memory: 128M}";
    assert_eq!(shown(least, least, rounded), "{limits:{cpu:1m,memory:125000Ki},requests:{cpu:1m}}");
    let own = "limits: {memory: 1Mi}";
    assert_eq!(shown(own, own, "requests: {cpu: 1}, limits: {cpu: 1, memory: 1Mi}"), "{limits:{cpu:1,memory:1Mi}}");
}

#[test]
fn the_event_lists_every_container() {
    let pod = pod("requests: {cpu: 0.5}, limits: {cpu: 1}", "initContainers: [{name: i}]");
    assert_eq!(
        ContainerResources::of(&pod.spec).completion_message(&PodSummary::of(&pod, Default::default())),
        r#"Pod resize completed: {"initContainers":[{"name":"i","resources":{}}],"containers":[{"name":"a","resources":{"limits":{"cpu":"1"},"requests":{"cpu":"500m"}}}]}"#
    );
}
