"""Runs inside a test host: `worker AGENT RESULTS SCENARIO...`, or `worker AGENT` for a shell.

Writes a line of JSON to the file RESULTS for each scenario.
"""

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

from .api import Object
from .declare import Scenario, load
from .host import HOME, Host
from .normalise import normalise
from .registry import BUSYBOX
from .run import Run
from .wait import Failure, wait_for

# Much of a scenario's time is spent waiting for the kubelet. With more than this, two cores are too busy for probes.
AT_ONCE = int(os.environ.get("CONFORMANCE_JOBS", "8"))


def attempt(host: Host, scenario: Scenario) -> Object:
    run = Run(host, scenario.namespace)
    try:
        return {"observed": normalise(scenario.act(run), run.namespace)}
    except Failure as failure:
        lines = [f"at line {frame.lineno}: {frame.line}" for frame in traceback.extract_tb(failure.__traceback__)
                 if Path(frame.filename).parent.name == "scenarios"]
        return {"error": "\n".join([str(failure), *lines, run.describe()])}
    finally:
        run.delete_pods()


def batches(scenarios: list[Scenario]) -> list[list[Scenario]]:
    """Those that can run together, with the default settings first."""
    groups: dict[tuple[bool, bool, str, str], list[Scenario]] = defaultdict(list)
    for each in scenarios:
        settings = json.dumps([each.flags, each.config])
        groups[each.alone, bool(each.flags or each.config), settings, each.name if each.alone else ""].append(each)
    return [groups[key] for key in sorted(groups)]


def run_all(host: Host, scenarios: list[Scenario], results: TextIO) -> None:
    writing = threading.Lock()

    def report(scenario: Scenario) -> None:
        start = time.monotonic()
        try:
            line = json.dumps(attempt(host, scenario))
        except Exception:  # noqa: BLE001 - a fault in one scenario is its result, and the others go on
            line = json.dumps({"error": traceback.format_exc()})
        with writing:
            print(json.dumps([scenario.name, time.monotonic() - start, json.loads(line)]), file=results, flush=True)

    for batch in batches(scenarios):
        first = batch[0]
        host.configure(first.flags, first.config or {})
        if first.alone:
            wait_for("earlier scenarios' containers to stop", lambda: not any(each.running for each in host.cri.containers()))
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(report, batch))


def shell(host: Host) -> int:
    host.configure()
    host.provide(BUSYBOX)
    print(f"{host.agent_name} runs the node `host`. Logs are in {HOME}, and $BUSYBOX is an image.", flush=True)
    return subprocess.call([os.environ.get("SHELL", "sh")], env=os.environ | {"BUSYBOX": BUSYBOX})


def main(agent: str, results: str = "", *names: str) -> int:
    scenarios = load()
    try:
        if not results:
            return shell(Host(agent))
        with open(results, "w") as file:
            run_all(Host(agent), [scenarios[name] for name in names], file)
    except Failure as failure:
        print(f"the host of {agent} failed: {failure}", file=sys.stderr)
        return 3
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
