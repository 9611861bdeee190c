//! `/metrics/probes`.

use std::sync::Arc;

use nodeling_agent::stats::prometheus::Metric;
use nodeling_agent::stats::{Body, body};
use nodeling_model::lifecycle::SandboxState;

use crate::pod::WholePod;
use crate::probes::{BUCKET_MILLIS, Count};
use crate::registry::PodView;

const TOTAL: Metric = Metric::counter("prober_probe_total", "A container's probes, by type and result.");
const DURATION: Metric = Metric::histogram("prober_probe_duration_seconds", "How long successful probes took.");

/// As under the kubelet, a pod's series end when it stops. `pods` has the oldest first.
pub fn render(pods: &[PodView]) -> Body {
    let mut counts: Vec<(Arc<WholePod>, Count)> = Vec::new();
    for view in pods.iter().rev() {
        let (pod, state) = (view.pod.borrow().clone(), view.state.borrow());
        // Durations have no UID, so two pods of one name would give a series twice.
        let (namespace, name) = (&pod.metadata().namespace, &pod.metadata().name);
        let is_replaced =
            counts.iter().any(|(it, _)| it.metadata().name == *name && it.metadata().namespace == *namespace);
        if state.sandbox_state != SandboxState::Stopped && !is_replaced {
            counts.extend(state.probe_counts.all().into_iter().map(|count| (pod.clone(), count)));
        }
    }
    let counts = Arc::new(counts);
    let family = |metric: Metric, samples: fn(&WholePod, &Count) -> String| {
        let counts = counts.clone();
        metric.family((0..counts.len()).map(move |place| samples(&counts[place].0, &counts[place].1)))
    };
    body(family(DURATION, durations).chain(family(TOTAL, totals)))
}

fn totals(pod: &WholePod, count: &Count) -> String {
    let (metadata, kind, mut lines) = (pod.metadata(), format!("{:?}", count.kind), String::new());
    for (result, total) in [("failed", count.failed), ("successful", count.successful)] {
        let labels = [
            ("container", pod.container(count.index).name.as_str()),
            ("namespace", &metadata.namespace),
            ("pod", &metadata.name),
            ("pod_uid", &metadata.uid),
            ("probe_type", &kind),
            ("result", result),
        ];
        if total > 0 {
            lines += &TOTAL.sample(&labels, total as f64, None);
        }
    }
    lines
}

fn durations(pod: &WholePod, count: &Count) -> String {
    let (metadata, kind, mut lines) = (pod.metadata(), format!("{:?}", count.kind), String::new());
    if count.successful == 0 {
        return lines;
    }
    let mut add = |name, bound: Option<&str>, value| {
        let labels = [
            ("container", pod.container(count.index).name.as_str()),
            ("namespace", &metadata.namespace),
            ("pod", &metadata.name),
            ("probe_type", &kind),
            ("le", bound.unwrap_or_default()),
        ];
        lines += &Metric::counter(name, "").sample(&labels[..4 + usize::from(bound.is_some())], value, None);
    };
    for (millis, within) in BUCKET_MILLIS.into_iter().zip(count.buckets) {
        add("prober_probe_duration_seconds_bucket", Some(&(millis as f64 / 1000.0).to_string()), within as f64);
    }
    add("prober_probe_duration_seconds_bucket", Some("+Inf"), count.successful as f64);
    add("prober_probe_duration_seconds_sum", None, count.time.as_secs_f64());
    add("prober_probe_duration_seconds_count", None, count.successful as f64);
    lines
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::watch;

    use super::*;
    use crate::pod_state::PodState;
    use crate::probes::Kind;

    fn probed(name: &str, uid: &str, sandbox_state: SandboxState) -> PodView {
        let pod =
            format!("{{metadata: {{name: {name}, namespace: ns, uid: {uid}}}, spec: {{containers: [{{name: c}}]}}}}");
        let state = PodState { sandbox_state, ..PodState::default() };
        for millis in [10, 11, 20_000] {
            state.probe_counts.succeeded(0, Kind::Readiness, Duration::from_millis(millis));
        }
        state.probe_counts.failed(0, Kind::Liveness);
        PodView { pod: watch::channel(Arc::new(WholePod::from_yaml(&pod))).1, state: watch::channel(state).1 }
    }

    #[test]
    fn a_live_pods_probes_are_counted_and_its_successes_timed() {
        let pods = [
            ("p", "old", SandboxState::Ready),
            ("p", "new", SandboxState::Ready),
            ("q", "done", SandboxState::Stopped),
        ];
        let text =
            String::from_utf8(render(&pods.map(|(name, uid, state)| probed(name, uid, state))).flatten().collect());
        let text = text.unwrap().replace(r#"container="c",namespace="ns",pod="p","#, "").replace("prober_probe_", "");
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(samples.len(), 16, "{text}");
        for line in [
            r#"duration_seconds_bucket{probe_type="Readiness",le="0.005"} 0"#,
            r#"duration_seconds_bucket{probe_type="Readiness",le="0.01"} 1"#,
            r#"duration_seconds_bucket{probe_type="Readiness",le="10"} 2"#,
            r#"duration_seconds_bucket{probe_type="Readiness",le="+Inf"} 3"#,
            r#"duration_seconds_sum{probe_type="Readiness"} 20.021"#,
            r#"total{pod_uid="new",probe_type="Readiness",result="successful"} 3"#,
            r#"total{pod_uid="new",probe_type="Liveness",result="failed"} 1"#,
        ] {
            assert!(samples.contains(&line), "no {line} in:\n{text}");
        }
    }
}
