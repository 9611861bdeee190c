"""`postStart` and `preStop`. Servers on the host use ports from 18120."""

import time

from harness import (
    ADDRESS,
    HOST_DIR,
    Has,
    Object,
    Run,
    compare,
    container,
    container_status,
    pod,
    ready,
    scenario,
)
from harness.servers import http_server

VOLUMES = [{"name": "host", "hostPath": {"path": HOST_DIR}}]
MOUNTS = [{"name": "host", "mountPath": "/host"}]
NOTING = "trap 'echo TERM >> /host/order; exit 0' TERM; echo up; sleep inf & wait"


def shell(script: str) -> Object:
    return {"exec": {"command": ["sh", "-c", script]}}


def start(run: Run, **lifecycle: Object) -> None:
    run.create(pod(container(NOTING, volumeMounts=MOUNTS, lifecycle=lifecycle), volumes=VOLUMES, terminationGracePeriodSeconds=300))
    run.wait(ready)
    run.wait_output("up")


def stop(run: Run) -> Object:
    run.delete()
    state = container_status(run.wait_gone())["state"]
    return {"state": state, "order": (run.dir / "order").read_text().split(), "events": run.events()}


@scenario("commands run after the start and before the signal, with no variable expanded", expect={"order": ["post", "$(A)", "TERM"]})
def commands(run: Run) -> object:
    start(run, postStart=shell("echo post >> /host/order"), preStop=shell("echo '$(A)' >> /host/order"))
    return stop(run)


@scenario("any HTTP response will do", expect={
    "order": ["TERM"], "requests": [{"line": "GET /post HTTP/1.1", "headers": Has("User-Agent: kube-lifecycle/", "X-Hook: 1")},
                                    {"line": "GET /pre?a=b HTTP/1.1"}]})
def http(run: Run) -> object:
    with http_server(18120, lambda _: (500, {}, "no")) as requests:
        get = {"host": ADDRESS, "port": 18120}
        start(run, postStart={"httpGet": get | {"path": "/post", "httpHeaders": [{"name": "x-hook", "value": "1"}]}},
              preStop={"httpGet": get | {"path": "/pre?a=b"}})
        return {**stop(run), "requests": requests}


@scenario("HTTPS keeps its credentials, and falls back to HTTP without them", expect={
    "authorized": [True, False]})
def https(run: Run) -> object:
    with http_server(18121, tls=True) as secure, http_server(18122) as plain:
        get = {"host": ADDRESS, "scheme": "HTTPS", "httpHeaders": [{"name": "Authorization", "value": "secret"}]}
        start(run, postStart={"httpGet": get | {"port": 18121}}, preStop={"httpGet": get | {"port": 18122}})
        return {**stop(run), "authorized": ["Authorization: secret" in each["headers"] for each in secure + plain]}


@scenario("a sleep puts off the signal", expect={"slept": True, "order": ["TERM"]})
def sleep(run: Run) -> object:
    start(run, postStart={"sleep": {"seconds": 0}}, preStop={"sleep": {"seconds": 4}})
    began = time.time()
    return {**stop(run), "slept": (run.dir / "order").stat().st_mtime > began + 3.9}


@scenario("a failed preStop is an Event, and the container is stopped all the same", expect={
    "order": ["TERM"], "events": Has("FailedPreStopHook")})
def failed_pre_stop(run: Run) -> object:
    start(run, preStop={"httpGet": {"port": 81}})
    return stop(run)


for kind, handler in {"command": shell("echo secret; exit 3"), "request": {"httpGet": {"port": 81}},
                      "tcpSocket": {"tcpSocket": {"port": 81}}}.items():
    compare(f"a postStart {kind} that fails stops the container",
            pod(container("exec sleep inf", lifecycle={"postStart": handler})),
            expect={"events": Has("FailedPostStartHook"), "status": {"phase": "Failed"}})
