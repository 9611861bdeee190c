"""What 50 real pods cost each agent, and how soon it acts. benches/containers runs it."""

import argparse
import json
import os
import signal
import statistics
import sys
import time
from pathlib import Path

from harness import (
    Failure,
    Host,
    Object,
    Run,
    config_map,
    container,
    finished,
    pod,
    ready,
)
from harness.isolation import require_packages, result_on_test_host

PODS, ROUNDS, SETTLING_SECONDS, WINDOW_SECONDS = 50, 9, 15, 60
SERVE = "trap 'exit 0' TERM; httpd -f -p 8080 -h /config & wait"


def web_pod(name: str, **fields: object) -> Object:
    return pod(container(SERVE, volumeMounts=[{"name": "config", "mountPath": "/config"}]) | fields, name=name,
               volumes=[{"name": "config", "configMap": {"name": "config"}}], automountServiceAccountToken=True)


def cpu_milliseconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def resident_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def one_pod(run: Run, turn: int) -> tuple[float, float]:
    """The seconds from its creation to Ready, and from its container's exit to the status that says so."""
    name, began = f"one-{turn}", time.monotonic()
    run.create(web_pod(name))
    run.wait(ready, name)
    to_ready = time.monotonic() - began
    # Spread over the kubelet's cycle of one second.
    time.sleep(turn / ROUNDS)
    pid = run.host.cri.container_info(run.containers(name)[0].id)["pid"]
    began = time.monotonic()
    os.kill(pid, signal.SIGTERM)
    run.wait(lambda seen: "terminated" in seen["status"]["containerStatuses"][0]["state"], name)
    to_status = time.monotonic() - began
    run.wait(finished, name)
    run.delete(name)
    return to_ready, to_status


def measure(agent: str) -> dict[str, float]:
    """Runs inside a test host."""
    host = Host(agent)
    host.configure()
    run = Run(host, "pods")
    run.create(config_map("config", {"page": "old"}))
    to_ready, to_status = zip(*(one_pod(run, turn) for turn in range(ROUNDS)), strict=True)

    names, began = [f"web-{number}" for number in range(PODS)], time.monotonic()
    run.create(*(web_pod(name, readinessProbe={"httpGet": {"path": "/page", "port": 8080}}) for name in names))
    for name in names:
        run.wait(ready, name)
    all_ready = time.monotonic() - began

    time.sleep(SETTLING_SECONDS)
    pids = [host.agent.pid, host.containerd.pid]
    before = list(map(cpu_milliseconds, pids))
    time.sleep(WINDOW_SECONDS)
    own, runtime = ((cpu_milliseconds(pid) - earlier) * 60 / WINDOW_SECONDS for pid, earlier in zip(pids, before, strict=True))
    memory = resident_mebibytes(host.agent.pid)

    pages = [run.pod_dir(name) / "volumes/kubernetes.io~configmap/config/page" for name in names]
    began = time.monotonic()
    run.patch(config_map("config", {"page": "new"}))
    while sum(page.read_text() == "new" for page in pages) < PODS / 2:
        time.sleep(0.005)
    return {"Resident memory, MiB": memory, "CPU, ms a minute": own, "The same, with containerd's": own + runtime,
            "One pod, from creation to Ready, s": statistics.median(to_ready),
            "A container's exit to its status, s": statistics.median(to_status),
            f"{PODS} pods at once to Ready, s": all_ready, "A ConfigMap's edit to its volumes, s": time.monotonic() - began}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/containers pods", description="Compares what 50 pods cost each agent.")
    parser.add_argument("--agent", help=argparse.SUPPRESS)
    parser.add_argument("--result", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.result:
        options.result.write_text(json.dumps(measure(options.agent)) + "\n")
        return 0
    require_packages()
    kubelet, nodeling = (json.loads(result_on_test_host([sys.executable, __file__, f"--agent={agent}"]))
                         for agent in ("kubelet", "nodeling"))
    print(f"{'':<40}{'Kubelet':>10}{'nodeling':>10}  Ratio")
    for name, theirs in kubelet.items():
        print(f"{name:<40}{theirs:>10.2f}{nodeling[name]:>10.2f}  1/{theirs / nodeling[name]:.1f}")
    return 0 if all(nodeling[name] < theirs for name, theirs in kubelet.items()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        sys.exit(3)
