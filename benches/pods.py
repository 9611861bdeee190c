"""What 50 real pods cost each agent, and how soon it acts. benches/containers runs it."""

import os
import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from floor import BarePod
from harness import BUSYBOX, ROOT_DIR, Host, config_map, container_status
from turns import Figures, main
from workload import Process, Workload, cpu_a_minute

T = TypeVar("T")

PODS, BURSTS, ROUNDS = 50, 3, 9
PROBE_PERIOD = 10
MEMORY, CPU, ALL_CPU = "Resident memory, MiB", "CPU, ms a minute", "The same, with containerd's"
ONE_POD, EXIT = "One pod, from creation to Ready, s", "A container's exit to its status, s"
BURST, EDIT = f"{PODS} pods at once to Ready, s", "A ConfigMap's edit to its volumes, s"
# The most that each may be of the kubelet's, as a fraction.
TARGETS = {MEMORY: (1, 6), CPU: (1, 10), ALL_CPU: (1, 6), ONE_POD: (1, 4), EXIT: (1, 4), BURST: (2, 3), EDIT: (1, 10)}


def timed(seconds: list[float], work: Callable[[], T]) -> T:
    began = time.monotonic()
    result = work()
    seconds.append(time.monotonic() - began)
    return result


def typical(times: dict[str, list[float]]) -> Figures:
    """A kubelet's first probe often comes too soon, and the next a period later. Such rounds would flatter nodeling."""
    prompt = [seconds for seconds in times[ONE_POD] if seconds < PROBE_PERIOD] or times[ONE_POD]
    print(f"One pod took {', '.join(f'{seconds:.2f}' for seconds in sorted(times[ONE_POD]))} s", flush=True)
    return {name: statistics.median(seconds) for name, seconds in (times | {ONE_POD: prompt}).items()}


def time_exit(seconds: list[float], host: Host, container: str, wait: Callable[[], None]) -> None:
    pid = host.cri.container_info(container)["pid"]
    # Spread over the kubelet's cycle of one second.
    time.sleep(len(seconds) / ROUNDS)
    os.kill(pid, signal.SIGTERM)
    timed(seconds, wait)


def measure_agent(agent: str) -> Figures:
    workload = Workload(agent)
    host = workload.host
    times: dict[str, list[float]] = {ONE_POD: [], EXIT: [], BURST: [], EDIT: []}

    def one_pod(turn: int) -> None:
        time.sleep(1 + turn / ROUNDS)
        (uid,) = timed(times[ONE_POD], lambda: workload.start([f"one-{turn}"]))
        container = container_status(workload.latest(uid))["containerID"].partition("//")[2]
        time_exit(times[EXIT], host, container,
                  lambda: workload.wait(uid, lambda seen: "terminated" in container_status(seen)["state"]))
        workload.delete([uid])

    def edit(text: str) -> None:
        workload.run.patch(config_map("config", {"page": text}))
        pages = [ROOT_DIR / "pods" / uid / "volumes/kubernetes.io~configmap/config/page" for uid in uids]
        while sum(page.read_text() == text for page in pages) < PODS / 2:
            time.sleep(0.005)

    uids: list[str] = []
    for burst in range(BURSTS):
        workload.delete(uids)
        time.sleep(3)
        names = [f"web-{burst}-{number}" for number in range(PODS)]
        uids = timed(times[BURST], partial(workload.start, names))
    own, runtime = cpu_a_minute(Process(host.agent.pid), Process(host.containerd.pid))
    figures = {MEMORY: Process(host.agent.pid).resident_mebibytes(), CPU: own, ALL_CPU: own + runtime}
    for turn in range(ROUNDS):
        one_pod(turn)
    timed(times[EDIT], partial(edit, "new"))
    return figures | typical(times)


def measure_floor() -> Figures:
    host = Host("none")
    host.provide(BUSYBOX)
    times: dict[str, list[float]] = {ONE_POD: [], EXIT: [], BURST: []}
    pods: list[BarePod] = []
    # More at once would only slow each other.
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as threads:
        def start_all(burst: int) -> list[BarePod]:
            return list(threads.map(BarePod, (f"web-{burst}-{number}" for number in range(PODS))))
        for burst in range(BURSTS):
            list(threads.map(BarePod.remove, pods))
            time.sleep(3)
            pods = timed(times[BURST], partial(start_all, burst))
    (runtime,) = cpu_a_minute(Process(host.containerd.pid))
    for turn in range(ROUNDS):
        time.sleep(1)
        pod = timed(times[ONE_POD], partial(BarePod, f"one-{turn}"))
        time_exit(times[EXIT], host, pod.container, pod.wait_for_exit)
        pod.remove()
    return {ALL_CPU: runtime} | typical(times)


def report(results: list[Figures]) -> bool:
    kubelet, nodeling, floor = results
    print(f"{'':<38}{'Kubelet':>10}{'nodeling':>10}{'Floor':>10}{'Ratio':>10}{'Target':>8}")
    missed = [name for name, (part, whole) in TARGETS.items() if nodeling[name] * whole > kubelet[name] * part]
    for name, (part, whole) in TARGETS.items():
        least, ratio = f"{floor[name]:.2f}" if name in floor else "", f"1/{kubelet[name] / nodeling[name]:.2f}"
        print(f"{name:<38}{kubelet[name]:>10.2f}{nodeling[name]:>10.2f}{least:>10}{ratio:>10}{f'{part}/{whole}':>8}"
              f"{'  MISSED' if name in missed else ''}")
    return not missed


if __name__ == "__main__":
    main(["kubelet", "nodeling", "floor"], lambda turn: measure_floor() if turn == "floor" else measure_agent(turn), report)
