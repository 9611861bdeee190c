"""Chooses what to run, starts a test host for each agent, and judges what they observed."""

import argparse
import contextlib
import importlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .api import Object
from .declare import Scenario, load
from .isolation import require_packages, test_host
from .matching import differences, unmet, without
from .wait import Failure

AGENTS = ("kubelet", "nodeling")
WORKER = (sys.executable, "-m", "harness.worker")
DIRECTORY = Path(__file__).parent.parent

# The agent, the scenario's name, its seconds, and its `observed` or `error`.
Result = tuple[str, str, float, Object]


def node_checks() -> list[str]:
    """The names of the checks that need no pod to run. They have a runner of their own."""
    return [f"{path.stem.removeprefix('check_')}: {name}" for path in sorted(DIRECTORY.glob("check_*.py"))
            for name, _ in importlib.import_module(path.stem).checks()]


def faults(scenario: Scenario, results: dict[str, Object]) -> Iterator[str]:
    for agent, result in results.items():
        if "error" in result:
            yield f"under {agent}: {result['error']}"
        elif scenario.expect is not None:
            yield from (f"under {agent}: {fault}" for fault in unmet(scenario.expect, result["observed"]))
    if all("observed" in results.get(agent, {}) for agent in AGENTS):
        observed = [results[agent]["observed"] for agent in AGENTS]
        for path in scenario.ignore:
            observed = [without(each, path.split(".")) for each in observed]
        yield from differences(*observed)


def outline(observed: object) -> str:
    """A line to each key. The runtime's records are long, so they are printed only if CONFORMANCE_SPECS is set."""
    if not isinstance(observed, dict):
        return json.dumps(observed, ensure_ascii=False)
    shown = observed if os.environ.get("CONFORMANCE_SPECS") else without(without(observed, ["runtime"]), ["*", "runtime"])
    return "\n".join(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in shown.items())


def collect(agent: str, names: list[str], pipe: int, log: IO[bytes], results: queue.Queue[Result]) -> None:
    """Gives one result for each name, even if the host dies."""
    left = set(names)
    with open(pipe) as lines:
        for name, seconds, result in map(json.loads, lines):
            left.remove(name)
            results.put((agent, name, seconds, result))
            if not left:
                return
    log.seek(0)
    error = f"its host ended:\n{log.read().decode(errors='replace')[-2000:]}"
    for name in sorted(left):
        results.put((agent, name, 0, {"error": error}))
        error = "its host ended"


def run_scenarios(scenarios: dict[str, Scenario], agents: list[str], show: bool) -> bool:
    runs_under = {name: [agent for agent in agents if each.only in ("", agent)] for name, each in scenarios.items()}
    hosts: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name, each in scenarios.items():
        for agent in runs_under[name]:
            # Faults take long and run one at a time, so they get a further host.
            hosts[agent, each.alone and bool(each.only)].append(name)
    results: queue.Queue[Result] = queue.Queue()
    gathered: dict[str, dict[str, Object]] = defaultdict(dict)
    slowest: dict[str, float] = defaultdict(float)
    passed = 0
    with contextlib.ExitStack() as stack:
        for (agent, _), names in hosts.items():
            log = stack.enter_context(tempfile.TemporaryFile())
            reader, writer = os.pipe()
            stack.enter_context(test_host([*WORKER, agent, f"/dev/fd/{writer}", *names], log, [writer]))
            os.close(writer)
            threading.Thread(target=collect, args=(agent, names, reader, log, results), daemon=True).start()
        for _ in range(sum(map(len, hosts.values()))):
            agent, name, seconds, result = results.get()
            gathered[name][agent], slowest[name] = result, max(slowest[name], seconds)
            if len(gathered[name]) == len(runs_under[name]):
                found = list(faults(scenarios[name], gathered[name]))
                passed += not found
                print(f"{'FAIL' if found else 'ok  '} {name} ({slowest[name]:.1f} s)")
                if show and "observed" in result:
                    print(outline(result["observed"]))
                print(textwrap.indent("".join(f"{fault}\n" for fault in found), "  "), end="", flush=True)
    print(f"{passed} of {len(scenarios)} pod scenarios passed")
    return passed == len(scenarios)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/conformance", description="Compares nodeling with the real kubelet.")
    parser.add_argument("words", nargs="*", metavar="WORD", help="run only what has any of these in its name")
    parser.add_argument("--agent", choices=AGENTS, help="run pod scenarios under this agent alone, and print what it observed")
    parser.add_argument("--quiet", action="store_true", help="with --agent, only check what the scenarios expect")
    parser.add_argument("--pods", action="store_true", help="run only pod scenarios")
    parser.add_argument("--shell", action="store_true", help="open a shell on a test host (default agent: kubelet)")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    options = parser.parse_intermixed_args()

    def is_chosen(name: str) -> bool:
        return not options.words or any(word in name for word in options.words)

    if options.shell:
        require_packages()
        # Ctrl-C is for the shell.
        signal.signal(signal.SIGINT, lambda *_: None)
        with test_host([*WORKER, options.agent or "kubelet"]) as host:
            return host.wait()
    agents = [options.agent] if options.agent else list(AGENTS)
    scenarios = {name: each for name, each in load().items() if is_chosen(name) and each.only in ("", *agents)}
    checks = [] if options.agent or options.pods else list(filter(is_chosen, node_checks()))
    if not scenarios and not checks:
        raise Failure(f"no name holds {' or '.join(options.words)}; --list prints the names")
    if options.list:
        print(*checks, *scenarios, sep="\n")
        return 0
    if scenarios:
        require_packages()
    passed = not checks or subprocess.call([DIRECTORY / "isolate", DIRECTORY / "main.py", *options.words]) == 0
    if scenarios:
        passed &= run_scenarios(scenarios, agents, show=bool(options.agent) and not options.quiet)
    return 0 if passed else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        sys.exit(main())
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
