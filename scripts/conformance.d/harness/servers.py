"""Servers on the host's own address, for probes and hooks to call."""

import contextlib
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler

from .api import Object
from .cri import varint
from .host import ADDRESS, HOME

# A status, headers and a body, for a path. None is no answer at all.
Reply = tuple[int, Mapping[str, str], str] | None

DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM = ACK = 1
END_HEADERS = 4


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def handle_error(self, *_: object) -> None:
        """Probes hang up without a word."""


@contextlib.contextmanager
def serving(server: Server) -> Iterator[None]:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()


@contextlib.contextmanager
def http_server(port: int, reply: Callable[[str], Reply] = lambda _: (200, {}, "ok"), tls: bool = False) -> Iterator[list[Object]]:
    """Gives the requests so far. It answers whatever is not a GET with a 400, as a Go server does."""
    requests: list[Object] = []

    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            if self.rfile.peek(1).startswith(b"G"):  # type: ignore[attr-defined]
                super().handle()
            else:
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                self.rfile.read()

        def do_GET(self) -> None:
            requests.append({"line": self.requestline, "headers": sorted(f"{name}: {value}" for name, value in self.headers.items())})
            if (answer := reply(self.path)) is None:
                self.rfile.read()
                return
            status, headers, body = answer
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    server = Server((ADDRESS, port), Handler)
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(HOME / "client.crt", HOME / "client.key")
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    with serving(server):
        yield requests


def frame(kind: int, flags: int, stream: bytes, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream + payload


def header_block(headers: Mapping[str, str]) -> bytes:
    """HPACK's plainest form: literals, with no index."""
    def literal(text: str) -> bytes:
        return (bytes([len(text)]) if len(text) < 127 else b"\x7f" + varint(len(text) - 127)) + text.encode()
    return b"".join(b"\0" + literal(name) + literal(value) for name, value in headers.items())


def health_server(port: int, statuses: Mapping[str, int]) -> contextlib.AbstractContextManager[None]:
    """gRPC's health service, with as little of HTTP/2 as that takes. A service's status is 1 if it serves, and 2 if not."""
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            self.rfile.read(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
            self.wfile.write(frame(SETTINGS, 0, bytes(4)))
            message = b""
            while len(head := self.rfile.read(9)) == 9:
                kind, flags, stream, payload = head[3], head[4], head[5:], self.rfile.read(int.from_bytes(head[:3], "big"))
                if kind == SETTINGS and not flags & ACK:
                    self.wfile.write(frame(SETTINGS, ACK, stream))
                elif kind == DATA:
                    message += payload
                    if flags & END_STREAM:
                        # The name follows gRPC's five bytes, and the field's tag and length.
                        self.answer(stream, statuses.get(message[7:].decode()))

        def answer(self, stream: bytes, status: int | None) -> None:
            frames = frame(HEADERS, END_HEADERS, stream, header_block({":status": "200", "content-type": "application/grpc"}))
            trailers = {"grpc-status": "5", "grpc-message": "unknown service"}
            if status is not None:
                frames, trailers = frames + frame(DATA, 0, stream, bytes([0, 0, 0, 0, 2, 8, status])), {"grpc-status": "0"}
            self.wfile.write(frames + frame(HEADERS, END_HEADERS | END_STREAM, stream, header_block(trailers)))

    return serving(Server((ADDRESS, port), Handler))
