"""How nodeling's costs grow from 25 real pods to 250. benches/containers runs it."""

import time

from turns import Figures, main
from workload import Process, Workload, cpu_a_minute

FEW, MANY = 25, 250


def measure(turn: str) -> Figures:
    workload = Workload("nodeling")
    agent, runtime = Process(workload.host.agent.pid), Process(workload.host.containerd.pid)
    began, cpu = time.monotonic(), agent.cpu_milliseconds()
    workload.start(f"web-{number}" for number in range(int(turn)))
    starting = {"All at once to Ready, s": time.monotonic() - began, "CPU to start them, ms": agent.cpu_milliseconds() - cpu}
    own, runtimes = cpu_a_minute(agent, runtime)
    return {"Resident memory, MiB": agent.resident_mebibytes(), "Descriptors": agent.descriptors(),
            "CPU, ms a minute": own, "The same, with containerd's": own + runtimes, **starting}


def report(results: list[Figures]) -> bool:
    few, many = results
    print(f"{'':<30}{f'{FEW} pods':>10}{f'{MANY} pods':>10}{'Growth':>8}   (target: at most {MANY // FEW})")
    missed = [name for name in few if many[name] * FEW > few[name] * MANY]
    for name in few:
        print(f"{name:<30}{few[name]:>10.1f}{many[name]:>10.1f}{many[name] / few[name]:>8.1f}{'  MISSED' if name in missed else ''}")
    return not missed


if __name__ == "__main__":
    main([str(FEW), str(MANY)], measure, report)
