"""Runs every check_*.py beside this file. Each has `checks() -> Iterator[tuple[str, Callable[[Bench], None]]]`."""

import importlib
import sys
import time
import traceback
from pathlib import Path

from bench import Bench, Mismatch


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
    sys.exit(run_checks(sys.argv[1:]))
