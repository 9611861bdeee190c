"""CSI volumes: the calls that a driver gets, the files on the host, and what pods and claims are told."""

import base64
import contextlib
import hashlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import (
    NAMESPACE,
    NODE,
    ROOT_DIR,
    SLEEP,
    Has,
    Object,
    Run,
    container,
    pod,
    ready,
    scenario,
    secret,
)
from harness.csi_driver import CsiDriver, command
from harness.grpc_server import Code
from harness.kubelet_api import call

PLUGIN = ROOT_DIR / "plugins/kubernetes.io/csi"
TOKENS = "csi.storage.k8s.io/serviceAccount.tokens"
USER = {"runAsUser": 1000, "fsGroup": 2000}
STAGE, PUBLISH, EXPAND = "NodeStageVolume", "NodePublishVolume", "NodeExpandVolume"
UNPUBLISH, UNSTAGE = "NodeUnpublishVolume", "NodeUnstageVolume"
BOTH_MODES = ["Persistent", "Ephemeral"]


def user(name: str, *volumes: Object, devices: tuple[Object, ...] = (), **spec: object) -> Object:
    """A pod with each volume at /NAME, and each device at /dev/NAME."""
    main = container(SLEEP, volumeMounts=[{"name": each["name"], "mountPath": f"/{each['name']}"} for each in volumes],
                     volumeDevices=[{"name": each["name"], "devicePath": f"/dev/{each['name']}"} for each in devices])
    return pod(main, name=name, metadata={}, volumes=[*volumes, *devices], **spec)


def with_secrets(run: Run, *steps: str) -> Object:
    """The fields of `spec.csi` that name a Secret for each of these steps."""
    run.create(*(secret(step.lower(), {"password": step}) for step in steps))
    return {f"node{step}SecretRef": {"namespace": NAMESPACE, "name": step.lower()} for step in steps}


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def legible(value: object, driver: CsiDriver, handle: str, **uids: str) -> object:
    """Puts names in place of the UIDs and hashes that are right, since any that are left compare as equal."""
    text = json.dumps(value).replace(sha256(f"{handle}{driver.name}{NODE}"), "ATTACHMENT").replace(sha256(handle), "HANDLE")
    for name, uid in uids.items():
        text = text.replace(sha256(f"{uid}inline"), "INLINE").replace(uid, name.upper())
    return json.loads(text)


def calls(driver: CsiDriver, handle: str) -> list[Object]:
    """Without retries, whose number depends on timing. A token is replaced by what it is for."""
    found: list[Object] = []
    for each in json.loads(json.dumps(driver.calls(handle=handle))):
        context = each.get("volume_context", {})
        if TOKENS in context:
            context[TOKENS] = {audience: {**status, "token": claims(status["token"])}
                               for audience, status in json.loads(context[TOKENS]).items()}
        if each not in found[-1:]:
            found.append(each)
    return found


def claims(token: str) -> Object:
    whole = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return {"audiences": whole["aud"], "pod": whole["kubernetes.io"]["pod"]["name"], "seconds": whole["exp"] - whole["iat"]}


def methods(*names: str) -> list[Object]:
    return [{"method": name} for name in names]


def files(run: Run, *names: str) -> Object:
    """Each of the scenario's files among those of the plugins and of these pods. It does not look into mounts."""
    found: Object = {}

    def visit(path: Path) -> None:
        if path.is_symlink():
            found[str(path)] = "link to a block device" if path.is_block_device() else "link"
        elif str(path) in mounts:
            found[str(path)] = "mount"
        elif path.is_dir():
            found[str(path)] = f"{path.stat().st_mode:o}"
            for child in path.iterdir():
                visit(child)
        else:
            found[str(path)] = path.read_text()
    mounts = [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    own = f"{run.namespace}-*"
    tops = [*PLUGIN.glob(f"{run.namespace}.*/*"), *ROOT_DIR.glob(f"plugins/kubernetes.io~local-volume/volumeDevices/{own}"),
            *(path for under in ("", "staging/", "publish/") for path in PLUGIN.glob(f"volumeDevices/{under}{own}"))]
    for name in names:
        tops += [*run.pod_dir(name).glob("volumes/kubernetes.io~csi/*"), *run.pod_dir(name).glob("volumeDevices/*/*")]
    for top in tops:
        visit(top)
    return found


def remove(run: Run, *names: str) -> None:
    for name in names:
        run.delete(name)
    for name in names:
        run.wait_gone(name)


def wait_undone(run: Run, driver: CsiDriver) -> None:
    run.wait_for("the plugin's files to go", lambda: not any(PLUGIN.glob(f"{driver.name}/*")))
    run.wait_for("the Node to let go of the volumes", lambda: not driver.in_use())


def wait_expanded(run: Run, driver: CsiDriver, name: str) -> Object:
    run.wait_for("the claim to grow", lambda: driver.stored_claim(name)["status"]["capacity"]["storage"] == "2Mi")
    run.host.flush_events()
    selector = f"involvedObject.kind=PersistentVolumeClaim,involvedObject.name={name},source=kubelet"
    events = run.host.api(f"/api/v1/namespaces/{run.namespace}/events?fieldSelector={selector}")["items"]
    return {"status": driver.stored_claim(name)["status"], "events": sorted({f"{each['reason']}: {each['message']}" for each in events})}


def statistics(run: Run, name: str) -> object:
    pods = call("/stats/summary").json()["pods"]
    return [each["volume"] for each in pods if each["podRef"]["uid"] == run.uid(name) and "volume" in each]


@scenario("a volume is attached and staged once for two pods, grows, and is let go after the last", expect={
    "calls": [{"method": STAGE, "secrets": {"password": "Stage"}, "publish_context": {"device": "/dev/test"},
               "staging_target_path": f"{PLUGIN}/{NAMESPACE}.csi/HANDLE/globalmount"},
              {"method": PUBLISH, "secrets": {"password": "Publish"}, "volume_context": {"csi.storage.k8s.io/pod.uid": "WRITER"}},
              {"method": EXPAND, "secrets": {"password": "Expand"}, "capacity_range": {"required_bytes": 2 << 20}},
              {"method": PUBLISH, "readonly": True}, *methods(UNPUBLISH, UNPUBLISH, UNSTAGE)],
    "in use while attaching": [[f"kubernetes.io/csi/{NAMESPACE}.csi^data"], []],
    "read": Has("2775 2000", "text", "Read-only file system"), "kept": "text\n",
    "claim": {"status": {"conditions": None, "allocatedResourceStatuses": None}, "events": Has("FileSystemResizeSuccessful")}})
def shared(run: Run) -> object:
    with CsiDriver(run, podInfoOnMount=True) as driver:
        source = with_secrets(run, "Stage", "Publish", "Expand") | {"fsType": "ext4", "volumeAttributes": {"tier": "fast"}}
        data = driver.claim("data", source, mountOptions=["noatime"])
        writer = user("writer", data, securityContext=USER)
        writer["spec"]["containers"][0]["volumeMounts"].append({"name": "data", "mountPath": "/part", "subPath": "part"})
        driver.attaches = False
        run.create(writer)
        observed: Object = {"in use while attaching": [run.wait_for("the volume to be in use", driver.in_use), driver.calls()]}
        driver.attaches = True
        run.wait(ready, "writer")
        run.exec("echo text >/part/file", name="writer")
        driver.resize("data", 2)
        run.resync("writer")
        observed["claim"] = wait_expanded(run, driver, "data")
        run.create(user("reader", data | {"persistentVolumeClaim": {"claimName": "data", "readOnly": True}}))
        run.wait(ready, "reader")
        observed |= {"read": run.exec("stat -c '%a %g' /data; cat /data/part/file; touch /data/new", name="reader"),
                     "writer": run.observe("writer"), "reader": run.observe("reader"), "files": files(run, "writer", "reader")}
        remove(run, "writer")
        remove(run, "reader")
        wait_undone(run, driver)
        observed |= {"calls": calls(driver, "data"), "kept": (driver.data("data") / "part/file").read_text()}
        return legible(observed, driver, "data", writer=run.uid("writer"), reader=run.uid("reader"))


@scenario("an inline volume gets tokens and the fsGroup from its driver, and is published again", expect={
    "calls": [{"method": PUBLISH, "volume_id": "csi-INLINE", "staging_target_path": "", "secrets": {"password": "p"},
               "volume_capability": {"access_mode": "SINGLE_NODE_MULTI_WRITER", "mount": {"volume_mount_group": "2000"}},
               "volume_context": {"csi.storage.k8s.io/ephemeral": "true",
                                  TOKENS: {"vault": {"token": {"audiences": ["vault"], "pod": "pod", "seconds": 600}}}}},
              {"method": PUBLISH, "secrets": {"password": "new"}}, {"method": UNPUBLISH}],
    "group": "0"})
def inline(run: Run) -> object:
    with CsiDriver(run, capabilities=["STAGE_UNSTAGE_VOLUME", "VOLUME_MOUNT_GROUP", "SINGLE_NODE_MULTI_WRITER"], fsGroupPolicy="File",
                   podInfoOnMount=True, volumeLifecycleModes=["Ephemeral"], requiresRepublish=True,
                   tokenRequests=[{"audience": "vault", "expirationSeconds": 600}, {"audience": ""}]) as driver:
        volume = {"name": "inline", "csi": {"driver": driver.name, "volumeAttributes": {"a": "b"}, "nodePublishSecretRef": {"name": "s"}}}
        run.create(secret("s", {"password": "p"}), user("pod", volume, securityContext=USER))
        handle = "csi-" + sha256(f"{run.uid()}inline")
        run.wait(ready)
        observed = {"pod": run.observe(), "group": run.exec("stat -c %g /inline"), "files": files(run, "pod")}
        run.patch(secret("s", {"password": "new"}))
        run.resync()
        run.wait_for("the new password", lambda: driver.calls(PUBLISH)[-1]["secrets"] == {"password": "new"})
        remove(run, "pod")
        return legible(observed | {"calls": calls(driver, handle)}, driver, handle, pod=run.uid())


def loop_devices(uid: str) -> dict[str, str]:
    """Those that hold a pod's devices open, by the file that each holds."""
    found = {}
    for file in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            found[file.read_text().strip()] = f"/dev/{file.parts[3]}"
    return {file: device for file, device in found.items() if file.endswith(uid)}


@contextlib.contextmanager
def disk(run: Run) -> Iterator[str]:
    """A block device. Loop devices are the whole machine's, so those that an agent leaves are detached too."""
    run.write({"disk": "local".ljust(4096)})
    device = command("losetup", "--find", "--show", run.dir / "disk")
    descriptor = os.open(device, os.O_RDONLY)
    # It stays for as long as it is open.
    command("losetup", "--detach", device)
    try:
        yield device
    finally:
        os.close(descriptor)
        with contextlib.suppress(KeyError):
            for left in loop_devices(run.uid()).values():
                subprocess.run(["losetup", "--detach", left], check=False)


@scenario("block volumes are held open by loop devices, and one grows as it is mapped", expect={
    "calls": [{"method": STAGE, "volume_capability": {"block": True}}, *methods(PUBLISH, EXPAND, UNPUBLISH, UNSTAGE)],
    "read": f"{2 << 20}\nlocal", "kept": "written", "held at the end": [], "events": Has("SuccessfulMountVolume"),
    "held": [f"{PLUGIN}/volumeDevices/{NAMESPACE}-raw/dev/POD", f"{ROOT_DIR}/plugins/kubernetes.io~local-volume/volumeDevices/{NAMESPACE}-local/POD"]})
def block(run: Run) -> object:
    with CsiDriver(run, attachRequired=False) as driver, disk(run) as device:
        raw = driver.claim("raw", volumeMode="Block")
        driver.resize("raw", 2)
        both = {"accessModes": ["ReadWriteOnce"], "volumeMode": "Block"}
        on_node = {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]}}
        run.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"{NAMESPACE}-local"},
                    "spec": {**both, "capacity": {"storage": "1Mi"}, "local": {"path": device}, "nodeAffinity": on_node,
                             "claimRef": {"namespace": NAMESPACE, "name": "pod-local"}}})
        template = {"spec": {**both, "resources": {"requests": {"storage": "1Mi"}}}}
        run.create(user("pod", devices=(raw, {"name": "local", "ephemeral": {"volumeClaimTemplate": template}})))
        run.wait(ready)
        observed: Object = {"read": run.exec("wc -c </dev/raw; head -c 5 /dev/local; printf written | dd of=/dev/raw conv=fsync status=none"),
                            "claim": wait_expanded(run, driver, "raw"), "files": files(run, "pod"),
                            "held": sorted(loop_devices(run.uid())),
                            "events": [each for each in run.events() if "error processing PVC" not in each]}
        remove(run, "pod")
        run.wait_for("the plugins' files to go", lambda: not files(run, "pod"))
        observed |= {"calls": calls(driver, "raw"), "kept": driver.data("raw").read_bytes()[:7].decode(),
                     "held at the end": sorted(loop_devices(run.uid()))}
        return legible(observed, driver, "raw", pod=run.uid())


@scenario("a refused call leaves nothing, and one without a final answer is undone", expect={
    "refused": methods(STAGE), "unanswered": methods(STAGE, PUBLISH, UNPUBLISH, UNSTAGE),
    "events": {"refused": Has("MountVolume.MountDevice failed"), "unanswered": Has("MountVolume.SetUp failed")}})
def failing(run: Run) -> object:
    with CsiDriver(run, attachRequired=False) as driver:
        events = {}
        for name, method, code in (("refused", STAGE, Code.INTERNAL), ("unanswered", PUBLISH, Code.DEADLINE_EXCEEDED)):
            with driver.failing(method, code):
                run.create(user(name, driver.claim(name)))
                run.wait_event("told to fail", name)
                events[name] = run.events(name)
                remove(run, name)
                wait_undone(run, driver)
        return {"events": events} | {name: calls(driver, name) for name in events}


@scenario("a pod is told what its volume lacks", expect={
    "absent": Has("not found in the list of registered CSI drivers"), "mode": Has('only supports ["Persistent"]'),
    "secret": Has("fetching NodeStageSecretRef"), "second": Has("already in use by another pod"),
    "first": Has("VolumeResizeFailed"), "claim": {"allocatedResourceStatuses": {"storage": "NodeResizeInfeasible"}}})
def lacking(run: Run) -> object:
    with CsiDriver(run, attachRequired=False) as driver, driver.failing(EXPAND, Code.INVALID_ARGUMENT):
        single = driver.claim("single", accessModes=["ReadWriteOncePod"])
        run.create(user("absent", {"name": "inline", "csi": {"driver": "absent.test"}}),
                   user("mode", {"name": "inline", "csi": {"driver": driver.name}}), user("first", single),
                   user("secret", driver.claim("locked", {"nodeStageSecretRef": {"namespace": NAMESPACE, "name": "none"}})))
        run.wait(ready, "first")
        run.create(user("second", single))
        driver.resize("single", 2)
        run.resync("first")
        told = {"absent": "registered", "mode": "only supports", "secret": '"none" not found', "second": "in use", "first": "ResizeFailed"}
        for name, text in told.items():
            run.wait_event(text, name)
        claim = driver.stored_claim("single")["status"]
        claim["conditions"].sort(key=lambda condition: condition["type"])
        observed = {name: run.events(name) for name in told} | {"claim": claim}
        remove(run, *(name for name in told if name != "first"))
        remove(run, "first")
        wait_undone(run, driver)
        return observed


# The settings make the kubelet report volumes in use, and measure them, sooner.
@scenario("a restarted agent finds its volumes, and undoes those of a pod that was deleted meanwhile", alone=True,
          config={"nodeStatusUpdateFrequency": "1s", "volumeStatsAggPeriod": "1s"}, expect={
    "after": {"kept": methods(STAGE, PUBLISH, UNPUBLISH, UNSTAGE), "gone": methods(UNPUBLISH, UNSTAGE), "inline": methods(UNPUBLISH)},
    "in use": [f"kubernetes.io/csi/{NAMESPACE}.csi^kept"], "restarts": 0, "read": "text",
    "statistics": [[{"name": "kept", "capacityBytes": 1 << 20, "usedBytes": 4096, "inodesFree": 90, "pvcRef": {"name": "kept"}}]]})
def restart(run: Run) -> object:
    with CsiDriver(run, volumeLifecycleModes=BOTH_MODES) as driver:
        run.create(user("stays", driver.claim("kept"), restartPolicy="Always"),
                   user("goes", driver.claim("gone"), {"name": "inline", "csi": {"driver": driver.name}}))
        run.wait(ready, "stays")
        run.wait(ready, "goes")
        run.exec("echo text >/kept/file", name="stays")
        handles = {"kept": "kept", "gone": "gone", "inline": "csi-" + sha256(f"{run.uid('goes')}inline")}
        run.host.kill_agent()
        run.delete("goes", grace=0)
        driver.forget_calls()
        run.host.start_agent()
        driver.wait_call(PUBLISH, "kept")
        run.wait_for("the Node to let go of one volume", lambda: driver.unique_name("gone") not in driver.in_use())
        run.wait_for("the deleted pod's directory to go", lambda: not run.pod_dir("goes").exists())
        observed = {"in use": driver.in_use(), "files": files(run, "stays"), "read": run.exec("cat /kept/file", name="stays"),
                    "statistics": run.wait_for("the volume's statistics", lambda: statistics(run, "stays")),
                    "restarts": run.pod("stays")["status"]["containerStatuses"][0]["restartCount"]}
        remove(run, "stays")
        wait_undone(run, driver)
        return observed | {"after": {name: calls(driver, handle) for name, handle in handles.items()}}
