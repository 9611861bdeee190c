"""A pod's life cycle: the order of its containers, restarts, stopping, and what is reported at the end."""

import os
import re
import signal
import stat
from datetime import datetime
from pathlib import Path

from harness import (
    BUSYBOX,
    HOST_DIR,
    SLEEP,
    Has,
    Object,
    Run,
    compare,
    container,
    container_status,
    finished,
    image,
    pod,
    pod_condition,
    ready,
    restarted,
    running,
    scenario,
)

NEWER = image("lifecycle-newer:1", env={"VERSION": "2"})
HOST = [{"name": "host", "hostPath": {"path": HOST_DIR}}]


def step(name: str, script: str, **fields: object) -> Object:
    """A container whose script can call `note TEXT` to write in the journal, and finds its count of starts in $starts."""
    prelude = f'note() {{ echo "$*" >>/host/journal; }}; echo >>/host/{name}.starts; starts=`wc -l </host/{name}.starts`'
    return container(f"{prelude}; {script}", name, BUSYBOX, volumeMounts=[{"name": "host", "mountPath": "/host"}], **fields)


def service(name: str, on_term: str = "exit 0", **fields: object) -> Object:
    """Notes when it starts and when it is told to stop."""
    return step(name, f"trap 'note {name} stops; {on_term}' TERM; note {name} starts; while :; do sleep inf & wait; done", **fields)


def journal(run: Run) -> list[str]:
    path = run.dir / "journal"
    return path.read_text().splitlines() if path.exists() else []


def wait_note(run: Run, text: str, times: int = 1) -> None:
    run.wait_for(f"the note {text!r}", lambda: journal(run).count(text) >= times)


def until_file(name: str) -> str:
    return f"until [ -e /host/{name} ]; do sleep 0.2; done"


def ended(phase: str, **terminated: object) -> Object:
    """Expects this phase, and this end of the one container."""
    return {"status": {"phase": phase, "containerStatuses": [{"state": {"terminated": terminated}}]}}


def delete_and_observe(run: Run, grace: int | None = None) -> Object:
    run.delete(grace=grace)
    return {"status": run.wait_gone()["status"], "events": run.events(), "journal": journal(run)}


# Ends and restart policies

compare("a container that succeeds", pod(container("echo out; echo err >&2")), output="out\n",
        expect=ended("Succeeded", exitCode=0, reason="Completed") | {"stderr": {"main": "err\n"}})
compare("a container that fails", pod(container("exit 7")), expect=ended("Failed", exitCode=7, reason="Error"))
compare("one failure among two containers fails the pod", pod(container("true"), container("exit 1", "other")),
        expect={"status": {"phase": "Failed"}})
compare("OnFailure does not restart a success", pod(container("true"), restartPolicy="OnFailure"),
        expect={"status": {"phase": "Succeeded", "containerStatuses": [{"restartCount": 0}]}})
compare("a command that does not exist", pod(container(command=["/absent"])),
        expect=ended("Failed", exitCode=128, reason="StartError", message=Has("/absent")))
compare("a running pod", pod(container(SLEEP), container(SLEEP, "other"), restartPolicy="Always"), until=ready,
        expect={"status": {"phase": "Running", "containerStatuses": [{"started": True, "ready": True}] * 2}})


@scenario("a container over its memory limit is OOMKilled", expect=ended("Failed", exitCode=137, reason="OOMKilled"))
def out_of_memory(run: Run) -> object:
    # containerd misses the kill if it comes before it watches the cgroup, or if the container ends in the same instant.
    script = f"{until_file('go')}; dd if=/dev/zero of=/dev/null bs=64M count=1; sleep 2; exit 137"
    run.create(pod(step("main", script, resources={"limits": {"memory": "24Mi"}}), volumes=HOST))
    run.wait(ready)
    run.write({"go": ""})
    return run.observe(pod=run.wait(finished))


# The kubelet removes a dead run once the next has ended too, and may then lose the last state.
@scenario("OnFailure restarts a failure", ignore=["status.containerStatuses.0.lastState"], expect={"output": {"main": "2\n"}, "status": {
    "phase": "Succeeded", "containerStatuses": [{"restartCount": 1}]}})
def on_failure(run: Run) -> object:
    run.create(pod(step("main", "echo $starts; [ $starts = 2 ]"), restartPolicy="OnFailure", volumes=HOST))
    return run.observe(pod=run.wait(finished))


@scenario("Always restarts a success, and keeps its log", expect={"first": "1\n", "status": {
    "containerStatuses": [{"restartCount": 1, "lastState": {"terminated": {"reason": "Completed"}}}]}})
def always(run: Run) -> object:
    run.create(pod(step("main", f"echo $starts; [ $starts = 1 ] && exit; {SLEEP}"), restartPolicy="Always", volumes=HOST))
    again = run.wait(lambda pod: restarted()(pod) and ready(pod))
    run.wait_output("2")
    return run.observe(pod=again) | {"first": run.output(attempt=0)}


def through_back_off(run: Run, name: str) -> Object:
    """Waits until the container is backed off, lets its next run succeed, and waits for the pod to be ready.

    On a busy machine the first back-off can pass unseen, so the delay is checked against the count of restarts.
    """
    def backed_off() -> Object | None:
        # The kubelet reports a back-off only when it next looks at the pod.
        run.resync()
        return next((each for each in run.history()
                     if container_status(each, name).get("state", {}).get("waiting", {}).get("reason") == "CrashLoopBackOff"), None)

    run.wait_event("Back-off restarting")
    status = run.wait_for("CrashLoopBackOff", backed_off)
    run.write({"go": ""})
    waiting = container_status(status, name)
    again = container_status(run.wait(lambda pod: ready(pod) and restarted(waiting["restartCount"] + 1, name)(pod)), name)
    delay = 10 * 2 ** (waiting["restartCount"] - 1)
    waiting["state"]["waiting"]["message"] = waiting["state"]["waiting"]["message"].replace(f" {delay}s ", " <delay> ")
    started = next(iter(again["state"].values()))["startedAt"]
    pause = datetime.fromisoformat(started) - datetime.fromisoformat(waiting["lastState"]["terminated"]["finishedAt"])
    return {"status": status["status"], "events": run.events(), "waited": pause.total_seconds() >= delay}


def backed_off_in(phase: str, statuses: str) -> Object:
    return {"waited": True, "events": Has("Warning BackOff"),
            "status": {"phase": phase, statuses: [{"state": {"waiting": {"message": Has("back-off <delay> restarting")}}}]}}


@scenario("a second crash is backed off for ten seconds", ignore=["status.*.0.restartCount"],
          expect=backed_off_in("Running", "containerStatuses"))
def back_off(run: Run) -> object:
    run.create(pod(step("main", f"[ -e /host/go ] || exit 3; {SLEEP}"), restartPolicy="Always", volumes=HOST))
    return through_back_off(run, "main")


@scenario("a changed image restarts only its container", expect={
    "output": {"main": "2\n"}, "events": Has("Container main definition changed, will be restarted"),
    "status": {"containerStatuses": [{"restartCount": 1, "image": NEWER}, {"restartCount": 0}]}})
def changed_image(run: Run) -> object:
    main = container("trap 'exit 0' TERM; echo ${VERSION:-1}; sleep inf & wait")
    run.create(pod(main, container(SLEEP, "other"), restartPolicy="Always", terminationGracePeriodSeconds=60))
    run.wait(ready)
    run.wait_output("1")
    run.patch_pod({"spec": {"containers": [{"name": "main", "image": NEWER}]}})
    changed = run.wait(lambda pod: restarted()(pod) and ready(pod))
    run.wait_output("2")
    return run.observe(pod=changed)


# Init containers and sidecars

@scenario("init containers run in order, before the others", expect={"journal": ["first", "second", "main"]})
def init_order(run: Run) -> object:
    inits = [step("first", "sleep 0.5; note first"), step("second", "note second")]
    run.create(pod(step("main", "note main"), initContainers=inits, volumes=HOST))
    return run.observe(pod=run.wait(finished)) | {"journal": journal(run)}


compare("a pod is Pending while an init container runs",
        pod(container(SLEEP), initContainers=[container("true", "a"), container(SLEEP, "b"), container("true", "c")]),
        until=running("b"),
        expect={"status": {"phase": "Pending", "conditions": Has({"message": "containers with incomplete status: [b c]"})}})
compare("a failed init container fails a pod that never restarts",
        pod(container("echo ran"), initContainers=[container("exit 4", "a"), container("true", "b")]), output="",
        expect={"status": {"phase": "Failed", "initContainerStatuses": [
            {"state": {"terminated": {"exitCode": 4}}}, {"state": {"waiting": {"reason": "PodInitializing"}}}]}})


@scenario("a failed init container is tried again, with back-off", ignore=["status.initContainerStatuses.0.restartCount"],
          expect=backed_off_in("Pending", "initContainerStatuses"))
def init_retry(run: Run) -> object:
    run.create(pod(container(SLEEP), initContainers=[step("init", "[ -e /host/go ]")], restartPolicy="Always", volumes=HOST))
    return through_back_off(run, "init")


@scenario("a sidecar's startup probe holds back what follows it", ignore=["events.Unhealthy"], expect={
    "held": {"phase": "Pending", "initContainerStatuses": [{"started": False}, {"state": {"waiting": {"reason": "PodInitializing"}}}]},
    "journal": ["released", "init", "main starts"]})
def sidecar_start(run: Run) -> object:
    probe = {"exec": {"command": ["test", "-e", "/host/go"]}, "periodSeconds": 1, "failureThreshold": 300, "timeoutSeconds": 60}
    inits = [step("side", SLEEP, restartPolicy="Always", startupProbe=probe), step("init", "note init")]
    run.create(pod(service("main"), initContainers=inits, restartPolicy="Always", volumes=HOST))
    held = run.wait(running("side"))["status"]
    run.wait_event("Startup probe failed")
    run.exec("echo released >>/host/journal; touch /host/go", "side")
    started = run.wait(ready)
    wait_note(run, "main starts")
    return run.observe(pod=started) | {"held": held, "journal": journal(run)}


@scenario("sidecars stop last, in reverse order", expect={"status": {"phase": "Succeeded"}, "stops": [
    "main stops", "main ends", "second stops", "second ends", "first stops"]})
def sidecar_stop(run: Run) -> object:
    sidecars = [service("first", restartPolicy="Always"),
                service("second", "sleep 1; note second ends; exit 0", restartPolicy="Always")]
    run.create(pod(service("main", "sleep 1; note main ends; exit 0"), initContainers=sidecars, volumes=HOST,
                   restartPolicy="Always", terminationGracePeriodSeconds=100))
    run.wait(ready)
    run.wait_for("three starts", lambda: len(journal(run)) == 3)
    observed = delete_and_observe(run)
    return observed | {"journal": None, "stops": observed["journal"][3:]}


@scenario("a sidecar is stopped when the others finish, and its exit code does not count", expect={
    "journal": ["side starts", "side stops"],
    "status": {"phase": "Succeeded", "initContainerStatuses": [{"state": {"terminated": {"exitCode": 9}}}]}})
def sidecar_of_a_job(run: Run) -> object:
    run.create(pod(step("main", until_file("journal")), initContainers=[service("side", "exit 9", restartPolicy="Always")],
                   volumes=HOST, terminationGracePeriodSeconds=100))
    return run.observe(pod=run.wait(finished)) | {"journal": journal(run)}


@scenario("a sidecar is restarted even in a pod that never restarts", expect={
    "status": {"initContainerStatuses": [{"restartCount": 1}], "containerStatuses": [{"restartCount": 0}]}})
def sidecar_restart(run: Run) -> object:
    side = step("side", f"[ $starts = 2 ] && {{ {SLEEP}; }}; {until_file('go')}", restartPolicy="Always")
    run.create(pod(container(SLEEP), initContainers=[side], volumes=HOST))
    run.wait(ready)
    run.write({"go": ""})
    return run.observe(pod=run.wait(lambda pod: restarted(1, "side")(pod) and ready(pod)))


# Ephemeral containers

@scenario("ephemeral containers join a running pod, and are not restarted", expect={
    "output": {"debug": Has("sleep inf")},
    "status": {"phase": "Running", "conditions": Has({"type": "Ready", "status": "True"}), "ephemeralContainerStatuses": [
        {"restartCount": 0, "state": {"terminated": {"exitCode": 5}}}, {"state": {"running": {"startedAt": "<time>"}}}]}})
def ephemeral(run: Run) -> object:
    run.create(pod(container(command=["sleep", "inf"]), restartPolicy="Always"))
    run.wait(ready)
    debug = container("xargs -0 echo </proc/1/cmdline; exit 5", "debug", targetContainerName="main")
    run.patch_pod({"spec": {"ephemeralContainers": [debug]}}, "ephemeralcontainers")
    run.wait(lambda pod: "terminated" in container_status(pod, "debug").get("state", {}))
    run.patch_pod({"spec": {"ephemeralContainers": [container(SLEEP, "later")]}}, "ephemeralcontainers")
    return run.observe(pod=run.wait(running("later")))


# A sandbox that dies

def kill_sandbox(run: Run, policy: str, exit_code: int) -> None:
    run.create(pod(service("main", f"exit {exit_code}"), initContainers=[step("init", "note init")], volumes=HOST,
                   restartPolicy=policy, terminationGracePeriodSeconds=100))
    run.wait(ready)
    wait_note(run, "main starts")
    os.kill(run.host.cri.sandbox_info(run.sandboxes()[-1].id)["pid"], signal.SIGKILL)


def after_new_sandbox(run: Run) -> Object:
    again = run.wait(lambda pod: restarted()(pod) and ready(pod))
    wait_note(run, "main starts", 2)
    return run.observe(pod=again) | {"journal": journal(run)}


# The kubelet removes the init container's first run, and may then lose its last state.
LAST_INIT_STATE = ["status.initContainerStatuses.0.lastState"]
STARTED_AGAIN = {"journal": ["init", "main starts", "main stops", "init", "main starts"], "events": Has("SandboxChanged"),
                 "runtime": {"sandbox": {"metadata": {"attempt": 1}}}}


@scenario("a dead sandbox is replaced under Always, and init containers run again", ignore=LAST_INIT_STATE, expect=STARTED_AGAIN)
def sandbox_always(run: Run) -> object:
    kill_sandbox(run, "Always", 0)
    return after_new_sandbox(run)


@scenario("a dead sandbox is replaced under OnFailure", ignore=LAST_INIT_STATE, expect=STARTED_AGAIN)
def sandbox_on_failure(run: Run) -> object:
    kill_sandbox(run, "OnFailure", 1)
    return after_new_sandbox(run)


@scenario("a dead sandbox ends a pod that never restarts",
          expect=ended("Failed", exitCode=1) | {"journal": ["init", "main starts", "main stops"]})
def sandbox_never(run: Run) -> object:
    kill_sandbox(run, "Never", 1)
    return run.observe(pod=run.wait(finished)) | {"journal": journal(run)}


# Stopping

def start_service(run: Run, on_term: str, grace: int) -> None:
    run.create(pod(service("main", on_term), volumes=HOST, restartPolicy="Always", terminationGracePeriodSeconds=grace))
    run.wait(ready)
    wait_note(run, "main starts")


@scenario("a deleted pod has its grace period to stop in", expect=ended("Succeeded", exitCode=0) | {
    "journal": ["main starts", "main stops", "main ends"], "events": Has("Stopping container main")})
def graceful(run: Run) -> object:
    start_service(run, "sleep 3; note main ends; exit 0", 1000)
    return delete_and_observe(run)


@scenario("a container that ignores SIGTERM is killed after the grace period",
          expect=ended("Failed", exitCode=137) | {"journal": ["main starts", "main stops"]})
def stubborn(run: Run) -> object:
    start_service(run, ":", 4)
    return delete_and_observe(run)


@scenario("a deletion's grace period overrides the pod's", expect=ended("Failed", exitCode=137))
def shorter_grace(run: Run) -> object:
    start_service(run, ":", 1000)
    return delete_and_observe(run, grace=3)


# The kubelet sits out the first grace period.
@scenario("a second deletion shortens the grace period", only="nodeling", expect=ended("Failed", exitCode=137))
def shortened_grace(run: Run) -> object:
    start_service(run, ":", 1000)
    run.delete()
    wait_note(run, "main stops")
    return delete_and_observe(run, grace=1)


@scenario("a force-deleted pod is stopped and cleaned up", expect={"journal": ["main starts", "main stops"]})
def forced(run: Run) -> object:
    start_service(run, "exit 0", 30)
    run.delete(grace=0)
    run.wait_for("the sandbox to stop", lambda: not any(each.running for each in [*run.sandboxes(), *run.containers()]))
    run.wait_for("the pod's directory to go", lambda: not run.pod_dir().exists())
    return {"journal": journal(run), "events": run.events()}


@scenario("a pod that keeps crashing can be deleted", expect=ended("Failed", exitCode=1))
def delete_crashing(run: Run) -> object:
    run.create(pod(container("exit 1"), restartPolicy="Always"))
    run.wait_event("Back-off restarting")
    run.delete()
    main = container_status(last := run.wait_gone())
    return {"status": {"phase": last["status"]["phase"], "containerStatuses": [{"state": main["state"]}]}}


@scenario("a pod deleted during an init container starts nothing more",
          expect={"status": {"phase": "Failed"}, "journal": ["init starts", "init stops"]})
def delete_initialising(run: Run) -> object:
    run.create(pod(service("main"), initContainers=[service("init", "exit 1")], volumes=HOST, terminationGracePeriodSeconds=100))
    run.wait(running("init"))
    wait_note(run, "init starts")
    return delete_and_observe(run)


@scenario("a deadline that is brought forward fails the pod", expect={
    "status": {"phase": "Failed", "reason": "DeadlineExceeded"}, "journal": ["main starts", "main stops"]})
def deadline(run: Run) -> object:
    run.create(pod(service("main"), volumes=HOST, restartPolicy="Always", activeDeadlineSeconds=1000,
                   terminationGracePeriodSeconds=100))
    run.wait(ready)
    wait_note(run, "main starts")
    run.patch_pod({"spec": {"activeDeadlineSeconds": 3}})
    return run.observe(pod=run.wait(finished)) | {"journal": journal(run)}


@scenario("a readiness gate holds a pod back until its condition is true", expect={
    "absent": {"status": "False", "reason": "ReadinessGatesNotReady", "message": Has("does not exist")},
    "false": {"message": Has('is not "True"')}})
def readiness_gate(run: Run) -> object:
    def set_gate(status: str) -> None:
        run.patch_pod({"status": {"conditions": [{"type": "example.com/gate", "status": status}]}}, "status")

    run.create(pod(container(SLEEP), readinessGates=[{"conditionType": "example.com/gate"}]))
    absent = run.wait(lambda pod: pod_condition(pod, "ContainersReady").get("status") == "True")
    set_gate("True")
    opened = run.wait(ready)
    set_gate("False")
    closed = run.wait(lambda pod: not ready(pod))
    return {"absent": pod_condition(absent, "Ready"), "true": opened["status"], "false": pod_condition(closed, "Ready")}


# Termination messages

FALLBACK = "FallbackToLogsOnError"

compare("a termination message comes from its file", pod(container("echo log; printf done >/dev/termination-log; exit 1")),
        expect=ended("Failed", message="done"))
compare("a user other than root writes a termination message at another path",
        pod(container("printf done >/dev/end", terminationMessagePath="/dev/end", securityContext={"runAsUser": 10000})),
        expect=ended("Succeeded", message="done"))


def messages(*expected: object) -> Object:
    return {"status": {"containerStatuses": [{"state": {"terminated": {"message": each}}} for each in expected]}}


compare("a termination message falls back to the log only on an error with an empty file",
        pod(container("echo one; echo two; exit 1", "a", terminationMessagePolicy=FALLBACK),
            container("echo log", "b", terminationMessagePolicy=FALLBACK),
            container("echo log; printf file >/dev/termination-log; exit 1", "c", terminationMessagePolicy=FALLBACK),
            container("echo log; printf file >/dev/termination-log", "d", terminationMessagePolicy=FALLBACK)),
        expect=messages("one\ntwo\n", None, "file", "file"))
compare("a termination message from the log is its last 80 lines or 2 KiB",
        pod(container("seq 200; exit 1", "a", terminationMessagePolicy=FALLBACK),
            container("seq -s , 6000; exit 1", "b", terminationMessagePolicy=FALLBACK)),
        expect=messages("".join(f"{n}\n" for n in range(121, 201)), re.compile(r"\A[\d,]{2042},6000\n\Z")))
compare("a termination message is the last 4 KiB of its file", pod(container("seq -s , 3000 >/dev/termination-log")),
        expect=messages(re.compile(r"\A[\d,]{4090},3000\n\Z")))
compare("a pod's termination messages share 12 KiB",
        pod(*(container("seq -s , 3000 >/dev/termination-log", name) for name in "abcd")),
        expect=messages(*[re.compile(r"\A[\d,]{3072}\Z")] * 4))


# Files on the host

def tree(root: Path) -> list[str]:
    """Without the modes of the directories above a volume: under the kubelet, those depend on who makes them first."""
    return [str(path) if path == root or path.is_relative_to(root / "volumes") and len(path.relative_to(root).parts) < 3
            else f"{stat.filemode(path.lstat().st_mode)} {path}" for path in sorted([root, *root.rglob("*")])]


@scenario("directories and logs are where the kubelet keeps them", expect={
    "pod": Has("/etc-hosts", "/containers/main/<random>", "/volumes/kubernetes.io~empty-dir/scratch"),
    "logs": Has("/var/log/pods/<ns>_pod_<uid>/main/0.log"),
    "links": {"/var/log/containers/pod_<ns>_main-<id>.log": "/var/log/pods/<ns>_pod_<uid>/main/0.log"}})
def layout(run: Run) -> object:
    main = container(SLEEP, volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}])
    run.create(pod(main, initContainers=[container("true", "init")], volumes=[{"name": "scratch", "emptyDir": {}}]))
    run.wait(ready)
    links = Path("/var/log/containers").glob(f"pod_{run.namespace}_*")
    return {"pod": tree(run.pod_dir()), "logs": tree(run.log_dir()), "links": {str(link): str(link.readlink()) for link in links}}
