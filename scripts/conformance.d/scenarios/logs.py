"""`kubectl logs`, log rotation and image garbage collection."""

import gzip
import re
import subprocess
from pathlib import Path

from harness import (
    BUSYBOX,
    REGISTRY,
    SLEEP,
    Has,
    Run,
    container,
    container_status,
    finished,
    image,
    pod,
    ready,
    running,
    scenario,
    waiting,
)
from harness.kubelet_api import call, kubectl, kubectl_command
from harness.registry import PAUSE
from harness.wait import PATIENCE_SECONDS

# With `{}` in a script, the container waits there until the scenario lets it go on.
STEP = "until [ -e /tmp/{} ]; do sleep 0.1; done"
INVALID = '422 {"message": "Invalid request."}'


def ask(run: Run, query: str = "", container: str = "main", name: str = "pod") -> str:
    """The status and the body, with long runs of x shortened."""
    reply = call(f"/containerLogs/{run.namespace}/{name}/{container}?{query}")
    return f"{reply.status} {re.sub('x{10,}', lambda found: f'<{len(found[0])} x>', reply.text)}"


def follow(run: Run) -> subprocess.Popen[str]:
    """`timeout` ends one that would follow for ever."""
    command = ["timeout", str(2 * PATIENCE_SECONDS), *kubectl_command(run, "logs", "--follow", "pod")]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def is_empty(path: Path) -> bool:
    try:
        return path.stat().st_size == 0
    except FileNotFoundError:
        return False


@scenario("options choose the lines", expect={
    "kubectl": "<time> last\n",
    "": "200 one\n\n<40000 x>\nlast\n",
    "follow=true": "200 one\n\n<40000 x>\nlast\n",
    "timestamps=true": "200 <time> one\n<time> \n<time> <40000 x>\n<time> last\n",
    # A tail counts the parts of a long line.
    "tailLines=2": "200 <7232 x>\nlast\n",
    "tailLines=0": "200 ",
    "limitBytes=25": "200 one\n\n<20 x>",
    "sinceTime=<time>": "200 ",
    "sinceSeconds=3600&tail=1": "200 last\n",
    "since the last line": "200 last\n",
    "previous=true": '400 previous terminated container "main" in pod "pod" not found',
    "tailLines=x": '400 {"message": "Unable to decode query."}',
    "tailLines=-1": INVALID,
    "limitBytes=0": INVALID,
    "sinceSeconds=1&sinceTime=<time>": INVALID,
    "no pod": '404 pod "other" does not exist',
    "no container": '404 container "other" not found in pod "pod"',
})
def options(run: Run) -> object:
    run.create(pod(container(f"echo one; echo; head -c 40000 /dev/zero | tr '\\0' x; echo; {STEP.format('go')}; echo last >&2")))
    run.wait(running())
    run.wait_output("x\n")
    run.exec("touch /tmp/go")
    run.wait(finished)
    last = kubectl(run, "logs", "pod", "--tail=1", "--timestamps").stdout
    queries = ["", "follow=true", "timestamps=true", "tailLines=2", "tailLines=0", "limitBytes=25",
               "sinceTime=2999-01-01T00:00:00Z", "sinceSeconds=3600&tail=1", "previous=true", "tailLines=x", "tailLines=-1",
               "limitBytes=0", "sinceSeconds=1&sinceTime=2999-01-01T00:00:00Z"]
    return {"kubectl": last, **{query: ask(run, query) for query in queries},
            "since the last line": ask(run, f"sinceTime={last.partition(' ')[0].replace('+', '%2B')}"),
            "no pod": ask(run, name="other"), "no container": ask(run, container="other")}


@scenario("a container that has not started says why", expect={
    "init": '400 container "init" in pod "pod" is waiting to start: ErrImageNeverPull',
    "main": '400 container "main" in pod "pod" is waiting to start: PodInitializing',
    "rejected": '400 container "main" in pod "rejected" is not available',
})
def not_started(run: Run) -> object:
    run.create(pod(container(), initContainers=[container(name="init", image=f"{REGISTRY}/none:1", imagePullPolicy="Never")]))
    run.wait(waiting("ErrImageNeverPull", "init"))
    run.create(pod(container(), name="rejected", nodeSelector={"no": "node"}))
    run.wait(finished, "rejected")
    return {"init": ask(run, container="init"), "main": ask(run), "rejected": ask(run, name="rejected")}


@scenario("previous is the run before", expect={"current": "200 second\n", "previous": "200 first\n"})
def previous(run: Run) -> object:
    script = f"if [ -e /state/ran ]; then echo second; {SLEEP}; else touch /state/ran; echo first; exit 1; fi"
    run.create(pod(container(script, volumeMounts=[{"name": "state", "mountPath": "/state"}]),
                   restartPolicy="OnFailure", volumes=[{"name": "state", "emptyDir": {}}]))
    run.wait(lambda pod: running()(pod) and container_status(pod)["restartCount"] == 1)
    run.wait_output("second\n")
    return {"current": ask(run), "previous": ask(run, "previous=true")}


@scenario("a link in the log directory leads nowhere", only="nodeling",
          expect={"file": Has("400 ", "not a regular file"), "directory": Has("400 ", "Not a directory")})
def links(run: Run) -> object:
    run.write({"0.log": "2026-01-02T03:04:05Z stdout F private\n"})
    run.create(pod(container("echo own")))
    run.wait(finished)
    log = run.log_dir() / "main/0.log"
    log.unlink()
    log.symlink_to(run.dir / "0.log")
    file = ask(run)
    log.parent.rename(log.parent.with_name("moved"))
    log.parent.symlink_to(run.dir)
    return {"file": file, "directory": ask(run)}


@scenario("logs are rotated, and followed to the container's end",
          config={"containerLogMaxSize": "1Ki", "containerLogMaxFiles": 3, "containerLogMonitorInterval": "3s"},
          expect={"followed": [1, 2, 3], "rest": "last\n", "exit code": 0, "after": "200 last\n", "compressed": [2],
                  "files": ["0.log", "0.log.TIME.gz", "0.log.TIME"]})
def rotation(run: Run) -> object:
    script = f"for n in 1 2 3; do printf '%01100d\\n' $n; {STEP.format('$n')}; done; echo last"
    # The kubelet's follower skips what is rotated before it starts.
    run.create(pod(container(f"echo first; {STEP.format('0')}; {script}")))
    run.wait(running())
    log, followed = run.log_dir() / "main/0.log", []
    with follow(run) as follower:
        assert follower.stdout
        follower.stdout.readline()
        for step in range(3):
            run.exec(f"touch /tmp/{step}")
            followed.append(int(follower.stdout.readline()))
            run.wait_for("a new log", lambda: is_empty(log))
        run.exec("touch /tmp/3")
        rest = follower.stdout.read()
    run.wait(finished)
    files = sorted(log.parent.iterdir())
    return {"followed": followed, "rest": rest, "exit code": follower.returncode, "after": ask(run),
            "files": [re.sub(r"\d{8}-\d{6}", "TIME", each.name) for each in files],
            "modes": [oct(each.stat().st_mode) for each in files],
            "compressed": [int(gzip.decompress(each.read_bytes()).split()[-1]) for each in files if each.suffix == ".gz"]}


def images(run: Run) -> set[str]:
    listed = run.host.cri.call("ListImages", {}, "ImageService").messages(1)
    return {each.text(2) for each in listed}


# The kubelet's first collection comes before its statistics do, and fails. Its second comes five minutes later.
@scenario("unused images are removed from a disk that is over its threshold", alone=True, only="nodeling",
          expect={"kept": [True, True, False], "event": Has("Failed to garbage collect required amount of images.")})
def image_gc(run: Run) -> object:
    unused = image("unused:1")
    run.host.provide(unused)
    run.create(pod(container(SLEEP)))
    run.wait(ready)
    try:
        run.host.configure(["--image-gc-high-threshold=1", "--image-gc-low-threshold=0", "--minimum-image-ttl-duration=0"])
        events = run.wait_for("an Event", lambda: run.host.api("/api/v1/events?fieldSelector=reason=FreeDiskSpaceFailed")["items"])
        return {"kept": [each in images(run) for each in (BUSYBOX, PAUSE, unused)], "event": events[0]["message"]}
    finally:
        run.host.configure()
        run.host.forget_pulls()
