"""`nodeling sandbox --runtime cri`, on a host where the real kubelet is running a pod."""

import contextlib
import gzip
import io
import json
import os
import re
import shlex
import signal
import socket
import socketserver
import ssl
import subprocess
import tarfile
import threading
from collections.abc import Iterator, Mapping
from http.server import ThreadingHTTPServer
from pathlib import Path

from harness import (
    ADDRESS,
    BUSYBOX,
    SLEEP,
    Failure,
    Has,
    Object,
    Run,
    container,
    container_status,
    pod,
    ready,
    scenario,
)
from harness.registry import BLOBS, IMAGES, Handler
from harness.wait import PATIENCE_SECONDS, wait_for

TEMP_DIR = Path("/run/sandboxes")
ARCHIVED, TLS_PORT, HEALTHZ_PORT = "example.test/archived:1", 5443, 10999
SERVE = "mkdir /www; hostname >/www/index.html; exec httpd -f -p {port} -h /www"
MEMORY_LIMIT = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; true"
STARTED: list[subprocess.Popen[bytes]] = []


def shell(script: str, stdin: str = "") -> str:
    done = subprocess.run(["sh", "-ec", script], input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"{script.splitlines()[-1]}: {done.stderr}")
    return done.stdout.strip()


def processes() -> dict[int, str]:
    """Their command lines, which are empty once they have exited."""
    found = {}
    for directory in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found[int(directory.name)] = (directory / "cmdline").read_text().replace("\0", " ")
    return found


def host_state() -> set[str]:
    """All that a sandbox could leave, one line each."""
    listing = shell(f"""
        cat /proc/self/mountinfo; find /sys/fs/cgroup -type d 2>/dev/null || true
        grep -sH '' /sys/fs/cgroup/cgroup.subtree_control || true
        ls /sys/class/net; ip -4 -oneline address; ip route; iptables-save | grep '^-' || true; hostname
        grep -sH '' /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/conf/*/route_localnet /proc/sys/vm/overcommit_*
        find {TEMP_DIR} -maxdepth 1; find /run /var/lib /var/log /opt /etc/cni /dev/shm -maxdepth 2 2>/dev/null || true""")
    return {*listing.splitlines(), *(f"process {pid}: {words}" for pid, words in processes().items() if words)}


class Sandbox:
    def __init__(self, run: Run, *flags: str, env: Mapping[str, str] = {}) -> None:
        self.output = run.dir / "output"
        command = [os.environ["NODELING"], "sandbox", "--runtime=cri", *flags]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(command, env={**os.environ, "TMPDIR": str(TEMP_DIR), **env},
                                            stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        STARTED.append(self.process)

    def instructions(self) -> str:
        def printed() -> str:
            if self.process.poll() is not None:
                raise Failure(f"the sandbox exited: {self.output.read_text()}")
            return "".join(re.findall(r"(?s)^# Kubernetes.*CONTAINERD_NAMESPACE=.*", self.output.read_text(), re.MULTILINE))
        return wait_for("the sandbox", printed)

    def shell(self, script: str, stdin: str = "") -> str:
        return shell(f"{self.instructions()}KUBECACHEDIR={self.output.parent}/cache; export KUBECACHEDIR\n{script}", stdin)

    def start_pods(self, *things: Object) -> None:
        self.shell("kubectl create -f -", "\n".join(map(json.dumps, things)))
        self.shell(f"kubectl wait --for=condition=Ready pods --all --timeout={PATIENCE_SECONDS}s"
                   " || { kubectl get events >&2; false; }")

    def end(self, how: signal.Signals | None = None) -> int:
        if how:
            self.process.send_signal(how)
        return self.process.wait(PATIENCE_SECONDS)


@contextlib.contextmanager
def beside_a_kubelet(run: Run, observed: Object) -> Iterator[set[str]]:
    """Gives the host's state, and afterwards adds to `observed` what became of it and of the kubelet's pod."""
    TEMP_DIR.mkdir(exist_ok=True)
    run.create(pod(container(SLEEP), automountServiceAccountToken=True))
    status, before = container_status(run.wait(ready), "main"), host_state()
    try:
        yield before
        observed["left"] = sorted(host_state() - before)
        observed["undisturbed"] = container_status(run.pod(), "main") == status and run.host.is_ready()
        observed["its token"] = run.exec("ls /var/run/secrets/kubernetes.io/serviceaccount/token")
    finally:
        for process in STARTED:
            process.terminate()
            process.wait()


UNDISTURBED = {"left": [], "undisturbed": True, "its token": "/var/run/secrets/kubernetes.io/serviceaccount/token"}


def write_archive(path: Path) -> Path:
    """Busybox under another name, as `docker save | gzip` gives it."""
    manifest = json.loads(BLOBS[IMAGES[BUSYBOX].digest])
    files = {"config.json": BLOBS[manifest["config"]["digest"]], "layer.tar": BLOBS[manifest["layers"][0]["digest"]],
             "manifest.json": json.dumps([{"Config": "config.json", "RepoTags": [ARCHIVED], "Layers": ["layer.tar"]}]).encode()}
    with gzip.open(path, "wb", compresslevel=1) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


class Proxy(socketserver.StreamRequestHandler):
    """The only way to `registry.test`."""

    def handle(self) -> None:
        request = list(iter(self.rfile.readline, b"\r\n"))
        if not request[0].startswith(b"CONNECT registry.test:443 "):
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

        def copy(source: socket.socket, target: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    target.sendall(data)
        with socket.create_connection((ADDRESS, TLS_PORT)) as registry:
            threading.Thread(target=copy, args=(self.connection, registry), daemon=True).start()
            copy(registry, self.connection)


@contextlib.contextmanager
def tls_registry_and_proxy(directory: Path) -> Iterator[dict[str, str]]:
    """Gives the environment that leads to them."""
    certificate, key = directory / "registry.crt", directory / "registry.key"
    shell(f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=registry -keyout {key}"
          f" -out {certificate} -addext subjectAltName=DNS:registry.test,IP:{ADDRESS}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((ADDRESS, TLS_PORT), Handler) as registry, ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        registry.socket = context.wrap_socket(registry.socket, server_side=True)
        for server in (registry, proxy):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {"SSL_CERT_FILE": str(certificate), "HTTPS_PROXY": f"127.0.0.1:{proxy.server_port}", "NO_PROXY": ADDRESS}
        finally:
            registry.shutdown()
            proxy.shutdown()


@scenario("its pods run and are reached, and Ctrl-C leaves nothing", only="kubelet", alone=True, expect={
    "instructions": Has(f"Loaded {ARCHIVED}", "no kube-proxy, no DNS"), "max pods": "42",
    "API server to pod": "web", "API server to node": "host", "health": "ok", "the Service's certificate": "ok",
    "client": ["web", "API server", "no way out", "claim", str(32 << 20)], "listening on the host": ["127.0.0.1"],
    "exec": "web", "logs": Has("no way out"), "status": 0, **UNDISTURBED})
def pods_run(run: Run) -> object:
    def listeners() -> set[str]:
        return {line.split()[3] for line in shell("ss --no-header --listening --tcp --numeric").splitlines()}

    observed: Object = {}
    # The file is where the node has a directory of its own, and only its first setting may be followed.
    run.write({"config.yaml": "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 42\n"
                              "cgroupDriver: systemd\ncontainerRuntimeEndpoint: unix:///nonexistent.sock\n"})
    with tls_registry_and_proxy(run.dir) as env, beside_a_kubelet(run, observed):
        listening = listeners()
        sandbox = Sandbox(run, f"--image-archive={write_archive(run.dir / 'image.tgz')}", f"--config={run.dir}/config.yaml",
                          f"--healthz-port={HEALTHZ_PORT}", env=env)
        observed["instructions"] = sandbox.instructions()
        observed["max pods"] = sandbox.shell("kubectl get node host -o jsonpath={.status.capacity.pods}")
        sandbox.start_pods(
            pod(container(SERVE.format(port=80), image=ARCHIVED, readinessProbe={"httpGet": {"port": 80}, "periodSeconds": 1}),
                name="web"),
            pod(container(SERVE.format(port=8080), readinessProbe={"httpGet": {"port": 8080}, "periodSeconds": 1}),
                name="on-node", hostNetwork=True),
            pod(container(SLEEP, "direct", f"{ADDRESS}:{TLS_PORT}/busybox:1"),
                container(SLEEP, "proxied", "registry.test/busybox:1"), name="pulled", shareProcessNamespace=True))
        observed["API server to pod"] = sandbox.shell("kubectl get --raw /api/v1/namespaces/default/pods/web:80/proxy/")
        observed["API server to node"] = sandbox.shell("kubectl get --raw /api/v1/nodes/http:host:8080/proxy/")
        observed["health"] = shell(f"curl --silent --show-error http://127.0.0.1:{HEALTHZ_PORT}/healthz")
        enter = re.findall(r"(nsenter .*) COMMAND", sandbox.instructions())[0]
        observed["the Service's certificate"] = sandbox.shell(
            "kubectl get configmap kube-root-ca.crt -o 'jsonpath={.data.ca\\.crt}'"
            f" | {enter} curl --silent --show-error --cacert /dev/stdin https://10.96.0.1/livez")

        script = f"""wget -qO- {sandbox.shell("kubectl get pod web -o jsonpath={.status.podIP}")}
            nc $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT </dev/null && echo API server
            nc -w 5 {ADDRESS} {TLS_PORT} </dev/null 2>/dev/null || echo no way out
            echo claim >/data/file && cat /data/file; {MEMORY_LIMIT}; touch /tmp/done; {SLEEP}"""
        sandbox.start_pods(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
             "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}},
            pod(container(script, volumeMounts=[{"name": "data", "mountPath": "/data"}], resources={"limits": {"memory": "32Mi"}},
                          readinessProbe={"exec": {"command": ["ls", "/tmp/done"]}, "periodSeconds": 1}),
                name="client", securityContext={"runAsUser": 1000}, automountServiceAccountToken=True,
                volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
        logs = re.findall(r"logs are in (.*)", sandbox.instructions())[0]
        observed["client"] = shell(f"cut -d ' ' -f 4- {logs}/default_client_*/main/0.log").splitlines()
        observed["exec"], observed["logs"] = sandbox.shell("kubectl exec web -- hostname"), sandbox.shell("kubectl logs client")
        observed["listening on the host"] = sorted({each.rpartition(":")[0] for each in listeners() - listening})
        observed["status"] = sandbox.end(signal.SIGINT)
    return observed


@scenario("nothing is left after kill -9 or a command", only="kubelet", alone=True, expect={
    "killed with its sweeper": Has("cgroup", "process"), "next": Has("which a killed sandbox left", "pod/pod condition met"),
    "status": 7, "bad archive": [2, Has("--image-archive: cannot load")], **UNDISTURBED})
def endings(run: Run) -> object:
    observed: Object = {}
    sleeper = pod(container(SLEEP), automountServiceAccountToken=True)
    with beside_a_kubelet(run, observed) as before:
        sandbox = Sandbox(run)
        sandbox.start_pods(sleeper)
        sandbox.end(signal.SIGKILL)
        wait_for("the sweeper to remove everything", lambda: not host_state() - before)

        sandbox = Sandbox(run)
        sandbox.start_pods(sleeper)
        os.kill(next(pid for pid, words in processes().items() if f" sweeper {TEMP_DIR}/" in words), signal.SIGKILL)
        sandbox.end(signal.SIGKILL)
        observed["killed with its sweeper"] = " ".join(re.findall("cgroup|process", " ".join(host_state() - before)))

        script = f"""echo {shlex.quote(json.dumps(sleeper))} | kubectl create -f -
            kubectl wait --for=condition=Ready pod/pod --timeout={PATIENCE_SECONDS}s && ctr version && exit 7"""
        sandbox = Sandbox(run, "--", "sh", "-c", script)
        observed["status"], observed["next"] = sandbox.end(), sandbox.output.read_text()

        run.write({"text": "no archive"})
        sandbox = Sandbox(run, f"--image-archive={run.dir}/text")
        observed["bad archive"] = [sandbox.end(), sandbox.output.read_text()]
    return observed
