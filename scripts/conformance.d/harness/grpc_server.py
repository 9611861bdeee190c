"""A gRPC server on a Unix socket, with as little of HTTP/2 as that takes. Messages are written by field number."""

import contextlib
import ctypes
import socket
import struct
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Self
from urllib.parse import quote

from .cri import Fields, Message, encode
from .servers import (
    ACK,
    DATA,
    END_HEADERS,
    END_STREAM,
    HEADERS,
    SETTINGS,
    frame,
    header_block,
)

PING, WINDOW_UPDATE = 6, 8
PRIORITY = 0x20
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
LARGEST_FRAME = 16384

# One that returns an iterator answers with a stream. Each call has a thread of its own, so it may block.
Method = Callable[[Fields], Message | Iterator[Message]]


class Code(IntEnum):
    OK = 0
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14


class GrpcError(Exception):
    """A method raises it to answer with a status."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def entries(mapping: Mapping[str, str]) -> list[int | str | Message]:
    """The value of a field that is a map."""
    return [{1: key, 2: value} for key, value in mapping.items()]


class Header(ctypes.Structure):
    _fields_ = (("name", ctypes.c_void_p), ("value", ctypes.c_void_p), ("name_length", ctypes.c_size_t),
                ("value_length", ctypes.c_size_t), ("flags", ctypes.c_uint8))


class HeaderDecoder:
    """HPACK for one connection, by the library that gives curl its HTTP/2."""

    FINAL, EMIT = 1, 2

    def __init__(self) -> None:
        self._library, self._state = ctypes.CDLL("libnghttp2.so.14"), ctypes.c_void_p()
        self._library.nghttp2_hd_inflate_new(ctypes.byref(self._state))

    def decode(self, block: bytes) -> dict[bytes, bytes]:
        headers, header, flags = {}, Header(), ctypes.c_int()
        while not flags.value & self.FINAL:
            used = self._library.nghttp2_hd_inflate_hd2(self._state, ctypes.byref(header), ctypes.byref(flags), block,
                                                        ctypes.c_size_t(len(block)), 1)
            if used < 0:
                raise ValueError(f"nghttp2 cannot read the headers: {used}")
            block = block[used:]
            if flags.value & self.EMIT:
                headers[ctypes.string_at(header.name, header.name_length)] = ctypes.string_at(header.value, header.value_length)
        self._library.nghttp2_hd_inflate_end_headers(self._state)
        return headers


class Connection:
    """It ignores the client's flow control, so a stream that nobody reads must stay below 64 KiB."""

    def __init__(self, peer: socket.socket, methods: Mapping[str, Method]) -> None:
        self._peer, self._methods, self._writing = peer, methods, threading.Lock()

    def serve(self) -> None:
        decoder, paths, bodies = HeaderDecoder(), {}, {}
        with contextlib.suppress(OSError), self._peer, self._peer.makefile("rb") as reader:
            reader.read(len(PREFACE))
            self._send(frame(SETTINGS, 0, bytes(4)))
            while len(head := reader.read(9)) == 9:
                kind, flags, stream, payload = head[3], head[4], head[5:], reader.read(int.from_bytes(head[:3], "big"))
                if kind in (SETTINGS, PING) and not flags & ACK:
                    self._send(frame(kind, ACK, stream, payload if kind == PING else b""))
                elif kind == HEADERS:
                    paths[stream], bodies[stream] = decoder.decode(payload[5 if flags & PRIORITY else 0:])[b":path"], b""
                elif kind == DATA:
                    bodies[stream] += payload
                    if payload:
                        self._send(frame(WINDOW_UPDATE, 0, bytes(4), struct.pack(">I", len(payload))))
                    if flags & END_STREAM:
                        call = (stream, paths.pop(stream).decode(), Fields(bodies.pop(stream)[5:]))
                        threading.Thread(target=self._answer, args=call, daemon=True).start()

    def _answer(self, stream: bytes, path: str, request: Fields) -> None:
        code, text = Code.OK, ""
        with contextlib.suppress(ConnectionError):
            self._send(frame(HEADERS, END_HEADERS, stream, header_block({":status": "200", "content-type": "application/grpc"})))
            try:
                if path not in self._methods:
                    raise GrpcError(Code.UNIMPLEMENTED, f"unknown method {path}")
                answer = self._methods[path](request)
                for message in map(encode, [answer] if isinstance(answer, Mapping) else answer):
                    data = struct.pack(">BI", 0, len(message)) + message
                    for start in range(0, len(data), LARGEST_FRAME):
                        self._send(frame(DATA, 0, stream, data[start:start + LARGEST_FRAME]))
            except GrpcError as error:
                code, text = error.code, str(error)
            except Exception:  # noqa: BLE001 - the caller shows it, in an Event or a log
                code, text = Code.UNKNOWN, traceback.format_exc(limit=-1)
            trailers = header_block({"grpc-status": str(code.value), "grpc-message": quote(text)})
            self._send(frame(HEADERS, END_HEADERS | END_STREAM, stream, trailers))

    def _send(self, data: bytes) -> None:
        try:
            with self._writing:
                self._peer.sendall(data)
        except OSError as error:
            raise ConnectionError from error


class GrpcServer:
    """Listens from when it is made. `methods` are by path, such as `/csi.v1.Node/NodeGetInfo`."""

    def __init__(self, path: Path, methods: Mapping[str, Method]) -> None:
        self.path, self._methods = path, methods
        self._peers: list[socket.socket] = []
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def stop(self, unlink: bool = True) -> None:
        """Ends every connection. A server that is killed does not `unlink` its socket."""
        if unlink:
            self.path.unlink(missing_ok=True)
        for each in [self._listener, *self._peers]:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._peers.append(peer := self._listener.accept()[0])
                threading.Thread(target=Connection(peer, self._methods).serve, daemon=True).start()
