"""A small memory limit for all pods together, and whether the kernel has had to enforce it."""

import contextlib
import os
import select
from collections.abc import Callable, Iterator
from pathlib import Path

from .isolation import CGROUPS
from .wait import wait_for

MEBIBYTE = 1 << 20


def is_version_2() -> bool:
    return (CGROUPS / "cgroup.controllers").exists()


def directory() -> Path:
    return CGROUPS / ("kubepods" if is_version_2() else "memory/kubepods")


def reservation_leaving(mebibytes: int) -> dict[str, str]:
    """A value for `systemReserved`."""
    return {"memory": str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - mebibytes * MEBIBYTE)}


def wait_for_limit(mebibytes: int) -> None:
    """Call it before anything leaks, since only this limit protects the machine."""
    limit = directory() / ("memory.max" if is_version_2() else "memory.limit_in_bytes")
    wait_for(f"kubepods to be limited to {mebibytes}Mi", lambda: limit.exists() and int_or_none(limit) == mebibytes * MEBIBYTE)


def drop_caches() -> None:
    """Frees what is still charged for earlier pods, as far as the kernel can."""
    with contextlib.suppress(OSError):
        (directory() / ("memory.reclaim" if is_version_2() else "memory.force_empty")).write_text("1G")


def int_or_none(path: Path) -> int | None:
    text = path.read_text().strip()
    return int(text) if text.isdigit() else None


def counters(name: str) -> dict[str, int]:
    return {key: int(value) for key, value in map(str.split, (directory() / name).read_text().splitlines())}


def working_set() -> int:
    usage = int((directory() / ("memory.current" if is_version_2() else "memory.usage_in_bytes")).read_text())
    return usage - counters("memory.stat")["inactive_file" if is_version_2() else "total_inactive_file"]


@contextlib.contextmanager
def oom_watch() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether kubepods has run out of memory since."""
    if is_version_2():
        before = counters("memory.events.local")["oom"]
        yield lambda: counters("memory.events.local")["oom"] > before
        return
    with open(os.eventfd(0)) as event, (directory() / "memory.oom_control").open() as control:
        (directory() / "cgroup.event_control").write_text(f"{event.fileno()} {control.fileno()}")
        yield lambda: bool(select.select([event], [], [], 0)[0])
