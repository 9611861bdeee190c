"""What nodeling costs, over what the kubelet costs. benches/footprint runs it."""

import json
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from bench import Agent, Bench, condition, wait_for

STARTS = 9
CROSSINGS = 9
SETTLE_SECONDS = 60
IDLE_SECONDS = 120
MEBIBYTE = 1 << 20
MARGIN = 256 * MEBIBYTE
# The kubelet looks every 10 s, and each crossing falls at a random point of that cycle.
CYCLE_SECONDS = 10


class Sightings:
    """When each Node was first seen with each condition, through one watch."""

    def __init__(self, bench: Bench) -> None:
        self._since: dict[tuple[str, str], float] = {}
        threading.Thread(target=self._follow, args=(bench,), daemon=True).start()

    def _follow(self, bench: Bench) -> None:
        for node in bench.watch("/api/v1/nodes"):
            for kind in ("Ready", "MemoryPressure"):
                if condition(node, kind).get("status") == "True":
                    self._since.setdefault((node["metadata"]["name"], kind), time.time())

    def first(self, agent: Agent, kind: str) -> float:
        return wait_for(f"{kind} on {agent.name}", lambda: self._since.get((agent.name, kind)))


def starters(bench: Bench) -> list[Callable[[list[str]], Agent]]:
    """The kubelet, then nodeling with its health port on, as it is by default."""
    return [bench.kubelet, lambda flags: bench.nodeling([*flags, "--healthz-port=10268"])]


def resident_mebibytes(agent: Agent) -> float:
    return kibibytes(f"/proc/{agent.process.pid}/status", "VmRSS") / 1024


def kibibytes(path: str, key: str) -> int:
    return int(re.findall(rf"^{key}:\s+(\d+)", Path(path).read_text(), re.MULTILINE)[0])


def cpu_milliseconds(agent: Agent) -> float:
    """By the process's own CPU clock, which is finer than /proc's ticks."""
    return time.clock_gettime_ns(~agent.process.pid << 3 | 2) / 1e6


def start_to_ready(bench: Bench, sightings: Sightings, start: Callable[[list[str]], Agent]) -> float:
    agent = start([])
    seconds = sightings.first(agent, "Ready") - agent.started()
    bench.tidy()
    return seconds


def idle(bench: Bench, sightings: Sightings) -> tuple[list[float], list[float]]:
    """Resident MiB, and CPU milliseconds a minute. A config file gives the kubelet its default thresholds."""
    config = bench.write({"config.json": json.dumps({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"})})
    agents = [start([f"--config={config}/config.json"]) for start in starters(bench)]
    for agent in agents:
        sightings.first(agent, "Ready")
    time.sleep(SETTLE_SECONDS)
    before = [cpu_milliseconds(agent) for agent in agents]
    time.sleep(IDLE_SECONDS)
    spent = [(cpu_milliseconds(agent) - then) * 60 / IDLE_SECONDS for agent, then in zip(agents, before)]
    resident = [resident_mebibytes(agent) for agent in agents]
    bench.tidy()
    return resident, spent


def crossing(bench: Bench, sightings: Sightings, chance: random.Random) -> list[float]:
    """Both watch one threshold just under the memory that is available, and then twice the margin is taken."""
    threshold = memory_available(bench) - MARGIN
    agents = [start([f"--eviction-soft=memory.available<{threshold}", "--eviction-soft-grace-period=memory.available=1h"])
              for start in starters(bench)]
    for agent in agents:
        sightings.first(agent, "Ready")
    time.sleep(2 + chance.uniform(0, CYCLE_SECONDS))
    pages = [b"x" * (MARGIN // 2)]
    # The threshold is crossed somewhere in the next allocation, so counting from its start flatters nobody.
    crossed = time.time()
    pages.append(b"x" * (MARGIN * 3 // 2))
    seconds = [sightings.first(agent, "MemoryPressure") - crossed for agent in agents]
    assert min(seconds) > 0, "something else on this machine took the memory first"
    bench.tidy()
    return seconds


def memory_available(bench: Bench) -> int:
    agent = starters(bench)[1]([])
    bench.ready_node(agent)
    metrics = subprocess.check_output(["curl", "--silent", "--noproxy", "*", "127.0.0.1:10268/metrics"], text=True)
    bench.tidy()
    return int(float(re.findall(r'^nodeling_signal_available\{signal="memory.available".* (\S+)$', metrics, re.MULTILINE)[0]))


def row(what: str, figures: list[float], target: int) -> bool:
    kubelet, nodeling = figures
    met = nodeling * target <= kubelet
    print(f"{what:<34}{kubelet:>9.3f}{nodeling:>10.3f}{f'1/{kubelet / nodeling:.1f}':>9}{f'1/{target}':>8}  {'met' if met else 'MISSED'}", flush=True)
    return met


def medians(rounds: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds)]


def main() -> int:
    with Bench() as bench:
        sightings, chance = Sightings(bench), random.Random(1)
        print(f"{'':<34}{'kubelet':>9}{'nodeling':>10}{'ratio':>9}{'target':>8}")
        starts = [[start_to_ready(bench, sightings, start) for start in starters(bench)] for _ in range(STARTS)]
        met = [row("Start to Ready, s", medians(starts), 5)]
        resident, spent = idle(bench, sightings)
        met += [row("Idle resident memory, MiB", resident, 8), row("Idle CPU, ms a minute", spent, 20)]
        crossings = [crossing(bench, sightings, chance) for _ in range(CROSSINGS)]
        met.append(row("Threshold crossed to condition, s", medians(crossings), 10))
        print(f"nodeling's slowest crossing took {max(ours for _, ours in crossings):.3f} s")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
