"""Runs every check_*.py beside this file. Each has `checks() -> Iterator[tuple[str, Callable[[Bench], None]]]`."""

import importlib
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from bench import Bench, Mismatch


def fault_of(check: Callable[[Bench], None], bench: Bench, may_repeat: bool = True) -> str:
    """A kubelet that crashed gave no answer to compare with, so it is asked once more."""
    try:
        check(bench)
        return ""
    except Exception as error:  # noqa: BLE001 - a fault in one check is its result, and the others go on
        if not (may_repeat and bench.has_lost_a_kubelet()):
            return (f"{error}\n" if isinstance(error, Mismatch) else traceback.format_exc()) + bench.last_words()
    finally:
        bench.tidy()
    print("the kubelet crashed, and is started again")
    return fault_of(check, bench, may_repeat=False)


def run_checks(words: list[str]) -> int:
    modules = [importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("check_*.py"))]
    named = [(f"{module.__name__.removeprefix('check_')}: {name}", check)
             for module in modules for name, check in module.checks()]
    chosen = [(name, check) for name, check in named if not words or any(word in name for word in words)]
    failures = 0
    with Bench() as bench:
        for name, check in chosen:
            start = time.monotonic()
            fault = fault_of(check, bench)
            failures += bool(fault)
            print(f"{'FAIL' if fault else 'ok  '} {name} ({time.monotonic() - start:.1f} s)\n{fault}", end="", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} checks passed")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(run_checks(sys.argv[1:]))
