"""Changing a running pod's CPU and memory."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from harness import (
    ROOT_DIR,
    SLEEP,
    Has,
    Object,
    Run,
    container,
    container_status,
    pod,
    pod_condition,
    ready,
    scenario,
)

PENDING, IN_PROGRESS = "PodResizePending", "PodResizeInProgress"
CGROUPS = Path("/sys/fs/cgroup")
RESTARTS_FOR_MEMORY = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]


def size(cpu: str, memory: str) -> Object:
    """Burstable, so that it takes next to no room on a shared host."""
    return {"requests": {"cpu": "10m", "memory": "8Mi"}, "limits": {"cpu": cpu, "memory": memory}}


def resize(run: Run, name: str = "pod", **sizes: Object) -> None:
    spec = run.pod(name)["spec"]
    lists = {kind: [{"name": each["name"], "resources": sizes[each["name"]]} for each in spec.get(kind, []) if each["name"] in sizes]
             for kind in ("initContainers", "containers")}
    run.patch_pod({"spec": {kind: entries for kind, entries in lists.items() if entries}}, "resize", name)


def settled(found: Object) -> bool:
    lasting = [each for each in found["spec"].get("initContainers", []) if "restartPolicy" in each] + found["spec"]["containers"]
    return (ready(found) and found["status"].get("observedGeneration") == found["metadata"]["generation"]
            and not pod_condition(found, PENDING) and not pod_condition(found, IN_PROGRESS)
            and all(container_status(found, each["name"]).get("resources") == each["resources"] for each in lasting))


def has_reason(kind: str, reason: str) -> Callable[[Object], bool]:
    return lambda found: pod_condition(found, kind).get("reason") == reason


def pod_cgroup(run: Run) -> Object:
    """Its memory limit in Mi and its CPU limit in millicores, on cgroup v2 and on v1."""
    path = f"kubepods/burstable/pod{run.uid()}"
    files = [f"{path}/memory.max", f"{path}/cpu.max"]
    if (CGROUPS / "memory").is_dir():
        files = [f"memory/{path}/memory.limit_in_bytes", f"cpu/{path}/cpu.cfs_quota_us"]
    memory, quota = (int((CGROUPS / file).read_text().split()[0]) for file in files)
    return {"memory": memory >> 20, "cpu": quota // 100}


def checkpoints(run: Run) -> Object:
    data = {kind: json.loads((ROOT_DIR / f"{kind}_pods_state").read_text())["data"] for kind in ("allocated", "actuated")}
    return {kind: json.loads(text)["entries"][run.uid()] for kind, text in data.items()}


def without_usage(condition: Object) -> Object:
    return {**condition, "message": re.sub(r"(used: |usage \()\d+", r"\1N", condition["message"])}


def completed(**lists: dict[str, Object]) -> str:
    report = {kind: [{"name": name, "resources": dict(sorted(amounts.items()))} for name, amounts in sizes.items()]
              for kind, sizes in lists.items()}
    return f"Normal ResizeCompleted: Pod resize completed: {json.dumps(report, separators=(',', ':'))}"


# The kubelet now and then reports the old size as completed too.
RACY = ["events.ResizeCompleted"]


@scenario("containers and a sidecar grow and shrink without a restart", ignore=RACY, expect={
    "grown": {"memory": 160, "cpu": 700}, "shrunk": {"memory": 112, "cpu": 350}, "downward": "48",
    "checkpoints": {"allocated": {"ContainerResources": {"main": size("150m", "48Mi")}}},
    "status": {"containerStatuses": [{"restartCount": 0, "allocatedResources": {"cpu": "10m"}}, {"restartCount": 0}]},
    "events": Has(completed(initContainers={"sidecar": size("100m", "32Mi")},
                            containers={"main": size("150m", "48Mi"), "other": size("100m", "32Mi")}))})
def in_place(run: Run) -> object:
    limit = {"path": "limit", "resourceFieldRef": {"containerName": "main", "resource": "limits.memory", "divisor": "1Mi"}}
    run.create(pod(container(SLEEP, resources=size("100m", "32Mi"), volumeMounts=[{"name": "own", "mountPath": "/own"}]),
                   container(SLEEP, "other", resources=size("200m", "64Mi")),
                   initContainers=[container(SLEEP, "sidecar", restartPolicy="Always", resources=size("100m", "32Mi"))],
                   volumes=[{"name": "own", "downwardAPI": {"items": [limit]}}], restartPolicy="Always"))
    run.wait(settled)
    more = {**size("400m", "96Mi"), "requests": {"cpu": "20m", "memory": "16Mi"}}
    resize(run, main=more, other=size("100m", "32Mi"), sidecar=size("200m", "32Mi"))
    run.wait(settled)
    grown = pod_cgroup(run)
    resize(run, main=size("150m", "48Mi"), sidecar=size("100m", "32Mi"))
    run.wait(settled)
    run.wait_event('"memory":"48Mi"')
    run.resync()
    run.wait_for("the new limit in the volume", lambda: run.exec("cat /own/limit") == "48")
    return {"grown": grown, "shrunk": pod_cgroup(run), "downward": run.exec("cat /own/limit"), "checkpoints": checkpoints(run),
            **run.observe()}


@scenario("resizePolicy restarts a container for memory and not for CPU", ignore=RACY, expect={
    "restarts for CPU": 0, "cgroup": {"memory": 64, "cpu": 500}, "output": {"main": "64\n"},
    "status": {"containerStatuses": [{"restartCount": 1}]}, "events": Has("Container main resize requires restart")})
def restart(run: Run) -> object:
    limit = {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}}
    run.create(pod(container(f"echo $LIMIT; {SLEEP}", resources=size("100m", "32Mi"), resizePolicy=RESTARTS_FOR_MEMORY, env=[limit]),
                   restartPolicy="OnFailure"))
    run.wait(settled)
    resize(run, main=size("200m", "32Mi"))
    restarts = container_status(run.wait(settled))["restartCount"]
    resize(run, main=size("500m", "64Mi"))
    run.wait(lambda found: settled(found) and container_status(found)["restartCount"] == 1)
    run.wait_output("64")
    run.wait_event('"memory":"64Mi"')
    return {"restarts for CPU": restarts, "cgroup": pod_cgroup(run), **run.observe()}


@scenario("a memory limit waits until less than it is in use", expect={
    "condition": {"observedGeneration": 2, "message": Has('container "main" memory limit (33554432) below current usage')},
    "meanwhile": {"memory": 256}, "shown": {"limits": {"memory": "128Mi"}}, "after": {"memory": 160}, "restarts": 0})
def memory_in_use(run: Run) -> object:
    # The other container keeps the pod's limit out of it, which the kubelet compares with an old reading.
    run.create(pod(container(f"head -c 50000000 /dev/zero >/dev/shm/fill; echo full; {SLEEP}", resources=size("1", "128Mi")),
                   container(SLEEP, "other", resources=size("1", "128Mi"))))
    run.wait(settled)
    run.wait_output("full")
    resize(run, main=size("1", "32Mi"))
    failed = run.wait(lambda found: "below current usage" in pod_condition(found, IN_PROGRESS).get("message", ""))
    meanwhile = pod_cgroup(run)
    run.exec("rm /dev/shm/fill")
    run.resync()
    restarts = container_status(run.wait(settled))["restartCount"]
    return {"condition": without_usage(pod_condition(failed, IN_PROGRESS)), "shown": container_status(failed)["resources"],
            "meanwhile": meanwhile, "after": pod_cgroup(run), "restarts": restarts}


def share(run: Run, percent: int) -> Object:
    """A request for this much of the node's memory."""
    amount = run.host.node()["status"]["allocatable"]["memory"]
    allocatable = int(amount[:-2]) << {"Ki": 0, "Mi": 10, "Gi": 20}[amount[-2:]]
    return {"requests": {"memory": f"{allocatable * percent // 100 | 1}Ki"}}


@scenario("a resize waits for room, in order and through a restart, and takes none meanwhile", alone=True, expect={
    "infeasible": {"reason": "Infeasible", "message": Has("enough capacity: memory"), "observedGeneration": 2},
    "deferred": {"reason": "Deferred", "message": Has("enough resource: memory"), "observedGeneration": 3},
    "holds its old size": True, "newcomer": "Running", "after the restart": "Deferred", "still waits": "Deferred", "restarts": 0})
def admission(run: Run) -> object:
    run.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "resized-first"}, "value": 5},
               pod(container(SLEEP, resources=share(run, 10))),
               pod(container(SLEEP, resources=share(run, 10)), name="urgent", priorityClassName="resized-first"),
               pod(container(SLEEP, resources=share(run, 50)), name="large"))
    for name in ("pod", "urgent", "large"):
        run.wait(settled, name)
    resize(run, main=share(run, 200))
    infeasible = pod_condition(run.wait(has_reason(PENDING, "Infeasible")), PENDING)
    for name in ("pod", "urgent"):
        resize(run, name, main=share(run, 55))
        run.wait(has_reason(PENDING, "Deferred"), name)
    deferred = pod_condition(run.pod(), PENDING)
    run.host.kill_agent()
    run.host.configure()
    run.create(pod(container(SLEEP, resources=share(run, 15)), name="newcomer"))
    newcomer = run.wait(lambda found: found["status"]["phase"] != "Pending", "newcomer")["status"]["phase"]
    after_restart = pod_condition(run.pod(), PENDING).get("reason")
    run.delete("large")
    run.wait(settled, "urgent")
    last = run.pod()
    resize(run, main=share(run, 10))
    return {"infeasible": infeasible, "deferred": without_usage(deferred), "newcomer": newcomer, "after the restart": after_restart,
            "holds its old size": container_status(last)["allocatedResources"] == share(run, 10)["requests"],
            "still waits": pod_condition(last, PENDING).get("reason"), "restarts": container_status(run.wait(settled))["restartCount"]}


@scenario("a swap with the kubelet neither loses nor repeats a resize", alone=True, only="nodeling",
          expect={"restarts": [1, 2, 2], "pending": "Infeasible", "cgroup": {"memory": 96, "cpu": 300}})
def swap(run: Run) -> object:
    def restarts_after(amounts: Object) -> object:
        resize(run, main=amounts)
        return container_status(run.wait(settled))["restartCount"]

    run.create(pod(container(SLEEP, resources=size("100m", "32Mi"), resizePolicy=RESTARTS_FOR_MEMORY), restartPolicy="Always"))
    run.wait(settled)
    restarts_after(size("100m", "64Mi"))
    run.host.kill_agent()
    run.host.start_agent("kubelet")
    try:
        restarts = [restarts_after(size("200m", "64Mi"))]
        resize(run, main=size("200m", "96Mi"))
        restarts.append(container_status(run.wait(lambda it: settled(it) and container_status(it)["restartCount"] > 1))["restartCount"])
        resize(run, main={"requests": {"memory": "1Pi"}, "limits": {"memory": "1Pi"}})
        run.wait(has_reason(PENDING, "Infeasible"))
    finally:
        run.host.kill_agent()
        run.host.configure(["--take-over"])
    pending = pod_condition(run.pod(), PENDING).get("reason")
    restarts.append(restarts_after(size("300m", "96Mi")))
    return {"restarts": restarts, "pending": pending, "cgroup": pod_cgroup(run)}
