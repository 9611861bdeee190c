"""The same settings give the same Node, or are refused by both."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench import (ADDRESS, ADDRESS_V6, HEADER, NO_THRESHOLDS, QUICK_STATUS, SECOND_ADDRESS, Agent, Bench, Mismatch,
                   Object, by_value, condition, expect_same, wait_for)

# The defaults for disks would make the result depend on how full this machine's disk is.
CALM = ("MemoryPressure", "PIDPressure")
SHARED_INFO = ("machineID", "systemUUID", "bootID", "kernelVersion", "osImage", "operatingSystem", "architecture")


@dataclass
class Case:
    name: str
    flags: str = ""
    config: str | None = None
    drop_ins: dict[str, str] = field(default_factory=dict)
    # Page size in KiB to the number of pages, shown to both in place of the kernel's.
    huge_pages: dict[int, int] = field(default_factory=dict)
    # The condition that these settings raise.
    raises: str | None = None
    # Where both must refuse: a word of the kubelet's complaint, to show that it stopped for the reason meant.
    refused: str | None = None


CASES = [
    Case("nothing reserved", NO_THRESHOLDS),
    Case("reservations, a label and a taint",
         "--system-reserved=cpu=500m,memory=1Gi --kube-reserved=cpu=200m,memory=512Mi "
         "--eviction-hard=memory.available<100Mi --node-labels=hardware=local_gpu "
         "--register-with-taints=size=large:NoSchedule"),
    Case("percentages in float32", "--eviction-hard=memory.available<7.3%,nodefs.available<0.37%"),
    Case("decimal units and exponents",
         "--system-reserved=memory=0.3G,ephemeral-storage=1e9 --kube-reserved=cpu=.25,memory=12e6 "
         "--eviction-hard=memory.available<0.1Gi,nodefs.available<1M"),
    Case("fractions of a byte and of a millicore",
         f"--kube-reserved=cpu=0.1004,memory=0.3Gi --system-reserved=cpu=0.0005,memory=100m {NO_THRESHOLDS}"),
    Case("a PID reservation", "--kube-reserved=pid=99999999 --eviction-hard=pid.available<1"),
    Case("reserved CPUs", f"--reserved-cpus=0 --kube-reserved=cpu=300m,memory=1Mi {NO_THRESHOLDS}"),
    Case("pods per core", f"--pods-per-core=1 --max-pods=250 {NO_THRESHOLDS}"),
    Case("no pods by flag", f"--max-pods=0 {NO_THRESHOLDS}"),
    Case("no storage isolation",
         f"--local-storage-capacity-isolation=false --kube-reserved=ephemeral-storage=1Gi {NO_THRESHOLDS}"),
    Case("the flag grammar",
         "--max_pods 010 --kube-reserved cpu=1m,,memory=1Mi --kube-reserved=cpu=2m -v 0 --register-node=T "
         "--node-labels=a=1 --node-labels=b= --register-with-taints=a:NoSchedule --register-with-taints=b:NoExecute "
         f"{NO_THRESHOLDS}"),
    Case("thresholds turned off", "--eviction-hard=memory.available<0%,nodefs.available<100%"),
    Case("thresholds left out of allocatable",
         "--experimental-allocatable-ignore-eviction --eviction-hard=memory.available<100Mi,nodefs.available<1Mi"),
    Case("only hard thresholds count",
         "--eviction-hard=imagefs.available<1Mi,containerfs.available<1Ei --eviction-soft=memory.available<9Mi "
         "--eviction-soft-grace-period=memory.available=1m --eviction-minimum-reclaim=memory.available=1Gi"),
    Case("huge pages", "--kube-reserved=memory=64Mi --eviction-hard=memory.available<1%",
         huge_pages={2048: 100, 1048576: 1}),
    Case("more huge pages than memory", NO_THRESHOLDS, huge_pages={1048576: 100_000}),
    Case("labels that override the defaults",
         f"--node-labels=kubernetes.io/hostname=other,topology.kubernetes.io/zone=z,node.kubernetes.io/a=b {NO_THRESHOLDS}"),
    Case("a chosen address and a provider ID", f"--node-ip={SECOND_ADDRESS} --provider-id=metal://7 {NO_THRESHOLDS}"),
    Case("dual stack", f"--node-ip={ADDRESS_V6},{ADDRESS} {NO_THRESHOLDS}"),
    Case("IPv6 preferred", f"--node-ip=:: {NO_THRESHOLDS}"),
    Case("an external cloud", f"--cloud-provider=external {NO_THRESHOLDS}"),
    Case("an external cloud and an address", f"--cloud-provider=external --node-ip={ADDRESS} {NO_THRESHOLDS}"),
    Case("a file's default thresholds", config=""),
    Case("a partial map drops the defaults", config="evictionHard: {memory.available: 200Mi}"),
    Case("an empty map drops them too", config="evictionHard: {}"),
    Case("merged defaults", config="evictionHard: {memory.available: 200Mi}\nmergeDefaultEvictionSettings: true"),
    Case("zeros and misspelt keys in a file", config="maxPods: 0\nreservedCpus: '0'\nMaxPods: 5\nproviderID: ''"),
    Case("YAML's corners",
         config="kubeReserved: &both {memory: 1Mi}\nsystemReserved: {<<: *both, cpu: 5m}\n"
                "localStorageCapacityIsolation: no\nmaxPods: 0x20\n"
                "registerWithTaints: [{key: a, effect: NoExecute}, {key: b, value: c, effect: PreferNoSchedule}]"),
    Case("a repeated key", config="maxPods: 5\nkubeReserved: {cpu: 1m}\nmaxPods: 6\nkubeReserved: {memory: 1Mi}"),
    Case("a flag replaces a file's map", "--kube-reserved=cpu=100m --eviction-hard=memory.available<300Mi",
         config="kubeReserved: {memory: 1Gi}\nmergeDefaultEvictionSettings: true"),
    Case("drop-ins in lexical order", config="kubeReserved: {cpu: 1m, memory: 1Mi}", drop_ins={
        "10-a.conf": "maxPods: 10\nkubeReserved: {cpu: 10m}\nregisterWithTaints: [{key: a, effect: NoSchedule}]",
        "9-a.conf": "maxPods: 9\nregisterWithTaints: [{key: b, effect: NoSchedule}]",
        "9/z.conf": "maxPods: 8\nevictionHard: {memory.available: 50Mi}",
        "99.yaml": "maxPods: 99"}),
    Case("nulls and zeros in a drop-in",
         config="maxPods: 7\nkubeReserved: {cpu: 1m, memory: 1Mi}\nsystemReserved: {cpu: 1m}", drop_ins={
             "a.conf": "maxPods: 0\nkubeReserved: {cpu: null}\nsystemReserved: null\nevictionHard: null"}),
    Case("a drop-in alone has no defaults", drop_ins={
        "a.conf": "evictionHard: {memory.available: 50Mi}\nmergeDefaultEvictionSettings: true"}),
    Case("memory pressure", "--eviction-hard=memory.available<99.99%", raises="MemoryPressure"),
    Case("disk pressure from a soft threshold",
         f"--eviction-soft=nodefs.available<1Ei --eviction-soft-grace-period=nodefs.available=1h {NO_THRESHOLDS}",
         raises="DiskPressure"),
    Case("PID pressure", "--eviction-hard=pid.available<100.0%", raises="PIDPressure"),
    Case("reservations above capacity", f"--system-reserved=memory=1Pi {NO_THRESHOLDS}", refused="capacity"),
    Case("a threshold above capacity", "--eviction-hard=nodefs.available<1Ei", refused="capacity"),
    Case("an offline CPU", f"--reserved-cpus=4000 {NO_THRESHOLDS}", refused="online"),
    Case("a negative reservation", f"--kube-reserved=cpu=-1 {NO_THRESHOLDS}", refused="negative"),
    Case("an unreservable resource", f"--kube-reserved=pods=1 {NO_THRESHOLDS}", refused="cannot reserve"),
    Case("a unit that is not one", config="evictionHard: {memory.available: 300mb}", refused="quantities must"),
    Case("a zero threshold", "--eviction-hard=memory.available<0", refused="positive"),
    Case("over a hundred percent", "--eviction-hard=memory.available<101%", refused="100"),
    Case("an unknown signal", "--eviction-hard=memory.free<1Gi", refused="unsupported"),
    Case("the wrong operator", "--eviction-hard=memory.available>1Gi", refused="malformed"),
    Case("no grace period", f"--eviction-soft=memory.available<1Gi {NO_THRESHOLDS}", refused="grace period"),
    Case("a reclaim of no percent", f"--eviction-minimum-reclaim=memory.available=0% {NO_THRESHOLDS}", refused="positive"),
    Case("a role label", f"--node-labels=node-role.kubernetes.io/worker= {NO_THRESHOLDS}", refused="labels specified"),
    Case("a taint without an effect", f"--register-with-taints=a=b {NO_THRESHOLDS}", refused="taint"),
    Case("a repeated taint", f"--register-with-taints=a=1:NoExecute,a=2:NoExecute {NO_THRESHOLDS}", refused="duplicated"),
    Case("two addresses of one family", f"--node-ip={ADDRESS},{SECOND_ADDRESS} {NO_THRESHOLDS}", refused="node-ip"),
    Case("a built-in cloud", f"--cloud-provider=aws {NO_THRESHOLDS}", refused="cloud"),
    Case("a duration without a unit", config="nodeStatusUpdateFrequency: '10'", refused="unit"),
    Case("a flag that neither has", f"--max-pod=1 {NO_THRESHOLDS}", refused="unknown flag"),
]


def checks() -> Iterator[tuple[str, Callable[[Bench], None]]]:
    for case in CASES:
        yield ("both refuse " if case.refused else "") + case.name, partial(compare, case)
    yield "every flag of the kubelet is accepted", every_flag


def prepare(case: Case, bench: Bench) -> tuple[list[str], dict[str, Path]]:
    """The case's flags, and its overlays."""
    flags = case.flags.split()
    if case.raises:
        flags.append(QUICK_STATUS)
    if case.config is not None:
        flags.append(f"--config={bench.write({'config.yaml': HEADER + case.config})}/config.yaml")
    if case.drop_ins:
        flags.append(f"--config-dir={bench.write({name: HEADER + text for name, text in case.drop_ins.items()})}")
    pages = {f"hugepages-{size}kB/nr_hugepages": f"{count}\n" for size, count in case.huge_pages.items()}
    return flags, {"/sys/kernel/mm/hugepages": bench.write(pages)} if pages else {}


def compare(case: Case, bench: Bench) -> None:
    flags, overlays = prepare(case, bench)
    kubelet, nodeling = bench.kubelet(flags, overlays), bench.nodeling(flags, overlays)
    if case.refused:
        expect_refusal(case.refused, bench, kubelet, nodeling)
        return
    theirs, ours = (facts(case, bench, agent) for agent in (kubelet, nodeling))
    for name, fact in theirs.items():
        expect_same(name, fact, ours[name])


def expect_refusal(reason: str, bench: Bench, kubelet: Agent, nodeling: Agent) -> None:
    statuses = [wait_for(f"{agent.name} to refuse", agent.process.poll) for agent in (kubelet, nodeling)]
    complaints = [line for line in kubelet.log.read_text().splitlines() if re.match(r"E\d|Error|error|\t", line)]
    if not any(reason in line for line in complaints):
        raise Mismatch(f"  the kubelet stopped, but did not say {reason!r}")
    if statuses[1] != 2 or bench.api(f"/api/v1/nodes/{nodeling.name}"):
        raise Mismatch(f"  nodeling should exit 2 and register nothing; it exited {statuses[1]}")


def facts(case: Case, bench: Bench, agent: Agent) -> Object:
    """Everything on the agent's Node that should not depend on which agent wrote it."""
    node = bench.ready_node(agent)
    if node is None:
        raise Mismatch(f"  {agent.name} stopped")
    if raised := case.raises:
        node = bench.pressed_node(agent, raised)
    status, spec = node["status"], node["spec"]
    kinds = ["Ready", *([case.raises] if case.raises else CALM)]

    def anonymous(text: str) -> str:
        return text.replace(agent.name, "NAME")

    return {
        "capacity": by_value(status["capacity"]),
        "allocatable": by_value(status["allocatable"]),
        "labels": {key: anonymous(value) for key, value in node["metadata"]["labels"].items()},
        "annotations": {key: value for key, value in node["metadata"]["annotations"].items()
                        if not key.startswith(("nodeling/", "node.alpha.kubernetes.io/ttl"))},
        # The control plane adds and removes its own at its own pace.
        "taints": [taint for taint in spec.get("taints", []) if not taint["key"].startswith("node.kubernetes.io/")],
        "provider ID": spec.get("providerID"),
        "addresses": [(each["type"], anonymous(each["address"])) for each in status.get("addresses", [])],
        "system": {key: status["nodeInfo"][key] for key in SHARED_INFO},
        "conditions": {kind: (condition(node, kind)["status"], condition(node, kind)["reason"]) for kind in kinds},
    }


def every_flag(bench: Bench) -> None:
    kubelet = bench.kubelet(["--help"])
    kubelet.process.wait()
    listed = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", kubelet.log.read_text(), re.MULTILINE)
    if len(listed) < 100:
        raise Mismatch(f"  only {len(listed)} flags were found in the kubelet's help")
    words = [f"{flag}=1" for flag in listed if flag not in ("--help", "--version")]
    nodeling = bench.nodeling([*words, "--help"])
    if nodeling.process.wait() != 0:
        raise Mismatch("  nodeling lacks one of them")
