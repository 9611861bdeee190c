"""A bare CRI client. curl speaks HTTP/2 for it, and messages are written by field number."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Union

from .api import Object
from .wait import PATIENCE_SECONDS, Failure

SOCKET = "/run/containerd/containerd.sock"
POD_UID = "io.kubernetes.pod.uid"

Value = Union[int, str, "Message"]
Message = Mapping[int, Value | list[Value]]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def encode(message: Message) -> bytes:
    encoded = b""
    for number, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += varint(number << 3) + varint(value)
            else:
                data = value.encode() if isinstance(value, str) else encode(value)
                encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


class Fields:
    """A decoded message. The CRI has only two wire types: numbers, and bytes with a length."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0
        self._values: dict[int, list[Any]] = defaultdict(list)
        while self._at < len(data):
            key, value = self._varint(), self._varint()
            if key & 7 == 2:
                self._values[key >> 3].append(data[self._at:self._at + value])
                self._at += value
            else:
                self._values[key >> 3].append(value)

    def _varint(self) -> int:
        byte = self._data[self._at]
        self._at += 1
        return byte if byte < 0x80 else byte & 0x7F | self._varint() << 7

    def number(self, field: int) -> int:
        return int(sum(self._values[field]))

    def text(self, field: int) -> str:
        return b"".join(self._values[field]).decode(errors="replace")

    def texts(self, field: int) -> list[str]:
        return [data.decode(errors="replace") for data in self._values[field]]

    def message(self, field: int) -> "Fields":
        return Fields(b"".join(self._values[field]))

    def messages(self, field: int) -> list["Fields"]:
        return [Fields(data) for data in self._values[field]]

    def mapping(self, field: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self.messages(field)}


@dataclass(frozen=True)
class Listed:
    """A sandbox or a container."""

    id: str
    name: str
    attempt: int
    running: bool
    created: int


class CriError(Failure):
    pass


def call(socket: str, method: str, request: Message, authority: str = "localhost") -> Fields:
    """`method` is a path, such as `/runtime.v1.RuntimeService/Version`."""
    body = encode(request)
    curl = subprocess.run(
        ["curl", "--disable", "--silent", "--show-error", "--http2-prior-knowledge", "--unix-socket", socket,
         "--noproxy", "*", "--max-time", str(PATIENCE_SECONDS), "--header", "content-type: application/grpc",
         "--header", "te: trailers", "--header", f"host: {authority}", "--dump-header", "/dev/stderr", "--data-binary", "@-",
         f"http://localhost{method}"],
        input=b"\0" + len(body).to_bytes(4, "big") + body, capture_output=True, check=False)
    if not curl.stdout:
        raise CriError(f"{method.rpartition('/')[2]}: {' '.join(curl.stderr.decode().split())}")
    return Fields(curl.stdout[5:])


class Cri:
    def call(self, method: str, request: Message, service: str = "RuntimeService") -> Fields:
        return call(SOCKET, f"/runtime.v1.{service}/{method}", request)

    def pull(self, image: str) -> None:
        self.call("PullImage", {1: {1: image}}, "ImageService")

    def sandboxes(self, pod_uid: str | None = None) -> list[Listed]:
        """Oldest first."""
        found = self.call("ListPodSandbox", {1: {3: {1: POD_UID, 2: pod_uid}}} if pod_uid else {}).messages(1)
        return sorted((Listed(each.text(1), each.message(2).text(1), each.message(2).number(4), each.number(3) == 0,
                              each.number(4)) for each in found), key=lambda each: each.created)

    def containers(self, pod_uid: str | None = None) -> list[Listed]:
        """Oldest first."""
        found = self.call("ListContainers", {1: {4: {1: POD_UID, 2: pod_uid}}} if pod_uid else {}).messages(1)
        return sorted((Listed(each.text(1), each.message(3).text(1), each.message(3).number(2), each.number(6) == 1,
                              each.number(7)) for each in found), key=lambda each: each.created)

    def sandbox_info(self, sandbox: str) -> Object:
        """containerd's own record, with `pid`, `config` and `runtimeSpec`."""
        return self._info("PodSandboxStatus", sandbox)

    def container_info(self, container: str) -> Object:
        return self._info("ContainerStatus", container)

    def exec(self, container: str, command: list[str]) -> tuple[int, str, str]:
        """The exit code, standard output and standard error."""
        response = self.call("ExecSync", {1: container, 2: [*command]})
        return response.number(3), response.text(1), response.text(2)

    def _info(self, method: str, identifier: str) -> Object:
        info: Object = json.loads(self.call(method, {1: identifier, 2: 1}).mapping(2)["info"])
        return info
