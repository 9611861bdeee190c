"""`nodeling audit` says the same of a node whichever agent runs it."""

import json
import os
import subprocess

from harness import NODE, SLEEP, Has, Object, Run, container, pod, ready, scenario


def audit(*flags: str) -> Object:
    command = [os.environ["NODELING"], "audit", "--fail-on=never", "-o", "json", *flags]
    report: Object = json.loads(subprocess.check_output(command))
    return report


def summary(run: Run, report: Object) -> Object:
    node = next(each for each in report["nodes"] if each["name"] == NODE)
    allocatable = run.host.node()["status"]["allocatable"]
    # Other rules depend on this machine's load.
    rules = {each["rule"] for each in node["findings"]} & {"defaults-dropped", "no-pod-pid-limit", "not-enforced", "refused-setting"}
    return {"withheld": node.get("withheld"), "rules": sorted(rules),
            "as the Node": all(node["allocatable"][name] == allocatable[name] for name in ("cpu", "memory", "pods"))}


FOUND = {"withheld": {"eviction": {"memory": "100Mi"}}, "rules": Has("defaults-dropped", "no-pod-pid-limit"), "as the Node": True}


@scenario("the running agent's settings and cgroups are read, on the host and through the API server",
          expect={"host": FOUND, "cluster": FOUND, "found the agent": True, "enforced": ["pods"], "pods": ["kubepods"]})
def running_agent(run: Run) -> object:
    run.create(pod(container(SLEEP)))
    run.wait(ready)
    report = audit()
    node = report["nodes"][0]
    return {"host": summary(run, report), "cluster": summary(run, audit("--cluster")),
            "found the agent": f"the running {run.host.agent_name} (process {run.host.agent.pid})" in report["sources"],
            "enforced": node["enforced"], "pods": node["measured"]["pods"]["cgroups"]}
