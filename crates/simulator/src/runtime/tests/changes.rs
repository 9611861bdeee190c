//! What changes with time or with the spec: pulls, schedules, images and sizes.

use super::*;

const WAITING: &str = "/containerStatuses/0/state/waiting/reason";

#[test]
fn a_failed_pull_backs_off_until_it_is_mended() {
    let mut bench = Bench::simulated();
    bench.put("a", "metadata: {annotations: {nodeling/pull-error: 'true'}}");
    let (error, back_off) = ("ErrImagePull", "ImagePullBackOff");
    for (seconds, reason) in
        [(0, error), (5, back_off), (9, back_off), (10, error), (15, back_off), (29, back_off), (30, error)]
    {
        assert_eq!(bench.at(seconds.into()).text("a", WAITING), reason, "{seconds}");
    }
    assert_eq!(bench.text("a", "/phase"), "Pending");
    bench.put("a", "metadata: {annotations: {nodeling/pull-error: null}}");
    assert_eq!(bench.at(31.0).text("a", "/phase"), "Running");
    assert_eq!(*bench.status("a", "/containerStatuses/0/restartCount"), 0);
}

#[test]
fn schedules_turn_a_pod_unready_and_run_one_container_out_of_memory() {
    let mut bench = Bench::simulated();
    bench.put(
        "a",
        "{metadata: {annotations: {nodeling/ready.app: 'true for 10s, false for 5s', nodeling/memory-usage: 6Mi,
                                   nodeling/memory-usage.leak: '1Mi for 20s, 2Gi'}},
          spec: {containers: [{name: app}, {name: leak, resources: {limits: {memory: 1Gi}}}]}}",
    );
    assert_eq!((bench.at(0.0).pods.usage().memory, bench.wake), (4 << 20, Some(Duration::from_secs(10))));
    for (seconds, ready) in [(9.0, "True"), (10.0, "False"), (15.0, "True")] {
        assert_eq!(bench.at(seconds).condition("a", "Ready")["status"], ready, "{seconds}");
    }
    assert_eq!(bench.at(20.0).text("a", "/containerStatuses/1/lastState/terminated/reason"), "OOMKilled");
    assert_eq!(
        (bench.status("a", "/containerStatuses/0/restartCount"), bench.pods.usage().memory),
        (&json!(0), 3 << 20)
    );
}

#[test]
fn an_annotation_for_a_container_that_is_not_there_is_named() {
    let mut bench = Bench::simulated();
    bench.put("a", "metadata: {annotations: {nodeling/exit-code.ap: '1', nodeling/start-delay.app: 5s}}");
    assert_eq!(bench.at(0.0).text("a", "/phase"), "Running");
    assert!(bench.events[0].message.ends_with("no such container; did you mean app?"), "{:?}", bench.events);
    assert!(bench.events[1].message.contains("a container has no such setting"), "{:?}", bench.events);
}

#[test]
fn a_deferred_resize_outlasts_a_restart_and_goes_ahead_when_there_is_room() {
    let mut bench = Bench::simulated();
    let size = |cpu: u8| {
        format!(
            "spec: {{containers: [{{name: app, resources: {{requests: {{cpu: {cpu}}}, limits: {{cpu: {cpu}}}}}}}]}}"
        )
    };
    bench.put("a", &size(1));
    bench.put("b", &size(2));
    bench.at(0.0).put("a", &size(3));
    assert_eq!(bench.at(1.0).condition("a", "PodResizePending")["reason"], "Deferred");
    bench.restart();
    let resources = "/containerStatuses/0/resources";
    assert_eq!(*bench.at(2.0).status("a", resources), json!({"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}));
    bench.put("b", DELETED);
    assert_eq!(bench.at(3.0).status("a", resources)["limits"]["cpu"], "3");
    assert_eq!(*bench.status("a", "/containerStatuses/0/restartCount"), 0);
}
