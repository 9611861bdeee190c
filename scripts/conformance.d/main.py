"""Runs every check_*.py beside this file. Each has `checks() -> Iterator[tuple[str, Callable[[Bench], None]]]`."""

import importlib
import os
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from bench import ADDRESS, ADDRESS_V6, NODELING, SECOND_ADDRESS, Bench, Mismatch

# One interface that leads nowhere, so that both agents find the same addresses on any machine.
NETWORK = f"""
link set lo up
link add eth0 type veth peer name nowhere
address add {ADDRESS}/24 dev eth0
address add {SECOND_ADDRESS}/24 dev eth0
address add {ADDRESS_V6}/64 dev eth0 nodad
link set eth0 up
link set nowhere up
route add default via 192.0.2.1
route add default via 2001:db8::1
"""
IN_SANDBOX = "--in-sandbox"


def start_sandbox(words: list[str]) -> int:
    if os.getpid() != 1:
        sys.exit("run scripts/conformance, which makes the namespaces that this needs")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    subprocess.run(["ip", "-batch", "-"], input=NETWORK, text=True, check=True)
    # Names that no server answers for would otherwise cost the kubelet a timeout at each look-up.
    subprocess.run(["mount", "--bind", "/dev/null", "/etc/resolv.conf"], check=True)
    return subprocess.call([NODELING, "sandbox", "--", sys.executable, __file__, IN_SANDBOX, *words])


def run_checks(words: list[str]) -> int:
    modules = [importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("check_*.py"))]
    named = [(f"{module.__name__.removeprefix('check_')}: {name}", check)
             for module in modules for name, check in module.checks()]
    chosen = [(name, check) for name, check in named if not words or any(word in name for word in words)]
    failures = 0
    with Bench() as bench:
        for name, check in chosen:
            start, fault = time.monotonic(), ""
            try:
                check(bench)
            except Mismatch as mismatch:
                fault = f"{mismatch}\n{bench.last_words()}"
            except Exception:
                fault = traceback.format_exc() + bench.last_words()
            finally:
                bench.tidy()
            failures += bool(fault)
            print(f"{'FAIL' if fault else 'ok  '} {name} ({time.monotonic() - start:.1f} s)\n{fault}", end="", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} checks passed")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(run_checks(sys.argv[2:]) if sys.argv[1:2] == [IN_SANDBOX] else start_sandbox(sys.argv[1:]))
