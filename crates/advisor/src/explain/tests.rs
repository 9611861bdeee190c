//! Wording and advice. Verdicts are compared with the real scheduler's in the product's tests.

use nodeling_agent::manifest::Workload;
use nodeling_model::pod::Pod;
use nodeling_model::release::KubernetesVersion;

use super::explanation::NodeVerdict;
use super::listing::{Listing, Object};
use super::snapshot::Node;
use super::{Explanation, Snapshot, explain};
use crate::report::Terminal;

fn node(name: &str, labels: &str, more: &str) -> Node {
    let text = format!(
        "{{metadata: {{name: {name}, labels: {{kubernetes.io/hostname: {name}, {labels}}}}}, \
         status: {{allocatable: {{cpu: 4, memory: 6246Mi, pods: 110}}}}, spec: {{{more}}}}}"
    );
    serde_json::from_value(serde_saphyr::from_str(&text).unwrap()).unwrap()
}

fn pod(name: &str, requests: &str, more: &str) -> Pod {
    Pod::from_yaml(&format!(
        "{{metadata: {{name: {name}, namespace: shop, labels: {{app: web}}}}, \
         spec: {{containers: [{{resources: {{requests: {{{requests}}}}}}}], {more}}}}}"
    ))
}

fn explained(nodes: Vec<Node>, bound_pods: Vec<Pod>, pod: Pod) -> Explanation {
    explained_in(Snapshot::default(), nodes, bound_pods, pod)
}

fn release(minor: u16) -> Snapshot {
    Snapshot { version: KubernetesVersion::of_minor(minor), ..Snapshot::default() }
}

/// The reasons against each node, by code.
fn codes(explanation: &Explanation) -> Vec<String> {
    let joined = |node: &NodeVerdict| node.reasons.iter().map(|it| it.code.as_str()).collect::<Vec<_>>().join(" ");
    explanation.nodes.iter().map(joined).collect()
}

fn explained_in(mut snapshot: Snapshot, nodes: Vec<Node>, bound_pods: Vec<Pod>, mut pod: Pod) -> Explanation {
    snapshot.set_nodes(nodes);
    bound_pods.into_iter().for_each(|bound_pod| snapshot.add_pod(bound_pod));
    pod.apply_defaults();
    explain(
        &Workload { kind: "Pod".to_owned(), name: pod.metadata.name.clone(), replicas: 1, pod, source: None },
        &snapshot,
    )
}

fn text(explanation: &Explanation, all_nodes: bool) -> String {
    explanation.document(all_nodes).terminal(Terminal::plain(100))
}

fn steps(explanation: &Explanation) -> &[String] {
    &explanation.smallest_change.as_ref().unwrap().steps
}

#[test]
fn a_shortfall_shows_its_sum_and_the_advice_is_a_request_that_fits() {
    let nodes = || vec![node("full", "", ""), node("near", "", ""), node("shut", "", "unschedulable: true")];
    let bound_pods = || {
        ["full", "near", "shut"]
            .into_iter()
            .zip([6, 5, 5])
            .map(|(name, size)| pod(name, &format!("memory: {size}Gi"), &format!("nodeName: {name}")))
            .collect()
    };
    let found = explained(nodes(), bound_pods(), pod("new", "memory: 2Gi", ""));
    assert_eq!(
        found.nodes[1].reasons[0].message,
        "needs 2Gi of memory, 1.1Gi is free: 6.1Gi allocatable − 5Gi requested"
    );
    assert_eq!(steps(&found), ["lower its memory request from 2Gi to 1126Mi, or free 922Mi of memory on near"]);
    let shown = text(&found, false);
    assert!(
        shown.contains("2 nodes: too little memory\n") && shown.contains("shut: cordoned, too little memory\n"),
        "{shown}"
    );
    assert!(explained(nodes(), bound_pods(), pod("new", "memory: 1126Mi", "")).fits);
}

#[test]
fn figures_that_round_alike_show_their_difference() {
    let found = explained(vec![node("a", "", "")], vec![], pod("new", "memory: 6247Mi", ""));
    assert!(found.nodes[0].reasons[0].message.ends_with("so 1Mi is lacking"));
}

#[test]
fn a_built_in_taint_names_its_condition_and_is_never_to_be_tolerated() {
    let pressed = || {
        let mut pressed = node("a", "", "taints: [{key: node.kubernetes.io/disk-pressure, effect: NoSchedule}]");
        let status = r#"{"allocatable": {"pods": 9}, "conditions": [{"type": "DiskPressure", "status": "True", "message": "full"}]}"#;
        pressed.status = serde_json::from_str(status).unwrap();
        pressed
    };
    let tainted = node("b", "", "taints: [{key: size, value: large, effect: NoSchedule}]");
    let found = explained(vec![pressed(), tainted], vec![], pod("new", "", ""));
    assert!(found.nodes[0].reasons[0].message.ends_with("because DiskPressure is True: full"));
    assert_eq!(steps(&found), ["add the toleration {key: size, value: \"large\", effect: NoSchedule}"]);
    let named = explained(vec![pressed()], vec![], pod("new", "", "nodeName: a, tolerations: [{operator: Exists}]"));
    assert_eq!(
        named.nodes[0].reasons[0].message,
        "under DiskPressure, the kubelet admits only critical pods (Evicted)"
    );
}

#[test]
fn a_named_node_ignores_a_cordon_and_the_pod_itself() {
    let nodes = || {
        vec![node("node-a", "", "unschedulable: true, taints: [{key: a, effect: NoSchedule}]"), node("other", "", "")]
    };
    let bound = || pod("web", "cpu: 4", "nodeName: node-a");
    let found = explained(nodes(), vec![bound()], bound());
    assert!(found.nodes[0].fits && found.nodes[1].reasons[0].code == "node-name");
    assert!(text(&found, false).contains("Without nodeName, it would fit 1 node"));
    let astray = explained(nodes(), vec![], pod("web", "", "nodeName: nodea"));
    assert_eq!(steps(&astray), ["set nodeName to a node that exists, such as node-a"]);
}

#[test]
fn preferences_order_the_nodes_that_fit() {
    let nodes = vec![
        node("avoided", "disk: ssd", "taints: [{key: spot, effect: PreferNoSchedule}]"),
        node("crowded", "", ""),
        node("dying", "", "taints: [{key: node.kubernetes.io/not-ready, effect: NoExecute}]"),
        node("liked", "disk: ssd", ""),
    ];
    let affinity = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 50, preference: \
        {matchExpressions: [{key: disk, operator: In, values: [ssd]}]}}]}, podAntiAffinity: \
        {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10, podAffinityTerm: \
        {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}}]}}";
    let shown = text(&explained(nodes, vec![pod("old", "", "nodeName: crowded")], pod("new", "", affinity)), false);
    let expected = [
        "+50 for disk=ssd",
        "-10 for a pod with app=web on this node",
        "prefers to avoid the taint spot:PreferNoSchedule",
        "evicted after 5m",
    ];
    let places = expected.map(|remark| shown.find(remark).unwrap_or_else(|| panic!("{remark}: {shown}")));
    assert!(places.is_sorted(), "{shown}");
}

#[test]
fn what_is_not_checked_is_named_only_where_it_matters() {
    let codes = |requests: &str, more: &str| -> Vec<&str> {
        let found =
            explained(vec![node("a", "", "")], vec![pod("old", "cpu: 1", "nodeName: a")], pod("new", requests, more));
        found.not_checked.iter().map(|remark| remark.code).collect()
    };
    assert!(codes("cpu: 4", "volumes: [{configMap: {}}]").is_empty() && codes("", "priority: 5").is_empty());
    assert!(codes("cpu: 4", "priority: 5, preemptionPolicy: Never").is_empty());
    assert_eq!(codes("cpu: 4", "priorityClassName: high"), ["preemption"]);
    let all = "volumes: [{name: a, iscsi: {}}], schedulerName: volcano";
    assert_eq!(codes("", all), ["volumes", "scheduler-name"]);
}

#[test]
fn a_large_cluster_takes_a_screen_unless_all_of_it_is_asked_for() {
    let nodes = (0..300).map(|index| node(&format!("n-{index}"), &format!("disk: d{}", index % 100), "")).collect();
    let found = explained(nodes, vec![], pod("new", "", "nodeSelector: {disk: ssd}"));
    assert_eq!(found.nodes[10].name, "n-10");
    let (brief, full) = (text(&found, false), text(&found, true));
    assert!(brief.lines().count() < 25 && brief.contains("the same rule fails on 288 more nodes"), "{brief}");
    assert!(full.contains("n-299") && !full.contains("--all-nodes"));
}

#[test]
fn from_1_38_an_empty_spread_selector_counts_every_pod() {
    let judge = |minor, selector: &str| {
        let spread = format!(
            "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: kubernetes.io/hostname, \
             whenUnsatisfiable: DoNotSchedule, {selector}}}]"
        );
        let (nodes, bound) = (vec![node("a", "", ""), node("b", "", "")], vec![pod("old", "", "nodeName: a")]);
        explained_in(release(minor), nodes, bound, pod("new", "", &spread))
    };
    assert_eq!(codes(&judge(37, "labelSelector: {}")), ["", ""]);
    assert_eq!(codes(&judge(38, "")), ["", ""]);
    let found = judge(38, "labelSelector: {}");
    assert_eq!(codes(&found), ["topology-spread", ""]);
    assert!(found.nodes[0].reasons[0].message.starts_with("there would be 2 pods with any labels on this node"));
}

#[test]
fn from_1_36_a_pod_needs_a_node_that_declares_its_features() {
    let nodes = || {
        let mut nodes = vec![node("new", "", ""), node("old", "", ""), node("oak", "", "")];
        nodes[0].status.declared_features = ["RestartAllContainersOnContainerExits".into()].into();
        for (node, version) in nodes.iter_mut().zip(["v1.36.0", "v1.35.0", "v1.36.0"]) {
            node.status.node_info.kubelet_version = version.to_owned();
        }
        nodes
    };
    let judge = |minor, spec: &str| codes(&explained_in(release(minor), nodes(), Vec::new(), pod("a", "", spec)));
    let restarting = "initContainers: [{restartPolicyRules: [{action: RestartAllContainers}]}]";
    // In the order of their names: new, oak, old.
    assert_eq!(judge(35, restarting), ["", "", ""]);
    assert_eq!(judge(36, restarting), ["", "declared-features", "declared-features"]);
    assert_eq!(judge(36, "hostNetwork: true, hostUsers: false"), ["declared-features"; 3]);
    assert_eq!(judge(36, "hostUsers: false"), ["", "", ""]);
    assert_eq!(judge(36, &format!("{restarting}, nodeName: oak"))[1], "declared-features");
    assert_eq!(judge(36, &format!("{restarting}, nodeName: old"))[2], "");
}

#[test]
fn a_comparison_toleration_counts_once_a_pod_shows_that_the_gate_is_on() {
    let tolerant = |name| pod(name, "", "tolerations: [{key: rank, operator: Gt, value: '1'}]");
    let nodes = || vec![node("a", "", "taints: [{key: rank, value: '2', effect: NoSchedule}]")];
    let refused = explained_in(release(37), nodes(), Vec::new(), tolerant("new"));
    assert_eq!(
        (codes(&refused), refused.not_checked[0].code),
        (vec!["toleration-operator".to_owned()], "feature-gates")
    );
    assert!(explained_in(release(37), nodes(), vec![tolerant("old")], tolerant("new")).fits);
}

#[test]
fn a_device_class_does_not_help_a_node_whose_own_devices_are_taken() {
    let mut snapshot = release(36);
    snapshot.device_resources.add(&serde_json::from_str(r#"{"spec": {"extendedResourceName": "a.io/gpu"}}"#).unwrap());
    let mut nodes = vec![node("dra", "", ""), node("own", "", "")];
    std::sync::Arc::make_mut(&mut nodes[1].status.allocatable).insert("a.io/gpu".to_owned(), "1".parse().unwrap());
    let found = explained_in(snapshot, nodes, Vec::new(), pod("a", "a.io/gpu: 2", ""));
    assert_eq!(codes(&found), ["", "insufficient-a.io/gpu"]);
}

fn listing<T: Object>(is_new: bool, yaml: &str) -> Listing<T> {
    let mut listing = Listing::default();
    for mut object in serde_json::from_value::<Vec<T>>(serde_saphyr::from_str(yaml).unwrap()).unwrap() {
        object.metadata_mut().is_new = is_new;
        listing.insert(object);
    }
    listing
}

fn doubts(explanation: &Explanation) -> Vec<&str> {
    explanation.not_checked.iter().filter(|remark| remark.decisive).map(|remark| remark.message.as_str()).collect()
}

fn zoned_nodes() -> Vec<Node> {
    vec![node("a", "zone: a", ""), node("b", "zone: b", "")]
}

const USES_DATA: &str = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]";

#[test]
fn another_scheduler_blocks_a_pod_unless_some_pod_shows_that_it_runs() {
    let judge =
        |others, name: &str| explained(zoned_nodes(), others, pod("new", "", &format!("schedulerName: {name}")));
    let misspelt = judge(vec![], "default-schedular");
    assert_eq!(codes(&misspelt), ["scheduler-name"; 2]);
    assert_eq!(steps(&misspelt), ["set its schedulerName to default-scheduler"]);
    let running = judge(vec![pod("old", "", "nodeName: a, schedulerName: volcano")], "volcano");
    assert_eq!(codes(&running), ["", ""]);
    assert!(doubts(&running)[0].contains("whose rules may differ"));
}

#[test]
fn a_new_claim_is_judged_as_the_controllers_will_leave_it() {
    let judge = |is_new, claim: &str, more: &str| {
        let mut snapshot = Snapshot::default();
        snapshot.storage.claims =
            listing(is_new, &format!("[{{metadata: {{name: data, namespace: shop}}, spec: {{{claim}}}}}]"));
        snapshot.storage.volumes = listing(
            false,
            "[{metadata: {name: disk}, status: {phase: Available}, spec: {storageClassName: by-hand, capacity: {storage: 1Gi}, \
               nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}}}]",
        );
        snapshot.storage.classes = listing(
            false,
            "[{metadata: {name: zonal, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}, provisioner: z}, \
              {metadata: {name: shared}, provisioner: s}, \
              {metadata: {name: idle}, provisioner: absent, volumeBindingMode: WaitForFirstConsumer}]",
        );
        snapshot.storage.csi_nodes =
            listing(false, "[{metadata: {name: a}, spec: {drivers: [{name: z, topologyKeys: [zone]}, {name: s}]}}]");
        let found = explained_in(snapshot, zoned_nodes(), vec![], pod("new", "", &format!("{USES_DATA}, {more}")));
        (codes(&found).join(","), doubts(&found).len())
    };
    let only_a = "nodeSelector: {zone: a}";
    for (is_new, claim, more, codes, doubts) in [
        (true, "storageClassName: by-hand", "", "volume-node-affinity,", 0),
        (true, "storageClassName: by-hand", "nodeName: a", "volume-node-affinity,node-name", 0),
        (false, "storageClassName: by-hand", "", "claim-unbound,claim-unbound", 0),
        (
            true,
            "storageClassName: by-hand, resources: {requests: {storage: 2Gi}}",
            "",
            "claim-unbound,claim-unbound",
            0,
        ),
        (true, "volumeName: disk", "", "claim-unbound,claim-unbound", 0),
        (true, "storageClassName: ''", "", "claim-unbound,claim-unbound", 0),
        (true, "", "", ",", 0),
        (true, "storageClassName: idle", "", ",", 1),
        (true, "", only_a, ",node-selector", 1),
        (true, "storageClassName: shared", only_a, ",node-selector", 0),
    ] {
        assert_eq!(judge(is_new, claim, more), (codes.to_owned(), doubts), "{claim}; {more}");
    }
}

#[test]
fn a_device_that_might_match_counts_and_its_selector_is_named() {
    let judge = |request: &str| {
        let mut snapshot = Snapshot::default();
        let devices = &mut snapshot.devices;
        devices.classes = listing(false, "[{metadata: {name: gpu}}]");
        let pool = "pool: {name: a, resourceSliceCount: 1}";
        devices.slices = listing(false, &format!("[{{spec: {{nodeName: a, {pool}, devices: [{{name: one}}]}}}}]"));
        let requests = format!("requests: [{{firstAvailable: [{{deviceClassName: gpu, {request}}}]}}]");
        devices.claims =
            listing(true, &format!("[{{metadata: {{name: c, namespace: shop}}, spec: {{devices: {{{requests}}}}}}}]"));
        explained_in(snapshot, zoned_nodes(), vec![], pod("new", "", "resourceClaims: [{resourceClaimName: c}]"))
    };
    assert!(doubts(&judge("")).is_empty());
    let fallback = judge("count: 2}, {deviceClassName: gpu, allocationMode: All");
    assert!(fallback.nodes[0].fits && doubts(&fallback)[0].contains("one was taken to be enough"));
    let unsure = judge("selectors: [{cel: {expression: 'size(device.driver) > 3'}}]");
    assert_eq!(codes(&unsure), ["", "no-device"]);
    assert!(doubts(&unsure)[0].ends_with("taken to match: size(device.driver) > 3."));
    assert_eq!(
        judge("count: 2").nodes[0].reasons[0].message,
        "the resource claim c needs 2 devices of the class gpu, and the node has 1 free of 1"
    );
}
