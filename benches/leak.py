"""The fastest leak at which each agent evicts the right pod before any OOM kill. benches/containers runs it."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import (
    HOST_DIR,
    Failure,
    Host,
    Object,
    Run,
    container,
    finished,
    image,
    kubepods,
    pod,
)
from harness.isolation import require_packages, result_on_test_host

KUBEPODS_MI, THRESHOLD_MI, INNOCENT_MI = 1024, 100, 200
TARGET = 4
# In MiB a second. Each agent climbs until it fails.
RATES = {"kubelet": [4 << step for step in range(6)], "nodeling": [32 << step for step in range(8)]}
# An agent's trials at one rate are spread over its longest time between two readings.
CYCLE_SECONDS = {"kubelet": 10, "nodeling": 1}
# The leak starts this long before it would cross the threshold, so that slow ones do not take minutes.
RUN_UP_SECONDS = 2


def leaking_pod(run: Run, reference: str, name: str, head_start: int, rate: int, request: int) -> Path:
    """Returns the directory that it shares, once it has taken its head start."""
    command = ["leak", str(head_start), str(rate)]
    run.create(pod(container(image=reference, command=command, resources={"requests": {"memory": f"{request}Mi"}},
                             volumeMounts=[{"name": "shared", "mountPath": "/shared"}]), name=name,
                   volumes=[{"name": "shared", "hostPath": {"path": f"{HOST_DIR}/{name}", "type": "DirectoryOrCreate"}}]))
    run.wait_for(f"{name} to start", (run.dir / name / "rate").exists)
    return run.dir / name


def trial(run: Run, reference: str, name: str, rate: int, delay: float) -> tuple[str, int]:
    """What went wrong, if anything did, and the rate that the leak reached."""
    room = KUBEPODS_MI - THRESHOLD_MI - kubepods.working_set() // kubepods.MEBIBYTE
    shared = leaking_pod(run, reference, name, max(0, room - 8 - RUN_UP_SECONDS * rate), rate, 16)
    time.sleep(delay)
    with kubepods.oom_watch() as ran_out:
        (shared / "go").touch()
        run.wait_for("an eviction or an OOM kill", lambda: ran_out() or finished(run.pod(name)))
        status: Object = run.pod(name)["status"]
        fault = ("OOM kill" if ran_out() else "the innocent pod was evicted" if run.pod("innocent")["status"]["phase"] != "Running"
                 else "" if status.get("reason") == "Evicted" else f"the pod ended as {status.get('reason') or status['phase']}")
    return fault, int((shared / "rate").read_text() or 0)


def climb(agent: str, rates: list[int], trials: int) -> int:
    """Runs inside a test host. Returns the fastest rate, as reached, at which every trial went well."""
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["cc", "-O2", "-static", "-o", f"{directory}/leak", Path(__file__).with_suffix(".c")], check=True)
        reference = image("leak:1", files={"bin/leak": Path(directory, "leak").read_bytes()})
    host = Host(agent)
    host.configure(config={"systemReserved": kubepods.reservation_leaving(KUBEPODS_MI),
                           "evictionHard": {"memory.available": f"{THRESHOLD_MI}Mi"}})
    kubepods.wait_for_limit(KUBEPODS_MI)
    run, fastest = Run(host, "leak"), 0
    leaking_pod(run, reference, "innocent", INNOCENT_MI, 1, INNOCENT_MI + 50)
    for rate in rates:
        reached = []
        for turn in range(trials):
            fault, speed = trial(run, reference, f"leak-{rate}-{turn}", rate, CYCLE_SECONDS[agent] * turn / trials)
            print(f"{agent:<9}{rate:>5} MiB/s (reached {speed:>4}): {fault or 'evicted in time'}", flush=True)
            if fault:
                return fastest
            reached.append(speed)
        fastest = max(fastest, min(*reached, rate))
        if max(reached) < 0.8 * rate:
            print(f"{agent:<9}one process leaks no faster on this machine", flush=True)
            break
    return fastest


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/containers leak", description="Finds the fastest leak that each agent evicts in time.")
    parser.add_argument("--agent", choices=RATES, help="measure only this agent")
    parser.add_argument("--rates", type=int, nargs="+", metavar="MIB", help="the rates to try, in MiB a second, slowest first")
    parser.add_argument("--trials", type=int, default=3, help="at each rate (default: 3)")
    parser.add_argument("--result", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.trials, *(options.rates or [1])) < 1:
        parser.error("--rates and --trials take numbers of 1 or more")
    if options.result:
        options.result.write_text(f"{climb(options.agent, options.rates or RATES[options.agent], options.trials)}\n")
        return 0
    require_packages()
    fastest = {agent: int(result_on_test_host([sys.executable, __file__, *sys.argv[1:], f"--agent={agent}"]))
               for agent in ([options.agent] if options.agent else RATES)}
    for agent, rate in fastest.items():
        print(f"Fastest leak that {agent} evicted in every trial: {f'{rate} MiB/s' if rate else 'none of those tried'}")
    if options.agent:
        return 0
    # A kubelet that failed at once is credited with the rate at which it did.
    ratio = fastest["nodeling"] / (fastest["kubelet"] or (options.rates or RATES["kubelet"])[0])
    print(f"Ratio {'' if fastest['kubelet'] else 'at least '}{ratio:.0f}, target {TARGET}: {'met' if ratio >= TARGET else 'MISSED'}")
    return 0 if ratio >= TARGET else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        sys.exit(3)
