"""From the kubelet to nodeling and back, with no pod restarted."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from harness import (
    NODE,
    ROOT_DIR,
    SLEEP,
    Failure,
    Has,
    Object,
    Run,
    config_map,
    container,
    container_status,
    finished,
    image,
    pod,
    ready,
    restarted,
    running,
    scenario,
    secret,
)
from harness.csi_driver import CsiDriver
from harness.device_plugin import DevicePlugin
from harness.host import HOME
from harness.swapping import Agents, Readiness, changes, fingerprint, pods_of, remains

from .devices import wait_for_counts
from .resize import resize, settled, size
from .static_pods import CONFIG, StaticPod

OTHER_IMAGE = image("swapped:1")
FLEX = {"flexVolume": {"driver": "example/empty"}}
FLEX_DRIVER = HOME / "volume-plugins/example~empty/empty"
FLEX_SCRIPT = """#!/bin/sh
case $1 in
    init | mount | unmount) echo '{"status": "Success", "capabilities": {"attach": false}}' ;;
    *) echo '{"status": "Not supported"}' ;;
esac
"""
DEVICE = "example.com/card"
KEPT, EDITED = f"kept-{NODE}", f"edited-{NODE}"


def claim(run: Run, name: str, source: Object) -> Object:
    """Creates a bound claim, and returns a pod's volume for it."""
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume, amount = f"{run.namespace}-{name}", {"storage": "1Gi"}
    run.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec | {"capacity": amount} | source},
               {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
                "spec": spec | {"volumeName": volume, "resources": {"requests": amount}}})
    path = f"/api/v1/namespaces/{run.namespace}/persistentvolumeclaims/{name}"
    run.wait_for("the claim to be bound", lambda: run.host.api(path)["status"]["phase"] == "Bound")
    return {"persistentVolumeClaim": {"claimName": name}}


def with_volumes(name: str, volumes: dict[str, Object], *more_mounts: Object, **spec: object) -> Object:
    mounts = [{"name": key, "mountPath": f"/{key}"} for key in volumes]
    return pod(container(SLEEP, volumeMounts=[*mounts, *more_mounts], resources=size("200m", "32Mi")), name=name, metadata={},
               restartPolicy="Always", volumes=[{"name": key, **source} for key, source in volumes.items()], **spec)


def storage(run: Run, name: str, driver: CsiDriver) -> Object:
    """A pod with each kind of volume, and a device."""
    run.write({f"{name}/dir/file": "disk"})
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]}
    local = {"local": {"path": f"{run.dir}/{name}"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    volumes: dict[str, Object] = {
        "memory": {"emptyDir": {"medium": "Memory"}}, "scratch": {"emptyDir": {}}, "config": {"configMap": {"name": "c"}},
        "secret": {"secret": {"secretName": "s"}}, "disk": claim(run, name, local),
        "csi": {"persistentVolumeClaim": driver.claim(f"{name}-csi")["persistentVolumeClaim"]}}
    made = with_volumes(name, volumes, {"name": "config", "mountPath": "/key", "subPath": "key"},
                        {"name": "disk", "mountPath": "/dir", "subPath": "dir"},
                        automountServiceAccountToken=True, securityContext={"fsGroup": 2000})
    resources = made["spec"]["containers"][0]["resources"]
    resources["limits"] = resources["limits"] | {DEVICE: 1}
    return made


def life_cycle(name: str) -> Object:
    """An init container, a sidecar, and a probed container that has crashed once."""
    mounts = [{"name": "v", "mountPath": "/v"}]
    probe = {"httpGet": {"port": 80, "path": "/hostname"}, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 60}
    main = container(f"mkdir /v/crashed && exit 7; httpd -h /etc; {SLEEP}", volumeMounts=mounts,
                     startupProbe=probe, readinessProbe=probe, livenessProbe=probe)
    return pod(main, name=name, restartPolicy="Always", volumes=[{"name": "v", "emptyDir": {}}],
               initContainers=[container("true", "init"), container(SLEEP, "sidecar", restartPolicy="Always")])


class Swap:
    """The pods that are to stay as they are, and what each agent has done to them."""

    def __init__(self, run: Run, driver: CsiDriver) -> None:
        # A kubelet reports its devices and its volumes in use at this pace.
        self.run, self.driver, self.agents = run, driver, Agents(run, CONFIG | {"nodeStatusUpdateFrequency": "1s"})
        self.devices: dict[str, str] = {}
        self.known: dict[str, Object] = {}
        self.turns = 0

    def start_pods(self, by: str) -> None:
        run, names = self.run, [f"{by}-{kind}" for kind in ("storage", "doomed", "life", "done")]
        wait_for_counts(run, DEVICE, 4, 4)
        run.create(*(storage(run, name, self.driver) for name in names[:2]), life_cycle(names[2]),
                   pod(container("echo done"), name=names[3]))
        run.wait(ready, names[0])
        run.exec("echo memory >/memory/file; echo scratch >/scratch/file; echo csi >/csi/file", name=names[0])
        self.resize(names[0], "300m")
        run.wait(ready, names[1])
        self.devices |= {name: run.exec("echo $CARD_IDS", name=name) for name in names[:2]}
        run.wait(lambda each: ready(each) and restarted()(each), names[2])
        run.wait(finished, names[3])
        run.wait_for("the finished pod's sandbox to stop", lambda: not any(each.running for each in run.sandboxes(names[3])))
        self.remember(*names)

    def resize(self, name: str, cpu: str) -> None:
        resize(self.run, name, main=size(cpu, "48Mi"))
        self.run.wait(settled, name)

    def remember(self, *names: str) -> None:
        pods = pods_of(self.run)
        self.known |= {name: fingerprint(self.run, pods[name]) for name in names}

    def changes(self) -> list[str]:
        pods = pods_of(self.run)
        return list(changes(self.known, {name: fingerprint(self.run, pods[name]) for name in self.known}))

    def wait_adopted(self) -> None:
        """Until the agent has written each pod's status, and has brought an edit to the volumes that it found."""
        run, self.turns = self.run, self.turns + 1
        names = [name for name, seen in self.known.items() if seen["phase"] == "Running" and name not in (KEPT, EDITED)]
        run.patch(secret("s", {"key": f"turn {self.turns}"}))
        for name in names:
            run.patch_pod({"spec": {"activeDeadlineSeconds": 10_000 - self.turns}}, name=name)
        for name in names:
            run.wait(lambda each: ready(each) and each["status"].get("observedGeneration") == each["metadata"]["generation"], name)

        def is_edited() -> bool:
            stale = [name for name in names if "storage" in name and run.exec("cat /secret/key", name=name) != f"turn {self.turns}"]
            for name in stale:
                run.resync(name)
            return not stale
        run.wait_for("the Secret's edit", is_edited)

    def look_after(self, by: str) -> Object:
        """Has the agent delete, resize and restart what the other one started."""
        run, doomed, name = self.run, f"{by}-doomed", f"{by}-storage"
        del self.known[doomed]
        run.delete(doomed)
        wait_for_counts(run, DEVICE, 4, 4)
        self.resize(name, "400m")
        run.host.cri.call("StopContainer", {1: container_status(run.pod(name))["containerID"].partition("//")[2]})
        count = container_status(run.wait(lambda each: restarted()(each) and running()(each) and ready(each), name))["restartCount"]
        files = run.exec("cat /memory/file /scratch/file /csi/file /key /dir/file; test -s /var/run/secrets/*/*/token || echo no token", name=name)
        self.remember(name)
        run.wait_for("the deleted pod's volume to be detached", lambda: not self.driver.attachment(f"{doomed}-csi"))
        return {"restarts": count, "files": files, "remains": self.wait_removed(doomed), "disk": (run.dir / doomed / "dir/file").read_text(),
                "same device": run.exec("echo $CARD_IDS", name=name) == self.devices[name], "devices": sorted(self.devices.values()),
                "unstaged": [call["volume_id"] for call in self.driver.calls("NodeUnstageVolume")]}

    def wait_removed(self, *names: str) -> list[str]:
        """What is left of them in the end. The logs wait for a kubelet's garbage collection, which comes once a minute."""
        def left() -> list[str]:
            is_kubelet = "nodeling" not in self.run.host.node()["status"]["nodeInfo"]["kubeletVersion"]
            return [each for name in names for each in remains(self.run, self.run.uid(name)) if not (is_kubelet and "/log/" in each)]
        with contextlib.suppress(Failure):
            self.run.wait_for("the pods to go", lambda: not left())
        return left()


def files_under(*directories: Path) -> dict[str, int]:
    return {str(path): path.lstat().st_mtime_ns for directory in directories for path in directory.rglob("*")}


def refusals(swap: Swap) -> Object:
    """Begins under the kubelet, and leaves it stopped."""
    run, agents = swap.run, swap.agents
    names = ["inline", "claimed"]
    run.create(with_volumes("inline", {"v": FLEX}), with_volumes("claimed", {"v": claim(run, "flex", FLEX)}))
    for name in names:
        run.wait(ready, name)
    seen = {"check": agents.try_nodeling("--check"),
            "settings": agents.try_nodeling("--check", "--cpu-manager-policy=static", "--manifest-url=http://127.0.0.1:1"),
            "other flags": agents.try_nodeling("--check", f"--root-dir={run.dir}/other", "--pod-manifest-path=/nonexistent",
                                               "--cgroups-per-qos=false", "--enforce-node-allocatable=")}
    with run.host.relay.cut():
        seen["away"] = agents.try_nodeling("--check", f"--kubeconfig={HOME}/relayed.kubeconfig", f"--cert-dir={run.dir}/none")
    agents.stop()
    # To nodeling, this looks as if a kubelet before 1.31 had started the container.
    run.patch_pod({"spec": {"containers": [{"name": "main", "image": OTHER_IMAGE}]}}, name="inline")
    files = files_under(ROOT_DIR, agents.certificate.directory)
    seen |= {"no flag": agents.try_nodeling(), "take-over": agents.try_nodeling("--take-over")}
    touched = list(changes(files, files_under(ROOT_DIR, agents.certificate.directory)))
    for name in names:
        run.delete(name, grace=0)
    return seen | {"touched": touched}


@contextlib.contextmanager
def borrowed(run: Run, *static: StaticPod) -> Iterator[None]:
    """Gives the host back to its usual agent."""
    FLEX_DRIVER.parent.mkdir(parents=True, exist_ok=True)
    FLEX_DRIVER.write_text(FLEX_SCRIPT)
    FLEX_DRIVER.chmod(0o755)
    run.host.kill_agent()
    try:
        yield
    finally:
        run.host.kill_agent()
        for each in static:
            each.file.unlink(missing_ok=True)
        # After a failure, pods may be left for which a first take-over would refuse.
        (ROOT_DIR / "cpu_manager_state").unlink(missing_ok=True)
        run.host.configure(["--take-over"])


LOOKED_AFTER = {"restarts": 1, "files": "memory\nscratch\ncsi\nfirstdisk", "remains": [], "disk": "disk", "same device": True,
                "devices": [*"abcd"]}
UNSUPPORTED = ("/inline: nodeling does not support spec.volumes[0].flexVolume; remove that",
               "/claimed: spec.volumes[0], the claim flex: ", "the PersistentVolume's spec.flexVolume")


@scenario("nodeling and the kubelet take each other's place", only="nodeling", alone=True, expect={
    "check": {"exit": 0, "says": Has("Nothing stands in the way of taking over the 5 running pods",
                                     f"{EDITED} would be replaced", "a kubelet that returns restarts")},
    "nodeling": {"changes": [], "unready": [], "node": [], "same certificate": True, "its own work": [], **LOOKED_AFTER,
                 "unstaged": ["kubelet-doomed-csi"]},
    "kubelet": {"changes": [], "node": [], "same certificate": True, "its own work": [], **LOOKED_AFTER,
                "unstaged": ["kubelet-doomed-csi", "nodeling-doomed-csi"]},
    "refusals": {
        "check": {"exit": 1, "says": Has("would refuse", "pass --take-over", *UNSUPPORTED)},
        "settings": {"exit": 2, "says": Has("--cpu-manager-policy: nodeling has no", "it ignores --manifest-url", *UNSUPPORTED)},
        "other flags": {"exit": 1, "says": Has("give --root-dir as", "give staticPodPath as", "give cgroupDriver, cgroupRoot")},
        "away": {"exit": 1, "says": Has("Not checked:", "did not list the node's pods")},
        "no flag": {"exit": 3, "says": Has("a kubelet has run here since")},
        "take-over": {"exit": 3, "says": Has("has changed nothing", "the container main would be restarted", *UNSUPPORTED)},
        "touched": []},
    "nodeling again": {"changes": [], "unready": [], "remains": []},
    "static starts": {"kept": ["start 1"], "edited": ["start 1", "start 2", "start 2"]},
    "in the end": []})
def there_and_back(run: Run) -> object:
    kept, edited = StaticPod(run, "kept"), StaticPod(run, "edited")
    seen: Object = {}
    with CsiDriver(run) as driver, DevicePlugin(DEVICE, "abcd"), borrowed(run, kept, edited):
        swap = Swap(run, driver)
        agents, certificate = swap.agents, swap.agents.certificate
        run.create(config_map("c", {"key": "first"}), secret("s", {"key": "first"}))
        size_of_kept = {"limits": {"cpu": "0.5", "memory": "64Mi"}}
        kept.write("1", resources=size_of_kept)
        edited.write("1")
        agents.start("kubelet")
        swap.start_pods("kubelet")
        kept.wait_mirror()
        first = edited.wait_mirror()
        swap.remember(KEPT)
        issued, node = certificate.wait_rotated(), agents.node()
        agents.stop()

        kept.write("1", resources=size_of_kept)
        edited.write("2")
        readiness = Readiness(run, [KEPT, "kubelet-life"])
        seen["check"] = agents.try_nodeling("--check", "--take-over")
        agents.start("nodeling", "--take-over")
        swap.wait_adopted()
        seen["nodeling"] = {"changes": swap.changes(), "node": list(changes(node, agents.node())),
                            "same certificate": certificate.current.read_bytes() == issued}
        certificate.make_due()
        swap.start_pods("nodeling")
        seen["nodeling"] |= swap.look_after("kubelet")
        second = edited.wait_mirror(lambda mirror: mirror["metadata"]["uid"] != first["metadata"]["uid"])
        issued = certificate.wait_rotated()
        agents.stop()
        seen["nodeling"] |= {"its own work": swap.changes(), "unready": readiness.lapses()}

        agents.start("kubelet")
        swap.wait_adopted()
        seen["kubelet"] = {"changes": swap.changes(), "node": list(changes(node, agents.node()))} | swap.look_after("nodeling")
        edited.wait_mirror(lambda mirror: mirror["metadata"]["uid"] != second["metadata"]["uid"])
        swap.remember(EDITED)
        seen["refusals"] = refusals(swap)
        seen["kubelet"] |= {"its own work": swap.changes(), "same certificate": certificate.current.read_bytes() == issued}

        readiness = Readiness(run, list(swap.known))
        agents.start("nodeling", "--take-over")
        swap.wait_adopted()
        seen["nodeling again"] = {"remains": swap.wait_removed("inline", "claimed", "nodeling-doomed"), "changes": swap.changes(),
                                  "unready": readiness.lapses()}

        # A later start refuses for no pod.
        agents.stop()
        run.patch_pod({"spec": {"containers": [{"name": "main", "image": OTHER_IMAGE}]}}, name="kubelet-storage")
        agents.start("nodeling", "--take-over")
        run.wait(restarted(2), "kubelet-storage")
        seen["static starts"] = {each.name: [note for note in each.notes() if "start" in note] for each in (kept, edited)}
        run.delete_pods()
        kept.remove()
        edited.remove()
        seen["in the end"] = swap.wait_removed(*(name for name in swap.known if name not in (KEPT, EDITED)))
    return seen
