"""Device plugins: what the Node advertises, what containers get, and what is kept through restarts."""

import base64
import json
import re

from harness import (
    NAMESPACE,
    NODE,
    SLEEP,
    Has,
    Object,
    Run,
    container,
    finished,
    pod,
    ready,
    restarted,
    scenario,
    waiting,
)
from harness.cri import Fields
from harness.device_plugin import (
    CHECKPOINT,
    DevicePlugin,
    checksum,
    pod_resources,
    register,
)
from harness.matching import unmet

GPU, NIC, PATCHED = "example.com/gpu", "example.com/nic", "example.com/patched"
SHOW = 'echo "$GPU_IDS"'
# It ends when a file appears.
USE = f"{SHOW}; trap 'exit 0' TERM; until [ -e /tmp/end ]; do sleep 0.1; done"


def asking(limits: Object, script: str = USE, name: str = "main", **fields: object) -> Object:
    return container(script, name, resources={"limits": limits}) | fields


def wait_for_counts(run: Run, resource: str, capacity: int, allocatable: int) -> None:
    expected = {"capacity": {resource: str(capacity)}, "allocatable": {resource: str(allocatable)}}
    run.wait_for(f"the Node to show {expected}", lambda: not any(unmet(expected, run.host.node()["status"])))


def outcome(run: Run, name: str, limits: Object) -> str:
    """The devices that a short pod gets, or why it is rejected."""
    run.create(pod(asking(limits, SHOW), name=name))
    status = run.wait(finished, name)["status"]
    return f"{status['reason']}: {status['message']}" if "reason" in status else run.output(name=name).strip()


def devices_of(run: Run, name: str = "pod") -> str:
    return run.exec(SHOW, name=name)


def restart_container(run: Run, name: str) -> None:
    run.exec("(sleep 0.2; touch /tmp/end) >/dev/null 2>&1 &", name=name)
    run.wait(lambda version: restarted()(version) and ready(version), name)


def checkpoint(run: Run) -> Object:
    """Without the order, which is that of Go's maps."""
    stored = json.loads(CHECKPOINT.read_text())
    entries = [each | {"DeviceIDs": {node: sorted(ids) for node, ids in each["DeviceIDs"].items()},
                       "AllocResp": Fields(base64.b64decode(each["AllocResp"])).mapping(1)}
               for each in stored["Data"]["PodDeviceEntries"] if each["PodUID"] == run.uid()]
    return {"entries": sorted(entries, key=lambda each: (each["ContainerName"], each["ResourceName"])),
            "registered": {name: sorted(ids) for name, ids in stored["Data"]["RegisteredDevices"].items()},
            "checksum is right": stored["Checksum"] == checksum(stored["Data"])}


def rejected(why: str) -> str:
    return f"UnexpectedAdmissionError: Pod was rejected: Allocate failed due to {why}, which is unexpected"


@scenario("a plugin's devices are advertised, handed out, listed and kept", alone=True,
          config={"nodeStatusUpdateFrequency": "500ms"}, expect={
    "refused": [Has('version "v1" is not supported'), Has('the ResourceName "gpu" is invalid')],
    "pod": {"output": {"first": "e\n", "sidecar": "e\n", "second": "d\n", "main": "c,d\n"}},
    "inside": "own\ncharacter special file\ndriver\nread-only",
    "calls": Has("GetPreferredAllocation a,b,c,d with d: 2", "Allocate c,d", "PreStartContainer c,d"),
    "checkpoint": {"checksum is right": True, "registered": {GPU: [*"abcde"], NIC: ["n"]},
                   "entries": Has({"DeviceIDs": {"0": ["c", "d"], "1": ["d"]}, "AllocResp": {"GPU_IDS": "c,d"}})},
    "resources": {"List": {"pod": {"main": [f"{GPU} c 0", f"{GPU} d 0", f"{GPU} d 1", f"{NIC} n"], "first": None}},
                  "Get": {"pod": {"sidecar": [f"{GPU} e 1"]}}, "GetAllocatableResources": Has(f"{GPU} a", f"{NIC} n")},
    "too many": rejected(f"requested number of devices unavailable for {GPU}. Requested: 3, Available: 2"),
    "too large": Has("OutOfcpu"), "only counted": Has(f"OutOf{PATCHED}"),
    "plugin refuses": rejected("rpc error: code = Unknown desc = out of order"),
    "plugin is away": rejected(f"no healthy devices present; cannot allocate unhealthy devices {GPU}"),
    "after restarts": {"the rest": "a,b,c", "kept": "d,e", "calls": ["Allocate a,b,c", "PreStartContainer d,e"]},
})
def life_cycle(run: Run) -> object:
    run.write({"driver/version": "driver\n"})
    run.host.api(f"/api/v1/nodes/{NODE}/status", "PATCH", {"status": {"capacity": {PATCHED: "1", GPU: "99"}}})
    numa = {"c": [0], "d": [0, 1], "e": [1]}
    with (DevicePlugin(GPU, "abcdef", numa, driver=run.dir / "driver", unhealthy="f") as gpu,
          DevicePlugin(NIC, "n", is_plain=True, in_registry=True)):
        seen: Object = {"refused": [register(GPU, "none.sock", "v1"), register("gpu", "none.sock")]}
        wait_for_counts(run, GPU, 6, 5)
        wait_for_counts(run, NIC, 1, 1)
        init = [asking({GPU: 1}, SHOW, "first"), asking({GPU: 1}, f"{SHOW}; {SLEEP}", "sidecar", restartPolicy="Always"),
                asking({GPU: 1}, SHOW, "second")]
        run.create(pod(asking({GPU: 2, NIC: 1}, env=[{"name": "GPU_MODE", "value": "own"}]), initContainers=init,
                       restartPolicy="Always"))
        first = run.wait(ready)
        run.wait_output("c,d")
        seen |= {"pod": run.observe(pod=first), "calls": list(gpu.calls), "checkpoint": checkpoint(run),
                 "inside": run.exec("echo $GPU_MODE; stat -c %F /dev/gpu-c; cat /gpu/version; "
                                    "touch /gpu/new 2>/dev/null || echo read-only"),
                 "too many": outcome(run, "many", {GPU: 3}), "too large": outcome(run, "large", {GPU: 2, "cpu": 9999}),
                 "only counted": outcome(run, "counted", {PATCHED: 2})}
        gpu.refusal = "out of order"
        seen |= {"plugin refuses": outcome(run, "refused", {GPU: 2}), "resources": pod_resources(run.namespace, "pod")}
        gpu.refusal = ""

        # A kubelet that restarts fails a pod whose init containers had devices.
        run.delete()
        run.wait_gone()
        run.create(pod(asking({GPU: 2}), name="kept", restartPolicy="Always"))
        run.wait(ready, "kept")
        gpu.set_unhealthy("af")
        wait_for_counts(run, GPU, 6, 4)
        gpu.stop()
        wait_for_counts(run, GPU, 6, 0)
        seen["plugin is away"] = outcome(run, "away", {GPU: 1})
        run.host.kill_agent()
        run.host.start_agent()
        wait_for_counts(run, GPU, 0, 0)
        gpu.set_unhealthy("f")
        gpu.start()
        wait_for_counts(run, GPU, 6, 5)
        wait_for_counts(run, NIC, 1, 1)
        wait_for_counts(run, PATCHED, 1, 1)
        gpu.calls.clear()
        rest = outcome(run, "rest", {GPU: 3})
        restart_container(run, "kept")
        calls = [call for call in gpu.calls if re.match("Allocate|PreStartContainer d", call)]
        return seen | {"after restarts": {"the rest": rest, "kept": devices_of(run, "kept"), "calls": calls}}


@scenario("no device has two pods through a hung plugin, a reboot and a damaged checkpoint", alone=True, only="nodeling", expect={
    "beside a hung plugin": "", "after the hang": "c", "after a reboot": "c", "beside it": "a,b",
    "warning": Has(f"cannot read {CHECKPOINT}: its checksum is wrong"), "after the damage": ["c", "a,b,c"], "ran at once": False,
})
def faults(run: Run) -> object:
    with DevicePlugin(GPU, "abc") as gpu:
        wait_for_counts(run, GPU, 3, 3)
        gpu.answers.clear()
        run.create(pod(asking({GPU: 1}), restartPolicy="Always"))
        run.wait_for("the plugin to be asked", lambda: gpu.calls)
        seen: Object = {"beside a hung plugin": outcome(run, "plain", {})}
        run.wait_event(f"Waiting for the device plugin for {GPU} to answer")
        gpu.answers.set()
        run.wait(ready)
        seen["after the hang"] = devices_of(run)

        gpu.stop()
        run.host.kill_agent()
        run.host.cri.call("StopPodSandbox", {1: run.sandboxes()[-1].id})
        run.host.start_agent()
        run.create(pod(asking({GPU: 2}, SHOW), name="beside"))
        run.wait_event(f"Waiting for the device plugin for {GPU} to register again")
        gpu.set_unhealthy("c")
        gpu.start()
        run.wait(waiting("CreateContainerConfigError"))
        gpu.set_unhealthy("")
        run.wait(lambda version: restarted()(version) and ready(version))
        run.wait(finished, "beside")
        seen |= {"after a reboot": devices_of(run), "beside it": run.output(name="beside").strip()}

        run.host.kill_agent()
        CHECKPOINT.write_text(CHECKPOINT.read_text().replace('"main"', '"nail"'))
        run.host.start_agent()
        run.create(pod(asking({GPU: 3}, SHOW), name="next"))
        run.wait_event(f"Waiting for the pod {NAMESPACE}/pod to end", "next")
        kept, ran = devices_of(run), bool(run.sandboxes("next"))
        run.delete(grace=0)
        run.wait(finished, "next")
        return seen | {"after the damage": [kept, run.output(name="next").strip()], "ran at once": ran,
                       "warning": [line for line in run.host.log().splitlines() if CHECKPOINT.name in line]}
