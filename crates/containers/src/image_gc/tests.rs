use std::sync::Arc;

use tokio::sync::watch;
use tonic::Code;

use super::*;
use crate::pod::WholePod;
use crate::pod_state::{ContainerRecord, PodState};
use crate::registry::PodView;
use crate::scripted_runtime::{Fault, ScriptedRuntime, eventually};

const MINUTE: Duration = Duration::from_mins(1);

/// Its images have one byte each. The disk is never at a threshold of 100, and always at one of 0.
async fn node(
    images: &[&str],
    threshold: u8,
    minimum_age: Duration,
    maximum_age: Option<Duration>,
) -> (ScriptedRuntime, Arc<Shared>) {
    let mut runtime = ScriptedRuntime::start();
    runtime.settings.image_gc = ImageGcSettings {
        high_threshold_percent: threshold,
        low_threshold_percent: threshold,
        minimum_age,
        maximum_age,
    };
    runtime.state().images.extend(images.iter().map(|name| (*name).to_owned()));
    let shared = runtime.shared().await;
    (runtime, shared)
}

fn images(runtime: &ScriptedRuntime) -> Vec<String> {
    runtime.state().images.iter().cloned().collect()
}

#[test]
fn the_high_threshold_starts_it_and_the_low_one_sets_the_amount() {
    let settings = ImageGcSettings {
        high_threshold_percent: 85,
        low_threshold_percent: 80,
        minimum_age: MINUTE,
        maximum_age: None,
    };
    // The use is rounded up: 84.1% counts as 85%.
    for (available, wanted) in [(2000, None), (160, None), (159, Some(41)), (0, Some(200))] {
        assert_eq!(bytes_to_free(&settings, 1000, available), wanted, "{available}");
    }
    assert_eq!(bytes_to_free(&settings, u64::MAX, 0), Some(u64::MAX / 5));
}

#[tokio::test]
async fn what_is_used_or_about_to_be_stays() {
    let (runtime, shared) =
        node(&["pause:1", "starting:latest", "unused:1", "used:1"], 100, Duration::ZERO, None).await;
    runtime.state().sandbox_image = "pause:1".to_owned();
    runtime.run_container("pod", "id-of-used:1").await;
    runtime.state().crash("pod/main");
    let pod = watch::Sender::new(Arc::new(WholePod::from_yaml("spec: {containers: [{name: a, image: starting}]}")));
    let containers = vec![ContainerRecord { starting: true, ..ContainerRecord::default() }];
    let state = watch::Sender::new(PodState { containers, ..PodState::default() });
    shared.pods.add(PodView { pod: pod.subscribe(), state: state.subscribe() });

    assert_eq!(remove_unused(&shared).await, 1);
    assert_eq!(images(&runtime), ["pause:1", "starting:latest", "used:1"]);
    drop(state);
    assert_eq!(remove_unused(&shared).await, 1);
    assert_eq!(images(&runtime), ["pause:1", "used:1"]);
}

#[tokio::test]
async fn an_image_that_comes_into_use_during_a_collection_stays() {
    let (runtime, shared) = node(&["a:1", "b:1"], 100, Duration::ZERO, None).await;
    runtime.once("RemoveImage", "", Fault::Hang);
    let meanwhile = async {
        eventually("the first removal", || runtime.faults() == 1).await;
        runtime.run_container("pod", "id-of-b:1").await;
        runtime.mend();
    };
    assert_eq!(tokio::join!(remove_unused(&shared), meanwhile).0, 1);
    assert_eq!(images(&runtime), ["b:1"]);
}

#[tokio::test]
async fn a_full_disk_loses_images_of_the_minimum_age_and_says_what_it_could_not_free() {
    let (runtime, shared) = node(&["a:1", "b:1"], 0, 2 * MINUTE, None).await;
    let began = Instant::now();
    let error = collect(&shared, began, began).await.unwrap_err();
    assert!(error.ends_with("but only found 0 bytes eligible to free."), "{error}");
    let event = Event::warning(InvolvedObject::Node, "FreeDiskSpaceFailed", error);
    assert_eq!(shared.dependencies.recorder.take_events(), [event]);

    runtime.state().images.insert("new:1".to_owned());
    runtime.once("RemoveImage", "", Fault::Fail(Code::Unknown, "busy"));
    let error = collect(&shared, began, began + 2 * MINUTE).await.unwrap_err();
    assert!(
        error.contains("but freed 1 bytes space with errors in image deletion: ") && error.ends_with("busy"),
        "{error}"
    );
    assert_eq!(images(&runtime), ["a:1", "new:1"]);
}

#[tokio::test]
async fn no_more_is_removed_than_is_wanted() {
    let (runtime, shared) = node(&["a:1", "b:1", "c:1"], 100, Duration::ZERO, None).await;
    let now = Instant::now();
    assert_eq!(collect(&shared, now, now).await, Ok(()));
    let unused = unused_images(&shared, &mut *shared.image_records.lock().await, now).await.unwrap();
    assert_eq!(free_space(&shared, &unused, 2, now).await.freed, 2);
    assert_eq!(images(&runtime), ["c:1"]);
}

#[tokio::test]
async fn the_maximum_age_counts_from_the_last_use_or_the_agents_start() {
    let (runtime, shared) = node(&["never:1", "once:1"], 100, MINUTE, Some(10 * MINUTE)).await;
    let began = Instant::now();
    let left_after = async |minutes: u32| {
        assert_eq!(collect(&shared, began, began + minutes * MINUTE).await, Ok(()));
        images(&runtime)
    };
    runtime.run_container("pod", "id-of-once:1").await;
    assert_eq!(left_after(10).await, ["never:1", "once:1"]);
    runtime.state().containers.clear();
    assert_eq!(left_after(11).await, ["once:1"]);
    assert_eq!(left_after(20).await, ["once:1"]);
    assert!(left_after(21).await.is_empty());
}
