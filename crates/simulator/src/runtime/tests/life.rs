use super::*;

#[test]
fn one_write_makes_a_pod_ready_and_two_more_remove_it() {
    let mut bench = Bench::simulated();
    bench.put("a", "spec: {initContainers: [{name: setup}, {name: proxy, restartPolicy: Always}]}");
    bench.at(0.0).at(1000.0);
    assert_eq!((bench.writes, bench.wake, bench.text("a", "/podIP")), (1, None, "10.0.0.2"));
    assert_eq!(bench.condition("a", "Ready")["status"], "True");
    assert_eq!(bench.text("a", "/initContainerStatuses/0/state/terminated/reason"), "Completed");
    assert_eq!(bench.status("a", "/initContainerStatuses/1/started"), true);
    assert_eq!(bench.pods.counts(), PodCounts { running: 1, ..PodCounts::default() });
    bench.put("a", DELETED);
    assert_eq!((bench.at(1001.0).writes, bench.stored.len(), bench.pods.capacity()), (3, 0, 0));
    assert!(bench.events.iter().all(|event| event.routine) && bench.reasons().contains(&"Killing"));
}

#[test]
fn annotations_time_a_life_and_a_restart_keeps_to_it() {
    let mut bench = Bench::simulated();
    let script = "nodeling/start-delay: 10s, nodeling/run-time: 1m, nodeling/exit-code: '3'";
    bench.put("a", &asking("", "restartPolicy: Never", script));
    for (time, phase, writes) in
        [(0.0, "Pending", 1), (9.9, "Pending", 1), (10.0, "Running", 2), (69.9, "Running", 2), (70.0, "Failed", 3)]
    {
        bench.restart();
        bench.at(time);
        assert_eq!((bench.text("a", "/phase"), bench.writes), (phase, writes), "at {time}");
    }
    assert_eq!(bench.status("a", "/containerStatuses/0/state/terminated/exitCode"), 3);
}

#[test]
fn a_job_completes_but_not_when_it_is_cut_short() {
    let mut bench = Bench::simulated();
    let job = "{metadata: {ownerReferences: [{kind: Job}]}, spec: {restartPolicy: OnFailure}}";
    bench.put("done", job);
    bench.put("cut", job);
    bench.at(0.0).put("cut", DELETED);
    let write = bench.next_write().unwrap();
    assert!(matches!(&write.kind, WriteKind::Status(patch) if patch["status"]["phase"] == "Failed"));
    bench.apply(write);
    assert_eq!(bench.at(2.0).text("done", "/phase"), "Succeeded");
}

#[test]
fn a_crashing_pod_backs_off() {
    let mut bench = Bench::simulated();
    bench.put("a", &asking("", "", "nodeling/exit-code: '1'"));
    let mut wakes = vec![];
    bench.at(0.0);
    for _ in 0..6 {
        let wake = bench.wake.unwrap().as_secs_f64();
        wakes.push(wake);
        bench.at(wake).restart();
        bench.at(wake);
    }
    assert_eq!(wakes, [2.0, 4.0, 14.0, 16.0, 36.0, 38.0]);
    assert_eq!(bench.status("a", "/containerStatuses/0/restartCount"), 3);
    assert_eq!(bench.text("a", "/containerStatuses/0/state/waiting/reason"), "CrashLoopBackOff");
    assert_eq!((bench.text("a", "/phase"), &bench.condition("a", "Ready")["status"]), ("Running", &json!("False")));
}

#[test]
fn pods_go_on_without_a_node_and_while_a_write_hangs_and_one_more_write_catches_up() {
    let mut bench = Bench::simulated();
    bench.put("a", &asking("", "", "nodeling/exit-code: '1'"));
    let hanging = bench.next_write().unwrap();
    bench.has_node = false;
    bench.put("new", "{}");
    while bench.now < 38.0 {
        bench.now = bench.wake.unwrap().as_secs_f64();
        assert_eq!(bench.next_write(), None);
    }
    bench.apply(hanging);
    assert_eq!(bench.at(38.0).writes, 2);
    assert_eq!(bench.status("a", "/containerStatuses/0/restartCount"), 3);
    assert_eq!(bench.text("new", "/phase"), "", "admission needs the Node");
}

#[test]
fn a_pod_that_someone_else_marks_failed_stops_and_keeps_that_status() {
    let mut bench = Bench::simulated();
    bench.put("a", &asking("cpu: 4", "", "nodeling/pid-usage: '7'"));
    bench.at(0.0).put("a", "status: {phase: Failed}");
    bench.put("b", &asking("cpu: 4", "", ""));
    bench.at(1.0);
    assert_eq!((bench.text("a", "/phase"), bench.text("b", "/phase")), ("Failed", "Running"));
    assert_eq!(bench.pods.usage(), Usage::default());
}

#[test]
fn usage_above_the_limit_is_killed_and_spares_the_node() {
    let mut bench = Bench::simulated();
    bench.put(
        "a",
        &asking("", "restartPolicy: Never, resources: {limits: {memory: 1Gi}}", "nodeling/memory-usage: 2Gi"),
    );
    assert_eq!(bench.at(0.0).pods.usage().memory, 0);
    assert_eq!(bench.at(1.0).text("a", "/containerStatuses/0/state/terminated/reason"), "OOMKilled");
}

#[test]
fn readiness_follows_the_gates_and_is_restored_after_the_node_controller() {
    let mut bench = Bench::simulated();
    bench.put("a", "spec: {readinessGates: [{conditionType: example.com/lb}]}");
    assert_eq!(bench.at(0.0).condition("a", "Ready")["reason"], "ReadinessGatesNotReady");
    let since = bench.condition("a", "ContainersReady").clone();
    for condition in ["{type: example.com/lb, status: 'True'}", "{type: Ready, status: 'False'}"] {
        bench.put("a", &format!("status: {{conditions: [{condition}]}}"));
        let ready = bench.at(5.0).condition("a", "Ready");
        assert_eq!((&ready["status"], &ready["reason"]), (&json!("True"), &Value::Null));
    }
    assert_eq!((bench.condition("a", "ContainersReady"), bench.reasons()), (&since, vec!["Started"]));
}

#[test]
fn a_stale_watch_event_causes_no_second_write() {
    let mut bench = Bench::simulated();
    bench.put("a", "{}");
    assert!(bench.next_write().is_some());
    bench.pods.write_finished(&WriteOutcome::Patched { resource_version: "100".to_owned() });
    bench.watch("a");
    assert_eq!(bench.at(0.0).writes, 0);
}

#[test]
fn a_pod_whose_writes_are_refused_waits_and_holds_up_no_other() {
    let mut bench = Bench::simulated();
    bench.put("refused", "{}");
    assert_eq!(bench.next_write().unwrap().name, "refused");
    bench.pods.write_finished(&WriteOutcome::Refused { retry_at: Duration::from_secs(4) });
    bench.put("later", "{}");
    bench.at(3.9);
    assert_eq!((bench.text("later", "/phase"), bench.writes), ("Running", 1));
    assert_eq!(bench.at(4.0).text("refused", "/phase"), "Running");
}

#[test]
fn a_force_deleted_pod_that_a_finalizer_holds_gets_its_final_status() {
    let mut bench = Bench::simulated();
    bench.put("job", "metadata: {finalizers: [batch.kubernetes.io/job-tracking]}");
    bench.at(0.0).put("job", "metadata: {deletionTimestamp: '2027-01-01T00:00:00Z', deletionGracePeriodSeconds: 0}");
    assert!(matches!(bench.next_write().unwrap().kind, WriteKind::Status(_)));
}

#[test]
fn a_failed_write_is_tried_again_after_the_others_and_a_gone_pod_is_dropped() {
    let mut bench = Bench::simulated();
    bench.put("a", "{}");
    bench.put("b", "{}");
    let patched = WriteOutcome::Patched { resource_version: "100".to_owned() };
    for (name, outcome) in [("a", WriteOutcome::Failed), ("b", WriteOutcome::Gone), ("a", patched)] {
        assert_eq!(bench.next_write().unwrap().name, name);
        bench.pods.write_finished(&outcome);
    }
    assert_eq!(bench.reasons(), ["Started", "Started"], "one Event a pod, however its writes fare");
    assert_eq!(bench.pods.counts(), PodCounts { running: 1, ..PodCounts::default() });
}

#[test]
fn addresses_are_unique_across_a_restart_and_a_full_range_makes_a_pod_wait() {
    let mut bench = Bench::simulated();
    bench.cidrs = vec!["10.0.0.0/29".parse().unwrap(), "fd00::/64".parse().unwrap()];
    for name in ["a", "b", "c", "d", "e", "f"] {
        bench.restart();
        bench.put(name, "{}");
        bench.at(0.0);
    }
    bench.put("host", "spec: {hostNetwork: true}");
    assert_eq!(bench.at(0.0).text("host", "/podIP"), "127.0.0.9");
    assert_eq!(bench.status("e", "/podIPs"), &json!([{"ip": "10.0.0.6"}, {"ip": "fd00::6"}]));
    assert_eq!(
        (
            bench.text("f", "/phase"),
            bench.text("f", "/podIP"),
            bench.reasons().iter().filter(|reason| **reason == "FailedCreatePodSandBox").count()
        ),
        ("Pending", "", 1)
    );
    bench.put("b", DELETED);
    assert_eq!(bench.at(1.0).text("f", "/podIP"), "10.0.0.3");
}

#[test]
fn the_oldest_is_admitted_first_and_the_rest_are_told_why_not() {
    let mut bench = Bench::simulated();
    for (name, day) in [("young", 2), ("old", 1)] {
        bench.put(name, &asking("cpu: 3", "", ""));
        bench.put(name, &format!("metadata: {{creationTimestamp: '2027-01-0{day}T00:00:00Z'}}"));
    }
    assert_eq!(
        bench.at(0.0).text("young", "/message"),
        "Pod was rejected: Node didn't have enough resource: cpu, requested: 3000, used: 3000, capacity: 4000"
    );
    bench.shutting_down = true;
    bench.put("late", "{}");
    assert_eq!(bench.at(1.0).with_reason("NodeShutdown"), ["late"]);
}

#[test]
fn a_shutdown_stops_one_range_of_priorities_after_another() {
    let mut bench = Bench::simulated();
    for (name, priority, stop_delay, grace) in
        [("low", -1, 2, 30), ("hasty", 0, 99, 4), ("stubborn", 150, 99, 30), ("critical", 5000, 1, 30)]
    {
        let metadata = format!("metadata: {{annotations: {{nodeling/stop-delay: {stop_delay}s}}}}");
        bench.put(name, &format!("{metadata}\nspec: {{priority: {priority}, terminationGracePeriodSeconds: {grace}}}"));
    }
    let periods = [(1000, 60), (0, 10), (50, 60), (100, 5)];
    let periods =
        periods.map(|(priority, seconds)| nodeling_agent::settings::ShutdownGracePeriod { priority, seconds });
    bench.at(0.0).pods.shut_down(&periods);
    // The first turn ends early with its last pod, the range of 50 has no pod, and that of 100 runs out of time.
    for (seconds, stopped) in [(0, 0), (1, 0), (2, 1), (3, 1), (4, 2), (8, 2), (9, 3)] {
        assert_eq!(bench.at(seconds.into()).with_reason("Terminated").len(), stopped, "at {seconds} s");
        assert!(bench.pods.is_shutting_down() && bench.pods.owes_final_status());
    }
    assert_eq!(bench.text("critical", "/phase"), "Running");
    assert_eq!(bench.at(10.0).text("critical", "/phase"), "Failed");
    assert!(!bench.pods.is_shutting_down() && !bench.pods.owes_final_status());
    let message = "Pod was terminated in response to imminent node shutdown.";
    assert_eq!(bench.text("low", "/message"), message);
    assert_eq!(bench.condition("low", "DisruptionTarget")["message"], message);
}

#[test]
fn a_label_that_arrives_just_after_its_pod_is_in_time() {
    let mut bench = Bench::simulated();
    bench.put("early", "spec: {nodeSelector: {disk: ssd}}");
    bench.put("wrong", "spec: {nodeSelector: {disk: hdd}}");
    bench.at(0.0).labels.insert("disk".to_owned(), "ssd".to_owned());
    bench.at(0.5);
    assert_eq!((bench.text("early", "/phase"), bench.with_reason("NodeAffinity")), ("Running", vec!["wrong"]));
}

#[test]
fn another_runtimes_pod_is_counted_and_never_touched() {
    for runtime in [RuntimeKind::Simulated, RuntimeKind::None] {
        let mut bench = Bench::new(runtime);
        bench.put("real", &asking("cpu: 4", "", ""));
        bench.put("real", "status: {phase: Running, containerStatuses: [{containerID: 'containerd://1'}]}");
        bench.put("real", DELETED);
        bench.meet_threshold(Signal::Memory, true);
        assert_eq!((bench.at(0.0).writes, bench.events.len()), (0, 0));
        bench.put("new", &asking("cpu: 1", "", ""));
        assert_eq!(bench.at(1.0).with_reason("OutOfcpu").len(), usize::from(runtime == RuntimeKind::Simulated));
        let writes = bench.writes;
        bench.put("real", "status: {phase: Succeeded}");
        assert_eq!(bench.at(2.0).writes, writes);
    }
}

#[test]
fn without_a_runtime_a_pod_waits_is_told_once_and_can_be_deleted() {
    let mut bench = Bench::new(RuntimeKind::None);
    bench.put("a", "{}");
    bench.at(0.0).watch("a");
    assert_eq!((bench.at(1.0).writes, bench.reasons()), (0, vec!["NoContainerRuntime"]));
    bench.put("a", DELETED);
    assert!(bench.at(2.0).stored.is_empty());
}

#[test]
fn a_bad_annotation_is_named_once_and_ignored() {
    let mut bench = Bench::simulated();
    bench.put("a", &asking("", "", "nodeling/runtime: 5s, nodeling/memory-usage: lots, nodeling/pid-usage: '7'"));
    assert_eq!(bench.at(0.0).at(1.0).reasons(), ["InvalidAnnotation", "InvalidAnnotation", "Started"]);
    assert!(bench.events[1].message.ends_with("did you mean run-time?"));
    assert_eq!(bench.pods.usage(), Usage { pids: 7, ..Usage::default() });
}

#[test]
fn a_deadline_fails_a_pod() {
    let mut bench = Bench::simulated();
    bench.put("a", "spec: {activeDeadlineSeconds: 60}");
    assert_eq!(bench.at(0.0).wake, Some(Duration::from_secs(60)));
    assert_eq!(bench.at(60.0).with_reason("DeadlineExceeded"), ["a"]);
    assert!(bench.events.iter().any(|event| event.reason == "DeadlineExceeded" && !event.warning));
}

#[test]
fn a_pod_that_keeps_changing_does_not_hold_back_the_status_of_another() {
    let mut bench = Bench::simulated();
    bench.put("a", "{}");
    bench.put("b", "{}");
    let write = bench.next_write().unwrap();
    assert_eq!(write.name, "a");
    bench.apply(write);
    bench.put("a", "status: {phase: Pending}");
    assert_eq!(bench.next_write().unwrap().name, "b");
}
