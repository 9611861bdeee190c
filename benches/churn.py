"""Whether nodeling's memory and descriptors stay flat over 5,000 real pods. benches/containers runs it."""

import time

from turns import Figures, main
from workload import SETTLING_SECONDS, Process, Workload

PODS, AT_ONCE, STAGES = 5000, 20, 5
# From the end of the first stage, by which every cache is full, to the end of the last.
MEMORY_GROWTH = 1.05


def measure(agent_name: str) -> Figures:
    workload = Workload(agent_name)
    agent = Process(workload.host.agent.pid)
    figures: Figures = {}
    for first in range(0, PODS, AT_ONCE):
        workload.delete(workload.start(f"web-{number}" for number in range(first, first + AT_ONCE)))
        if (done := first + AT_ONCE) % (PODS // STAGES) == 0:
            time.sleep(SETTLING_SECONDS)
            memory, descriptors = agent.resident_mebibytes(), agent.descriptors()
            print(f"After {done:>5} pods: {memory:.2f} MiB, {descriptors} descriptors", flush=True)
            figures |= {f"memory {done}": memory, f"descriptors {done}": descriptors}
    return figures


def report(results: list[Figures]) -> bool:
    (figures,) = results
    growth = figures[f"memory {PODS}"] / figures[f"memory {PODS // STAGES}"]
    more = figures[f"descriptors {PODS}"] - figures[f"descriptors {PODS // STAGES}"]
    print(f"Memory grew by {growth - 1:.1%} (target: {MEMORY_GROWTH - 1:.0%}), and descriptors by {more:.0f} (target: 0)")
    return growth <= MEMORY_GROWTH and more <= 0


if __name__ == "__main__":
    main(["nodeling"], measure, report)
