"""The real kubelet and nodeling, side by side on the sandbox's control plane."""

from __future__ import annotations

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Object = dict[str, Any]

NODELING = os.environ["NODELING"]
RUN = [os.environ["NODELINGD"]] if os.environ.get("NODELINGD") else [NODELING, "run"]
KUBELET = os.environ["KUBELET"]
# As `isolate` gives them to the interface.
ADDRESS, SECOND_ADDRESS, ADDRESS_V6 = "192.0.2.7", "192.0.2.8", "2001:db8::7"
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
NO_THRESHOLDS = "--eviction-hard="
QUICK_STATUS = "--node-status-update-frequency=500ms"
PATIENCE_SECONDS = 90
PROXY_PORT = 8001
# Once in some hundred starts, the kubelet dies of a race of its own (kubernetes/kubernetes#119637).
KUBELET_RACE = "fatal error: concurrent map"
# Below 20000, from where a sandbox picks its ports at random.
FIRST_KUBELET_PORT = 11000

# A kubelet sets these for the whole machine unless they already hold the values it wants, so it is shown copies.
KERNEL_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}
# With these, a kubelet leaves the machine's cgroups, firewall and OOM scores alone.
HARMLESS = ["--cgroups-per-qos=false", "--enforce-node-allocatable=", "--make-iptables-util-chains=false",
            "--oom-score-adj=0", "--fail-swap-on=false", "--healthz-port=0", "--read-only-port=0"]
SUFFIXES = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "": Fraction(1)}
for power, letter in enumerate("kMGTPE", start=1):
    SUFFIXES |= {letter: Fraction(1000**power), f"{letter.upper()}i": Fraction(1024**power)}


class Mismatch(Exception):
    """The two did not do the same."""


def expect_same(what: str, kubelet: object, nodeling: object) -> None:
    if kubelet != nodeling:
        raise Mismatch(f"  {what}\n    kubelet:  {kubelet}\n    nodeling: {nodeling}")


def by_value(resources: Mapping[str, str]) -> dict[str, Fraction]:
    parts = {name: re.split(r"([a-zA-Z]*)$", amount, maxsplit=1) for name, amount in resources.items()}
    return {name: Fraction(number) * SUFFIXES[suffix] for name, (number, suffix, _) in parts.items()}


def condition(thing: Object | None, kind: str) -> Object:
    conditions = (thing or {}).get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise Mismatch(f"  gave up waiting for {what}")
        time.sleep(0.05)
    return found


@dataclass
class Agent:
    """A running kubelet or nodeling."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.stop()
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(self.process.args, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def started(self) -> float:
        """When its mounts were made, and the program itself began."""
        return float(self.log.with_suffix(".started").read_text())


class Bench:
    """Agents started through it are stopped, and their Nodes deleted, after each check."""

    def __init__(self) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="conformance-"))
        self._numbers = itertools.count(1)
        self._agents: list[Agent] = []
        self._servers: list[Agent] = []
        self._http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._admin = subprocess.check_output(["kubectl", "config", "view", "--raw", "--flatten", "-o", "json"])

    def __enter__(self) -> Bench:
        self._servers.append(self._spawn("proxy", ["kubectl", "proxy", f"--port={PROXY_PORT}"], {}))
        self._start_containerd()
        wait_for("kubectl proxy", lambda: "Starting to serve" in self._servers[0].log.read_text())
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers:
            server.stop()
        shutil.rmtree(self.dir, ignore_errors=True)

    def unique(self, prefix: str) -> str:
        return f"{prefix}-{next(self._numbers)}"

    def write(self, files: Mapping[str, str]) -> Path:
        """A new directory that holds these files."""
        directory = self.dir / self.unique("files")
        directory.mkdir()
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        return directory

    def api(self, path: str, method: str = "GET", body: object = None) -> Any:
        """As an administrator. None for 404; any other failure is raised."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{PROXY_PORT}{path}", data, {"Content-Type": kind}, method=method)
        try:
            with self._http.open(request, timeout=PATIENCE_SECONDS) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise RuntimeError(f"{method} {path}: {error.read().decode()}") from None

    def watch(self, collection: str) -> Iterator[Object]:
        """Each object as it changes."""
        with self._http.open(f"http://127.0.0.1:{PROXY_PORT}{collection}?watch=true") as reply:
            yield from (json.loads(line)["object"] for line in reply)

    def report(self, words: Sequence[str], overlays: Mapping[str, Path] | None = None) -> Object:
        """The JSON of a nodeling command that only reads."""
        command = self._spawn(self.unique("report"), [NODELING, *words, "-o", "json"], overlays or {})
        if command.process.wait() > 1:
            raise Mismatch(f"  nodeling {words[0]} failed: {command.log.read_text()}")
        text = command.log.read_text()
        report: Object = json.JSONDecoder().raw_decode(text, text.index("{\n"))[0]
        return report

    def kubelet(self, flags: Sequence[str] = (), overlays: Mapping[str, Path] | None = None) -> Agent:
        """`overlays` puts files or directories over paths such as /proc/meminfo, for this agent alone."""
        name, home = self.unique("kubelet"), self.write({key: f"{value}\n" for key, value in KERNEL_SETTINGS.items()})
        command = [KUBELET, *self._identity(name, home), *HARMLESS, f"--cert-dir={home}/pki",
                   f"--volume-plugin-dir={home}/plugins", f"--port={FIRST_KUBELET_PORT + next(self._numbers)}",
                   f"--container-runtime-endpoint=unix://{self.dir}/containerd.sock", *flags]
        copies = {f"/proc/sys/{key}": home / key for key in KERNEL_SETTINGS}
        self._agents.append(self._spawn(name, command, {**copies, **(overlays or {})}))
        return self._agents[-1]

    def nodeling(self, flags: Sequence[str] = (), overlays: Mapping[str, Path] | None = None) -> Agent:
        """Without the guard, which is the one difference on a Node that is meant."""
        name, home = self.unique("nodeling"), self.write({})
        command = [*RUN, *self._identity(name, home), *HARMLESS, f"--state-dir={home}/state",
                   "--guard-taint=false", *flags]
        self._agents.append(self._spawn(name, command, overlays or {}))
        return self._agents[-1]

    def fleet(self, flags: Sequence[str]) -> Agent:
        command = [NODELING, "fleet", f"--kubeconfig={os.environ['KUBECONFIG']}", "--healthz-port=0", *flags]
        self._agents.append(self._spawn(self.unique("fleet"), command, {}))
        return self._agents[-1]

    def ready_node(self, agent: Agent) -> Object | None:
        """Its Node once that is Ready, or None if the agent exits instead."""
        def settled() -> list[Object | None]:
            node = self.api(f"/api/v1/nodes/{agent.name}")
            if agent.process.poll() is not None:
                return [None]
            return [node] if condition(node, "Ready").get("status") == "True" else []
        return wait_for(f"{agent.name} to be Ready", settled)[0]

    def pressed_node(self, agent: Agent, kind: str) -> Object:
        """Its Node once that has this condition."""
        def pressed() -> Object | None:
            if agent.process.poll() is not None:
                raise Mismatch(f"  {agent.name} stopped")
            node: Object = self.api(f"/api/v1/nodes/{agent.name}")
            return node if condition(node, kind).get("status") == "True" else None
        return wait_for(f"{kind} on {agent.name}", pressed)

    def has_lost_a_kubelet(self) -> bool:
        return any(KUBELET_RACE in agent.log.read_text(errors="replace") for agent in self._agents)

    def last_words(self) -> str:
        return "".join(f"  {agent.name}: {line[:400]}\n" for agent in self._agents
                       for line in agent.log.read_text(errors="replace").splitlines()[-3:])

    def tidy(self) -> None:
        while self._agents:
            agent = self._agents.pop()
            agent.stop()
            self.api(f"/api/v1/nodes/{agent.name}", "DELETE")

    def _identity(self, name: str, home: Path) -> list[str]:
        """The administrator's credentials, narrowed by impersonation to the rights of that one node."""
        kubeconfig = json.loads(self._admin)
        kubeconfig["users"][0]["user"] |= {"as": f"system:node:{name}", "as-groups": ["system:nodes"]}
        (home / "kubeconfig").write_text(json.dumps(kubeconfig))
        return [f"--kubeconfig={home}/kubeconfig", f"--hostname-override={name}", f"--root-dir={home}/root"]

    def _spawn(self, name: str, command: Sequence[str], overlays: Mapping[str, Path]) -> Agent:
        """In a mount namespace where the directories that daemons write to are empty and its own."""
        steps = [["mount", "-t", "tmpfs", "scratch", path] for path in ("/run", "/var/lib", "/var/log")]
        steps += [["mount", "--bind", str(source), target] for target, source in overlays.items()]
        log = self.dir / f"{name}.log"
        stamp = f"date +%s.%N >{shlex.quote(str(log.with_suffix('.started')))}"
        script = " && ".join([*map(shlex.join, steps), stamp, shlex.join(["exec", *command])])
        with log.open("wb") as output:
            process = subprocess.Popen(["unshare", "--mount", "sh", "-c", script], cwd=self.dir,
                                       stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        return Agent(name, process, log)

    def _start_containerd(self) -> None:
        network = self.write({"loopback.conf": json.dumps({"cniVersion": "1.0.0", "name": "none", "type": "loopback"})})
        home = self.write({"config.toml": f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            plugins."io.containerd.grpc.v1.cri".cni.conf_dir = "{network}"
        """})
        socket = self.dir / "containerd.sock"
        command = ["containerd", f"--config={home}/config.toml", f"--root={home}/root", f"--state={home}/state",
                   f"--address={socket}"]
        self._servers.append(self._spawn("containerd", command, {}))
        wait_for("containerd", lambda: "successfully booted" in self._servers[-1].log.read_text())
