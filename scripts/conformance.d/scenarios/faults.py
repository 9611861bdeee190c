"""nodeling keeps pods running through its own death and the faults of others, and leaves nothing behind."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import (
    HOST_DIR,
    NODE,
    POD_LOGS,
    ROOT_DIR,
    SLEEP,
    THROUGH_RELAY,
    Failure,
    Object,
    Run,
    config_map,
    container,
    container_status,
    finished,
    image,
    pod,
    ready,
    restarted,
    scenario,
    secret,
)

CHURN = int(os.environ.get("CONFORMANCE_CHURN", "30"))
CHURN_AT_ONCE = 10
# Connections that the agent keeps for reuse come and go. A descriptor leaked for each pod is far more.
SPARE_DESCRIPTORS = 4

OBJECTS = (config_map("settings", {"key": "value"}), secret("password", {"key": "value"}))
VOLUMES = [{"name": "host", "hostPath": {"path": HOST_DIR}}, {"name": "settings", "configMap": {"name": "settings"}},
           {"name": "password", "secret": {"secretName": "password"}}, {"name": "memory", "emptyDir": {"medium": "Memory"}}]
MOUNTS = [*({"name": each["name"], "mountPath": f"/{each['name']}"} for each in VOLUMES),
          {"name": "settings", "mountPath": "/key", "subPath": "key"}]


class Witness:
    """A healthy pod with every kind of mount, probed each second by HTTP and by exec, that a fault must not disturb."""

    def __init__(self, run: Run) -> None:
        def probes(**action: object) -> Object:
            probe = {**action, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1}
            return {"startupProbe": probe | {"failureThreshold": 100}, "readinessProbe": probe, "livenessProbe": probe}

        server = "echo kept >/memory/file; exec httpd -f -vv -p 80 -h /settings 2>>/host/requests"
        self.run = run
        run.create(*OBJECTS, pod(container(server, volumeMounts=MOUNTS, **probes(httpGet={"port": 80, "path": "/key"})),
                                 container(SLEEP, "other", **probes(exec={"command": ["true"]})),
                                 name="witness", volumes=VOLUMES, restartPolicy="Always", automountServiceAccountToken=True))
        self.first = run.wait(ready, "witness")

    def wait_for_probes(self, count: int) -> None:
        """Two come each second."""
        def seen() -> int:
            return (self.run.dir / "requests").read_text().count("url:")
        target = seen() + count
        self.run.wait_for(f"{count} more probes", lambda: seen() >= target)

    def disturbances(self) -> list[str]:
        self.wait_for_probes(4)
        files = self.run.exec("cat /memory/file /password/key /key", name="witness")
        return disturbances(self.run, self.first) + ([] if files == "kept\nvaluevalue" else [f"its files hold {files!r}"])


def disturbances(run: Run, first: Object) -> list[str]:
    """What has happened to a pod since this version of it, by every later version and by the runtime."""
    def identifiers(version: Object) -> set[str]:
        return {each.get("containerID", "").partition("//")[2] for each in version["status"]["containerStatuses"]}

    name = first["metadata"]["name"]
    history = run.history(name)
    found = [f"{name} became {version['status']}" for version in history[history.index(first):]
             if not ready(version) or identifiers(version) != identifiers(first)][:1]
    if {each.id for each in run.containers(name) if each.running} != identifiers(first):
        found.append(f"{name} has the containers {run.containers(name)}")
    if sum(each.running for each in run.sandboxes(name)) != 1:
        found.append(f"{name} has the sandboxes {run.sandboxes(name)}")
    return found


def processes() -> Iterator[str]:
    """The name of each process in a pod's cgroup.

    Shims are left out. containerd can lose an empty one when a call is cut short, and no CRI call then reaches it. A shim
    that the agent could have removed shows as its sandbox.
    """
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if "kubepods" in (process / "cgroup").read_text():
                yield (process / "comm").read_text().strip()


def traces(run: Run) -> list[str]:
    """All that the host holds for any pod."""
    mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    directories = (ROOT_DIR / "pods", POD_LOGS, Path("/var/log/containers"))
    return [*(f"mount {path}" for path in mounts if path.startswith((f"{ROOT_DIR}/", "/run/containerd/", "/run/netns/"))),
            *(f"file {path}" for directory in directories for path in directory.glob("*")),
            *(f"cgroup {path}" for path, _, _ in os.walk("/sys/fs/cgroup") if Path(path).name.startswith("pod")),
            *(f"process {name}" for name in processes()),
            *(f"sandbox {each.name}" for each in run.host.cri.sandboxes()),
            *(f"container {each.name}" for each in run.host.cri.containers())]


def leftovers(run: Run) -> list[str]:
    """Deletes the scenario's pods, and gives what does not go."""
    run.delete_pods()
    with contextlib.suppress(Failure):
        run.wait_for("the clean-up", lambda: not traces(run) and not run.host.api("/api/v1/pods")["items"])
    return traces(run) + [f"pod {each['metadata']['name']}" for each in run.host.api("/api/v1/pods")["items"]]


def worker(name: str, **spec: object) -> Object:
    """A pod that marks on the host each step of its start and stop."""
    def mark(step: str) -> str:
        return f"touch /host/{name}.{step}"
    main = container(f"trap '{mark('stopping')}; sleep 0.2; exit 0' TERM; {mark('started')}; sleep inf & wait",
                     volumeMounts=MOUNTS, lifecycle={"preStop": {"exec": {"command": ["sh", "-c", mark("hooked")]}}})
    init = container(mark("initialised"), "init", volumeMounts=MOUNTS)
    defaults = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 10}
    return pod(main, name=name, metadata={}, initContainers=[init], volumes=VOLUMES, **defaults, **spec)


def kill_agent_when(run: Run, reached: Callable[[], object]) -> None:
    """Looks every millisecond, since a step takes only a few."""
    def look_closely() -> bool:
        deadline = time.monotonic() + 5
        while not reached() and time.monotonic() < deadline:
            time.sleep(0.001)
        return bool(reached())
    run.wait_for("the step at which to kill the agent", look_closely)
    run.host.kill_agent()
    run.host.start_agent()


def exists(directory: Path, pattern: str) -> Callable[[], object]:
    return lambda: any(directory.glob(pattern))


UNHARMED: Object = {"disturbances": [], "leftovers": []}


@scenario("kill -9 at each step of a pod's start and stop", only="nodeling", alone=True, expect=UNHARMED)
def kill_at_each_step(run: Run) -> object:
    witness = Witness(run)
    shims = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io")

    def starting(name: str, tasks: int) -> list[Callable[[], object]]:
        return [lambda: True, exists(run.pod_dir(name), "volumes/*secret/*"), run.log_dir(name).exists,
                lambda: len(list(shims.iterdir())) > tasks, exists(run.pod_dir(name), "containers/init"),
                exists(run.dir, f"{name}.initialised"), exists(run.pod_dir(name), "volume-subpaths/*/main"),
                exists(run.log_dir(name), "main/*.log"), exists(run.dir, f"{name}.started")]

    def stopping(name: str) -> list[Callable[[], object]]:
        def is_gone(pattern: str) -> Callable[[], object]:
            return lambda: not exists(run.pod_dir(name), pattern)()
        return [lambda: True, exists(run.dir, f"{name}.hooked"), exists(run.dir, f"{name}.stopping"),
                lambda: not any(each.running for each in run.containers(name)),
                lambda: not any(each.running for each in run.sandboxes(name)), is_gone("volume-subpaths/*/main"),
                is_gone("volumes/*secret/*"), is_gone("etc-hosts"), lambda: run.host.pods.is_gone(run.uid(name))]

    names, started = [f"pod-{step}" for step in range(9)], []
    for step, name in enumerate(names):
        tasks = len(list(shims.iterdir()))
        run.create(worker(name))
        kill_agent_when(run, starting(name, tasks)[step])
        started.append(run.wait(ready, name))
    found = []
    for step, name in enumerate(names):
        run.wait_for("its trap to be set", (run.dir / f"{name}.started").exists)
        found += disturbances(run, started[step])
        run.delete(name)
        kill_agent_when(run, stopping(name)[step])
        run.wait_gone(name)
    return {"disturbances": found + witness.disturbances(), "leftovers": leftovers(run)}


@scenario("what happened while the agent was down is caught up with", only="nodeling", alone=True,
          expect=UNHARMED | {"job": {"exitCode": 0, "message": "once\n"}, "crashed": 1})
def while_down(run: Run) -> object:
    witness = Witness(run)
    job = container("echo once >>/host/runs; until [ -e /host/go ]; do sleep 0.2; done; cat /host/runs >/dev/termination-log",
                    volumeMounts=MOUNTS)
    run.create(worker("deleted"), worker("forced"), worker("crashed"), pod(job, name="job", volumes=VOLUMES))
    for name in ("deleted", "forced", "crashed", "job"):
        run.wait(ready, name)
    run.host.kill_agent()
    run.delete("deleted")
    run.delete("forced", grace=0)
    crash(run, "crashed")
    run.write({"go": ""})
    run.wait_for("the job to end", lambda: not any(each.running for each in run.containers("job")))
    run.create(worker("new"))
    run.host.start_agent()
    run.wait(ready, "new")
    run.wait_gone("deleted")
    for name in ("deleted", "forced"):
        wait_until_cleaned_up(run, name)
    return {"job": container_status(run.wait(finished, "job"))["state"]["terminated"],
            "crashed": container_status(run.wait(recovered, "crashed"))["restartCount"],
            "disturbances": witness.disturbances(), "leftovers": leftovers(run)}


def wait_until_cleaned_up(run: Run, name: str) -> None:
    run.wait_for(f"{name} to be cleaned up", lambda: not run.sandboxes(name) and not run.pod_dir(name).exists())


def main_process(run: Run, name: str) -> int:
    return int(run.host.cri.container_info([each for each in run.containers(name) if each.running][-1].id)["pid"])


def crash(run: Run, name: str) -> None:
    os.kill(main_process(run, name), signal.SIGKILL)


def recovered(pod: Object) -> object:
    return restarted()(pod) and ready(pod)


def through_runtime_fault(run: Run, fault: contextlib.AbstractContextManager[None]) -> Object:
    """Meanwhile a container crashes, a pod is deleted and another is created."""
    witness = Witness(run)
    run.create(worker("crashed"), worker("deleted"))
    run.wait(ready, "crashed")
    run.wait(ready, "deleted")
    victim = main_process(run, "crashed")
    with fault:
        os.kill(victim, signal.SIGKILL)
        run.delete("deleted")
        run.create(worker("new"))
        witness.wait_for_probes(10)
    run.wait(ready, "new")
    run.wait(recovered, "crashed")
    run.wait_gone("deleted")
    return {"disturbances": witness.disturbances(), "leftovers": leftovers(run)}


@scenario("containerd is killed and started again", only="nodeling", alone=True, expect=UNHARMED)
def containerd_restart(run: Run) -> object:
    @contextlib.contextmanager
    def down() -> Iterator[None]:
        run.host.kill_containerd()
        try:
            yield
        finally:
            run.host.start_containerd()
    return through_runtime_fault(run, down())


@scenario("containerd hangs", only="nodeling", alone=True, expect=UNHARMED)
def containerd_hang(run: Run) -> object:
    return through_runtime_fault(run, run.host.containerd_hung())


@scenario("a crashed container is restarted during an API outage", only="nodeling", alone=True, flags=[THROUGH_RELAY],
          expect=UNHARMED | {"main": {"restartCount": 1, "lastState": {"terminated": {"exitCode": 137}}}})
def outage(run: Run) -> object:
    witness = Witness(run)
    main = container(SLEEP, volumeMounts=MOUNTS, envFrom=[{"secretRef": {"name": "password"}}], imagePullPolicy="Always")
    run.create(pod(main, volumes=VOLUMES, restartPolicy="Always", automountServiceAccountToken=True))
    run.wait(ready)
    with run.host.relay.cut():
        crash(run, "pod")
        run.wait_for("a restart", lambda: any(each.running and each.attempt == 1 for each in run.containers()))
        witness.wait_for_probes(4)
        if restarted()(run.pod()):
            raise Failure("the agent reached the API server")
    return {"main": container_status(run.wait(recovered)), "disturbances": witness.disturbances(), "leftovers": leftovers(run)}


@scenario("an agent that starts during an API outage stops nothing", only="nodeling", alone=True, flags=[THROUGH_RELAY],
          expect=UNHARMED)
def start_in_outage(run: Run) -> object:
    witness, relay = Witness(run), run.host.relay
    with relay.cut():
        run.host.kill_agent()
        before = relay.refused
        run.host.start_agent()
        run.wait_for("the agent to try several times", lambda: relay.refused >= before + 5)
    return {"disturbances": witness.disturbances(), "leftovers": leftovers(run)}


@contextlib.contextmanager
def stuck_filesystem(path: Path) -> Iterator[None]:
    """A FUSE mount whose server never answers, as a lost NFS server would not."""
    path.mkdir(exist_ok=True)
    with open("/dev/fuse", "r+b", buffering=0) as device:
        subprocess.run(["mount", "--internal-only", "--no-canonicalize", "--no-mtab", "-t", "fuse", "-o",
                        f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0", "stuck", path],
                       pass_fds=[device.fileno()], check=True)
        try:
            yield
        finally:
            device.close()
            subprocess.run(["umount", "--lazy", "--no-canonicalize", path], check=True)


@scenario("a stuck pull, mount or hook delays no other pod, nor the heartbeat", only="nodeling", alone=True,
          config={"nodeLeaseDurationSeconds": 8}, expect=UNHARMED | {"stuck": [False] * 3})
def stuck(run: Run) -> object:
    def renewed() -> object:
        return run.host.api(f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NODE}")["spec"]["renewTime"]

    witness, slow = Witness(run), image("faults-slow:1", hangs=True)
    hook = {"postStart": {"exec": {"command": ["sh", "-c", "touch /host/hooked; until [ -e /host/go ]; do sleep 0.2; done"]}}}
    with stuck_filesystem(run.dir / "lost"):
        run.create(pod(container(SLEEP, volumeMounts=[{"name": "lost", "mountPath": "/lost"}]), name="mount",
                       volumes=[{"name": "lost", "hostPath": {"path": f"{HOST_DIR}/lost/data", "type": "DirectoryOrCreate"}}]),
                   pod(container(SLEEP, image=slow), name="pull"), pod(container(SLEEP, image=slow), name="abandoned"),
                   pod(container(SLEEP, volumeMounts=MOUNTS, lifecycle=hook), name="hook", volumes=VOLUMES))
        run.wait_for("the pull and the hook", lambda: run.host.registry.pulls(slow) and (run.dir / "hooked").exists())
        run.create(worker("healthy"), pod(container("true", image=image("faults-quick:1", present=False)), name="quick"))
        run.wait(finished, "quick")
        run.wait(ready, "healthy")
        crash(run, "healthy")
        run.wait(recovered, "healthy")
        run.delete("healthy")
        run.wait_gone("healthy")
        before = renewed()
        run.wait_for("a heartbeat", lambda: renewed() != before)
        still = [ready(run.pod(name)) for name in ("mount", "pull", "hook")]
        run.delete("abandoned")
        run.wait_gone("abandoned")
    run.host.registry.release(slow)
    run.write({"go": ""})
    for name in ("mount", "pull", "hook"):
        run.wait(ready, name)
    return {"stuck": still, "disturbances": witness.disturbances(), "leftovers": leftovers(run)}


@scenario("only the last dead container is kept, with its log", only="nodeling",
          expect={"attempts": [1, 2], "logs": ["1.log", "2.log"], "links": 2})
def dead_containers(run: Run) -> object:
    def kept() -> Object:
        return {"attempts": [each.attempt for each in run.containers()],
                "logs": sorted(path.name for path in run.log_dir().glob("main/*")),
                "links": len(list(Path("/var/log/containers").glob(f"pod_{run.namespace}_*")))}

    script = f"echo >>/host/starts; [ `wc -l </host/starts` -le 2 ] && exit 1; {SLEEP}"
    run.create(*OBJECTS, pod(container(script, volumeMounts=MOUNTS), volumes=VOLUMES, restartPolicy="Always"))
    run.wait(lambda pod: restarted(2)(pod) and ready(pod))
    with contextlib.suppress(Failure):
        run.wait_for("the first attempt to go", lambda: kept() == {"attempts": [1, 2], "logs": ["1.log", "2.log"], "links": 2})
    return kept()


@scenario("pods that come and go leave no mount, file, process, cgroup or descriptor", only="nodeling", alone=True,
          expect={"seen": ["cgroup", "container", "file", "mount", "process", "sandbox"], "leftovers": [], "descriptors": []})
def churn(run: Run) -> object:
    def cycle(numbers: range) -> set[str]:
        """Some pods finish, some are deleted, some by force, and some as they start."""
        for number in numbers:
            job = pod(container("true", volumeMounts=MOUNTS), name=f"pod-{number}", volumes=VOLUMES)
            run.create(job if number % 5 == 0 else worker(f"pod-{number}", automountServiceAccountToken=True))
            if number % 5 == 1:
                run.wait_for("its directory", run.pod_dir(f"pod-{number}").exists)
                run.delete(f"pod-{number}")
        staying = [number for number in numbers if number % 5 != 1]
        for number in staying:
            run.wait(finished if number % 5 == 0 else ready, f"pod-{number}")
        kinds = {trace.split()[0] for trace in traces(run)}
        for number in staying:
            run.delete(f"pod-{number}", grace=0 if number % 5 == 2 else None)
        for number in numbers:
            run.wait_gone(f"pod-{number}")
        return kinds

    def descriptors() -> list[str]:
        found = []
        for link in Path(f"/proc/{run.host.agent.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.append(str(link.readlink()))
        return found

    run.create(*OBJECTS)
    seen = cycle(range(5))
    left = leftovers(run)
    allowed = len(descriptors()) + SPARE_DESCRIPTORS
    for first in range(5, CHURN, CHURN_AT_ONCE):
        cycle(range(first, min(first + CHURN_AT_ONCE, CHURN)))
    left = left or leftovers(run)
    with contextlib.suppress(Failure):
        run.wait_for("descriptors to close", lambda: len(descriptors()) <= allowed)
    return {"seen": sorted(seen), "leftovers": left, "descriptors": descriptors() if len(descriptors()) > allowed else []}
