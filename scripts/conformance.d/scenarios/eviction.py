"""Eviction by real use. Memory is short only in a small kubepods, disk only on a tmpfs, and PIDs only in a copy of pid_max."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import (
    Has,
    Object,
    Run,
    container,
    finished,
    image,
    kubepods,
    pod,
    pod_condition,
    ready,
    scenario,
)
from harness.registry import PAUSE

MI = 1 << 20
KUBEPODS_MI = 400
IMAGEFS = "/var/lib/containerd"
PID_MAX = Path("/proc/sys/kernel/pid_max")
FEW_PIDS = 5000
CONFIG = {
    "systemReserved": kubepods.reservation_leaving(KUBEPODS_MI),
    "evictionHard": {"memory.available": "100Mi", "imagefs.available": "40Mi", "pid.available": str(FEW_PIDS)},
    "evictionPressureTransitionPeriod": "1s", "imageMinimumGCAge": "1ms", "volumeStatsAggPeriod": "2s",
}
SCRATCH = [{"name": "scratch", "mountPath": "/scratch"}]
WHEN_TOLD = "until [ -s /tmp/go ]; do sleep 0.1; done"
# The kubelet calls an evicted pod Succeeded if its containers exit with 0.
UNTIL_STOPPED = "trap 'exit 1' TERM; sleep inf & wait"
KEPT = {"phase": "Running"}


def hold(mebibytes: int | str) -> str:
    """dd keeps its buffer while nothing reads the pipe."""
    return f"dd if=/dev/zero bs={mebibytes}M count=1 | sleep inf &"


def fill(path: str, mebibytes: int) -> str:
    return f"head -c {mebibytes * MI} /dev/zero >{path};"


def asking(script: str, memory: str = "", storage: str = "", name: str = "main", **fields: object) -> Object:
    """A container that requests this much, and runs on after its script."""
    requests = {key: amount for key, amount in {"memory": memory, "ephemeral-storage": storage}.items() if amount}
    return container(f"{script} {UNTIL_STOPPED}", name, resources={"requests": requests}) | fields


def scratch(**source: str) -> list[Object]:
    return [{"name": "scratch", "emptyDir": source}]


def start(run: Run, *pods: Object) -> None:
    run.create(*pods)
    for each in pods:
        run.wait(ready, each["metadata"]["name"])


def without_amounts(text: str) -> str:
    return re.sub(r"(available: |was using )-?\w+", r"\1<amount>", text)


def evicted(run: Run, name: str) -> Object:
    """What is said of the pod, once its containers, logs and volumes have gone."""
    last = run.wait(finished, name)
    run.wait_for(f"the containers of {name} to go", lambda: not run.containers(name))
    run.wait_for(f"the files of {name} to go",
                 lambda: not [*run.log_dir(name).glob("*/*.log"), *run.pod_dir(name).glob("volumes/*/*")])
    path = f"/api/v1/namespaces/{run.namespace}/events?fieldSelector=reason=Evicted,involvedObject.name={name}"
    event = run.wait_for("the Event", lambda: run.host.api(path)["items"])[0]
    status, disruption = last["status"], pod_condition(last, "DisruptionTarget")
    annotations = event["metadata"].get("annotations", {})
    return {"phase": status["phase"], "reason": status.get("reason"), "message": without_amounts(status.get("message", "")),
            "disruption": disruption.get("reason"), "event": [event["type"], event["message"] == status.get("message")],
            "annotations": {key: "<amount>" if key.endswith("usage") else value for key, value in annotations.items()}}


def kept(run: Run, *names: str) -> Object:
    return {name: {"phase": run.pod(name)["status"]["phase"]} for name in names}


def eviction(message: object, disruption: str | None = "TerminationByKubelet") -> Object:
    return {"phase": "Failed", "reason": "Evicted", "message": message, "disruption": disruption, "event": ["Warning", True]}


def node_events(run: Run) -> list[str]:
    events = run.host.api("/api/v1/namespaces/default/events?fieldSelector=reason=EvictionThresholdMet")["items"]
    return sorted({each["message"] for each in events})


@scenario("memory goes by use over request, and storage by a pod's own limits", config=CONFIG, alone=True, expect={
    "over": {**eviction("The node was low on resource: memory. Threshold quantity: 100Mi, available: <amount>. "
                        "Container main was using <amount>, request is 1Mi, has larger consumption of memory. "),
             "annotations": {"offending_containers": "main", "starved_resource": "memory"}},
    "volume": eviction('Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". ', None),
    "total": eviction("Pod ephemeral local storage usage exceeds the total limit of containers 1Mi. ", None),
    "logs": eviction('Container main exceeded its local ephemeral storage limit "1Mi". ', None),
    "within": KEPT, "critical": KEPT, "node": Has("Attempting to reclaim memory")})
def memory_and_limits(run: Run) -> object:
    def limited(script: str, limit: str, name: str = "main", **fields: object) -> Object:
        return asking(script, name=name, resources={"requests": {"memory": "20Mi"}, "limits": {"ephemeral-storage": limit}}) | fields

    kubepods.wait_for_limit(KUBEPODS_MI)
    kubepods.drop_caches()
    before = kubepods.working_set()
    run.create(
        pod(asking(fill("/scratch/a", 2), "20Mi", volumeMounts=SCRATCH), name="volume", volumes=scratch(sizeLimit="1Mi")),
        pod(limited(fill("/scratch/a", 2), "1Mi", volumeMounts=SCRATCH), name="total", volumes=scratch()),
        pod(limited("yes $(seq 200) | head -n 3000;", "1Mi"), limited("", "50Mi", "other"), name="logs"))
    # The pod that goes is the smallest of the three.
    start(run,
          pod(asking(hold(80), "1Mi"), name="over"),
          pod(asking(hold(110) + fill("/scratch/a", 1), "140Mi", volumeMounts=SCRATCH), name="within", volumes=scratch(sizeLimit="5Mi")),
          pod(asking(f"{WHEN_TOLD}; {hold('$(cat /tmp/go)')}", "1Mi", volumeMounts=SCRATCH), name="critical", priorityClassName="system-node-critical",
              volumes=scratch(sizeLimit="1Ki")))
    run.wait_for("the pods to take their memory", lambda: kubepods.working_set() > before + 185 * MI)
    # Past the threshold by less than one eviction frees.
    run.exec(f"echo {KUBEPODS_MI - 100 + 30 - kubepods.working_set() // MI} >/tmp/go", name="critical")
    gone = {name: evicted(run, name) for name in ("over", "volume", "total", "logs")}
    return {**gone, **kept(run, "within", "critical"), "node": [each for each in node_events(run) if "memory" in each]}


@contextlib.contextmanager
def small_host(run: Run) -> Iterator[Path]:
    """Restarts the agent, so that it reads a copy of pid_max and knows the images that are present. Gives that copy."""
    host, size, copy = run.host, shutil.disk_usage(IMAGEFS).total, run.dir / "pid_max"
    copy.write_text(PID_MAX.read_text())
    host.kill_agent()
    subprocess.run(["mount", "--bind", copy, PID_MAX], check=True)
    try:
        host.configure(config=CONFIG)
        yield copy
    finally:
        host.kill_agent()
        subprocess.run(["umount", "--lazy", PID_MAX], check=True)
        resize_imagefs(size)
        host.forget_pulls()
        host.provide(PAUSE)


def resize_imagefs(size: int) -> None:
    subprocess.run(["mount", "-o", f"remount,size={size}", IMAGEFS], check=True)


@scenario("unused images go before any pod, then disk goes by use and PIDs by priority", config=CONFIG, alone=True,
          ignore=["filler.message", "filler.annotations.offending_containers"], expect={
    "after reclaim": {"filler": KEPT, "within": KEPT, "dead containers": 0},
    "filler": eviction(re.compile(r"^The node was low on resource: ephemeral-storage\. Threshold quantity: 40Mi, available: ")),
    "within": eviction("The node was low on resource: pids. Threshold quantity: 5k, available: <amount>. "),
    "important": {"reason": "Evicted"}, "order": ["filler", "within", "important"], "critical": KEPT,
    "node": ["Attempting to reclaim ephemeral-storage", "Attempting to reclaim pids"]})
def disk_and_pids(run: Run) -> object:
    unused = image("eviction-unused:1", files={"ballast": os.urandom(15 * MI)})
    # Earlier scenarios' images would go on freeing space while this one counts on a shortage.
    for each in run.host.cri.call("ListImages", {}, "ImageService").messages(1):
        run.host.cri.call("RemoveImage", {1: {1: each.text(1)}}, "ImageService")
    run.host.forget_pulls()
    for reference in (PAUSE, unused):
        run.host.provide(reference)
    with small_host(run) as pid_max:
        priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "eviction"}, "value": 10}
        run.create(priority, pod(container("true"), name="done"))
        start(run,
              pod(asking(f"{WHEN_TOLD}; {fill('/a', 40)}", "60Mi"), name="filler"),
              pod(asking("", "20Mi", "50Mi"), name="within"),
              pod(asking("for _ in 1 2 3 4 5; do sleep inf & done;", "20Mi", "50Mi"), name="important", priorityClassName="eviction"),
              pod(asking("", "20Mi"), name="critical", priorityClassName="system-node-critical"))
        run.wait(finished, "done")

        # The image takes twice its size, packed and unpacked.
        resize_imagefs(shutil.disk_usage(IMAGEFS).used + 30 * MI)
        run.wait_for("the image to go", lambda: shutil.disk_usage(IMAGEFS).free > 55 * MI)
        run.wait_for("the Event", lambda: "Attempting to reclaim ephemeral-storage" in node_events(run))
        # The kubelet takes another 10 s over that, and has decided by now.
        if run.host.agent_name == "nodeling":
            run.wait_for("DiskPressure to clear", lambda: pod_condition(run.host.node(), "DiskPressure")["status"] == "False")
        observed: Object = {"after reclaim": {**kept(run, "filler", "within"), "dead containers": len(run.containers("done"))}}

        resize_imagefs(shutil.disk_usage(IMAGEFS).used + 60 * MI)
        run.exec("echo >/tmp/go", name="filler")
        run.wait_event("Evicted", "filler")
        # If the disk were still short once that pod has gone, the next would be evicted for it and not for PIDs.
        pid_max.write_text(f"{FEW_PIDS}\n")
        observed |= {name: evicted(run, name) for name in ("filler", "within", "important")}

        def evicted_at(name: str) -> int:
            return min(int(each["metadata"]["resourceVersion"]) for each in run.history(name) if each["status"].get("reason"))
        return {**observed, **kept(run, "critical"), "order": sorted(["important", "within", "filler"], key=evicted_at),
                "node": [each for each in node_events(run) if "memory" not in each]}


@scenario("passing page cache evicts nothing, and a leak is stopped before the kernel kills", config=CONFIG, alone=True,
          only="nodeling", expect={"cache met the threshold": True, "after cache": {"reader": KEPT, "leak": KEPT},
                                   "leak": {"reason": "Evicted"}, "reader": KEPT, "out of memory": False})
def cache_and_leak(run: Run) -> object:
    kubepods.wait_for_limit(KUBEPODS_MI)
    kubepods.drop_caches()
    # It ignores SIGTERM, and would use up the threshold's 100Mi well within the runtime's two seconds.
    leak = f"{WHEN_TOLD}; for _ in $(seq 60); do {hold(10)} sleep 0.1; done; sleep inf"
    start(run, pod(asking("", "50Mi", volumeMounts=SCRATCH), name="reader", volumes=scratch()),
          pod(container(leak, resources={"requests": {"memory": "10Mi"}}), name="leak"))
    logged = len(run.host.log())
    with kubepods.oom_watch() as ran_out:
        # Reading a file with holes fills the cache without a disk, and reading it again makes those pages active.
        run.exec("cd /scratch; truncate -s 340M a; cat a a a >/dev/null; sleep 1.5; rm a", name="reader")
        observed = {"cache met the threshold": "allocatableMemory.available is" in run.host.log()[logged:],
                    "after cache": kept(run, "reader", "leak")}
        run.exec("echo >/tmp/go", name="leak")
        return {**observed, "leak": evicted(run, "leak"), **kept(run, "reader"), "out of memory": ran_out()}
