use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nodeling_model::node::{DeviceCount, RuntimeStatus};
use prost::Message;
use tokio::sync::watch;

use super::ledger::{Grant, Ledger, Plan, Resource, demands};
use super::messages::{Choice, ContainerAllocateResponse, Device};
use super::registration::GRACE_PERIOD;
use super::*;
use crate::cri;
use crate::pod::WholePod;

const GPU: &str = "a.io/gpu";
/// As kubelet 1.34 wrote it.
const WRITTEN: &str = r#"{"Data":{"PodDeviceEntries":[{"PodUID":"324cce04-c605-4d1e-a547-c931a16ddfa8","ContainerName":"main","ResourceName":"a.io/x","DeviceIDs":{"-1":["b"],"10":["a"],"2":["a"]},"AllocResp":"CgwKBVhfSURTEgNhLGIKEgoGWF9NT0RFEghwbHVnaW4ncyINCgZhLmlvL3gSA2EsYiIqCiRpby5rdWJlcm5ldGVzLmNvbnRhaW5lci5yZXN0YXJ0Q291bnQSAjk5"}],"RegisteredDevices":{"a.io/x":["a","b"],"a.io/y":[],"example.com/gpu":[],"example.com/nic":[]}},"Checksum":327470659}"#;

/// Each container is its kind and its limit, as in `init=2 sidecar=1 main=1`.
fn pod(uid: &str, containers: &str) -> WholePod {
    let (mut init, mut regular) = (Vec::new(), Vec::new());
    for (index, (kind, limit)) in containers.split(' ').map(|it| it.split_once('=').unwrap()).enumerate() {
        let policy = if kind == "sidecar" { "restartPolicy: Always, " } else { "" };
        let list = if kind == "main" { &mut regular } else { &mut init };
        list.push(format!("{{name: c{index}, {policy}resources: {{limits: {{cpu: '1', {GPU}: '{limit}'}}}}}}"));
    }
    let spec = format!("{{initContainers: [{}], containers: [{}]}}", init.join(","), regular.join(","));
    WholePod::from_yaml(&format!("{{metadata: {{namespace: ns, name: {uid}, uid: {uid}}}, spec: {spec}}}"))
}

/// A device for each letter. Capitals are unhealthy.
fn list(ledger: &mut Ledger, letters: &str) {
    let device = |letter: char| Device {
        id: letter.to_ascii_lowercase().to_string(),
        health: if letter.is_lowercase() { "Healthy" } else { "Unhealthy" }.to_owned(),
        topology: None,
    };
    ledger.set_devices(GPU, letters.chars().map(device).collect());
}

fn offering(letters: &str) -> Ledger {
    let mut ledger = Ledger::default();
    list(&mut ledger, letters);
    ledger
}

/// Each container's devices, up to a plan that gives none.
fn admit(ledger: &mut Ledger, pod: &WholePod) -> String {
    let mut words = Vec::new();
    for (index, container) in pod.containers().enumerate() {
        for (resource, needed) in demands(pod, index) {
            match ledger.plan(pod, index, resource, needed) {
                Plan::Allocate(choice) => {
                    let (ids, uid, container) = (choice.pick(&[]), pod.metadata().uid.clone(), container.name.clone());
                    let devices = ledger.by_numa_node(GPU, &ids);
                    ledger.grants.push(Grant { uid, container, resource: GPU.into(), devices, ..Grant::default() });
                    words.push(ids.concat());
                }
                plan => return format!("{plan:?}"),
            }
        }
    }
    words.join(" ")
}

fn restarted(ledger: &Ledger) -> Ledger {
    checkpoint::decode(checkpoint::encode(ledger).as_bytes()).unwrap()
}

#[test]
fn an_init_container_s_devices_are_reused_and_a_sidecar_s_are_not() {
    for (containers, devices) in [
        ("init=2 main=1 main=2", "ab a bc"),
        ("init=1 init=3 main=0 main=1", "a abc a"),
        ("init=2 sidecar=1 init=2 main=3", "ab a bc bcd"),
        ("sidecar=2 main=2", "ab cd"),
    ] {
        assert_eq!(admit(&mut offering("abcd"), &pod("p", containers)), devices, "{containers}");
    }
}

#[test]
fn a_pod_gets_only_healthy_devices_that_no_other_has() {
    let (mut ledger, second) = (offering("aBcd"), pod("second", "main=2"));
    assert_eq!(admit(&mut ledger, &pod("first", "init=2 main=1")), "ac a");
    assert!(admit(&mut ledger, &second).contains("unavailable for a.io/gpu. Requested: 2, Available: 1"));
    assert!(admit(&mut ledger, &pod("huge", "main=9E")).starts_with("Refuse"));
    ledger.leaving.insert("first".to_owned());
    assert_eq!(admit(&mut ledger, &second), r#"Wait("a deleted pod to stop using a.io/gpu")"#);
    assert!(admit(&mut ledger, &pod("first", "init=2 main=1")).contains("earlier containers to stop"));
    ledger.release("first");
    assert_eq!(admit(&mut ledger, &second), "ac");

    ledger.mark_unhealthy(GPU);
    assert_eq!(ledger.counts()[GPU], Some(DeviceCount { all: 4, healthy: 0 }));
    assert_eq!(admit(&mut ledger, &second), "Granted");
    assert!(admit(&mut ledger, &pod("third", "main=1")).contains("no healthy devices present"));
    ledger.resources.insert(GPU.to_owned(), Resource::Removed);
    assert!(admit(&mut ledger, &second).contains("cannot allocate unregistered device"));
    ledger.release("second");
    assert_eq!(admit(&mut ledger, &second), "NoPlugin");
}

#[test]
fn a_plugin_s_preference_counts_only_among_the_available_devices() {
    let ids = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
    let choice = Choice { available: ids("cabd"), must_include: ids("c"), size: 3 };
    assert_eq!(["", "dbc", "xddy"].map(|it| choice.pick(&ids(it)).concat()), ["cab", "cdb", "cda"]);
}

#[test]
fn after_a_reboot_a_pod_waits_for_its_own_devices() {
    let (mut before, own) = (offering("abc"), pod("own", "main=2"));
    admit(&mut before, &own);
    let mut ledger = restarted(&before);
    assert!(admit(&mut ledger, &own).contains("to register again"));
    list(&mut ledger, "acd");
    assert!(admit(&mut ledger, &own).contains("previously allocated devices are no longer healthy"));
    assert_eq!(admit(&mut ledger, &pod("other", "main=2")), "cd");
    list(&mut ledger, "abcd");
    assert_eq!(admit(&mut ledger, &own), "Granted");

    // With no reboot, a container restarts on a device that has failed, as under the kubelet.
    list(&mut ledger, "ABcd");
    ledger.adopt(&own, &|_| true);
    assert_eq!(admit(&mut ledger, &own), "Granted");
}

#[test]
fn no_device_is_given_out_while_a_running_pod_may_have_it() {
    let (mut ledger, new) = (Ledger { is_in_doubt: true, ..Ledger::default() }, pod("new", "main=1"));
    assert!(admit(&mut ledger, &new).contains("if it has one"));
    list(&mut ledger, "ab");
    assert!(admit(&mut ledger, &new).contains("the list of this node's pods"));
    ledger.adopt(&pod("ended", "main=1"), &|_| false);
    ledger.adopt(&pod("old", "main=1"), &|_| true);
    ledger.pods_listed = true;
    assert!(admit(&mut ledger, &new).contains("the pod ns/old to end"));
    ledger.release("old");
    assert_eq!(admit(&mut ledger, &new), "a");
}

#[test]
fn the_first_answer_counts_and_the_pod_s_own_settings_come_last() {
    let mut options = RunOptions::default();
    for (value, cdi) in [("first", "a.io/gpu=0"), ("second", "a.io/gpu=1"), ("third", "a.io/gpu=0")] {
        let response = ContainerAllocateResponse {
            envs: [("A".into(), value.into())].into(),
            annotations: [("ours".into(), value.into()), ("other".into(), value.into())].into(),
            devices: vec![cri::Device {
                container_path: "/dev/a".into(),
                host_path: value.into(),
                ..Default::default()
            }],
            cdi_devices: vec![cri::CdiDevice { name: cdi.into() }],
            mounts: Vec::new(),
        };
        options.add(&response.encode_to_vec()).unwrap();
    }
    let mut config = cri::ContainerConfig {
        envs: vec![cri::KeyValue { key: "A".into(), value: "own".into() }],
        annotations: [("ours".into(), "own".into())].into(),
        ..Default::default()
    };
    options.add_to(&mut config);
    assert!(config.envs.iter().map(|it| &it.value).eq(["first", "own"]));
    assert!(config.annotations.values().eq(["first", "own"]));
    assert!(config.devices.iter().map(|it| &it.host_path).eq(["first"]));
    assert!(config.cdi_devices.iter().map(|it| &it.name).eq(["a.io/gpu=0", "a.io/gpu=1"]));
}

#[test]
fn the_checkpoint_is_read_and_written_as_the_kubelet_s() {
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let mut ledger = checkpoint::decode(WRITTEN.as_bytes()).unwrap();
    for (name, ids) in json(WRITTEN)["Data"]["RegisteredDevices"].as_object().unwrap() {
        let device = |id: &serde_json::Value| Device {
            id: id.as_str().unwrap().into(),
            health: "Healthy".into(),
            topology: None,
        };
        ledger.set_devices(name, ids.as_array().unwrap().iter().map(device).collect());
    }
    assert_eq!(json(&checkpoint::encode(&ledger)), json(WRITTEN));
    for damaged in ["", "{}", &WRITTEN[..100], &WRITTEN.replace("main", "nail")] {
        assert!(checkpoint::decode(damaged.as_bytes()).is_err(), "{damaged}");
    }
}

async fn start(directory: &Path) -> (Arc<DeviceManager>, watch::Receiver<RuntimeStatus>) {
    let (sender, status) = watch::channel(RuntimeStatus::default());
    let manager = DeviceManager::read(directory, sender).await;
    tokio::spawn(manager.clone().serve_registration());
    (manager, status)
}

#[tokio::test(start_paused = true)]
async fn a_resource_whose_plugin_does_not_return_goes_after_the_grace_period() {
    let (directory, began) = (tempfile::tempdir().unwrap(), tokio::time::Instant::now());
    let path = directory.path().join(checkpoint::FILE_NAME);
    std::fs::write(&path, checkpoint::encode(&offering("ab"))).unwrap();
    let (manager, mut status) = start(directory.path()).await;
    assert_eq!(status.borrow().devices[GPU], Some(DeviceCount { all: 0, healthy: 0 }));
    status.wait_for(|status| status.devices[GPU].is_none()).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), GRACE_PERIOD.as_secs());
    manager.save().await;
    assert!(checkpoint::decode(&std::fs::read(path).unwrap()).unwrap().resources.is_empty());
}

#[tokio::test(start_paused = true)]
async fn another_agent_s_directory_is_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let sockets = ["kubelet.sock", "plugin.sock"].map(|name| directory.path().join(name));
    let _listeners = sockets.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let (path, text) = (directory.path().join(checkpoint::FILE_NAME), checkpoint::encode(&offering("ab")));
    std::fs::write(&path, &text).unwrap();
    let (_manager, status) = start(directory.path()).await;
    tokio::time::sleep(GRACE_PERIOD + Duration::from_secs(1)).await;
    assert!(status.borrow().devices.is_empty() && sockets.iter().all(|socket| socket.exists()));
    assert_eq!(std::fs::read_to_string(path).unwrap(), text);
}
