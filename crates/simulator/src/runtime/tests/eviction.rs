use super::*;

fn eviction_order(signal: Signal, pods: &[(&str, String)]) -> Vec<String> {
    let mut bench = Bench::simulated();
    pods.iter().for_each(|(name, pod)| bench.put(name, pod));
    bench.at(0.0).meet_threshold(signal, true);
    for second in 1..=pods.len() {
        assert!(bench.at(second as f64).with_reason("Evicted").len() <= second, "one at a time");
    }
    let evicted = bench.events.iter().filter(|event| event.reason == "Evicted");
    evicted
        .map(
            |event| {
                if let InvolvedObject::Pod { name, .. } = &event.involved_object { name.clone() } else { String::new() }
            },
        )
        .collect()
}

#[test]
fn memory_evicts_by_excess_then_priority_then_size_and_never_a_critical_pod() {
    let pod = |request: &str, priority: i32, usage: &str| {
        asking(
            &format!("memory: {request}"),
            &format!("priority: {priority}"),
            &format!("nodeling/memory-usage: {usage}"),
        )
    };
    let pods = [
        ("critical", pod("0", 2_000_000_000, "5Gi")),
        ("modest", pod("2Gi", -5, "1Gi")),
        ("important", pod("1Gi", 100, "4Gi")),
        ("over", pod("2Gi", 0, "2500Mi")),
        ("far-over", pod("0", 0, "1Gi")),
        ("starting", asking("", "priority: 500", "nodeling/start-delay: 1h")),
    ];
    assert_eq!(eviction_order(Signal::Memory, &pods), ["starting", "far-over", "over", "important", "modest"]);
}

#[test]
fn pids_evict_by_priority_then_count() {
    let pod = |priority: i32, pids: u32| {
        asking("", &format!("priority: {priority}"), &format!("nodeling/pid-usage: '{pids}'"))
    };
    let pods = [("high", pod(1, 900)), ("few", pod(0, 1)), ("many", pod(0, 50))];
    assert_eq!(eviction_order(Signal::Pid, &pods), ["many", "few", "high"]);
}

#[test]
fn a_hard_eviction_allows_a_second_and_a_soft_one_the_lesser_grace() {
    for (hard, own_grace, allowed) in [(true, 30, 1.0), (false, 30, 20.0), (false, 5, 5.0)] {
        let mut bench = Bench::simulated();
        let script = "nodeling/stop-delay: 1h, nodeling/memory-usage: 1Gi";
        bench.put("slow", &asking("", &format!("terminationGracePeriodSeconds: {own_grace}"), script));
        bench.put("other", "{}");
        bench.at(0.0).meet_threshold(Signal::Memory, hard);
        assert!(bench.at(10.0).at(9.9 + allowed).with_reason("Evicted").is_empty());
        assert_eq!(bench.at(10.0 + allowed).with_reason("Evicted"), ["slow"]);
        assert_eq!(bench.condition("slow", "DisruptionTarget")["reason"], "TerminationByKubelet");
        assert_eq!(
            bench.text("slow", "/message"),
            "The node was low on resource: memory. Threshold quantity: 100Mi, available: 1Mi. \
             Container app was using 1Gi, request is 0, has larger consumption of memory. "
        );
    }
}

#[test]
fn a_critical_pod_displaces_as_little_as_it_can() {
    let mut bench = Bench::simulated();
    let guaranteed = "{cpu: 2, memory: 1Gi}";
    bench.put("guaranteed", &format!("spec: {{resources: {{requests: {guaranteed}, limits: {guaranteed}}}}}"));
    bench.put("large", &asking("cpu: 1500m", "", ""));
    bench.put("small", &asking("cpu: 500m", "", ""));
    bench.put("idle", "{}");
    bench.at(0.0).put("critical", &asking("cpu: 400m", "priority: 2000000000", ""));
    assert_eq!(bench.at(1.0).with_reason("Preempting"), ["small"]);
    bench.put("huge", &asking("cpu: 3700m", "priority: 2000000000", ""));
    assert_eq!(bench.at(2.0).with_reason("UnexpectedAdmissionError"), ["huge"]);
    assert_eq!((bench.with_reason("Preempting").len(), bench.text("critical", "/phase")), (1, "Running"));
}
