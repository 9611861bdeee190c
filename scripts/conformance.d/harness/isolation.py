"""Starts a test host in namespaces and cgroups of its own, and sees that nothing of it is left."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from .wait import Failure

CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = {"cpu", "cpuset", "memory", "pids"}
PACKAGES = {"busybox-static": "/bin/busybox", "containernetworking-plugins": "/usr/lib/cni/bridge", "curl": "curl",
            "dbus-daemon": "dbus-daemon", "systemd": "busctl", "iptables": "iptables", "openssl": "openssl"}

# Outlives a killed harness: it waits for the end of its input, and then for the cgroups to empty.
JANITOR = """
read -r _
directory=$1; shift
for group; do
    tries=0
    while [ -d "$group" ] && ! find "$group" -depth -type d -exec rmdir {} + 2>/dev/null; do
        [ $((tries += 1)) -lt 600 ] || { echo "could not remove $group" >&2; break; }
        sleep 0.1
    done
done
rm -rf --one-file-system "$directory"
"""
# Joins the groups, makes them the root of a cgroup namespace, and steps down into a leaf, as cgroup v2 demands.
ENTER = """
for group in $GROUPS_TO_JOIN; do echo $$ >"$group/cgroup.procs"; done
exec unshare --cgroup sh -ec '
    for group in $GROUPS_TO_JOIN; do echo $$ >"$group/system/cgroup.procs"; done
    exec setpriv --pdeathsig KILL unshare --mount --net --pid --uts --ipc --fork --kill-child --mount-proc "$@"' sh "$@"
"""


def require_packages() -> None:
    if missing := [package for package, program in PACKAGES.items() if not shutil.which(program)]:
        raise Failure(f"pods need more packages; apt-get install {' '.join(missing)}")


def read_words(path: Path) -> list[str]:
    return path.read_text().split()


def parent_cgroups() -> list[Path]:
    """In each hierarchy, the group under which a host's own is made."""
    places = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if (CGROUPS / "cgroup.controllers").exists():
        # A group that holds processes cannot hand controllers down, so the nearest one that does is used.
        own = CGROUPS / places[""].lstrip("/")
        if os.environ.pop("CONFORMANCE_DELEGATED", None):
            (own / "harness").mkdir()
            (own / "harness/cgroup.procs").write_text("0")
            (own / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in read_words(own / "cgroup.controllers")))
        for group in (own, *own.parents):
            if group.is_relative_to(CGROUPS) and CONTROLLERS <= set(read_words(group / "cgroup.subtree_control")):
                return [group]
        wanted = " ".join(f"+{name}" for name in sorted(CONTROLLERS))
        raise Failure(f"no cgroup hands down the controllers that pods need; echo {wanted} >{CGROUPS}/cgroup.subtree_control")
    parents = []
    for _, target, kind, options, *_ in map(str.split, Path("/proc/mounts").read_text().splitlines()):
        if kind in ("cgroup", "cgroup2") and Path(target).is_relative_to(CGROUPS):
            names = next((key for key in places if key and set(key.split(",")) <= set(options.split(","))), "")
            parents.append(Path(target, places[names].lstrip("/")))
    return parents


def make_cgroup(group: Path) -> None:
    group.mkdir()
    # On cgroup v1, a new cpuset takes no process until it is given CPUs and memory.
    if (group / "tasks").exists() and (group / "cpuset.cpus").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (group / name).write_text((group.parent / name).read_text())


@contextlib.contextmanager
def test_host(command: Sequence[str], output: IO[bytes] | None = None, keep: Sequence[int] = ()) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `command` on a new host, with the descriptors in `keep`. Without `output`, it has this terminal."""
    parents = parent_cgroups()
    directory = Path(tempfile.mkdtemp(prefix="conformance-"))
    groups = [parent / directory.name for parent in parents]
    with subprocess.Popen(["sh", "-c", JANITOR, "janitor", directory, *groups], stdin=subprocess.PIPE, start_new_session=True):
        for group in groups:
            make_cgroup(group)
            make_cgroup(group / "system")
        furnish = Path(__file__).with_name("furnish")
        host = subprocess.Popen(["sh", "-ec", ENTER, "sh", furnish, directory, *command], pass_fds=keep,
                                stdin=subprocess.DEVNULL if output else sys.stdin, stdout=output, stderr=output,
                                env=os.environ | {"GROUPS_TO_JOIN": " ".join(map(str, groups))})
        try:
            yield host
        finally:
            host.kill()
            host.wait()


def result_on_test_host(command: list[str]) -> str:
    """Runs a command that writes one line to the file that `--result` names."""
    reader, writer = os.pipe()
    with open(reader) as result, test_host([*command, f"--result=/dev/fd/{writer}"], sys.stdout.buffer, [writer]):
        os.close(writer)
        if not (line := result.readline()):
            raise Failure(f"the host of {' '.join(command)} ended")
        return line
