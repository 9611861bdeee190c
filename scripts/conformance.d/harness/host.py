"""The test host from inside: containerd, a registry, a control plane and one node agent at a time."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

from . import relay
from .api import Api, Object, PodWatch
from .conditions import pod_condition
from .cri import SOCKET, Cri, CriError
from .objects import container, pod
from .registry import IMAGES, PAUSE, Registry
from .wait import Failure, wait_for

# As `furnish` makes them.
NODE, ADDRESS = "host", "192.0.2.7"
HOME = Path("/run/conformance")

ROOT_DIR, POD_LOGS = Path("/var/lib/kubelet"), Path("/var/log/pods")
# With this flag, `Host.relay` can cut the agent off from the API server.
THROUGH_RELAY = f"--kubeconfig={HOME}/relayed.kubeconfig"

# Once in some hundred starts, the kubelet dies of a race of its own (kubernetes/kubernetes#119637).
KUBELET_RACE = "fatal error: concurrent map"

KUBELET_CONFIG: Object = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{SOCKET}", "cgroupDriver": "cgroupfs",
    "clusterDNS": ["10.96.0.10"], "clusterDomain": "cluster.local",
    "authentication": {"x509": {"clientCAFile": f"{HOME}/client.crt"}},
    # Nothing depends on this machine's swap, free space or firewall.
    "failSwapOn": False, "evictionHard": {"memory.available": "100Mi"}, "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False, "oomScoreAdj": 0, "volumePluginDir": f"{HOME}/volume-plugins",
    # Scenarios that share the host do not hold each other up.
    "maxPods": 250, "eventRecordQPS": 0, "registryPullQPS": 0, "serializeImagePulls": False,
    "kubeAPIQPS": 500, "kubeAPIBurst": 1000,
}
NETWORK = {"cniVersion": "1.0.0", "name": "pods", "plugins": [
    {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True,
     "ipam": {"type": "host-local", "subnet": "10.244.0.0/20", "routes": [{"dst": "0.0.0.0/0"}]}},
    {"type": "portmap", "capabilities": {"portMappings": True}},
]}
CONTAINERD_CONFIG = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
# In a container, even root may lack the right to lower an OOM score.
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{HOME}/cni" }}
# The second handler is for a RuntimeClass to name.
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.other.runtime_type = "io.containerd.runc.v2"
"""


def agent_command(agent: str) -> list[str]:
    if agent == "kubelet":
        return [os.environ["KUBELET"]]
    daemon = os.environ.get("NODELINGD")
    return [*([daemon] if daemon else [os.environ["NODELING"], "run"]), "--runtime=cri"]


class Host:
    """Everything that it starts ends with the PID namespace."""

    agent: subprocess.Popen[bytes]
    containerd: subprocess.Popen[bytes]

    def __init__(self, agent_name: str) -> None:
        self.agent_name = agent_name
        self.registry, self.cri = Registry(), Cri()
        self._flags: Sequence[str] = ()
        self._config: Mapping[str, object] = {}
        self._is_started = False
        self._pulled: set[str] = set()
        self._pulling = threading.Lock()
        self._numbers = itertools.count()
        self._crashes = 0
        self._reviving = threading.Lock()
        (HOME / "cni").mkdir()
        (HOME / "cni/pods.conflist").write_text(json.dumps(NETWORK))
        (HOME / "containerd.toml").write_text(CONTAINERD_CONFIG)
        self.start_containerd()
        self.api = Api(HOME)
        self.pods, self.relay = PodWatch(self.api), relay.Relay(self.api.port)
        (HOME / "kubeconfig").write_text(self.api.node_kubeconfig(NODE, self.api.port))
        (HOME / "relayed.kubeconfig").write_text(self.api.node_kubeconfig(NODE, relay.PORT))
        self.provide(PAUSE)
        threading.Thread(target=self._supervise, daemon=True).start()

    def _supervise(self) -> None:
        while True:
            time.sleep(1)
            self._revive_kubelet()

    def _revive_kubelet(self) -> None:
        """As its unit would, but only after a crash that Go's runtime reports."""
        with self._reviving:
            if hasattr(self, "agent") and self.agent.poll() == 2 and self.log().count(KUBELET_RACE) > self._crashes:
                self._crashes = self.log().count(KUBELET_RACE)
                self.agent = self.spawn("agent", cast(list[str], self.agent.args))

    def spawn(self, name: str, command: Sequence[str]) -> subprocess.Popen[bytes]:
        with (HOME / f"{name}.log").open("ab") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", start_new_session=True)

    def log(self, name: str = "agent") -> str:
        return (HOME / f"{name}.log").read_text(errors="replace")

    def start_containerd(self) -> None:
        def answers() -> bool:
            if self.containerd.poll() is not None:
                raise Failure(f"containerd exited: {self.log('containerd')[-1000:]}")
            with contextlib.suppress(CriError):
                return bool(self.cri.call("Version", {}))
            return False
        self.containerd = self.spawn("containerd", ["containerd", f"--config={HOME}/containerd.toml"])
        wait_for("containerd", answers)

    def kill_containerd(self) -> None:
        self.containerd.kill()
        self.containerd.wait()

    @contextlib.contextmanager
    def containerd_hung(self) -> Iterator[None]:
        self.containerd.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.containerd.send_signal(signal.SIGCONT)

    def start_agent(self, agent_name: str | None = None) -> None:
        """With the settings that `configure` was last given. It does not wait."""
        (HOME / "config.json").write_text(json.dumps({**KUBELET_CONFIG, **self._config}))
        flags = [f"--kubeconfig={HOME}/kubeconfig", f"--config={HOME}/config.json", f"--node-ip={ADDRESS}"]
        overridden = {flag.partition("=")[0] for flag in self._flags}
        flags = [flag for flag in flags if flag.partition("=")[0] not in overridden]
        self.agent = self.spawn("agent", [*agent_command(agent_name or self.agent_name), *flags, *self._flags])
        self._is_started = True

    def kill_agent(self) -> None:
        self.agent.kill()
        self.agent.wait()

    def configure(self, flags: Sequence[str] = (), config: Mapping[str, object] = {}) -> None:
        """Leaves containerd and the agent running with these settings, whatever the last scenario did to them."""
        if self.containerd.poll() is not None:
            self.start_containerd()
        if not self._is_started or self.agent.poll() is not None or (flags, config) != (self._flags, self._config):
            if self._is_started:
                self.kill_agent()
            self._flags, self._config = flags, config
            self.start_agent()
        wait_for("the Node to be Ready", self.is_ready)
        wait_for("a service account", lambda: self.api("/api/v1/namespaces/default/serviceaccounts/default"))
        self.flush_events()

    def node(self) -> Object:
        return self.api(f"/api/v1/nodes/{NODE}") or {"status": {}}

    def is_ready(self) -> bool:
        self.require_agent()
        return pod_condition(self.node(), "Ready").get("status") == "True"

    def require_agent(self) -> None:
        if self.agent.poll() not in (None, -signal.SIGKILL):
            self._revive_kubelet()
            if self.agent.poll() is not None:
                raise Failure(f"{self.agent_name} exited with {self.agent.returncode}: {self.log()[-1000:]}")

    def provide(self, reference: str) -> None:
        """Pulls an image once, if it is meant to be present."""
        with self._pulling:
            if reference not in self._pulled and reference in IMAGES and IMAGES[reference].present:
                self.cri.pull(reference)
                self._pulled.add(reference)

    def forget_pulls(self) -> None:
        """For a scenario that has removed images, so that they are pulled again."""
        self._pulled.clear()

    def flush_events(self) -> None:
        """An agent sends its Events in order. So once it has rejected a new pod, all earlier Events have arrived."""
        name, namespace = f"flush-{next(self._numbers)}", "/api/v1/namespaces/default"
        self.api(f"{namespace}/pods", "POST", pod(container(), name=name, nodeName=NODE, nodeSelector={"no": "node"}))

        def rejected() -> object:
            self.require_agent()
            return self.api(f"{namespace}/events?fieldSelector=involvedObject.name={name}")["items"]
        wait_for("the agent to reject a pod that does not fit", rejected)
        self.api(f"{namespace}/pods/{name}?gracePeriodSeconds=0", "DELETE")
        self.api(f"{namespace}/events?fieldSelector=involvedObject.name={name}", "DELETE")
