use std::sync::Arc;
use std::time::Duration;

use nodeling_model::node::RuntimeStatus;
use tokio::sync::watch;
use tonic::Code;

use super::*;
use crate::cri;
use crate::dependencies::{Dependencies, NodeFacts};
use crate::scripted_runtime::{Fault, ScriptedRuntime, eventually};

async fn following(runtime: &ScriptedRuntime) -> (Arc<Dependencies>, watch::Receiver<RuntimeStatus>) {
    let dependencies = runtime.dependencies();
    let (sender, receiver) = watch::channel(read(&dependencies).await.unwrap());
    let followed = dependencies.clone();
    tokio::spawn(async move { follow(&followed, &sender).await });
    eventually("the second reading", || runtime.calls("Status") > 1).await;
    (dependencies, receiver)
}

async fn skip_seconds(seconds: u64) {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn an_unusable_socket_is_named_with_the_fix() {
    let mut runtime = ScriptedRuntime::start();
    let (dependencies, socket) = (runtime.dependencies(), runtime.settings.runtime_socket.clone());
    let fails_with = async |advice: &str| {
        let error = read(&dependencies).await.unwrap_err();
        assert!(error.contains(advice) && error.contains(socket.to_str().unwrap()), "{error}");
    };
    runtime.once("Version", "", Fault::Fail(Code::Unimplemented, "unknown service"));
    fails_with("disabled_plugins").await;
    runtime.stop().await;
    fails_with("no container runtime listens").await;
    std::fs::remove_file(&socket).unwrap();
    fails_with("does not exist. Start containerd").await;
}

#[tokio::test]
async fn a_runtime_that_is_still_starting_is_waited_for() {
    let runtime = ScriptedRuntime::start();
    runtime.once("Version", "", Fault::Fail(Code::Unknown, "server is not initialized yet"));
    let status = read(&runtime.dependencies()).await.unwrap();
    assert_eq!(status, RuntimeStatus { name: "scripted".into(), version: "1.0.0".into(), ..RuntimeStatus::default() });
}

#[tokio::test]
async fn the_network_is_followed_until_it_is_ready() {
    let runtime = ScriptedRuntime::start();
    runtime.state().lacks_network = true;
    let (_, status) = following(&runtime).await;
    assert_eq!(
        status.borrow().network_error.as_deref().unwrap(),
        "container runtime network not ready: NetworkReady=false reason:Scripted message:as the test asked"
    );
    runtime.state().lacks_network = false;
    eventually("the network", || status.borrow().network_error.is_none()).await;
}

#[tokio::test]
async fn a_hung_or_stopped_runtime_is_down_after_30_seconds_and_no_sooner() {
    for hangs in [true, false] {
        let mut runtime = ScriptedRuntime::start();
        let (_, status) = following(&runtime).await;
        if hangs {
            runtime.always("", "", Fault::Hang);
        } else {
            runtime.stop().await;
        }
        skip_seconds(20).await;
        assert!(!status.has_changed().unwrap());
        skip_seconds(12).await;
        assert_eq!(status.borrow().runtime_error.as_deref(), Some("container runtime is down"));
        if hangs {
            runtime.mend();
        } else {
            runtime.listen();
        }
        eventually("recovery", || status.borrow().runtime_error.is_none()).await;
    }
}

#[tokio::test]
async fn a_restarted_runtime_is_asked_its_version_and_told_the_pod_cidr_again() {
    let mut runtime = ScriptedRuntime::start();
    let (dependencies, status) = following(&runtime).await;
    assert_eq!(runtime.calls("UpdateRuntimeConfig"), 0);
    runtime.once("UpdateRuntimeConfig", "", Fault::Fail(Code::Unknown, "busy"));
    let pod_cidrs = vec!["10.1.0.0/24".parse().unwrap(), "fd00::/64".parse().unwrap()];
    dependencies.node.send_replace(Arc::new(NodeFacts { pod_cidrs, ..NodeFacts::default() }));
    eventually("the CIDR", || runtime.state().pod_cidr == "10.1.0.0/24,fd00::/64").await;

    runtime.stop().await;
    runtime.state().pod_cidr.clear();
    runtime.state().major_version = 2;
    runtime.listen();
    eventually("the CIDR again", || !runtime.state().pod_cidr.is_empty()).await;
    eventually("the new version", || status.borrow().version == "2.0.0").await;
}

#[tokio::test]
async fn a_pulled_image_is_listed() {
    let runtime = ScriptedRuntime::start();
    let (dependencies, status) = following(&runtime).await;
    let image = Some(cri::ImageSpec { image: "app:1".into(), ..Default::default() });
    dependencies.cri.pull_image(&cri::PullImageRequest { image, ..Default::default() }).await.unwrap();
    eventually("the image", || status.borrow().images.iter().any(|image| image.names == ["app:1"])).await;
}

#[test]
fn the_largest_images_are_listed_with_five_names_and_digests_first() {
    let image = |id: &str, size| cri::Image {
        id: id.to_owned(),
        size,
        repo_tags: (1..9).map(|tag| format!("{id}:{tag}")).collect(),
        repo_digests: vec![format!("{id}@0")],
        ..cri::Image::default()
    };
    let listed = report::node_images(vec![image("a", 1), image("b", 1), image("c", 2)], Some(2));
    let listed: Vec<_> = listed.iter().map(|image| (image.size_bytes, image.names.join(" "))).collect();
    assert_eq!(listed, [(2, "c@0 c:1 c:2 c:3 c:4".to_owned()), (1, "b@0 b:1 b:2 b:3 b:4".to_owned())]);
}
