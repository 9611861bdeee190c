"""Running either agent with one set of flags, and what must not change when one takes the other's place."""

import json
import socket
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from .api import Object
from .conditions import ready
from .host import ADDRESS, KUBELET_CONFIG, NODE, POD_LOGS, ROOT_DIR, agent_command
from .isolation import CGROUPS
from .kubelet_api import PORT, tls
from .node_certificate import NodeCertificate
from .run import Run
from .wait import PATIENCE_SECONDS

LIMITS = ("cpu.shares", "cpu.cfs_quota_us", "memory.limit_in_bytes", "cpu.weight", "cpu.max", "memory.max")


class Agents:
    def __init__(self, run: Run, config: Mapping[str, object]) -> None:
        self.run, self.certificate = run, NodeCertificate(run)
        run.write({"config.json": json.dumps({**KUBELET_CONFIG, "rotateCertificates": True, **config})})
        self._flags = [f"--kubeconfig={self.certificate.kubeconfig}", f"--config={run.dir}/config.json", f"--node-ip={ADDRESS}",
                       f"--cert-dir={self.certificate.directory}"]

    def stop(self) -> None:
        self.run.host.agent.terminate()
        self.run.host.agent.wait()

    def start(self, agent: str, *flags: str) -> None:
        """Returns once the Node is that agent's, and Ready."""
        host = self.run.host
        host.agent = host.spawn("agent", [*agent_command(agent), *self._flags, *flags])

        def has_node() -> bool:
            version = host.node()["status"]["nodeInfo"]["kubeletVersion"]
            return host.is_ready() and ("nodeling" in version) == (agent == "nodeling")
        self.run.wait_for(f"the Node to be {agent}'s", has_node)

    def try_nodeling(self, *flags: str) -> Object:
        """For a start that is to end by itself."""
        done = subprocess.run([*agent_command("nodeling"), *self._flags, *flags], capture_output=True, text=True,
                              timeout=PATIENCE_SECONDS, check=False)
        return {"exit": done.returncode, "says": done.stdout + done.stderr}

    def node(self) -> Object:
        with socket.create_connection((ADDRESS, PORT)) as plain, tls().wrap_socket(plain) as connection:
            serving = connection.getpeercert(binary_form=True) or b""
        node = self.run.host.node()
        return {"uid": node["metadata"]["uid"], "spec": node["spec"].get("podCIDR"), "labels": node["metadata"]["labels"],
                "allocatable": node["status"]["allocatable"], "addresses": node["status"]["addresses"], "serving": serving.hex()}


def pods_of(run: Run) -> dict[str, Object]:
    items = run.host.api(f"/api/v1/namespaces/{run.namespace}/pods?fieldSelector=spec.nodeName={NODE}")["items"]
    return {each["metadata"]["name"]: each for each in items}


def mounts_of(uid: str) -> list[str]:
    """With each mount's ID, which a new mount in its place would most likely not have."""
    lines = (line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines())
    return sorted(f"{fields[0]} {fields[4]} {fields[5]}" for fields in lines if uid in fields[4])


def cgroups_of(uid: str) -> list[Path]:
    return [path for steps in ("", "*/") for classes in ("", "*/") for path in CGROUPS.glob(f"{steps}kubepods/{classes}pod{uid}")]


def fingerprint(run: Run, pod: Object) -> Object:
    uid = pod["metadata"].get("annotations", {}).get("kubernetes.io/config.hash", pod["metadata"]["uid"])
    status, cri = pod["status"], run.host.cri
    containers = {each["name"]: {key: each.get(key) for key in ("containerID", "restartCount", "state", "lastState", "resources")}
                  for each in status.get("initContainerStatuses", []) + status["containerStatuses"]}
    seen = {"uid": pod["metadata"]["uid"], "phase": status["phase"], "containers": containers, "mounts": mounts_of(uid),
            "running": sorted(each.id for each in cri.sandboxes(uid) + cri.containers(uid) if each.running)}
    if status["phase"] != "Running":
        return seen
    limits = {str(file): file.read_text() for cgroup in cgroups_of(uid) for name in LIMITS for file in cgroup.rglob(name)}
    return seen | {"ip": status["podIP"], "limits": limits}


def changes(before: object, after: object, path: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from changes(before.get(key), after.get(key), f"{path} {key}")
    elif before != after:
        yield f"{path}: {before} became {after}"


def remains(run: Run, uid: str) -> list[str]:
    """What is left of a pod on the host."""
    files = [*ROOT_DIR.glob(f"pods/{uid}"), *POD_LOGS.glob(f"*_{uid}"), *cgroups_of(uid)]
    held = [each.id for each in run.host.cri.containers(uid) + run.host.cri.sandboxes(uid) if each.running]
    return [*map(str, files), *mounts_of(uid), *held]


class Readiness:
    """Finds the pods that were unready at any moment since it was made."""

    def __init__(self, run: Run, names: list[str]) -> None:
        self._watch, pods = run.host.pods, pods_of(run)
        self._since = {name: pods[name]["metadata"] for name in names if ready(pods[name])}

    def lapses(self) -> list[str]:
        return [name for name, since in self._since.items() for version in self._watch.versions(since["uid"])
                if int(version["metadata"]["resourceVersion"]) > int(since["resourceVersion"]) and not ready(version)]
