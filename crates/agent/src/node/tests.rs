//! Races and long stretches of time, which a real server cannot be made to show on cue.

use std::time::Duration;

use nodeling_model::moment::Moment;
use nodeling_model::node::{DeviceCount, Node, NodeImage, RuntimeHandler, RuntimeStatus};
use nodeling_model::policy::{NodePolicy, RuntimeKind};
use nodeling_model::quantity::Quantity;
use nodeling_model::signal::Sample;
use serde_json::{Value, json};

use super::*;

fn state(kind: NodeKind, policy: NodePolicy) -> NodeState {
    let mut state = NodeState::new(NodeConfig::for_test(kind, policy), Sample::new(), Duration::ZERO);
    state.observe_deletion();
    state
}

fn step(state: &mut NodeState, seconds: f64) -> NodeStep {
    state.next_node_step(Moment::at(seconds)).unwrap()
}

fn stored(node: &Value, version: u32) -> Node {
    let mut node = node.clone();
    node["metadata"]["uid"] = json!("u");
    node["metadata"]["resourceVersion"] = json!(version.to_string());
    serde_json::from_value(node).unwrap()
}

fn begin_creation(state: &mut NodeState) -> Value {
    let NodeStep::Create(node, _) = step(state, 0.0) else { panic!("no creation") };
    node
}

fn registered(kind: NodeKind) -> (NodeState, Value) {
    let mut state = state(kind, NodePolicy::default());
    let node = begin_creation(&mut state);
    state.created(stored(&node, 10), Duration::ZERO);
    state.creating = false;
    (state, node)
}

fn made_unknown(node: &Value) -> Value {
    let mut node = node.clone();
    node["status"]["conditions"][3]["status"] = json!("Unknown");
    node
}

#[test]
fn an_unchanged_status_is_written_at_the_report_frequency_and_no_sooner() {
    let (mut state, _) = registered(NodeKind::Host);
    assert!(matches!(step(&mut state, 299.9), NodeStep::Wait(Some(until)) if until.as_secs() == 300));
    let NodeStep::Status { patch, events, .. } = step(&mut state, 300.0) else { panic!("no report") };
    assert_eq!(patch["status"].as_object().unwrap().keys().collect::<Vec<_>>(), ["conditions"]);
    assert!(events.is_empty());
}

#[test]
fn an_older_copy_is_believed_only_from_a_list() {
    let (mut state, node) = registered(NodeKind::Host);
    state.observe_node(stored(&made_unknown(&node), 9), false);
    assert!(matches!(step(&mut state, 1.0), NodeStep::Wait(_)));
    state.observe_node(stored(&made_unknown(&node), 9), true);
    assert!(matches!(step(&mut state, 1.0), NodeStep::Status { .. }));
}

#[test]
fn a_late_answer_does_not_bring_a_deleted_node_back() {
    let mut state = state(NodeKind::Host, NodePolicy::default());
    let node = begin_creation(&mut state);
    state.observe_node(stored(&node, 1), false);
    assert!(state.next_lease_step("me", Moment::at(0.0)).is_none(), "it is not yet known to be ours");
    state.observe_deletion();
    state.created(stored(&node, 1), Duration::ZERO);
    state.reported(stored(&node, 2), Duration::ZERO);
    state.creating = false;
    assert_eq!(state.readiness(Duration::ZERO), NodeReadiness::Deleted);
    assert!(state.next_lease_step("me", Moment::at(0.0)).is_none());
}

#[test]
fn a_fight_with_another_writer_is_held_to_one_write_a_second() {
    let (mut state, node) = registered(NodeKind::Host);
    let mut writes = 0;
    for tick in 0..6000 {
        let now = f64::from(tick) / 100.0;
        if let NodeStep::Status { .. } = step(&mut state, now) {
            writes += 1;
        } else if tick > 0 {
            continue;
        }
        state.reported(stored(&made_unknown(&node), 11 + tick), Moment::at(now).steady);
    }
    assert!((60..=72).contains(&writes), "{writes}");
}

#[test]
fn only_a_simulated_node_obeys_the_fault_annotation() {
    for (kind, pressures) in [(NodeKind::Host, 0), (NodeKind::Simulated, 1)] {
        let (mut state, mut node) = registered(kind);
        node["metadata"]["annotations"][fault::ANNOTATION] = json!("disk-pressure");
        state.observe_node(stored(&node, 11), false);
        assert_eq!(state.condition_inputs().pressures().len(), pressures);
    }
}

#[test]
fn failed_attempts_are_progress_and_no_attempts_are_not() {
    let (mut state, _) = registered(NodeKind::Host);
    let stalled = |state: &NodeState, seconds| state.present().unwrap().lease.is_stalled(Duration::from_secs(seconds));
    for second in (0..3600).step_by(4) {
        assert!(state.next_lease_step("me", Moment::at(second as f64)).is_some() && !stalled(&state, second + 4));
    }
    assert!(stalled(&state, 3700));
}

/// An earlier write may have landed unseen, and a record based on an older copy would forget what that one set.
#[test]
fn only_a_report_that_changes_the_record_depends_on_the_nodes_version() {
    let (mut state, _) = registered(NodeKind::Host);
    let NodeStep::Status { patch, .. } = step(&mut state, 300.0) else { panic!("no report") };
    assert_eq!(patch["metadata"], json!({"uid": "u"}));
    let policy = NodePolicy { labels: [("tier".to_owned(), "b".to_owned())].into(), ..NodePolicy::default() };
    state.reconfigure(NodeConfig::for_test(NodeKind::Host, policy), Duration::from_secs(300));
    let NodeStep::Status { patch, .. } = step(&mut state, 300.0) else { panic!("no report") };
    assert_eq!(patch["metadata"]["resourceVersion"], "10");
}

/// Nodes keep this record from one release to the next.
#[test]
fn the_stored_record_of_applied_settings_still_reads() {
    let (mut state, mut node) = registered(NodeKind::Host);
    let record =
        r#"{"labels":{"old":"1"},"annotations":{"note":"x"},"taints":["old:NoExecute"],"resources":["a.io/b"]}"#;
    node["metadata"]["annotations"] = json!({"nodeling/applied": record, "note": "x"});
    node["metadata"]["labels"]["old"] = json!("1");
    node["status"]["capacity"]["a.io/b"] = json!("1");
    node["spec"]["taints"].as_array_mut().unwrap().push(json!({"key": "old", "effect": "NoExecute"}));
    state.observe_node(stored(&node, 11), false);
    let NodeStep::Taints { change, .. } = step(&mut state, 1.0) else { panic!("no change of taints") };
    assert_eq!(change.command("a"), "kubectl taint node a old:NoExecute-");
    state.present_with_uid("u").unwrap().next_taint_attempt = Duration::MAX;
    let NodeStep::Status { patch, .. } = step(&mut state, 1.0) else { panic!("no report") };
    for pointer in ["/metadata/labels/old", "/metadata/annotations/note", "/status/capacity/a.io~1b"] {
        assert_eq!(patch.pointer(pointer), Some(&Value::Null), "{pointer}");
    }
}

fn with_cri() -> NodeState {
    let mut state = state(NodeKind::Host, NodePolicy { runtime: RuntimeKind::Cri, guard: false, ..Default::default() });
    state.config.machine.system.machine_id = "here".to_owned();
    state.runtime = Some(containerd().into());
    state
}

fn containerd() -> RuntimeStatus {
    let images = vec![NodeImage { names: vec!["a:1".to_owned()], size_bytes: 7 }];
    RuntimeStatus { name: "containerd".to_owned(), version: "1.6.20".to_owned(), images, ..Default::default() }
}

#[test]
fn the_node_follows_the_runtime_s_status() {
    let mut state = with_cri();
    let node = begin_creation(&mut state);
    assert_eq!(node["status"]["nodeInfo"]["containerRuntimeVersion"], "containerd://1.6.20");
    assert_eq!(node["status"]["images"], json!([{"names": ["a:1"], "sizeBytes": 7}]));
    state.created(stored(&node, 10), Duration::ZERO);
    assert!(matches!(step(&mut state, 1.0), NodeStep::Wait(_)));

    state.runtime = Some(RuntimeStatus { images: Vec::new(), ..containerd() }.into());
    let NodeStep::Status { patch, .. } = step(&mut state, 2.0) else { panic!("the images were not reported") };
    assert_eq!(patch["status"].get("images"), Some(&Value::Null));

    // This change comes while the write is in flight.
    let handlers = vec![RuntimeHandler { name: "runc".to_owned(), user_namespaces: true, ..Default::default() }];
    state.runtime = Some(RuntimeStatus { handlers, supplemental_groups_policy: Some(true), ..containerd() }.into());
    state.reported(stored(&node, 11), Duration::from_secs(2));
    let NodeStep::Status { patch, .. } = step(&mut state, 3.0) else { panic!("a change was lost") };
    let features = json!({"recursiveReadOnlyMounts": false, "userNamespaces": true});
    assert_eq!(patch["status"]["runtimeHandlers"], json!([{"name": "runc", "features": features}]));
    assert_eq!(patch["status"]["features"], json!({"supplementalGroupsPolicy": true}));

    let (runtime_error, network_error) = (Some("down".to_owned()), Some("no network".to_owned()));
    state.runtime = Some(RuntimeStatus { runtime_error, network_error, ..containerd() }.into());
    let NodeStep::Status { patch, events, .. } = step(&mut state, 4.0) else { panic!("no report") };
    let ready = &patch["status"]["conditions"][3];
    assert_eq!(
        [&ready["status"], &ready["reason"], &ready["message"]],
        ["False", "KubeletNotReady", "[down, no network]"]
    );
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event.reason)), ["NodeNotReady"]);
}

#[test]
fn a_node_with_real_containers_is_a_kubelet_s_to_all_but_its_own_host() {
    let node = stored(&begin_creation(&mut with_cri()), 10);
    for (runtime, machine_id, take_over, is_refused) in [
        (RuntimeKind::Cri, "here", false, false),
        (RuntimeKind::Cri, "elsewhere", false, true),
        (RuntimeKind::None, "here", false, true),
        (RuntimeKind::Simulated, "here", false, true),
        (RuntimeKind::None, "here", true, false),
    ] {
        let mut state = state(NodeKind::Host, NodePolicy { runtime, take_over, ..Default::default() });
        state.config.machine.system.machine_id = machine_id.to_owned();
        state.observe_node(node.clone(), true);
        assert_eq!(state.conflict().is_some(), is_refused, "{runtime:?} on {machine_id}");
    }
}

#[test]
fn a_plugin_s_devices_override_other_counts_and_are_zeroed_once_when_it_has_gone() {
    let mut policy = NodePolicy::default();
    policy.sizing.extended.insert("a.io/set".to_owned(), Quantity::count(9));
    let offering = |count| {
        let devices = ["a.io/gpu", "a.io/set"].map(|name| (name.to_owned(), count)).into();
        Some(std::sync::Arc::new(RuntimeStatus { devices, ..Default::default() }))
    };
    let counts = |node: &Value, name: &str| ["capacity", "allocatable"].map(|list| node["status"][list][name].clone());
    let mut state = state(NodeKind::Host, policy);
    state.runtime = offering(Some(DeviceCount { all: 3, healthy: 2 }));
    let mut node = begin_creation(&mut state);
    assert_eq!([counts(&node, "a.io/gpu"), counts(&node, "a.io/set")], [["3", "2"]; 2]);
    node["status"]["capacity"]["a.io/patched"] = json!("5");
    state.created(stored(&node, 10), Duration::ZERO);

    state.runtime = offering(None);
    let NodeStep::Status { patch, .. } = step(&mut state, 1.0) else { panic!("no report") };
    assert_eq!([counts(&patch, "a.io/gpu"), counts(&patch, "a.io/set")], [["0"; 2], ["9"; 2]]);
    assert_eq!(counts(&patch, "a.io/patched"), [Value::Null, json!("5")]);

    node["status"]["capacity"]["a.io/gpu"] = json!("7");
    state.reported(stored(&node, 11), Duration::ZERO);
    let NodeStep::Status { patch, .. } = step(&mut state, 2.0) else { panic!("no report") };
    assert_eq!(counts(&patch, "a.io/gpu"), [Value::Null, json!("7")]);
}
