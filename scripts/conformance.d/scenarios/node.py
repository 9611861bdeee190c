"""The Node of a host that runs containers, and the starts that nodeling refuses."""

import json
import signal
import subprocess
import urllib.request
from pathlib import Path

from harness import (
    ADDRESS,
    NODE,
    SLEEP,
    Has,
    Object,
    Run,
    container,
    pod,
    pod_condition,
    ready,
    scenario,
)
from harness.cri import SOCKET
from harness.host import HOME, agent_command

NETWORK = HOME / "cni/pods.conflist"


def ready_condition(run: Run, status: str, text: str = "") -> Object:
    def found() -> Object | None:
        condition = pod_condition(run.host.node(), "Ready")
        return condition if condition.get("status") == status and text in condition["message"] else None
    condition = run.wait_for(f"Ready to be {status}", found)
    return {key: condition[key] for key in ("status", "reason", "message")}


def event_count(run: Run, reason: str) -> int:
    events = run.host.api(f"/api/v1/namespaces/default/events?fieldSelector=reason={reason},source=kubelet")["items"]
    return sum(each["count"] for each in events if each["message"] == f"Node {NODE} status is now: {reason}")


def start(*flags: str) -> Object:
    """Runs a nodeling with the host's settings and these, until it exits."""
    own = [f"--kubeconfig={HOME}/kubeconfig", f"--config={HOME}/config.json", f"--node-ip={ADDRESS}", "--healthz-port=0"]
    done = subprocess.run([*agent_command("nodeling"), *own, *flags], capture_output=True, text=True, timeout=60, check=False)
    return {"exit": done.returncode, "says": done.stdout + done.stderr}


def running_ids(run: Run) -> list[str]:
    """Fails unless the container still runs."""
    return [run.exec("echo alive"), *(each.id for each in run.containers())]


@scenario("the Node describes the runtime", alone=True,
          expect={"runtime": Has("containerd://"), "ready": {"reason": "KubeletReady"}, "taints": []})
def description(run: Run) -> object:
    def pause_image() -> list[Object]:
        return [each for each in run.host.node()["status"].get("images", []) if any("pause" in name for name in each["names"])]
    images, node = run.wait_for("the images", pause_image), run.host.node()
    status = node["status"]
    return {"images": images, "runtime": status["nodeInfo"]["containerRuntimeVersion"], "ready": ready_condition(run, "True"),
            "handlers": status.get("runtimeHandlers"), "features": status.get("features"), "labels": node["metadata"]["labels"],
            "capacity": status["capacity"], "addresses": status["addresses"], "podCIDR": node["spec"].get("podCIDR"),
            "taints": [each for each in node["spec"].get("taints", []) if each["key"] != "node.kubernetes.io/not-ready"],
            "health": urllib.request.urlopen("http://127.0.0.1:10248/healthz").status}


@scenario("Ready follows the pod network's configuration", alone=True, config={"nodeStatusUpdateFrequency": "1s"},
          expect={"without": {"status": "False", "message": Has("NetworkPluginNotReady")}, "with": {"status": "True"}})
def network(run: Run) -> object:
    before, text = {reason: event_count(run, reason) for reason in ("NodeNotReady", "NodeReady")}, NETWORK.read_text()
    NETWORK.unlink()
    try:
        without = ready_condition(run, "False")
    finally:
        NETWORK.write_text(text)
    again = ready_condition(run, "True")
    run.wait_for("both Events", lambda: all(event_count(run, reason) > count for reason, count in before.items()))
    return {"without": without, "with": again}


@scenario("Ready follows containerd", alone=True, config={"nodeStatusUpdateFrequency": "1s"},
          expect={"without": {"status": "False", "message": "container runtime is down"}, "with": {"status": "True"}})
def runtime_down(run: Run) -> object:
    run.host.kill_containerd()
    try:
        without = ready_condition(run, "False")
    finally:
        run.host.start_containerd()
    return {"without": without, "with": ready_condition(run, "True")}


@scenario("a missing socket is named, and nothing is made", alone=True, only="nodeling",
          expect={"run": {"exit": 3, "says": Has("none.sock", "--container-runtime-endpoint")}, "check": {"exit": 3}, "made": []})
def missing_socket(run: Run) -> object:
    run.host.kill_agent()
    flags = [f"--container-runtime-endpoint=unix://{run.dir}/none.sock", f"--root-dir={run.dir}/root", f"--state-dir={run.dir}/state"]
    return {"run": start(*flags), "check": start(*flags, "--check"), "made": [each.name for each in run.dir.iterdir()]}


@scenario("nodeling does not start beside a running agent", alone=True, ignore=["*.says"],
          expect={"run": {"exit": 3, "says": Has("is running with the same runtime socket", "cgroup root (/) and pod log")},
                  "check": {"exit": 0, "says": Has("Pods would run in containerd", "It would not start yet")}, "made": []})
def rival(run: Run) -> object:
    flags = [f"--root-dir={run.dir}/root", f"--state-dir={run.dir}/state", "--take-over"]
    return {"run": start(*flags), "check": start(*flags, "--check"), "made": [each.name for each in run.dir.iterdir()]}


@scenario("pods that are not known to be ours need --take-over, once", alone=True, only="nodeling",
          expect={"run": {"exit": 3, "says": Has("the container runtime at", SOCKET, "--take-over")}, "check": {"exit": 3},
                  "made": [], "stop": 0, "undisturbed": True})
def ownership(run: Run) -> object:
    run.create(pod(container(SLEEP)))
    run.wait(ready)
    before, state = running_ids(run), f"--state-dir={run.dir}/state"
    run.host.agent.terminate()
    seen = {"stop": run.host.agent.wait(), "run": start(state), "check": start(state, "--check"),
            "made": [each.name for each in run.dir.iterdir()]}
    run.host.configure([state, "--take-over"])
    run.host.configure([state])
    # Later scenarios have the usual state directory, and so are another agent.
    run.host.configure(["--take-over"])
    return seen | {"undisturbed": running_ids(run) == before}


@scenario("a Node that a kubelet has run since needs --take-over again", alone=True, only="nodeling",
          expect={"run": {"exit": 3, "says": Has("belongs to a kubelet (v1.34.3)", "--take-over")}, "undisturbed": True})
def kubelet_returned(run: Run) -> object:
    run.create(pod(container(SLEEP)))
    run.wait(ready)
    before, identifier = running_ids(run), run.containers()[0].id
    run.host.kill_agent()
    run.host.api(f"/api/v1/nodes/{NODE}/status", "PATCH", {"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}})
    # With its pod gone, the container is an orphan to whoever runs the Node.
    run.delete(grace=0)
    refused = start()
    alive = run.host.cri.exec(identifier, ["echo", "alive"])[1].strip()
    after = [alive, *(each.id for each in run.containers())]
    run.host.configure(["--take-over"])
    return {"run": refused, "undisturbed": after == before}


@scenario("a root directory on a private mount is made shared, once", alone=True, expect={"shared": [False, True]})
def shared_root(run: Run) -> object:
    private = run.dir / "private"
    private.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "--make-private", "none", private], check=True)
    for flags in ([], ["--max-pods=99"]):
        run.host.configure([f"--root-dir={private}/root", *flags])
    run.host.kill_agent()
    mounts = [line for line in Path("/proc/self/mountinfo").read_text().splitlines() if line.split()[4].startswith(str(private))]
    return {"shared": [" shared:" in line for line in mounts]}


@scenario("a reload names the container settings that take a restart", alone=True, only="nodeling",
          expect={"domain": "cluster.local"})
def reload(run: Run) -> object:
    config = HOME / "config.json"
    before = config.read_text()
    config.write_text(json.dumps(json.loads(before) | {"clusterDomain": "other.local"}))
    try:
        run.host.agent.send_signal(signal.SIGHUP)
        run.wait_for("the warning", lambda: "cluster-domain has changed, which takes a restart" in run.host.log())
    finally:
        config.write_text(before)
    return {"domain": json.load(urllib.request.urlopen("http://127.0.0.1:10248/configz"))["kubeletconfig"]["clusterDomain"]}
