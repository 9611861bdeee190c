"""Pods from files, and their mirror pods."""

import json
from collections.abc import Callable

from harness import (
    ADDRESS,
    BUSYBOX,
    HOST_DIR,
    NAMESPACE,
    NODE,
    THROUGH_RELAY,
    Has,
    Object,
    Run,
    container,
    container_status,
    pod_condition,
    ready,
    scenario,
)
from harness.host import HOME, agent_command

MANIFESTS = HOME / "manifests"
CONFIG = {"staticPodPath": str(MANIFESTS), "fileCheckFrequency": "1s"}
# So that only the kernel's notifications can tell of an edit.
WITHOUT_POLLING = CONFIG | {"fileCheckFrequency": "1h"}
HASH = "kubernetes.io/config.hash"
PORT = 18431


class StaticPod:
    """Each version notes in a file of the host when it starts, and when it has taken a second to stop."""

    def __init__(self, run: Run, name: str) -> None:
        self.run, self.name, self.file = run, name, MANIFESTS / f"{name}.yaml"
        MANIFESTS.mkdir(exist_ok=True)
        run.host.provide(BUSYBOX)

    def write(self, version: str, first: str = "", spec: Object | None = None, **fields: object) -> None:
        note = f">>/host/{self.name}"
        script = f"{first}trap 'sleep 1; echo stop {version} {note}; exit' TERM; echo start {version} {note}; sleep inf & wait"
        main = container(script, volumeMounts=[{"name": "host", "mountPath": "/host"}]) | fields
        manifest = {"apiVersion": "v1", "kind": "Pod",
                    "metadata": {"name": self.name, "namespace": NAMESPACE, "labels": {"tier": "control-plane"}},
                    "spec": {"containers": [main], "volumes": [{"name": "host", "hostPath": {"path": HOST_DIR}}], **(spec or {})}}
        draft = MANIFESTS / ".draft"
        draft.write_text(json.dumps(manifest).replace(NAMESPACE, self.run.namespace))
        draft.rename(self.file)

    def notes(self) -> list[str]:
        notes = self.run.dir / self.name
        return notes.read_text().splitlines() if notes.exists() else []

    def wait_note(self, note: str, times: int = 1) -> None:
        self.run.wait_for(f"{self.name} to note {note!r}", lambda: self.notes().count(note) >= times)

    def mirror(self) -> Object:
        return self.run.host.api(f"/api/v1/namespaces/{self.run.namespace}/pods/{self.name}-{NODE}") or {}

    def wait_mirror(self, until: Callable[[Object], object] = lambda _: True) -> Object:
        """One that is ready."""
        def found() -> Object | None:
            mirror = self.mirror()
            return mirror if mirror and ready(mirror) and until(mirror) else None
        return self.run.wait_for(f"the mirror of {self.name}", found)

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)
        self.run.wait_for(f"the mirror of {self.name} to go", lambda: not self.mirror())


def uid_of(mirror: Object) -> str:
    return str(mirror["metadata"]["annotations"][HASH])


@scenario("a control plane's pod runs, and its mirror follows deletions and edits", config=CONFIG, expect={
    "status": {"phase": "Running", "qosClass": "Burstable"}, "events": Has("Normal Started spec.containers{main}: Started container main"),
    "annotations": {HASH: "<uid>", "kubernetes.io/config.mirror": "<uid>", "kubernetes.io/config.source": "file"},
    "owners": [{"kind": "Node", "name": NODE, "controller": True}], "spec": {"tolerations": Has({"operator": "Exists", "effect": "NoExecute"})},
    "same container": True, "notes": ["start 1", "stop 1", "start 2", "stop 2"], "refused": {"mirror": {}, "notes": []}})
def life_cycle(run: Run) -> object:
    server, refused = StaticPod(run, "server"), StaticPod(run, "refused")
    refused.write("1", envFrom=[{"secretRef": {"name": "none", "optional": True}}])

    def write(version: str) -> None:
        probe = {"httpGet": {"host": "127.0.0.1", "port": "probe-port", "path": "/hostname"}, "periodSeconds": 1, "timeoutSeconds": 15}
        server.write(version, f"httpd -p 127.0.0.1:{PORT} -h /etc; ",
                     {"hostNetwork": True, "priority": 2000001000, "priorityClassName": "system-node-critical",
                      "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}},
                     ports=[{"containerPort": PORT, "name": "probe-port"}], resources={"limits": {"memory": "64Mi"}},
                     readinessProbe=probe | {"initialDelaySeconds": 1}, livenessProbe=probe | {"initialDelaySeconds": 10})
    write("1")
    first = server.wait_mirror()
    observed = run.observe_static(first)
    # A probe may come before the server listens.
    observed["events"] = [event for event in observed["events"] if "Unhealthy" not in event]
    run.delete(first["metadata"]["name"])
    second = server.wait_mirror(lambda mirror: mirror["metadata"]["uid"] != first["metadata"]["uid"])
    write("2")
    server.wait_mirror(lambda mirror: uid_of(mirror) != uid_of(first))
    server.remove()
    server.wait_note("stop 2")
    unseen = {"mirror": refused.mirror(), "notes": refused.notes()}
    refused.remove()
    return {**observed, "spec": first["spec"], "owners": first["metadata"]["ownerReferences"], "notes": server.notes(), "refused": unseen,
            "same container": container_status(first)["containerID"] == container_status(second)["containerID"]}


@scenario("pods are adopted from a kubelet, and follow their files with no API server", only="nodeling", alone=True,
          config=WITHOUT_POLLING, flags=[THROUGH_RELAY, "--take-over"], expect={
              "kept": ["start 1"], "edited": ["start 1", "stop 1", "start 2", "start 2", "stop 2", "start 3"], "gone": ["start 1", "stop 1"],
              "same mirror": True, "readiness since": ["True"], "log": Has("kept.yaml:1")})
def without_api_server(run: Run) -> object:
    host, kept, edited, gone = run.host, *(StaticPod(run, name) for name in ("kept", "edited", "gone"))
    config = f"--config={HOME}/config.json"
    host.kill_agent()
    # The probe passes only once, so readiness can come from nothing but the mirror.
    once = {"exec": {"command": ["mkdir", "/host/probed"]}, "periodSeconds": 1, "failureThreshold": 10_000, "timeoutSeconds": 30}
    kept.write("1", readinessProbe=once)
    edited.write("1")
    gone.write("1")
    host.agent = host.spawn("agent", [*agent_command("kubelet"), THROUGH_RELAY, config, f"--node-ip={ADDRESS}"])
    before, outdated, _ = (each.wait_mirror() for each in (kept, edited, gone))
    host.kill_agent()

    with host.relay.cut():
        edited.write("2")
        gone.file.unlink()
        host.start_agent()
        edited.wait_note("start 2")
        gone.wait_note("stop 1")
        second = next(each for each in host.cri.containers() if each.running and "start 2" in json.dumps(host.cri.container_info(each.id)))
        host.cri.call("StopContainer", {1: second.id})
        edited.wait_note("start 2", 2)
        host.kill_agent()

    # With no kubeconfig at all, and a broken file.
    kept.file.write_text("spec: {containers: [")
    host.agent = host.spawn("agent", [*agent_command("nodeling"), config])
    run.wait_for("the complaint", lambda: "stays as it was" in host.log())
    edited.write("3")
    edited.wait_note("start 3")
    host.kill_agent()

    host.start_agent()
    edited.wait_mirror(lambda mirror: uid_of(mirror) != uid_of(outdated))
    gone.remove()
    host.flush_events()
    since = [pod_condition(each, "Ready").get("status", "") for each in host.pods.versions(before["metadata"]["uid"])]
    observed = {"kept": kept.notes(), "edited": edited.notes(), "gone": gone.notes(),
                "same mirror": kept.mirror()["metadata"]["uid"] == before["metadata"]["uid"],
                "readiness since": sorted(set(since[since.index("True"):])),
                "log": next(line for line in host.log().splitlines() if "stays as it was" in line)}
    kept.remove()
    edited.remove()
    return observed
