use std::fs;

use super::{kubelet_has_run, managers, pod, remove_manager_states};
use crate::config::labels::container_hash;
use crate::inventory::FoundPod;
use crate::pod::WholePod;
use crate::runs::{ContainerRun, Exit};

#[test]
fn only_a_container_that_would_be_restarted_is_named_for_its_hash() {
    let pod = WholePod::from_yaml(
        "{metadata: {namespace: a, name: b, uid: c}, spec: {initContainers: [{name: init}, {name: sidecar, \
         restartPolicy: Always}], containers: [{name: same}, {name: exited}, {name: older}]}}",
    );
    let run = |name: &str, hash: &str, exit| {
        (name.to_owned(), vec![ContainerRun { hash: hash.to_owned(), exit, ..ContainerRun::default() }])
    };
    let runs = [
        run("init", "1", None),
        run("sidecar", "2", None),
        run("same", &container_hash(pod.container(2)), None),
        run("exited", "3", Some(Exit::default())),
        run("older", "4", None),
    ];
    let problems = pod::problems(&pod, &FoundPod { runs: runs.into(), ..FoundPod::default() });
    let named: Vec<_> = problems.iter().filter_map(|problem| problem.split(' ').nth(2)).collect();
    assert_eq!(named, ["sidecar", "older"], "{problems:?}");
}

#[test]
fn the_managers_files_tell_of_a_kubelet_and_of_a_static_policy() {
    let root = tempfile::tempdir().unwrap();
    let write = |name, policy| fs::write(root.path().join(name), format!(r#"{{"policyName":"{policy}"}}"#)).unwrap();
    write("cpu_manager_state", "none");
    write("memory_manager_state", "None");
    assert!(kubelet_has_run(root.path()) && managers::pinned(root.path()).is_empty());
    write("memory_manager_state", "Static");
    assert!(managers::pinned(root.path())[0].contains("memoryManagerPolicy: Static"));
    for _ in 0..2 {
        remove_manager_states(root.path()).unwrap();
        assert!(!kubelet_has_run(root.path()) && managers::pinned(root.path()).is_empty());
    }
}
