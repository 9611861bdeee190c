"""Waiting for a condition."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = float(os.environ.get("CONFORMANCE_PATIENCE", "120"))


class Failure(Exception):
    """A scenario could not go on, for a reason that needs no traceback."""


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    """The first true value that `probe` gives."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.02
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.4)
    return found
