"""What needs an interface to change: here nodeling differs from the kubelet on purpose."""

import subprocess
from collections.abc import Callable, Iterator

from bench import ADDRESS, NO_THRESHOLDS, QUICK_STATUS, Bench, Object, condition, expect_same, wait_for

FLOATING = "192.0.2.99"


def checks() -> Iterator[tuple[str, Callable[[Bench], None]]]:
    yield "a floating address does not move InternalIP", floating


def internal(node: Object) -> list[str]:
    return [each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP"]


def floating(bench: Bench) -> None:
    hosts = bench.write({"hosts": ""}) / "hosts"
    overlays = {"/etc/hosts": hosts}
    agent = bench.nodeling([NO_THRESHOLDS, QUICK_STATUS, "--node-status-report-frequency=1s"], overlays)
    # The address that a node's name resolves to is preferred, once the host has it.
    hosts.write_text(f"{FLOATING} {agent.name}\n")
    node = bench.pressed_node(agent, "Ready")

    def later_report() -> Object | None:
        now: Object = bench.api(f"/api/v1/nodes/{agent.name}")
        return now if condition(now, "Ready") != condition(node, "Ready") else None

    subprocess.run(["ip", "address", "add", f"{FLOATING}/24", "dev", "eth0"], check=True)
    try:
        fresh = bench.report(["show", f"--hostname-override={agent.name}"], overlays)
        expect_same("the address of a new node", [FLOATING], internal(fresh))
        for _ in range(2):
            for _ in range(3):
                node = wait_for("a report", later_report)
                expect_same("the address", [ADDRESS], internal(node))
            agent.restart()
    finally:
        subprocess.run(["ip", "address", "del", f"{FLOATING}/24", "dev", "eth0"], check=True)
