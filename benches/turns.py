"""Gives each turn of a benchmark a fresh test host."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import Failure
from harness.isolation import require_packages, result_on_test_host

Figures = dict[str, float]


def main(turns: Sequence[str], measure: Callable[[str], Figures], report: Callable[[list[Figures]], bool]) -> None:
    """`measure` runs on the host. `report` prints every turn's figures, and says whether they meet the targets."""
    parser = argparse.ArgumentParser(prog=f"benches/containers {Path(sys.argv[0]).stem}")
    parser.add_argument("--only", choices=turns, help="take one turn, and print its figures")
    parser.add_argument("--result", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    def take(turn: str) -> Figures:
        figures: Figures = json.loads(result_on_test_host([sys.executable, sys.argv[0], f"--only={turn}"]))
        return figures
    try:
        if options.result:
            options.result.write_text(json.dumps(measure(options.only)) + "\n")
            return
        require_packages()
        if options.only:
            print(json.dumps(take(options.only), indent=2))
        elif not report([take(turn) for turn in turns]):
            sys.exit(1)
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        sys.exit(3)
