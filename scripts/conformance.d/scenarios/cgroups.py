"""The cgroups above the containers': kubepods, the QoS classes, the pods, and those of the host's daemons."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness import SLEEP, Has, Object, Run, container, finished, pod, ready, scenario
from harness.host import HOME

from .node import start

MOUNT = Path("/sys/fs/cgroup")
IS_V2 = (MOUNT / "cgroup.controllers").exists()
HIERARCHIES = [MOUNT] if IS_V2 else [each for each in MOUNT.iterdir() if not each.is_symlink()]
SHARES, QUOTA, MEMORY = (("cpu.weight", "cpu.max", "memory.max") if IS_V2
                         else ("cpu.shares", "cpu.cfs_quota_us", "memory.limit_in_bytes"))
FILES = (SHARES, QUOTA, MEMORY, "cpu.cfs_period_us", "cpuset.cpus", "cpuset.mems", "pids.max", "memory.swap.max",
         "memory.memsw.limit_in_bytes", "hugetlb.2MB.max", "hugetlb.2MB.limit_in_bytes")
NO_QUOTA, NO_MEMORY_LIMIT = ("max 100000", "max") if IS_V2 else ("-1", str((1 << 63) - os.sysconf("SC_PAGESIZE")))

RESERVED: Object = {
    "systemReserved": {"cpu": "300m", "memory": "200Mi", "pid": "500"},
    "kubeReserved": {"cpu": "200m", "memory": "100Mi", "pid": "250"},
    "systemReservedCgroup": "/daemons", "kubeReservedCgroup": "/agents",
    "enforceNodeAllocatable": ["pods", "system-reserved", "kube-reserved-compressible"],
}
LIMITED = {"requests": {"cpu": "50m", "memory": "16Mi"}, "limits": {"cpu": "255m", "memory": "32Mi"}}
PODS = {
    "best-effort": pod(container(SLEEP)),
    "guaranteed": pod(container(SLEEP, resources={"limits": {"cpu": "100m", "memory": "64Mi"}}), runtimeClassName="heavy"),
    "limited": pod(container(SLEEP, resources=LIMITED),
                   initContainers=[container(SLEEP, "sidecar", resources=LIMITED, restartPolicy="Always")]),
    "half-limited": pod(container(SLEEP, resources=LIMITED), initContainers=[container("true", "init")]),
    "pod-level": pod(container(SLEEP), resources={"requests": {"cpu": "100m", "memory": "32Mi"},
                                                  "limits": {"cpu": "500m", "memory": "48Mi"}}),
}


def values(cgroup: str) -> dict[str, str]:
    paths = (hierarchy / cgroup / name for hierarchy in HIERARCHIES for name in FILES)
    return {path.name: path.read_text().strip() for path in paths if path.exists()}


def shares(count: int) -> str:
    return str(1 + (count - 2) * 9999 // 262142 if IS_V2 else count)


def limits(cpu_shares: int, quota: int | None = None, mebibytes: int | None = None, pids: str = "max") -> dict[str, str]:
    return {SHARES: shares(cpu_shares), MEMORY: str(mebibytes << 20) if mebibytes else NO_MEMORY_LIMIT, "pids.max": pids,
            QUOTA: NO_QUOTA if quota is None else f"{quota} 100000" if IS_V2 else str(quota)}


def pod_cgroups(uid: str = "*") -> list[str]:
    """As paths within a hierarchy."""
    places = (f"kubepods/{tier}pod{uid}" for tier in ("", "burstable/", "besteffort/"))
    return sorted({str(path.relative_to(each)) for place in places for each in HIERARCHIES for path in each.glob(place)})


def make(*cgroups: str) -> None:
    for path in (hierarchy / cgroup for hierarchy in HIERARCHIES for cgroup in cgroups):
        path.mkdir(parents=True, exist_ok=True)


def file_of(cgroup: str, controller: str, name: str) -> Path:
    return (MOUNT if IS_V2 else MOUNT / controller) / cgroup / name


def leave_process(cgroup: str) -> subprocess.Popen[bytes]:
    """One that the runtime knows nothing of."""
    make(f"{cgroup}/left")
    process = subprocess.Popen(["sleep", "inf"])
    file_of(f"{cgroup}/left", "memory", "cgroup.procs").write_text(str(process.pid))
    return process


def enforcement_events(run: Run) -> dict[str, int]:
    events = run.host.api("/api/v1/namespaces/default/events?fieldSelector=involvedObject.kind=Node")["items"]
    counts: dict[str, int] = {}
    for each in events:
        if "NodeAllocatableEnforce" in each["reason"]:
            line = f"{each['type']} {each['reason']}: {each['message']}"
            counts[line] = counts.get(line, 0) + each["count"]
    return counts


def withheld(run: Run) -> Object:
    """How far below the Node's capacity kubepods is held."""
    capacity, kubepods = run.host.node()["status"]["capacity"], values("kubepods")
    pids = min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))
    millis = [each for each in range(0, 1000, 100) if shares((int(capacity["cpu"]) * 1000 - each) * 1024 // 1000) == kubepods[SHARES]]
    return {"cpu": millis, "memory": (int(capacity["memory"].removesuffix("Ki")) * 1024 - int(kubepods[MEMORY])) >> 20,
            "pid": pids - int(kubepods["pids.max"])}


def start_with(run: Run, config: Mapping[str, object]) -> None:
    make("daemons", "agents")
    run.host.configure(config=config)
    run.wait_for("earlier pods' cgroups to go", lambda: not pod_cgroups())
    run.wait_for("the reservations to be enforced", lambda: withheld(run)["pid"] == 750)


@scenario("the whole tree has the reservations and the pods' limits, and outlasts a restart", alone=True, expect={
    "withheld": {"cpu": [500], "memory": 300, "pid": 750},
    "tree": {"kubepods/burstable": limits(256), "kubepods/besteffort": limits(2),
             "daemons": limits(307, None, 200, "500"), "agents": limits(204),
             "best-effort": limits(2, pids="100"), "guaranteed": limits(112, 11000, 72, "100"),
             "limited": limits(102, 51000, 64, "100"), "half-limited": limits(51, pids="100"),
             "pod-level": limits(102, 50000, 48, "100")},
    "events": ["Normal NodeAllocatableEnforced: Updated Node Allocatable limit across pods",
               "Normal NodeAllocatableEnforced: Updated limits on kube reserved cgroup /agents",
               "Normal NodeAllocatableEnforced: Updated limits on system reserved cgroup /daemons"],
    "own OOM score": "7\n", "changed by a restart": {}, "left processes": [-signal.SIGKILL] * 2})
def whole_tree(run: Run) -> object:
    start_with(run, {**RESERVED, "podPidsLimit": 100, "oomScoreAdj": 7})
    run.create({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"}, "handler": "other",
                "overhead": {"podFixed": {"cpu": "10m", "memory": "8Mi"}}},
               *({**each, "metadata": {"name": name}} for name, each in PODS.items()),
               pod(container("true"), name="done"))
    run.wait(finished, "done")
    run.wait_for("a finished pod's cgroup to go", lambda: not pod_cgroups(run.uid("done")))
    places = {name: name for name in ("kubepods", "kubepods/burstable", "kubepods/besteffort", "daemons", "agents")}
    for name in PODS:
        run.wait(ready, name)
        [places[name]] = pod_cgroups(run.uid(name))
    tree = {name: values(cgroup) for name, cgroup in places.items()}
    seen = {"tree": tree, "places": places, "withheld": withheld(run),
            "own OOM score": Path(f"/proc/{run.host.agent.pid}/oom_score_adj").read_text(),
            "events": sorted(line for line in enforcement_events(run) if line.startswith("Normal"))}

    run.host.kill_agent()
    file_of(places["limited"], "pids", "pids.max").write_text("77")
    before = {name: values(places[name]) for name in PODS}
    left = [leave_process("kubepods/burstable/pod00000000-0000-0000-0000-000000000000"), leave_process(places["best-effort"])]
    run.host.start_agent()
    run.delete("best-effort")
    run.wait_gone("best-effort")
    del before["best-effort"]
    run.wait_for("the orphan's and the deleted pod's cgroups to go", lambda: pod_cgroups() == sorted(map(places.__getitem__, before)))
    return seen | {"changed by a restart": {name: values(places[name]) for name in before if values(places[name]) != before[name]},
                   "left processes": [process.wait(60) for process in left]}


def reload(run: Run, **changes: object) -> None:
    path = HOME / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    run.host.agent.send_signal(signal.SIGHUP)


@scenario("a reload moves the limits, and lowers none below what is in use", alone=True, only="nodeling", expect={
    "moved": {"cpu": [300], "memory": 500, "pid": 250}, "daemons": limits(102, None, 400),
    "refused": Has('Warning FailedNodeAllocatableEnforcement: Failed to update Node Allocatable Limits ["kubepods"]: '),
    "meanwhile": {"memory": 500, "pod": "alive"}, "pressure after a start with more room": "False"})
def reloaded(run: Run) -> object:
    start_with(run, RESERVED)
    reload(run, systemReserved={"cpu": "100m", "memory": "400Mi"})
    run.wait_for("the new limits", lambda: values("daemons")[MEMORY] == str(400 << 20))
    seen = {"moved": withheld(run), "daemons": values("daemons")}

    run.create(pod(container(f"head -c {48 << 20} /dev/zero >/dev/shm/full; echo full; {SLEEP}", resources={"requests": {"cpu": "100m"}})))
    run.wait_output("full")
    run.wait(ready)
    run.wait_for("the Burstable class to count the pod", lambda: values("kubepods/burstable")[SHARES] == shares(102))
    capacity = int(run.host.node()["status"]["capacity"]["memory"].removesuffix("Ki")) << 10
    # Nothing is evicted, since there is no threshold.
    reload(run, systemReserved={"memory": str(capacity - (132 << 20))}, evictionHard={"memory.available": "0%"})
    refused = run.wait_for("the refusal", lambda: [line for line in enforcement_events(run) if line.startswith("Warning")])
    seen |= {"meanwhile": {"memory": withheld(run)["memory"], "pod": run.exec("echo alive")}}
    run.delete()
    run.wait_for("the limit, once it fits", lambda: values("kubepods")[MEMORY] == str(32 << 20))
    run.wait_for("the Burstable class to forget the pod", lambda: values("kubepods/burstable")[SHARES] == shares(2))
    run.host.kill_agent()
    run.host.configure()
    pressure = next(each["status"] for each in run.host.node()["status"]["conditions"] if each["type"] == "MemoryPressure")
    return seen | {"refused": refused, "pressure after a start with more room": pressure}


@scenario("a host that does not fit the settings is refused, and a check makes no cgroup", alone=True, only="nodeling", expect={
    "root": {"exit": 3, "says": Has("cgroupRoot", "/missing")}, "reserved": {"exit": 3, "says": Has("kubeReservedCgroup", "/missing")},
    "swap": {"exit": 2, "says": Has("failSwapOn is true")}, "cgroup v1": {"exit": 0 if IS_V2 else 2},
    "allowed": {"exit": 0}, "made": []})
def refusals(run: Run) -> object:
    run.host.kill_agent()
    make("fresh")
    run.write({"swaps": "Filename Type Size Used Priority\n/swapfile file 1024 0 -2\n"})
    subprocess.run(["mount", "--bind", run.dir / "swaps", "/proc/swaps"], check=True)
    try:
        seen = {"swap": start("--fail-swap-on"), "allowed": start("--check", "--cgroup-root=/fresh")}
    finally:
        subprocess.run(["umount", "/proc/swaps"], check=True)
    return seen | {
        "root": start("--cgroup-root=/missing"), "cgroup v1": start("--check", "--fail-cgroupv1"),
        "reserved": start("--enforce-node-allocatable=kube-reserved", "--kube-reserved-cgroup=/missing", "--kube-reserved=cpu=100m"),
        "made": [str(path) for each in HIERARCHIES for path in (each / "missing", each / "fresh/kubepods") if path.exists()]}
