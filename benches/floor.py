"""The floor: a bare CRI client that starts the same containers, with no volumes, probes or API server."""

import socket
import tempfile
import time
from pathlib import Path

from harness import BUSYBOX, Failure
from harness.cri import SOCKET, Fields, Message, encode
from harness.servers import (
    ACK,
    DATA,
    END_HEADERS,
    END_STREAM,
    HEADERS,
    SETTINGS,
    frame,
    header_block,
)
from workload import SERVE

PING = 6
EXITED = 2
# Each container has a PID namespace of its own, as in a pod.
NAMESPACES: Message = {2: 1}


def call(method: str, request: Message) -> Fields:
    """The harness starts curl for each call, which would cost more than some of the calls do."""
    headers = {":method": "POST", ":scheme": "http", ":authority": "localhost",
               ":path": f"/runtime.v1.RuntimeService/{method}", "content-type": "application/grpc", "te": "trailers"}
    body, stream, answer = encode(request), (1).to_bytes(4, "big"), b""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reader:
        connection.connect(SOCKET)
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, bytes(4))
                           + frame(HEADERS, END_HEADERS, stream, header_block(headers))
                           + frame(DATA, END_STREAM, stream, b"\0" + len(body).to_bytes(4, "big") + body))
        while len(head := reader.read(9)) == 9:
            kind, flags, payload = head[3], head[4], reader.read(int.from_bytes(head[:3], "big"))
            if kind in (SETTINGS, PING) and not flags & ACK:
                connection.sendall(frame(kind, ACK, bytes(4), payload if kind == PING else b""))
            elif kind == DATA:
                answer += payload
            elif kind == HEADERS and flags & END_STREAM:
                break
    if not answer:
        raise Failure(f"the runtime refused {method}")
    return Fields(answer[5:])


class BarePod:
    def __init__(self, name: str) -> None:
        logs = tempfile.mkdtemp(dir=Path("/var/log"))
        sandbox: Message = {1: {1: name, 2: name, 3: "floor"}, 2: name, 3: logs, 8: {1: "/floor", 2: {1: NAMESPACES}}}
        config: Message = {1: {1: "main"}, 2: {1: BUSYBOX}, 3: ["sh", "-c", SERVE.replace("/config", "/etc")],
                           11: "main.log", 15: {2: {3: NAMESPACES}}}
        self.sandbox = call("RunPodSandbox", {1: sandbox}).text(1)
        self.container = call("CreateContainer", {1: self.sandbox, 2: config, 3: sandbox}).text(1)
        call("StartContainer", {1: self.container})

    def wait_for_exit(self) -> None:
        while call("ContainerStatus", {1: self.container}).message(1).number(3) != EXITED:
            time.sleep(0.005)

    def remove(self) -> None:
        call("StopPodSandbox", {1: self.sandbox})
        call("RemovePodSandbox", {1: self.sandbox})
