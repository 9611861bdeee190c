"""A system bus with a stand-in for systemd-logind, which cannot run without systemd. It shuts nothing down."""

import contextlib
import itertools
import os
import select
import socket
import struct
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from .host import HOME, Host
from .wait import wait_for

# In the test host's own /run.
SOCKET = Path("/run/dbus/system_bus_socket")
BUS_CONFIG = f"""<busconfig><listen>unix:path={SOCKET}</listen><auth>EXTERNAL</auth><policy context="default">
<allow own="*"/><allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/></policy></busconfig>"""
CALL, RETURN, SIGNAL = 1, 2, 4
PATH, INTERFACE, MEMBER, REPLY_SERIAL, DESTINATION, SENDER, SIGNATURE, UNIX_FDS = 1, 2, 3, 5, 6, 7, 8, 9
# More than any scenario asks for, so that no agent writes to /etc.
INHIBIT_DELAY_MICROSECONDS = 3600 * 10**6


def padded(data: bytes, multiple: int) -> bytes:
    return data + bytes(-len(data) % multiple)


def string(text: str) -> bytes:
    return struct.pack("<I", len(text)) + text.encode() + b"\0"


def signature(text: str) -> bytes:
    return bytes([len(text)]) + text.encode() + b"\0"


def encode_fields(fields: Mapping[int, str | int]) -> bytes:
    encoded = b""
    for code, value in fields.items():
        kind = "u" if isinstance(value, int) else {PATH: "o", SIGNATURE: "g"}.get(code, "s")
        data = struct.pack("<I", value) if isinstance(value, int) else signature(value) if kind == "g" else string(value)
        encoded = padded(encoded, 8) + bytes([code]) + signature(kind) + data
    return encoded


def decode_text_fields(data: bytes) -> dict[int, str]:
    fields = {}
    while data:
        code, kind, size = data[0], chr(data[2]), int.from_bytes(data[4:8], "little")
        end = {"u": 8, "g": 6 + data[4]}.get(kind, 9 + size)
        if kind in "so":
            fields[code] = data[8:end - 1].decode()
        data = data[end + -end % 8:]
    return fields


class Logind:
    def __init__(self, host: Host) -> None:
        self._is_preparing, self._serials, self._sending = False, itertools.count(1), threading.Lock()
        # Each is the end of a pipe, whose other end is held by whoever has the lock.
        self._locks: list[int] = []
        SOCKET.parent.mkdir(exist_ok=True)
        (HOME / "bus.conf").write_text(BUS_CONFIG)
        self._bus = host.spawn("dbus", ["dbus-daemon", "--nofork", f"--config-file={HOME}/bus.conf"])
        self._socket = socket.socket(socket.AF_UNIX)
        wait_for("the system bus", lambda: self._socket.connect_ex(str(SOCKET)) == 0)
        self._reader = self._socket.makefile("rb")
        self._socket.sendall(b"\0AUTH EXTERNAL 30\r\nNEGOTIATE_UNIX_FD\r\nBEGIN\r\n")
        self._reader.readline(), self._reader.readline()
        bus = {PATH: "/org/freedesktop/DBus", INTERFACE: "org.freedesktop.DBus", DESTINATION: "org.freedesktop.DBus"}
        self._send(CALL, {**bus, MEMBER: "Hello"})
        self._send(CALL, {**bus, MEMBER: "RequestName", SIGNATURE: "su"}, padded(string("org.freedesktop.login1"), 4) + bytes(4))
        threading.Thread(target=self._serve, daemon=True).start()

    def locks_held(self) -> int:
        return sum(not select.select([lock], [], [], 0)[0] for lock in list(self._locks))

    def prepare_for_shutdown(self, is_preparing: bool) -> None:
        self._is_preparing = is_preparing
        self._send(SIGNAL, {PATH: "/org/freedesktop/login1", INTERFACE: "org.freedesktop.login1.Manager",
                            MEMBER: "PrepareForShutdown", SIGNATURE: "b"}, struct.pack("<I", is_preparing))

    def close(self) -> None:
        self._bus.terminate()
        self._bus.wait()
        while self._locks:
            os.close(self._locks.pop())

    def _send(self, kind: int, fields: Mapping[int, str | int], body: bytes = b"", files: Sequence[int] = ()) -> None:
        encoded = encode_fields(fields)
        with self._sending:
            header = struct.pack("<cBBBIII", b"l", kind, 0, 1, len(body), next(self._serials), len(encoded)) + encoded
            socket.send_fds(self._socket, [padded(header, 8) + body], files)

    def _serve(self) -> None:
        with contextlib.suppress(ConnectionError), self._socket, self._reader:
            while start := self._reader.read(16):
                kind, body_size, serial, size = struct.unpack("<xBxxIII", start)
                fields, body = decode_text_fields(self._reader.read(size + -size % 8)), self._reader.read(body_size)
                if kind == CALL:
                    self._answer(fields[MEMBER], body, {REPLY_SERIAL: serial, DESTINATION: fields[SENDER]})

    def _answer(self, method: str, arguments: bytes, reply: Mapping[int, str | int]) -> None:
        if method == "Inhibit" and b"shutdown" in arguments and b"delay" in arguments:
            ours, theirs = os.pipe()
            self._locks.append(ours)
            self._send(RETURN, {**reply, SIGNATURE: "h", UNIX_FDS: 1}, bytes(4), [theirs])
            os.close(theirs)
        elif method == "Get" and b"InhibitDelayMaxUSec" in arguments:
            self._send(RETURN, {**reply, SIGNATURE: "v"}, padded(signature("t"), 8) + struct.pack("<Q", INHIBIT_DELAY_MICROSECONDS))
        elif method == "Get" and b"PreparingForShutdown" in arguments:
            self._send(RETURN, {**reply, SIGNATURE: "v"}, padded(signature("b"), 4) + struct.pack("<I", self._is_preparing))
