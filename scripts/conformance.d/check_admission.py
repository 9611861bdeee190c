"""A pod that is bound to a node is admitted by both, or rejected by both in the same words, as `explain` foretells."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from bench import NO_THRESHOLDS, QUICK_STATUS, Agent, Bench, Mismatch, Object, by_value, expect_same, wait_for

PODS = "/api/v1/namespaces/default/pods"
ADMITTED = "admitted"
EVERY_TAINT: Object = {"tolerations": [{"operator": "Exists"}]}
CRITICAL: Object = {"priorityClassName": "system-node-critical"}


def container(name: str = "main", **requests: str) -> Object:
    amounts = {key.replace("_", "-"): amount for key, amount in requests.items()}
    return {"name": name, "image": "none.invalid/none", "resources": {"requests": amounts}}


def asking(**requests: str) -> Object:
    return {"containers": [container(**requests)]}


def sidecar(name: str, memory: str) -> Object:
    return container(name, memory=memory) | {"restartPolicy": "Always"}


def listening(**port: str) -> Object:
    return {"containers": [container() | {"ports": [{"containerPort": 80, "hostPort": 8080, **port}]}]}


def affinity(operator: str) -> Object:
    term = {"matchExpressions": [{"key": "disk", "operator": operator, "values": ["ssd"]}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}}


@dataclass
class Scene:
    """Pods that arrive one after another on a node with 1 CPU, 1Gi of memory and 1Gi of storage to give."""

    name: str
    flags: str
    # Each pod's spec, and the verdict that it is there to provoke.
    pods: list[tuple[Object, str]]
    raises: str | None = None


SCENES = [
    Scene("resources", "--max-pods=4", [
        (asking(cpu="1001m"), "OutOfcpu"),
        (asking(memory="1073741825"), "OutOfmemory"),
        (asking(ephemeral_storage="2Gi"), "OutOfephemeral-storage"),
        (asking(cpu="2", memory="2Gi"), "OutOfcpu"),
        ({"containers": [container() | {"resources": {"limits": {"memory": "2Gi"}}}]}, "OutOfmemory"),
        ({"containers": [container() | {"resources": {"limits": {"example.com/unknown": "1"}}}]}, ADMITTED),
        (asking(cpu="600m"), ADMITTED),
        (asking(cpu="401m"), "OutOfcpu"),
        (asking(cpu="400m", memory="1Gi"), ADMITTED),
        (asking(memory="1"), "OutOfmemory"),
        ({}, ADMITTED),
        ({}, "OutOfpods"),
    ]),
    Scene("effective requests", "", [
        ({"initContainers": [container("setup", memory="1025Mi")]}, "OutOfmemory"),
        (asking(memory="600Mi") | {"initContainers": [sidecar("proxy", "500Mi")]}, "OutOfmemory"),
        ({"initContainers": [sidecar("proxy", "500Mi"), container("setup", memory="600Mi")]}, "OutOfmemory"),
        (asking(cpu="1m") | {"resources": {"requests": {"cpu": "1100m"}}}, "OutOfcpu"),
        (asking(cpu="800m") | {"runtimeClassName": "heavy", "overhead": {"cpu": "250m"}}, "OutOfcpu"),
        ({"initContainers": [container("setup", memory="600Mi"), sidecar("proxy", "500Mi")]}, ADMITTED),
        (asking(memory="425Mi"), "OutOfmemory"),
        (asking(memory="424Mi"), ADMITTED),
    ]),
    Scene("labels, ports and systems", "--node-labels=disk=ssd --register-with-taints=size=large:NoSchedule", [
        ({"nodeSelector": {"disk": "ssd"}}, ADMITTED),
        ({"nodeSelector": {"disk": "hdd"}}, "NodeAffinity"),
        (affinity("In"), ADMITTED),
        (affinity("NotIn"), "NodeAffinity"),
        (listening(), ADMITTED),
        (listening(hostIP="127.0.0.1"), "NodePorts"),
        (listening(protocol="UDP"), ADMITTED),
        (asking(cpu="2") | {"nodeSelector": {"disk": "hdd"}}, "OutOfcpu"),
        ({"os": {"name": "windows"}}, "PodOSNotSupported"),
    ]),
    Scene("a NoExecute taint", "--register-with-taints=repair:NoExecute", [
        ({}, "TaintToleration"),
        (EVERY_TAINT, ADMITTED),
    ]),
    *(Scene(f"under {kind}", f"--eviction-soft={signal}<{level} --eviction-soft-grace-period={signal}=1h", [
        ({}, "Evicted"),
        (asking(cpu="1m"), lenient),
        (EVERY_TAINT, lenient),
        (CRITICAL, ADMITTED),
    ], raises=kind) for kind, signal, level, lenient in [
        ("MemoryPressure", "memory.available", "1Ei", ADMITTED),
        ("DiskPressure", "nodefs.available", "1Ei", "Evicted"),
        ("PIDPressure", "pid.available", "1G", "Evicted"),
    ]),
]


def checks() -> Iterator[tuple[str, Callable[[Bench], None]]]:
    for scene in SCENES:
        yield scene.name, partial(compare, scene)


def compare(scene: Scene, bench: Bench) -> None:
    if not bench.api("/apis/node.k8s.io/v1/runtimeclasses/heavy"):
        heavy = {"metadata": {"name": "heavy"}, "handler": "runc", "overhead": {"podFixed": {"cpu": "250m"}}}
        bench.api("/apis/node.k8s.io/v1/runtimeclasses", "POST", heavy)
    flags = [*scene.flags.split(), NO_THRESHOLDS, QUICK_STATUS, leaving_one_of_each(bench)]
    agents = [bench.kubelet(flags), bench.nodeling([*flags, "--runtime=simulated"])]
    for agent in agents:
        bench.pressed_node(agent, scene.raises or "Ready")
    for spec, meant in scene.pods:
        foretold = foretell(bench, pod_on(bench, agents[0], spec))
        names = [bench.api(PODS, "POST", pod_on(bench, agent, spec))["metadata"]["name"] for agent in agents]
        theirs, ours = (wait_for(f"a verdict on {spec}", partial(verdict, bench, name)) for name in names)
        expect_same(f"the verdict on {spec}", theirs, ours)
        expect_same(f"whether explain finds room for {spec}", theirs[0] == ADMITTED, foretold)
        if theirs[0] != meant:
            raise Mismatch(f"  {spec} was meant to provoke {meant}, and both say {theirs}")


def leaving_one_of_each(bench: Bench) -> str:
    capacity = bench.report(["audit", NO_THRESHOLDS, f"--root-dir={bench.dir}"])["nodes"][0]["capacity"]
    left = {"cpu": 1, "memory": 2**30, "ephemeral-storage": 2**30}
    return "--system-reserved=" + ",".join(f"{name}={by_value(capacity)[name] - rest}" for name, rest in left.items())


def pod_on(bench: Bench, agent: Agent, spec: Object) -> Object:
    whole = {"nodeName": agent.name, "automountServiceAccountToken": False, "containers": [container()], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": bench.unique("pod")}, "spec": whole}


def foretell(bench: Bench, pod: Object) -> bool:
    nodes = bench.report(["explain", "-f", f"{bench.write({'pod.json': json.dumps(pod)})}/pod.json"])["nodes"]
    return any(node["fits"] for node in nodes)


def verdict(bench: Bench, name: str) -> tuple[str, str] | None:
    """No image can be pulled here, so a pod that the kubelet admits gets no further than container statuses."""
    status = bench.api(f"{PODS}/{name}")["status"]
    if status["phase"] == "Failed":
        return status.get("reason", ""), status.get("message", "")
    return (ADMITTED, "") if status.get("containerStatuses") else None
