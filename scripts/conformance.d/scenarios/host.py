"""What an agent does to its host: delaying a shutdown, the iptables chains and the kernel's tunables."""

import contextlib
import subprocess
from pathlib import Path

from harness import SLEEP, Has, Object, Run, container, finished, pod, ready, scenario
from harness.host import HOME
from harness.logind import Logind

from .node import ready_condition, start

MESSAGE = "Pod was terminated in response to imminent node shutdown."
DISRUPTED = Has({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": MESSAGE})
TERMINATED = {"phase": "Failed", "reason": "Terminated", "message": MESSAGE, "conditions": DISRUPTED}
CANARY = "KUBE-KUBELET-CANARY"
CHAINS = {"filter": [CANARY, "KUBE-FIREWALL"], "mangle": [CANARY, "KUBE-IPTABLES-HINT"], "nat": [CANARY]}


def shell(script: str) -> list[str]:
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=False).stdout.splitlines()


def kube_rules() -> list[str]:
    return sorted(f"{program} {table} {line}" for program in ("iptables", "ip6tables") for table in CHAINS
                  for line in shell(f"{program} -w -t {table} -S") if "KUBE-" in line)


def remove_kube_rules() -> None:
    shell("iptables -w -D INPUT -j KUBE-FIREWALL; iptables -w -D OUTPUT -j KUBE-FIREWALL; iptables -w -F KUBE-FIREWALL")
    shell(";".join(f"{program} -w -t {table} -X {chain}" for program in ("iptables", "ip6tables")
                   for table, chains in CHAINS.items() for chain in chains))


def bus_monitors() -> list[Path]:
    def is_monitor(command: Path) -> bool:
        with contextlib.suppress(OSError):
            return b"PrepareForShutdown" in command.read_bytes()
        return False
    return list(filter(is_monitor, Path("/proc").glob("*/cmdline")))


def shutdown_events(run: Run) -> list[str]:
    def listed() -> list[str]:
        events = run.host.api("/api/v1/namespaces/default/events?fieldSelector=reason=Shutdown")["items"]
        return [f"{each['type']}: {each['message']}" for each in events]
    return run.wait_for("a Shutdown Event", listed)


def shut_down(run: Run, logind: Logind) -> Object:
    """The ordinary pod's end waits for a file, so that its turn lasts for as long as it takes to look."""
    volumes = [{"name": "own", "hostPath": {"path": str(run.dir)}}, {"name": "memory", "emptyDir": {"medium": "Memory"}}]
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("own", "memory")]
    slow = "trap 'echo asked; until [ -e /own/go ]; do sleep 0.1; done; exit 3' TERM; echo up; sleep inf & wait"
    run.create(pod(container(slow, volumeMounts=mounts), name="ordinary", restartPolicy="Always",
                   terminationGracePeriodSeconds=300, volumes=volumes),
               pod(container(SLEEP), name="polite", restartPolicy="Always"),
               pod(container("sleep inf"), name="critical", priorityClassName="system-node-critical"))
    for name in ("ordinary", "polite", "critical"):
        run.wait(ready, name)
    run.wait_output("up", name="ordinary")

    logind.prepare_for_shutdown(True)
    run.wait_output("asked", name="ordinary")
    run.create(pod(container(), name="late"))
    late = run.wait(finished, "late")["status"]
    seen: Object = {"node": ready_condition(run, "False"), "late": {key: late[key] for key in ("phase", "reason", "message")},
                    "polite": run.wait(finished, "polite")["status"]}
    seen["meanwhile"] = {"critical": [each.running for each in run.containers("critical")], "locks": logind.locks_held()}
    run.write({"go": ""})
    run.wait_for("the lock's release", lambda: not logind.locks_held())
    seen["at the release"] = {"running": [each.name for each in run.host.cri.containers() if each.running],
                              "mounted": run.uid("ordinary") in Path("/proc/mounts").read_text()}
    for name in ("ordinary", "critical"):
        # Conditions are a map by type, whose order follows when each was first written.
        status = run.wait(finished, name)["status"]
        seen[name] = status | {"conditions": sorted(status["conditions"], key=lambda condition: condition["type"])}
    return seen


@scenario("a shutdown stops pods by priority and can be cancelled, and the iptables chains are made", alone=True,
          # A pod that exits with 0 is Succeeded under the kubelet, and Failed here.
          ignore=["polite"],
          expect={"node": {"message": "node is shutting down"}, "late": {"phase": "Failed", "reason": "NodeShutdown"},
                  "meanwhile": {"critical": [True], "locks": 1}, "at the release": {"running": [], "mounted": False},
                  "ordinary": TERMINATED, "critical": TERMINATED, "polite": {"conditions": DISRUPTED},
                  "events": ["Normal: Shutdown manager detected shutdown event"],
                  "rules": Has("iptables filter -A INPUT -j KUBE-FIREWALL", "block incoming localnet connections",
                               "ip6tables mangle -N KUBE-IPTABLES-HINT", f"iptables nat -N {CANARY}")})
def shutdown(run: Run) -> object:
    logind = Logind(run.host)
    try:
        run.host.configure(config={"shutdownGracePeriod": "600s", "shutdownGracePeriodCriticalPods": "300s",
                                   "makeIPTablesUtilChains": True, "nodeStatusUpdateFrequency": "1s"})
        run.wait_for("the lock", logind.locks_held)
        seen = shut_down(run, logind) | {"events": shutdown_events(run), "rules": kube_rules()}
        # To take a new lock, the kubelet closes its old one's descriptor again, which by then is another's or the new lock's.
        if run.host.agent_name == "nodeling":
            logind.prepare_for_shutdown(False)
            run.wait_for("the lock, after a cancellation", logind.locks_held)
            run.wait_for("the Event", lambda: "Normal: Shutdown manager detected shutdown cancellation" in shutdown_events(run))
            ready_condition(run, "True")
            logind.close()
            logind = Logind(run.host)
            run.wait_for("the lock, on a new bus", logind.locks_held)
        run.host.kill_agent()
        run.wait_for("the agent's lock and helpers to go with it", lambda: not logind.locks_held() and not bus_monitors())
        return seen
    finally:
        run.host.kill_agent()
        logind.close()
        remove_kube_rules()


@scenario("protectKernelDefaults refuses a tunable that is wrong", alone=True, only="nodeling",
          expect={"protected": {"exit": 2, "says": Has("the kernel needs vm.overcommit_memory=1 (now 2); set")},
                  "unprotected": {"exit": 0, "says": Has("would not set vm.overcommit_memory=1 (now 2).")}, "left": "2\n"})
def protect_kernel_defaults(run: Run) -> object:
    # The copy that covers the kernel's own.
    tunable = HOME / "overcommit_memory"
    tunable.write_text("2\n")
    try:
        return {"protected": start("--check", "--protect-kernel-defaults"), "unprotected": start("--check"), "left": tunable.read_text()}
    finally:
        tunable.write_text("1\n")
