"""A CSI driver that records its calls and really mounts. It also plays the external attacher and resizer."""

import contextlib
import hashlib
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from .api import ApiError, Object
from .cri import Fields, Message
from .grpc_server import Code, GrpcError, GrpcServer, Method, entries
from .host import NODE, ROOT_DIR
from .objects import NAMESPACE
from .plugin import Registrar
from .run import Run
from .wait import Failure

CAPABILITIES = {"STAGE_UNSTAGE_VOLUME": 1, "GET_VOLUME_STATS": 2, "EXPAND_VOLUME": 3, "VOLUME_CONDITION": 4,
                "SINGLE_NODE_MULTI_WRITER": 5, "VOLUME_MOUNT_GROUP": 6}
ACCESS_MODES = ("UNKNOWN", "SINGLE_NODE_WRITER", "SINGLE_NODE_READER_ONLY", "MULTI_NODE_READER_ONLY", "MULTI_NODE_SINGLE_WRITER",
                "MULTI_NODE_MULTI_WRITER", "SINGLE_NODE_SINGLE_WRITER", "SINGLE_NODE_MULTI_WRITER")
# The fields of each request, in the order of their numbers.
REQUESTS = {
    "NodeGetInfo": "",
    "NodeGetCapabilities": "",
    "NodeStageVolume": "volume_id publish_context staging_target_path volume_capability secrets volume_context",
    "NodeUnstageVolume": "volume_id staging_target_path",
    "NodePublishVolume": "volume_id publish_context staging_target_path target_path volume_capability readonly secrets volume_context",
    "NodeUnpublishVolume": "volume_id target_path",
    "NodeGetVolumeStats": "volume_id volume_path staging_target_path",
    "NodeExpandVolume": "volume_id volume_path capacity_range staging_target_path volume_capability secrets",
}
# How often these are called is each agent's own affair.
QUERIES = ("NodeGetInfo", "NodeGetCapabilities", "NodeGetVolumeStats")
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
MIB = 1 << 20


def argument(request: Fields, number: int, name: str) -> object:
    if name in ("publish_context", "volume_context", "secrets"):
        return request.mapping(number)
    if name == "readonly":
        return bool(request.number(number))
    if name == "capacity_range":
        return {"required_bytes": request.message(number).number(1), "limit_bytes": request.message(number).number(2)}
    if name == "volume_capability":
        capability = request.message(number)
        mounts = [{"fs_type": each.text(1), "mount_flags": each.texts(2), "volume_mount_group": each.text(3)}
                  for each in capability.messages(2)]
        return {"access_mode": ACCESS_MODES[capability.message(3).number(1)], "block": bool(capability.messages(1)),
                "mount": mounts[0] if mounts else None}
    return request.text(number)


def command(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise GrpcError(Code.INTERNAL, done.stderr.strip())
    return done.stdout.strip()


def is_mounted(path: str) -> bool:
    return any(line.split()[4] == path for line in Path("/proc/self/mountinfo").read_text().splitlines())


class CsiDriver:
    """Registered for as long as its `with` block lasts. Its name begins with the scenario's namespace.

    A volume is a directory at `data(handle)`, or in block mode a file there behind a loop device. Keyword arguments beyond
    those named are the spec of its CSIDriver object; with none, there is no such object.
    """

    def __init__(self, run: Run, name: str = "csi", *,
                 capabilities: Sequence[str] = ("STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME"),
                 topology: Mapping[str, str] = {}, max_volumes: int = 0, node_id: str = "the-node", **spec: object) -> None:
        self.name, self.capabilities = f"{run.namespace}.{name}", capabilities
        self.topology, self.max_volumes, self.node_id = topology, max_volumes, node_id
        self.endpoint = ROOT_DIR / "plugins" / self.name / "csi.sock"
        # The attacher attaches and detaches only while this is true.
        self.attaches = True
        self._run, self._spec = run, spec
        self._calls: list[Object] = []
        self._faults: dict[str, Callable[[], object]] = {}
        self._sizes: dict[str, int] = {}
        self._devices: dict[str, int] = {}
        self._changing, self._ended = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        if self._spec:
            self._run.create({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": self.name},
                              "spec": self._spec})
        threading.Thread(target=self._play_attacher, daemon=True).start()
        if not (status := self.start().wait_status())["registered"]:
            raise Failure(f"the CSI driver was refused: {status['error']}")
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self.stop()
        for descriptor in self._devices.values():
            os.close(descriptor)

    def start(self) -> Registrar:
        """Makes its sockets anew, and does not wait."""
        self._server = GrpcServer(self.endpoint, {f"/csi.v1.Node/{name}": self._method(name) for name in REQUESTS})
        self.registrar = Registrar(f"{self.name}-reg.sock", "CSIPlugin", self.name, ["1.0.0"], self.endpoint)
        return self.registrar

    def stop(self, unlink: bool = True) -> None:
        self.registrar.stop(unlink)
        self._server.stop(unlink)

    def calls(self, method: str | None = None, handle: str | None = None) -> list[Object]:
        """Each with its `method` and arguments, oldest first. By default, all but the queries."""
        return [each for each in list(self._calls) if (each["method"] == method if method else each["method"] not in QUERIES)
                and handle in (None, each.get("volume_id"))]

    def forget_calls(self) -> None:
        self._calls.clear()

    def wait_call(self, method: str, handle: str | None = None, count: int = 1) -> Object:
        """The call that comes at this place, counting from 1. It may not have ended."""
        return self._run.wait_for(f"a call of {method}", lambda: self.calls(method, handle)[count - 1:])[0]

    @contextlib.contextmanager
    def failing(self, method: str, code: Code = Code.INTERNAL, message: str = "told to fail") -> Iterator[None]:
        def fail() -> None:
            raise GrpcError(code, message)
        self._faults[method] = fail
        try:
            yield
        finally:
            del self._faults[method]

    @contextlib.contextmanager
    def hanging(self, method: str) -> Iterator[None]:
        """The calls go on when the block ends."""
        released = threading.Event()
        self._faults[method] = released.wait
        try:
            yield
        finally:
            del self._faults[method]
            released.set()

    def data(self, handle: str) -> Path:
        return self._run.dir / self.name / handle.replace("/", "_")

    def unique_name(self, handle: str) -> str:
        """As the Node's status lists it."""
        return f"kubernetes.io/csi/{self.name}^{handle}"

    def in_use(self) -> list[str]:
        """Its own among the Node's `volumesInUse`."""
        return [each for each in self._run.host.node()["status"].get("volumesInUse", []) if each.startswith(self.unique_name(""))]

    def attachment(self, handle: str) -> Object | None:
        name = "csi-" + hashlib.sha256(f"{handle}{self.name}{NODE}".encode()).hexdigest()
        found: Object | None = self._run.host.api(f"{ATTACHMENTS}/{name}")
        return found

    def claim(self, name: str, csi: Mapping[str, object] = {}, mebibytes: int = 1, **spec: object) -> Object:
        """Creates a PersistentVolume whose handle is `name`, with more of `spec`, and a claim. Gives the pod's volume."""
        volume, size = f"{NAMESPACE}-{name}", {"storage": f"{mebibytes}Mi"}
        both = {"accessModes": spec.pop("accessModes", ["ReadWriteOnce"]), "volumeMode": spec.pop("volumeMode", "Filesystem"),
                "storageClassName": self.name}
        self._sizes[name] = mebibytes * MIB
        if not self._run.host.api(f"/apis/storage.k8s.io/v1/storageclasses/{self.name}"):
            self._run.create({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": self.name},
                              "provisioner": self.name, "allowVolumeExpansion": True})
        self._run.create(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume},
             "spec": {**both, "capacity": size, "csi": {"driver": self.name, "volumeHandle": name, **csi},
                      "claimRef": {"namespace": NAMESPACE, "name": name}, **spec}})
        self._run.wait_for("the volume to be available", lambda: self._run.host.api(
            f"/api/v1/persistentvolumes/{self._run.namespace}-{name}")["status"]["phase"] == "Available")
        self._run.create(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
             "spec": {**both, "resources": {"requests": size}, "volumeName": volume}})
        self._run.wait_for("the claim to be bound", lambda: self.stored_claim(name)["status"]["phase"] == "Bound")
        return {"name": name, "persistentVolumeClaim": {"claimName": name}}

    def stored_claim(self, name: str) -> Object:
        claim: Object = self._run.host.api(f"/api/v1/namespaces/{self._run.namespace}/persistentvolumeclaims/{name}")
        return claim

    def resize(self, name: str, mebibytes: int) -> None:
        """Asks for more, and does what the external resizer does before the node's turn."""
        size = {"storage": f"{mebibytes}Mi"}
        claim: Object = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        self._run.patch({**claim, "spec": {"resources": {"requests": size}}})
        self._run.patch({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"{self._run.namespace}-{name}"},
                         "spec": {"capacity": size}})
        self._run.patch({**claim, "status": {"allocatedResources": size, "allocatedResourceStatuses": {"storage": "NodeResizePending"},
                                             "conditions": [{"type": "FileSystemResizePending", "status": "True"}]}}, "status")

    def _play_attacher(self) -> None:
        api = self._run.host.api
        while not self._ended.wait(0.2):
            for each in api(ATTACHMENTS)["items"] if self.attaches else []:
                path, metadata = f"{ATTACHMENTS}/{each['metadata']['name']}", each["metadata"]
                if each["spec"]["attacher"] != self.name:
                    continue
                # The controller may have deleted it meanwhile.
                with contextlib.suppress(ApiError):
                    if "deletionTimestamp" in metadata:
                        api(path, "PATCH", {"metadata": {"finalizers": None}})
                    elif not each["status"]["attached"]:
                        api(path, "PATCH", {"metadata": {"finalizers": ["conformance.test/attacher"]}})
                        api(f"{path}/status", "PATCH", {"status": {"attached": True, "attachmentMetadata": {"device": "/dev/test"}}})

    def _method(self, method: str) -> Method:
        def serve(request: Fields) -> Message:
            call: Object = {name: argument(request, number, name) for number, name in enumerate(REQUESTS[method].split(), 1)}
            self._calls.append({"method": method, **call})
            self._faults.get(method, lambda: None)()
            with self._changing:
                return self._carry_out(method, call)
        return serve

    def _carry_out(self, method: str, call: Object) -> Message:
        handle, staged = call.get("volume_id", ""), call.get("staging_target_path", "")
        is_block = call.get("volume_capability", {}).get("block")
        match method:
            case "NodeGetInfo":
                return {1: self.node_id, 2: self.max_volumes, 3: {1: entries(self.topology)}}
            case "NodeGetCapabilities":
                return {1: [{1: {1: CAPABILITIES[each]}} for each in self.capabilities]}
            case "NodeStageVolume" if not is_block:
                self._mount(self._directory(handle), staged)
            case "NodeUnstageVolume" if is_mounted(staged):
                command("umount", staged)
            case "NodePublishVolume":
                self._publish(call)
            case "NodeUnpublishVolume":
                target = Path(call["target_path"])
                if is_mounted(str(target)):
                    command("umount", target)
                with contextlib.suppress(FileNotFoundError):
                    (os.rmdir if target.is_dir() else os.unlink)(target)
            case "NodeGetVolumeStats":
                size = self._sizes.get(handle, MIB)
                return {1: [{1: size - 4096, 2: size, 3: 4096, 4: 1}, {1: 90, 2: 100, 3: 10, 4: 2}]}
            case "NodeExpandVolume":
                self._sizes[handle] = call["capacity_range"]["required_bytes"]
                if handle in self._devices:
                    os.truncate(self.data(handle), self._sizes[handle])
                    command("losetup", "--set-capacity", self._device(handle))
                return {1: self._sizes[handle]}
        return {}

    def _publish(self, call: Object) -> None:
        """Like a real driver, it makes the target, and counts on the agent for the directory above."""
        handle, staged, target = call["volume_id"], call["staging_target_path"], Path(call["target_path"])
        if call["volume_capability"]["block"]:
            if not target.exists():
                target.touch()
            self._mount(self._device(handle), str(target))
            return
        if staged and not is_mounted(staged):
            raise GrpcError(Code.FAILED_PRECONDITION, f"{handle} is not staged")
        target.mkdir(exist_ok=True)
        self._mount(staged or self._directory(handle), str(target), call["readonly"])

    def _mount(self, source: object, target: str, read_only: bool = False) -> None:
        if not is_mounted(target):
            command("mount", "--bind", "-o", "ro" if read_only else "rw", source, target)

    def _directory(self, handle: str) -> Path:
        self.data(handle).mkdir(parents=True, exist_ok=True)
        return self.data(handle)

    def _device(self, handle: str) -> str:
        if handle not in self._devices:
            self.data(handle).parent.mkdir(parents=True, exist_ok=True)
            self.data(handle).write_bytes(bytes(self._sizes.get(handle, MIB)))
            device = command("losetup", "--find", "--show", self.data(handle))
            # Loop devices are the whole machine's. One that is detached while open goes when it is closed, even by a kill.
            self._devices[handle] = os.open(device, os.O_RDONLY)
            command("losetup", "--detach", device)
        return os.readlink(f"/proc/self/fd/{self._devices[handle]}")
