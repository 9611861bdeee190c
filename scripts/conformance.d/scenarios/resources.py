"""Requests and limits, as they reach each container's cgroup."""

from collections.abc import Mapping

from harness import (
    SLEEP,
    Object,
    Run,
    compare,
    container,
    finished,
    pod,
    ready,
    scenario,
)

# On cgroup v2 and on v1.
MEMORY_LIMIT = "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes"
AMOUNTS = {"cpu": "100m", "memory": "64Mi"}
GUARANTEED = container(MEMORY_LIMIT, resources={"limits": AMOUNTS})


def has(cgroup: str, cpu: Mapping[str, object], **more: object) -> Object:
    linux = {"cgroupsPath": cgroup, "resources": {"cpu": dict(cpu), **more}}
    return {"runtime": {"containers": {"main": {"spec": {"linux": linux}}}}}


compare("a BestEffort pod", pod(container("cat /proc/self/oom_score_adj")), output="1000\n",
        expect=has("/kubepods/besteffort/pod<uid>/<id>", {"shares": 2, "quota": None}))
compare("a Burstable pod",
        pod(container(MEMORY_LIMIT, resources={"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"cpu": "1500m", "memory": "64Mi"}})),
        output=f"{64 << 20}\n", expect=has("/kubepods/burstable/pod<uid>/<id>", {"shares": 51, "quota": 150000, "period": 100000}))
compare("a Guaranteed pod", pod(GUARANTEED), output=f"{64 << 20}\n",
        expect=has("/kubepods/pod<uid>/<id>", {"shares": 102, "quota": 10000}))
compare("the smallest CPU limit has the kernel's least shares and quota",
        pod(container("true", resources={"limits": {"cpu": "1m"}}), container("true", "other")),
        expect=has("/kubepods/burstable/pod<uid>/<id>", {"shares": 2, "quota": 1000}))
compare("a container without limits has the pod's",
        pod(container(MEMORY_LIMIT), container("true", "other", resources={"limits": {"memory": "32Mi"}}),
            resources={"requests": {"cpu": "10m", "memory": "128Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}),
        output=f"{128 << 20}\n", expect=has("/kubepods/burstable/pod<uid>/<id>", {"shares": 512, "quota": 50000}))


@scenario("a sidecar's OOM score is no higher than its pod's containers'", expect={"sidecar is as main": True, "init": "999\n"})
def sidecar_score(run: Run) -> object:
    score = "cat /proc/self/oom_score_adj"
    run.create(pod(container(score, resources={"requests": {"memory": "256Mi"}}),
                   initContainers=[container(f"{score}; {SLEEP}", "sidecar", restartPolicy="Always"), container(score, "init")]))
    run.wait(finished)
    scores = {name: run.output(name) for name in ("main", "sidecar", "init")}
    return {**scores, "sidecar is as main": scores["sidecar"] == scores["main"]}


@scenario("a RuntimeClass gives the sandbox its handler and overhead", expect={
    "runtime": {"sandbox": {"handler": "other"}},
    "asked": {"overhead": {"cpu_quota": 1000, "memory_limit_in_bytes": 8 << 20}, "resources": {"cpu_quota": 10000}}})
def runtime_class(run: Run) -> object:
    run.create({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "with-overhead"},
                "handler": "other", "overhead": {"podFixed": {"cpu": "10m", "memory": "8Mi"}}},
               pod(container(SLEEP, resources={"limits": AMOUNTS}), runtimeClassName="with-overhead"))
    observed = run.observe(pod=run.wait(ready))
    return {"asked": run.host.cri.sandbox_info(run.sandboxes()[-1].id)["config"]["linux"], **observed}


compare("without QoS cgroups or CPU quotas", pod(GUARANTEED),
        config={"cgroupsPerQOS": False, "enforceNodeAllocatable": [], "cpuCFSQuota": False},
        expect=has("/k8s.io/<id>", {"shares": 102, "quota": None}))
