"""A device plugin, a client of the pod-resources socket, and the checksum of the devices' checkpoint."""

import base64
import functools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from .api import Object
from .cri import CriError, Fields, Message, Value, call
from .grpc_server import Code, GrpcError, GrpcServer, Method, entries
from .host import ROOT_DIR
from .plugin import Registrar

DIRECTORY = Path("/var/lib/kubelet/device-plugins")
CHECKPOINT = DIRECTORY / "kubelet_internal_checkpoint"


def ask(socket: Path, method: str, request: Message) -> Fields | str:
    """The answer, or the error. Like Go's clients, it gives the socket's path as the authority."""
    try:
        return call(str(socket), method, request, authority=str(socket).replace("/", "%2F"))
    except CriError as error:
        return unquote(str(error).rpartition("grpc-message: ")[2])


def register(resource: str, endpoint: str, version: str = "v1beta1") -> str:
    """The error, if there is one."""
    answer = ask(DIRECTORY / "kubelet.sock", "/v1beta1.Registration/Register", {1: version, 2: endpoint, 3: resource})
    return answer if isinstance(answer, str) else ""


class DevicePlugin:
    """Offers `example.com/KIND`, and registers again with each agent that starts.

    A container gets the variable KIND_IDS, `/dev/KIND-ID` for each device, and `driver` at `/KIND`. Unless it `is_plain`,
    the plugin prefers the last IDs and wants PreStartContainer.
    """

    def __init__(self, resource: str, ids: Iterable[str], numa: Mapping[str, Sequence[int]] = {}, *, driver: Path | None = None,
                 unhealthy: Iterable[str] = (), is_plain: bool = False, in_registry: bool = False) -> None:
        self._resource, self._kind, self._ids, self._numa = resource, resource.partition("/")[2], list(ids), numa
        self._driver, self._unhealthy, self._in_registry = driver, set(unhealthy), in_registry
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self.calls: list[str] = []
        # Allocate waits for the event, and then fails with `refusal` unless that is empty.
        self.answers, self.refusal = threading.Event(), ""
        self.answers.set()
        methods: dict[str, Method] = {
            "GetDevicePluginOptions": lambda _: {} if is_plain else {1: 1, 2: 1}, "ListAndWatch": self._list_and_watch,
            "GetPreferredAllocation": self._prefer, "Allocate": self._allocate, "PreStartContainer": self._pre_start}
        self._methods = {f"/v1beta1.DevicePlugin/{name}": method for name, method in methods.items()}

    def start(self) -> None:
        self._stopped.clear()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def set_unhealthy(self, ids: Iterable[str]) -> None:
        with self._changed:
            self._unhealthy = set(ids)
            self._changed.notify_all()

    def _serve(self) -> None:
        socket = f"{self._kind}.sock"
        while not self._stopped.is_set():
            with (Registrar(socket, "DevicePlugin", self._resource, ["v1beta1"], methods=self._methods) if self._in_registry
                  else GrpcServer(DIRECTORY / socket, self._methods)) as server:
                is_registered = self._in_registry
                while not self._stopped.wait(0.1) and server.path.exists():
                    is_registered = is_registered or not register(self._resource, socket)

    def _list_and_watch(self, _: Fields) -> Iterator[Message]:
        def device(name: str) -> Value:
            nodes: list[Value] = [{1: node} for node in self._numa.get(name, [])]
            return {1: name, 2: "Unhealthy" if name in listed else "Healthy", 3: [{1: nodes}] if nodes else []}
        listed = self._unhealthy
        while True:
            yield {1: [device(name) for name in self._ids]}
            with self._changed:
                while listed is self._unhealthy:
                    self._changed.wait()
                listed = self._unhealthy

    def _prefer(self, request: Fields) -> Message:
        choice = request.message(1)
        available, needed, size = sorted(choice.texts(1)), sorted(choice.texts(2)), choice.number(3)
        self.calls.append(f"GetPreferredAllocation {','.join(available)} with {','.join(needed)}: {size}")
        return {1: {1: [*(needed + [name for name in reversed(available) if name not in needed])[:size]]}}

    def _allocate(self, request: Fields) -> Message:
        ids, prefix = sorted(request.message(1).texts(1)), self._kind.upper()
        self.calls.append(f"Allocate {','.join(ids)}")
        self.answers.wait()
        if self.refusal:
            raise GrpcError(Code.UNKNOWN, self.refusal)
        return {1: {1: entries({f"{prefix}_IDS": ",".join(ids), f"{prefix}_MODE": "plugin's"}),
                    2: [{1: f"/{self._kind}", 2: str(self._driver), 3: 1}] if self._driver else [],
                    3: [{1: f"/dev/{self._kind}-{name}", 2: "/dev/null", 3: "rw"} for name in ids if self._driver],
                    4: entries({self._resource: ",".join(ids), "io.kubernetes.container.restartCount": "99"})}}

    def _pre_start(self, request: Fields) -> Message:
        self.calls.append(f"PreStartContainer {','.join(sorted(request.texts(1)))}")
        return {}


def pod_resources(namespace: str, name: str) -> Object:
    """What the socket says of one namespace. A device is its resource, its ID and any NUMA node."""
    def lister(method: str, request: Message) -> Fields | str:
        return ask(ROOT_DIR / "pod-resources/kubelet.sock", f"/v1.PodResourcesLister/{method}", request)

    def devices(found: list[Fields]) -> list[str]:
        return sorted(" ".join([each.text(1), *each.texts(2), *(str(node.number(1)) for node in each.message(3).messages(1))])
                      for each in found)

    def pods(answer: Fields | str) -> object:
        return answer if isinstance(answer, str) else {
            pod.text(1): {each.text(1): devices(each.messages(2)) for each in pod.messages(3)}
            for pod in answer.messages(1) if pod.text(2) == namespace}

    allocatable = lister("GetAllocatableResources", {})
    return {"List": pods(lister("List", {})), "Get": pods(lister("Get", {1: name, 2: namespace})),
            "Get of none": pods(lister("Get", {1: "none", 2: namespace})),
            "GetAllocatableResources": allocatable if isinstance(allocatable, str) else devices(allocatable.messages(1))}


def checksum(data: Object) -> int:
    """FNV-1a of Go's debug print. It is tried on the kubelet's own file, so it tells what a kubelet accepts."""
    def printed(value: object) -> str:
        if isinstance(value, dict):
            return "map" + printed([f"{key}:{printed(value[key])}" for key in sorted(value)])
        return f"[{' '.join(map(str, value))}]" if isinstance(value, (list, bytes)) else "<nil>"

    grants = data["PodDeviceEntries"] and [
        "{" + "".join(f"{field}:(string){each[field]} " for field in ("PodUID", "ContainerName", "ResourceName"))
        + f"DeviceIDs:(checkpoint.DevicesPerNUMA){printed({int(node): ids for node, ids in each['DeviceIDs'].items()})} "
        + f"AllocResp:([]uint8){printed(base64.b64decode(each['AllocResp']))}}}" for each in data["PodDeviceEntries"]]
    text = (f"(checkpoint.checkpointData){{PodDeviceEntries:([]checkpoint.PodDevicesEntry){printed(grants)} "
            f"RegisteredDevices:(map[string][]string){printed(data['RegisteredDevices'])}}}")
    return functools.reduce(lambda state, byte: (state ^ byte) * 0x01000193 % 2**32, text.encode(), 0x811C9DC5)
