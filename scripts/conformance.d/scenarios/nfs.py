"""NFS volumes. The test host has no NFS, so a stand-in for `mount.nfs` notes its arguments and binds the server's path."""

import contextlib
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from harness import (
    HOST_DIR,
    NAMESPACE,
    SLEEP,
    Has,
    Object,
    Run,
    container,
    pod,
    ready,
    scenario,
)
from harness.host import HOME

from .faults import stuck_filesystem
from .stats import MIB, by_name, scrape, summary
from .volumes import CLAIM, bind, persistent_volume

# `mount` calls it with SERVER:PATH TARGET -o OPTIONS.
HELPER = """#!/bin/sh
export="/${1#*:/}"
echo "$*" >>"$export.calls"
case $1 in
refusing.test:*) echo "mount.nfs: Connection refused" >&2; exit 32 ;;
silent.test:*) exec sleep inf ;;
esac
exec mount --bind -o "${4%%,*}" "$export" "$2"
"""
INSTALLING = threading.Lock()
VOLUME_DIR = "/var/lib/kubelet/pods/<uid>/volumes/kubernetes.io~nfs"


@contextlib.contextmanager
def exported(run: Run) -> Iterator[Path]:
    """A share of 8 MiB and 100 inodes, with a file of 1 MiB."""
    helpers, programs, share = HOME / "mount-helpers", Path("/sbin").resolve(), run.dir / "share"
    with INSTALLING:
        if not helpers.exists():
            helpers.mkdir()
            (helpers / "mount.nfs").write_text(HELPER)
            (helpers / "mount.nfs").chmod(0o755)
            subprocess.run(["mount", "-t", "overlay", "-o", f"lowerdir={helpers}:{programs}", "helpers", programs], check=True)
    subprocess.run(["mount", "--mkdir", "-t", "tmpfs", "-o", "size=8m,nr_inodes=100", "share", share], check=True)
    try:
        run.write({"share/dir/file": "x" * MIB})
        yield share
    finally:
        subprocess.run(["umount", "--lazy", share], check=True)


def nfs(server: str = "files.test", path: str = "share", **fields: object) -> Object:
    return {"nfs": {"server": server, "path": f"{HOST_DIR}/{path}", **fields}}


def using(volumes: Object, script: str = SLEEP, name: str = "pod", **spec: object) -> Object:
    """With each volume at its name, and a part of the first at /part."""
    mounts = [*({"name": each, "mountPath": f"/{each}"} for each in volumes),
              {"name": next(iter(volumes)), "mountPath": "/part", "subPath": "dir"}]
    return pod(container(script, volumeMounts=mounts), name=name, metadata={},
               volumes=[{"name": each, **source} for each, source in volumes.items()], **spec)


def calls(run: Run, path: str = "share") -> list[str]:
    file = run.dir / f"{path}.calls"
    return sorted(file.read_text().splitlines()) if file.exists() else []


def volume_metrics(run: Run) -> Object | None:
    found = [each for each in scrape("/metrics", run) if each.name.startswith("kubelet_volume_stats_")]
    values = {each.name.removeprefix("kubelet_volume_stats_"): each.value for each in found}
    is_current = values.get("inodes_used") == 4
    return {**values, "series": [[each.kind, each.labels] for each in found]} if is_current else None


@scenario("shares are mounted, measured and left whole", config={"volumeStatsAggPeriod": "1s"}, expect={
    "calls": [f"[2001:db8::7]:{HOST_DIR}/share {VOLUME_DIR}/six -o ro", f"files.test:{HOST_DIR}/share {VOLUME_DIR}/inline -o rw",
              f"files.test:{HOST_DIR}/share {VOLUME_DIR}/{NAMESPACE} -o rw,hard,vers=4.1"],
    "output": {"main": "0 0 0\ntouch: /six/other: Read-only file system\ndone\n"},
    "refused": Has("mount failed: exit status 32\nMounting command: mount\n", "Output: mount.nfs: Connection refused\n"),
    "metrics": {"capacity_bytes": 8 * MIB, "used_bytes": MIB, "available_bytes": 7 * MIB, "inodes": 100, "inodes_free": 96,
                "series": [["gauge", {"namespace": NAMESPACE, "persistentvolumeclaim": "claim"}]] * 6},
    "summary": dict.fromkeys(("inline", "six", "claim"), MIB), "kept": ["file", "new"], "metrics after": []})
def shares(run: Run) -> object:
    script = f"touch /part/new && echo $(stat -c %g /inline/dir /claim/dir/new /six/dir/file); touch /six/other 2>&1; echo done; {SLEEP}"

    def used() -> Object | None:
        volumes = by_name(summary(run)["pod"].get("volume", []))
        return {name: each["usedBytes"] for name, each in volumes.items()} if len(volumes) == 3 else None
    with exported(run) as share:
        # So that the figures are the same whenever they are read.
        run.write({"share/dir/new": ""})
        bind(run, persistent_volume(nfs() | {"mountOptions": ["vers=4.1", "hard"]}))
        run.create(using({"inline": nfs(), "six": nfs("2001:db8::7", readOnly=True), "claim": CLAIM},
                         script, securityContext={"fsGroup": 2000}),
                   using({"v": nfs("refusing.test", "closed")}, name="refused"))
        run.wait(ready)
        run.wait_output("done")
        run.wait_event("Connection refused", "refused")
        observed = run.observe() | {"calls": calls(run), "refused": run.events("refused"), "summary": run.wait_for("the shares' sizes", used),
                                    "metrics": run.wait_for("the claim's metrics", lambda: volume_metrics(run))}
        for name in ("pod", "refused"):
            run.delete(name)
        for name in ("pod", "refused"):
            run.wait_gone(name)
        run.wait_for("the mounts to go", lambda: run.uid() not in Path("/proc/mounts").read_text())
        after = [each.name for each in scrape("/metrics", run) if "persistentvolumeclaim" in each.labels]
        return observed | {"kept": sorted(each.name for each in (share / "dir").iterdir()), "metrics after": after}


@scenario("a lost server holds up only its pod, and a restart keeps and later removes the mount", only="nodeling", alone=True,
          expect={"measured": ["scratch"], "mounts": 1, "restarts": 0, "left running": [], "kept": MIB})
def lost(run: Run) -> object:
    def helpers() -> list[str]:
        """The stand-ins that still wait. Unlike a container's `sleep`, they have the host's mounts."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cmdline").read_text() == "sleep\0inf\0" and (process / "ns/mnt").samefile("/proc/self/ns/mnt"):
                    found.append(process.name)
        return found

    with exported(run) as share:
        run.create(using({"share": nfs(), "scratch": {"emptyDir": {}}}))
        run.wait(ready)
        run.host.kill_agent()
        with stuck_filesystem(run.pod_dir() / "volumes/kubernetes.io~nfs/share"):
            run.host.start_agent()
            run.create(using({"v": nfs("silent.test", "silent")}, name="waiting"))
            run.wait_for("the mount to begin", helpers)
            run.create(pod(container(SLEEP), name="healthy"))
            run.wait(ready, "healthy")
            measured = sorted(by_name(summary(run)["pod"].get("volume", [])))
            run.delete("waiting")
            run.wait_gone("waiting")
        observed = {"measured": measured, "mounts": len(calls(run)), "left running": helpers(),
                    "restarts": run.pod()["status"]["containerStatuses"][0]["restartCount"]}
        run.host.kill_agent()
        run.delete(grace=0)
        run.host.start_agent()
        run.wait_for("the pod's directory to go", lambda: not run.pod_dir().exists())
        return observed | {"kept": (share / "dir/file").stat().st_size}
