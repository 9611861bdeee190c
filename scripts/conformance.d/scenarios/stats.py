"""Statistics: the same fields, series and labels, and values that fit a known load."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from harness import (
    NODE,
    SLEEP,
    Object,
    Run,
    config_map,
    container,
    pod,
    ready,
    scenario,
    secret,
)
from harness.kubelet_api import call

from .volumes import CLAIM, bind, on_node, persistent_volume

MIB = 1 << 20
# Then it spins, against a quota of 50m.
LOAD = """
dd if=/dev/zero of=/layer bs=1M count=2; dd if=/dev/zero of=/ram/file bs=1M count=16
dd if=/dev/zero of=/disk/file bs=1M count=1; ln /disk/file /disk/again; ln -s / /disk/root; mkdir -p /disk/a/b
head -c 100000 /dev/zero | tr '\\0' x; ping -c 1 -s 20000 10.244.0.1; echo loaded
while :; do :; done
"""
VOLUMES: Object = {
    "disk": {"emptyDir": {}}, "ram": {"emptyDir": {"medium": "Memory", "sizeLimit": "32Mi"}}, "claim": CLAIM,
    "map": {"configMap": {"name": "map"}}, "key": {"secret": {"secretName": "key"}}, "host": {"hostPath": {"path": "/etc"}}}
POD = pod(container(LOAD, resources={"limits": {"cpu": "50m", "memory": "64Mi"}},
                    volumeMounts=[{"name": name, "mountPath": f"/{name}"} for name in VOLUMES]),
          container(f"echo idle; {SLEEP}", name="idle"),
          initContainers=[container("true", name="init")], volumes=[{"name": name, **source} for name, source in VOLUMES.items()])

# Where the kernel counts no stalls, the kubelet reports zeros and nodeling nothing.
UNCOUNTED = () if Path("/sys/fs/cgroup/cpu.pressure").exists() else ("psi", "io")
FIXED_FIELDS = ("inodes", "capacityBytes", "maxpid", "process_count")
FIXED_SERIES = re.compile(r"container_spec_|container_threads_max|container_oom_|container_fs_limit|machine_|.*scrape_error")
LEFT_OUT = re.compile("|".join((
    # nodeling does not serve these.
    r"cadvisor_version_info|machine_(nvm|cpu_physical|cpu_sockets)",
    r"container_(blkio|cpu_load|tasks_state|file_descriptors|sockets|ulimits|memory_kernel|memory_total_|spec_memory_reservation)",
    r"container_fs_(io_|read_seconds|write_seconds|sector_)",
    # Which of these exist depends on the I/O that there has been.
    r"container_fs_(reads|writes)_",
    # The kubelet has this from the runtime, and gives 0 if that does not know it.
    r"container_swap_limit_bytes",
    *(["container_pressure_"] if UNCOUNTED else []))))


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    kind: str
    value: float
    has_time: bool


def scrape(path: str, run: Run) -> list[Series]:
    """Those of the host and of this scenario's pod."""
    kinds, found = {}, []
    for line in call(path).text.splitlines():
        if heading := re.fullmatch(r"# TYPE (\w+) (\w+)", line):
            kinds[heading[1]] = heading[2]
        elif sample := re.fullmatch(r"(\w+)(?:\{(.*)\})? (\S+)( \d+)?", line):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', sample[2] or ""))
            is_another_pods = "pod" in labels.get("id", "").replace("kubepods", "") and run.uid() not in labels["id"].replace("_", "-")
            if labels.get("namespace", "") in ("", run.namespace) and not is_another_pods:
                # A histogram's samples have suffixes.
                kind = kinds.get(sample[1]) or kinds[sample[1].rpartition("_")[0]]
                found.append(Series(sample[1], labels, kind, float(sample[3]), bool(sample[4])))
    return found


def is_compared(each: Series) -> bool:
    device = each.labels.get("device", "/dev/")
    # cAdvisor has no such series for a cgroup that had used no CPU when it last looked.
    may_be_unused = each.name == "container_cpu_usage_seconds_total" and is_qos_class(each)
    return not (LEFT_OUT.match(each.name) or may_be_unused) and device.startswith("/dev/") and device != "/dev/shm"


def is_qos_class(each: Series) -> bool:
    return each.labels.get("id", "").endswith(("/burstable", "/besteffort"))


def outline(series: list[Series]) -> list[str]:
    """Each series, with its value where that is fixed. Other scenarios' pods move the values of the QoS classes."""
    return sorted(f"{each.name}{each.labels} {each.kind} {each.value if FIXED_SERIES.match(each.name) and not is_qos_class(each) else ''}"
                  f"{' with a time' if each.has_time else ''}" for each in series if is_compared(each))


def shape(value: Any, key: str = "") -> Any:
    """A summary with lists by name, and without the numbers that vary."""
    if isinstance(value, dict):
        return {name: shape(item, name) for name, item in value.items() if name not in UNCOUNTED}
    if isinstance(value, list):
        return {item["name"]: shape(item) for item in value}
    return "<number>" if isinstance(value, (int, float)) and key not in FIXED_FIELDS else value


def summary(run: Run, query: str = "") -> Object:
    whole = call(f"/stats/summary{query}").json()
    own = [each for each in whole["pods"] or [] if each["podRef"]["uid"] == run.uid()]
    return {"node": whole["node"], "pod": own[0] if own else {}}


def by_name(items: list[Object]) -> dict[str, Object]:
    return {item["name"]: item for item in items}


def caught_up(run: Run) -> Object | None:
    """The summary, once it has taken in the whole load. Both agents reuse some figures for 10 s or more."""
    found = summary(run)
    containers, volumes = by_name(found["pod"].get("containers", [])), by_name(found["pod"].get("volume", []))
    main = containers.get("main", {})
    is_complete = (len(containers) == 2 and main.get("rootfs", {}).get("usedBytes", 0) >= 2 * MIB
                   and main["logs"]["usedBytes"] > 100_000 and volumes.get("disk", {}).get("inodesUsed") == 5
                   and all(each["cpu"].get("usageNanoCores") and each["memory"]["workingSetBytes"] > 16 * MIB for each in (main, found["pod"]))
                   and found["pod"].get("network", {}).get("txBytes", 0) > 20_000 and found["pod"].get("process_stats") == {"process_count": 3}
                   and len(found["node"].get("systemContainers", [])) == 2)
    return found if is_complete else None


def within(value: float, least: float, most: float) -> object:
    return "as expected" if least <= value <= most else f"{value} is not from {least} to {most}"


LOAD_FIGURES = ("nano cores", "working set", "pod's working set", "layer", "logs", "sent", "resource: CPU", "resource: memory",
                "cadvisor: CPU", "cadvisor: memory", "cadvisor: throttled", "cadvisor: sent")


@scenario("the three routes describe a known load", config={"volumeStatsAggPeriod": "1s"},
          ignore=["brief.pod.containers.idle.swap.swapAvailableBytes"],
          expect={"load": dict.fromkeys(LOAD_FIGURES, "as expected"), "ram": [16 * MIB, 2], "limit": 64 * MIB, "unaccounted": [4096, 1],
                  "summary": {"node": {"nodeName": NODE}, "pod": {"volume": {"claim": {"pvcRef": {"name": "claim"}}, "host": None}}}})
def known_load(run: Run) -> object:
    bind(run, persistent_volume(on_node(NODE)))
    run.create(config_map("map", {"a": "b"}), secret("key", {"a": "b"}), POD)
    run.wait(ready)
    run.wait_output("loaded")
    whole = run.wait_for("the load to show", lambda: caught_up(run))
    resource, cadvisor = scrape("/metrics/resource", run), scrape("/metrics/cadvisor", run)
    containers, volumes = by_name(whole["pod"]["containers"]), by_name(whole["pod"]["volume"])
    main = containers["main"]

    def value(series: list[Series], name: str, of: str = "main") -> float:
        return next(each.value for each in series if each.name == name and each.labels.get("container") == of and each.labels["pod"])
    cpu_seconds = main["cpu"]["usageCoreNanoSeconds"] / 1e9
    figures = (
        (main["cpu"]["usageNanoCores"], 5e6, 75e6), (main["memory"]["workingSetBytes"], 16 * MIB, 24 * MIB),
        (whole["pod"]["memory"]["workingSetBytes"], 16 * MIB, 32 * MIB), (main["rootfs"]["usedBytes"], 2 * MIB, 3 * MIB),
        (main["logs"]["usedBytes"], 100_000, 200_000), (whole["pod"]["network"]["txBytes"], 20_000, 30_000),
        (value(resource, "container_cpu_usage_seconds_total"), cpu_seconds, cpu_seconds + 2),
        (value(resource, "container_memory_working_set_bytes"), 16 * MIB, 24 * MIB),
        (value(cadvisor, "container_cpu_usage_seconds_total"), cpu_seconds, cpu_seconds + 2),
        (value(cadvisor, "container_memory_working_set_bytes"), 16 * MIB, 24 * MIB),
        (value(cadvisor, "container_cpu_cfs_throttled_periods_total"), 1, value(cadvisor, "container_cpu_cfs_periods_total")),
        (value(cadvisor, "container_network_transmit_bytes_total", ""), 20_000, 30_000))
    parts = [volumes["disk"], volumes["map"], *(each[kind] for each in containers.values() for kind in ("rootfs", "logs"))]
    return {"summary": shape(whole), "brief": shape(summary(run, "?only_cpu_and_memory=true")),
            "resource": outline(resource), "cadvisor": outline(cadvisor),
            "load": {name: within(*figure) for name, figure in zip(LOAD_FIGURES, figures, strict=True)},
            "limit": main["memory"]["availableBytes"] + main["memory"]["workingSetBytes"],
            **{name: [volumes[name]["usedBytes"], volumes[name]["inodesUsed"]] for name in ("disk", "ram", "map", "key")},
            # What remains is /etc/hosts.
            "unaccounted": [whole["pod"]["ephemeral-storage"][key] - sum(part[key] for part in parts) for key in ("usedBytes", "inodesUsed")]}
