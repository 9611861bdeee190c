"""Probe metrics, and the kubelet's own series. Those of volumes are in `nfs.py`."""

from harness import (
    NAMESPACE,
    NODE,
    SLEEP,
    Object,
    Run,
    container,
    pod,
    ready,
    scenario,
)

from .stats import scrape

BOUNDS = ["0.005", "0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "+Inf"]
LABELS = {"container": "main", "namespace": NAMESPACE, "pod": "pod"}


def total(kind: str, result: str) -> Object:
    return {**LABELS, "pod_uid": "<uid>", "probe_type": kind, "result": result}


@scenario("probes are counted and timed until their pod goes", expect={
    "totals": [total("Liveness", "failed"), total("Liveness", "successful"), total("Startup", "successful")],
    "failed": 2, "started": 1, "kinds": ["counter", "histogram"], "bounds": BOUNDS, "up to 0.25 s": 0, "timed": [1, 1, True],
    "node": [{"node": NODE}, 1], "running": [True, True]})
def probes(run: Run) -> object:
    def probe(script: str) -> Object:
        return {"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 30}

    def series() -> list[Object]:
        return [each._asdict() for each in scrape("/metrics/probes", run) if each.name.startswith("prober_")]

    def named(name: str, **labels: str) -> list[Object]:
        return [each for each in found if each["name"] == f"prober_probe_{name}" and labels.items() <= each["labels"].items()]

    run.create(pod(container(SLEEP, startupProbe=probe("sleep 0.3"), livenessProbe=probe("echo >>/tmp/n; [ $(wc -l </tmp/n) -gt 2 ]"))))
    run.wait(ready)
    run.wait_for("a success", lambda: any(each["labels"] == total("Liveness", "successful") | {"namespace": run.namespace, "pod_uid": run.uid()}
                                          for each in series()))
    found, own = series(), scrape("/metrics", run)
    buckets = {each["labels"]["le"]: each["value"] for each in named("duration_seconds_bucket", probe_type="Startup")}
    [seconds], [count] = (named(f"duration_seconds_{part}", probe_type="Startup") for part in ("sum", "count"))
    observed = {
        "totals": [each["labels"] for each in sorted(named("total"), key=lambda each: (each["labels"]["probe_type"], each["labels"]["result"]))],
        "failed": named("total", result="failed")[0]["value"], "started": named("total", probe_type="Startup")[0]["value"],
        "kinds": sorted({each["kind"] for each in found}), "bounds": list(buckets), "up to 0.25 s": buckets["0.25"],
        "timed": [buckets["+Inf"], count["value"], 0.3 <= seconds["value"] <= 60], "duration labels": count["labels"],
        "node": next([each.labels, each.value] for each in own if each.name == "kubelet_node_name"),
        # Other scenarios' pods count too.
        "running": [any(each.name == name and each.labels == labels and each.value >= 1 for each in own)
                    for name, labels in (("kubelet_running_pods", {}), ("kubelet_running_containers", {"container_state": "running"}))]}
    run.delete()
    run.wait_for("the series to go", lambda: not series())
    return observed
