"""Images built from Debian's static busybox, and the loopback registry that serves them."""

import base64
import contextlib
import functools
import hashlib
import io
import json
import platform
import subprocess
import tarfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .api import Object

PORT = 5000
REGISTRY = f"127.0.0.1:{PORT}"
BUSYBOX_PROGRAM = "/bin/busybox"
OCI = "application/vnd.oci.image"
MANIFEST = f"{OCI}.manifest.v1+json"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
ACCOUNTS = {"etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
            "etc/group": "root:x:0:\nnogroup:x:65534:\n"}

BLOBS: dict[str, bytes] = {}


def store(data: bytes, kind: str) -> Object:
    """Keeps a blob, and returns its descriptor."""
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    BLOBS[digest] = data
    return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(data)}


def layer(files: Mapping[str, bytes], directories: Mapping[str, int] = {}, links: Iterable[str] = ()) -> Object:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, mode in directories.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = tarfile.DIRTYPE, mode
            archive.addfile(entry)
        for name, data in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
        for name in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(entry)
    return store(packed.getvalue(), "layer.v1.tar")


@functools.cache
def busybox_layer() -> Object:
    applets = subprocess.check_output([BUSYBOX_PROGRAM, "--list"], text=True).split()
    files = {"bin/busybox": Path(BUSYBOX_PROGRAM).read_bytes()} | {name: text.encode() for name, text in ACCOUNTS.items()}
    return layer(files, {"bin": 0o755, "etc": 0o755, "root": 0o700, "tmp": 0o1777},
                 [f"bin/{name}" for name in applets if name != "busybox"])


@dataclass
class Image:
    config: Object
    files: Mapping[str, str | bytes]
    password: tuple[str, str] | None
    present: bool
    released: threading.Event = field(default_factory=threading.Event)
    pulls: int = 0
    # The Authorization header of each request for it.
    logins: list[str] = field(default_factory=list)

    @functools.cached_property
    def digest(self) -> str:
        layers = [busybox_layer()]
        if self.files:
            layers.append(layer({name: data.encode() if isinstance(data, str) else data for name, data in self.files.items()}))
        config = {"architecture": ARCHITECTURE, "os": "linux", "config": self.config,
                  "rootfs": {"type": "layers", "diff_ids": [each["digest"] for each in layers]}}
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "layers": layers,
                    "config": store(json.dumps(config).encode(), "config.v1+json")}
        return str(store(json.dumps(manifest).encode(), "manifest.v1+json")["digest"])


IMAGES: dict[str, Image] = {}


def image(name: str, *, user: str = "", entrypoint: Sequence[str] = (), cmd: Sequence[str] = ("sh",),
          env: Sequence[str] | Mapping[str, str] = (), workdir: str = "", files: Mapping[str, str | bytes] = {},
          password: tuple[str, str] | None = None, hangs: bool = False, present: bool = True) -> str:
    """Publishes `name:tag`, and returns its reference. A `present` image is pulled before any pod that names it."""
    reference = f"{REGISTRY}/{name}"
    variables = [f"{key}={value}" for key, value in env.items()] if isinstance(env, Mapping) else env
    # The label gives each image an ID of its own, so that one scenario's tags never show in another's status.
    config = {"User": user, "Entrypoint": list(entrypoint), "Cmd": list(cmd), "Env": ["PATH=/bin", *variables],
              "WorkingDir": workdir, "Labels": {"name": name}}
    published = Image(config, files, password, present and not hangs and not password)
    if not hangs:
        published.released.set()
    IMAGES[reference if ":" in name else f"{reference}:latest"] = published
    return reference


BUSYBOX = image("busybox:1")
PAUSE = image("pause:1", cmd=["sleep", "inf"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name, kind, wanted = ["", "", *self.path.partition("?")[0].removeprefix("/v2/").rsplit("/", 2)][-3:]
        tagged = IMAGES.get(f"{REGISTRY}/{name}:{wanted}")
        siblings = [each for reference, each in list(IMAGES.items()) if reference.startswith(f"{REGISTRY}/{name}:")]
        found = tagged or next((each for each in siblings if each.digest == wanted), None)
        if found and self.headers["Authorization"]:
            found.logins.append(self.headers["Authorization"])
        if kind == "blobs" and wanted in BLOBS:
            self.respond(200, BLOBS[wanted], {"Content-Type": "application/octet-stream"})
        elif not found:
            self.respond(404, b"", {})
        elif found.password and self.headers["Authorization"] != basic(*found.password):
            self.respond(401, b"", {"WWW-Authenticate": 'Basic realm="conformance"'})
        else:
            found.pulls += self.command == "HEAD"
            found.released.wait()
            self.respond(200, BLOBS[found.digest], {"Content-Type": MANIFEST, "Docker-Content-Digest": found.digest})

    do_HEAD = do_GET

    def respond(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


class Registry(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", PORT), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def release(self, reference: str) -> None:
        """Lets a pull that hangs go on."""
        IMAGES[reference].released.set()

    def pulls(self, reference: str) -> int:
        """How many pulls have begun with the right to the image."""
        return IMAGES[reference].pulls
