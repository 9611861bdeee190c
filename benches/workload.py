"""The pods that the benchmarks with real containers run, and what they cost a process."""

import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import (
    BUSYBOX,
    NODE,
    Failure,
    Host,
    Object,
    Run,
    config_map,
    container,
    pod,
    ready,
)
from harness.conditions import Until
from harness.wait import PATIENCE_SECONDS

NAMESPACE = "pods"
SERVE = "trap 'exit 0' TERM; httpd -f -p 8080 -h /config & wait"
SETTLING_SECONDS, WINDOW_SECONDS = 15, 60
# The kubelet's defaults, where the test host has others.
DEFAULTS = {"kubeAPIQPS": 50, "kubeAPIBurst": 100, "eventRecordQPS": 50, "makeIPTablesUtilChains": True}


def web_pod(name: str) -> Object:
    main = container(SERVE, volumeMounts=[{"name": "config", "mountPath": "/config"}],
                     readinessProbe={"httpGet": {"path": "/page", "port": 8080}})
    return pod(main, name=name, nodeName=NODE, volumes=[{"name": "config", "configMap": {"name": "config"}}],
               automountServiceAccountToken=True)


class Workload:
    """Makes its requests on one connection, so that it takes little of the cores from what is measured."""

    def __init__(self, agent: str) -> None:
        self.host = Host(agent)
        self.host.configure(config=DEFAULTS)
        self.host.provide(BUSYBOX)
        self.run = Run(self.host, NAMESPACE)
        self.run.create(config_map("config", {"page": "old"}))

    def start(self, names: Iterable[str]) -> list[str]:
        """Creates pods, and gives their UIDs once all are Ready."""
        uids = [each["metadata"]["uid"] for each in self._send([("POST", "", web_pod(name)) for name in names])]
        for uid in uids:
            self.wait(uid, ready)
        return uids

    def delete(self, uids: Sequence[str]) -> None:
        self._send([("DELETE", f"/{self.latest(uid)['metadata']['name']}", {}) for uid in uids])
        for uid in uids:
            self.wait(uid, lambda seen: self.host.pods.is_gone(seen["metadata"]["uid"]))

    def latest(self, uid: str) -> Object:
        return self.host.pods.versions(uid)[-1]

    def wait(self, uid: str, until: Until) -> None:
        while not (versions := self.host.pods.versions(uid)) or not until(versions[-1]):
            if not self.host.pods.wait_for_more(uid, len(versions), PATIENCE_SECONDS):
                raise Failure(f"gave up waiting for a pod: {versions[-1:]}")

    def _send(self, requests: Sequence[tuple[str, str, Object]]) -> list[Object]:
        connection, answers = self.host.api.connect(PATIENCE_SECONDS), []
        for method, suffix, body in requests:
            connection.request(method, f"/api/v1/namespaces/{NAMESPACE}/pods{suffix}", json.dumps(body),
                               {"Content-Type": "application/json"})
            response = connection.getresponse()
            answers.append(json.load(response))
            if response.status >= 300:
                raise Failure(answers[-1]["message"])
        connection.close()
        return answers


@dataclass(frozen=True)
class Process:
    pid: int

    def cpu_milliseconds(self) -> float:
        """With that of the programs that it has run to their end."""
        ticks = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) * 1000 / os.sysconf("SC_CLK_TCK")

    def resident_mebibytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))


def cpu_a_minute(*processes: Process) -> list[float]:
    """The milliseconds that each takes once the node has settled."""
    time.sleep(SETTLING_SECONDS)
    before = [process.cpu_milliseconds() for process in processes]
    time.sleep(WINDOW_SECONDS)
    return [(process.cpu_milliseconds() - earlier) * 60 / WINDOW_SECONDS
            for process, earlier in zip(processes, before, strict=True)]
