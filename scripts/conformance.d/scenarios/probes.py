"""Start-up, liveness and readiness probes. Servers on the host use ports from 18100."""

import time

from harness import (
    ADDRESS,
    HOST_DIR,
    SLEEP,
    Has,
    Object,
    Run,
    compare,
    container,
    container_status,
    finished,
    pod,
    ready,
    restarted,
    running,
    scenario,
)
from harness.servers import Reply, health_server, http_server

VOLUMES = [{"name": "host", "hostPath": {"path": HOST_DIR}}]
MOUNTS = [{"name": "host", "mountPath": "/host"}]
SERVE = f"httpd -p 8080 -h /host; {SLEEP}"


def probe(**fields: object) -> Object:
    """With a period that a busy machine can keep up with, and a timeout that it does not reach."""
    return {"periodSeconds": 2, "timeoutSeconds": 30, **fields}


def shell(script: str) -> Object:
    return {"command": ["sh", "-c", script]}


def on_host(port: int, **fields: object) -> Object:
    return {"host": ADDRESS, "port": port, **fields}


def probed(run: Run, script: str = SLEEP, restart: str = "Never", **fields: object) -> None:
    run.create(pod(container(script, volumeMounts=MOUNTS) | fields, volumes=VOLUMES, restartPolicy=restart))


def lines(run: Run, name: str) -> list[str]:
    return (run.dir / name).read_text().splitlines() if (run.dir / name).exists() else []


def unhealthy(run: Run) -> list[str]:
    return [event for event in run.events() if " probe " in event]


def unready(version: Object) -> bool:
    return not ready(version)


@scenario("readiness follows a command, and restarts nothing", expect={
    "events": Has("Readiness probe failed: out\nerr\n"), "status": {"containerStatuses": [{"restartCount": 0, "started": True}]}})
def readiness(run: Run) -> object:
    probed(run, restart="Always", readinessProbe=probe(exec=shell("echo err >&2; echo out; test -e /host/up"), failureThreshold=1))
    run.wait_event("Readiness probe failed")
    run.write({"up": ""})
    run.wait(ready)
    (run.dir / "up").unlink()
    return run.observe(pod=run.wait(unready))


@scenario("a failed liveness command restarts the container", expect={
    "events": Has("Liveness probe failed", "Container main failed liveness probe, will be restarted")})
def liveness(run: Run) -> object:
    probed(run, f"rm -f /host/sick; {SLEEP}", "Always", livenessProbe=probe(exec=shell("test ! -e /host/sick"), failureThreshold=1))
    run.wait(ready)
    run.exec("until pidof sleep; do usleep 10000; done; touch /host/sick")
    return run.observe(pod=run.wait(lambda version: restarted()(version) and ready(version)))


@scenario("only failures in a row reach the threshold", expect={"probes": 7})
def threshold(run: Run) -> object:
    script = "echo >> /host/count; [ $(wc -l < /host/count) = 1 -o $(wc -l < /host/count) = 4 ]"
    probed(run, livenessProbe=probe(exec=shell(script), failureThreshold=3))
    return {**run.observe(pod=run.wait(finished)), "probes": len(lines(run, "count"))}


@scenario("readiness takes its successes in a row", expect={"enough": True})
def successes(run: Run) -> object:
    probed(run, readinessProbe=probe(exec=shell("echo >> /host/count"), successThreshold=3))
    version = run.wait(ready)
    return {"enough": len(lines(run, "count")) >= 3, **run.observe(pod=version)}


@scenario("nothing is probed during the initial delay", expect={"waited": True})
def delay(run: Run) -> object:
    # The kubelet counts from the start of the second in which the container started.
    began = time.time()
    probed(run, readinessProbe=probe(exec=shell("date +%s >> /host/times"), initialDelaySeconds=6))
    version = run.wait(ready)
    return {"waited": int(lines(run, "times")[0]) >= int(began) + 6, **run.observe(pod=version)}


@scenario("a start-up probe holds back the others", expect={"early": [], "before": {"started": False, "ready": False}})
def startup(run: Run) -> object:
    other = probe(exec=shell("test -e /host/up || echo >> /host/early; echo >> /host/other"))
    probed(run, startupProbe=probe(exec=shell("echo >> /host/count; test -e /host/up"), failureThreshold=300),
           livenessProbe=other, readinessProbe=other)
    run.wait_event("Startup probe failed")
    run.wait_for("more probes", lambda: len(lines(run, "count")) > 7)
    before = container_status(run.wait(running()))
    run.write({"up": ""})
    return {**run.observe(pod=run.wait(ready)), "before": before, "early": lines(run, "early")}


# Within one period of its own start, the kubelet waits a random part of that period first.
compare("readiness is probed as soon as start-up has passed",
        pod(container(SLEEP, startupProbe=probe(exec=shell("true")), readinessProbe=probe(exec=shell("true"), periodSeconds=3600))),
        until=ready, only="nodeling", expect={"status": {"containerStatuses": [{"started": True, "ready": True}]}})

compare("a failed start-up probe stops the container, within the probe's own grace period",
        pod(container("sleep inf", startupProbe=probe(exec=shell("false"), failureThreshold=2, terminationGracePeriodSeconds=1)),
            container(SLEEP, "other"), terminationGracePeriodSeconds=3600),
        until=lambda version: "terminated" in container_status(version).get("state", {}),
        expect={"events": Has("Container main failed startup probe"),
                "status": {"containerStatuses": [{"state": {"terminated": {"exitCode": 137}}}, {"ready": True}]}})

compare("a command that outlasts its timeout fails",
        pod(container(SLEEP, livenessProbe=probe(exec={"command": ["sleep", "600"]}, timeoutSeconds=1, failureThreshold=1))),
        expect={"events": Has('Liveness probe failed: command timed out: "sleep 600" timed out after 1s')})


@scenario("a command sees variables as they are written", expect=Has("failed: [1] [$(A)] [] [$(A)] [$(NONE)]"))
def variables(run: Run) -> object:
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"},
           {"name": "C", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    command = ["sh", "-c", 'echo "$0"; false', "[$(A)] [$(B)] [$(C)] [$$(A)] [$(NONE)]"]
    probed(run, env=env, readinessProbe=probe(exec={"command": command}))
    run.wait_event("Readiness probe failed")
    return unhealthy(run)


@scenario("a probe that cannot be made restarts nothing", expect={
    "events": Has("Liveness probe errored and resulted in unknown state: strconv.Atoi"), "restarts": 0})
def errored(run: Run) -> object:
    probed(run, restart="Always", livenessProbe=probe(httpGet={"port": "none"}, failureThreshold=1),
           readinessProbe=probe(exec=shell("echo >> /host/count")))
    run.wait_event("errored")
    count = len(lines(run, "count"))
    run.wait_for("more probes", lambda: len(lines(run, "count")) > count + 1)
    return {"events": run.events(), "restarts": container_status(run.pod())["restartCount"]}


@scenario("an HTTP probe reaches a named port of the pod", ignore=["events.Unhealthy"], expect={
    "events": Has("Liveness probe failed: HTTP probe failed with statuscode: 404")})
def named_port(run: Run) -> object:
    run.write({"healthz": "ok"})
    get = {"port": "web", "path": "/healthz"}
    probed(run, SERVE, ports=[{"name": "web", "containerPort": 8080}], startupProbe=probe(httpGet=get, failureThreshold=300),
           livenessProbe=probe(httpGet=get, failureThreshold=1))
    run.wait(ready)
    (run.dir / "healthz").unlink()
    return run.observe(pod=run.wait(finished))


@scenario("a TCP probe needs a listener", expect={"events": Has("dial tcp <pod-ip>:8080: connect: connection refused")})
def tcp(run: Run) -> object:
    probed(run, f"until [ -e /host/up ]; do usleep 100000; done; {SERVE}", readinessProbe=probe(tcpSocket={"port": 8080}))
    run.wait_event("Readiness probe failed")
    run.write({"up": ""})
    return run.observe(pod=run.wait(ready))


@scenario("HTTP probes send the kubelet's headers, or the pod's", expect=[
    {"line": "GET /a%20b?c=d HTTP/1.1", "headers": Has("User-Agent: kube-probe/", "Accept: */*", "Connection: close")},
    {"headers": ["Connection: close", "Host: name.test", "User-Agent: mine", "X-Twice: 1", "X-Twice: 2"]}])
def headers(run: Run) -> object:
    given = [{"name": name, "value": value} for name, value in
             [("host", "name.test"), ("Accept", ""), ("user-agent", "mine"), ("x-twice", "1"), ("X-Twice", "2")]]
    with http_server(18100) as plain, http_server(18101) as custom:
        probed(run, startupProbe=probe(httpGet=on_host(18100, path="a b?c=d#e")),
               readinessProbe=probe(httpGet=on_host(18101, httpHeaders=given)))
        run.wait(ready)
        return [plain[0], custom[0]]


@scenario("redirects are followed only on the same host", expect={"events": Has(
    "{near}: Readiness probe failed: HTTP probe failed with statuscode: 503",
    "{far}: Readiness probe warning: Probe terminated redirects, Response body: moved",
    '{loop}: Readiness probe failed: Get "/loop": stopped after 10 redirects'), "ready": [True, False, False]})
def redirects(run: Run) -> object:
    def reply(path: str) -> Reply:
        target = {"/near": "down", "/far": "http://elsewhere.invalid/", "/loop": "/loop"}.get(path)
        return (302, {"Location": target}, "moved") if target else (503, {}, "")

    with http_server(18102, reply) as requests:
        names = ("far", "loop", "near")
        run.create(pod(*(container(SLEEP, name, readinessProbe=probe(httpGet=on_host(18102, path=f"/{name}"))) for name in names)))
        for name in names:
            run.wait_event(f"{{{name}}}: Readiness probe")
        version = run.wait(lambda version: container_status(version, "far").get("ready"))
        return {"events": unhealthy(run), "ready": [container_status(version, name)["ready"] for name in names],
                "followed": next(each for each in requests if "/down" in each["line"])}


@scenario("HTTPS takes any certificate, and no plain server", expect=Has("http: server gave HTTP response to HTTPS client"))
def https(run: Run) -> object:
    with http_server(18103, tls=True), http_server(18104):
        probed(run, startupProbe=probe(httpGet=on_host(18103, scheme="HTTPS")), readinessProbe=probe(httpGet=on_host(18104, scheme="HTTPS")))
        run.wait_event("Readiness probe failed")
        return unhealthy(run)


@scenario("a server that never answers fails at the timeout", expect=Has("context deadline exceeded"))
def silent(run: Run) -> object:
    with http_server(18105, lambda _: None):
        probed(run, livenessProbe=probe(httpGet=on_host(18105), timeoutSeconds=2, failureThreshold=1))
        run.wait(finished)
        # Go words this in one of two ways, by which of its timers fires first.
        return [event.partition(" (Client.Timeout")[0] for event in unhealthy(run)]


@scenario("gRPC probes ask the health service", expect=Has(
    'service unhealthy (responded with "NOT_SERVING")', "code = NotFound desc = unknown service", "failed to connect service"))
def grpc(run: Run) -> object:
    with health_server(18106, {"": 1, "down": 2}):
        checks = {"up": probe(grpc={"port": 18106}), "down": probe(grpc={"port": 18106, "service": "down"}),
                  "unknown": probe(grpc={"port": 18106, "service": "other"}), "closed": probe(grpc={"port": 18107}, timeoutSeconds=1)}
        # Slowly, since the kubelet drops a pod's Events after 25.
        run.create(pod(*(container(SLEEP, name, readinessProbe=check | {"periodSeconds": 4}) for name, check in checks.items()),
                       hostNetwork=True))
        run.wait(lambda version: container_status(version, "up").get("ready"))
        for name in ("down", "unknown", "closed"):
            run.wait_event(f"{{{name}}}: Readiness probe failed")
        return unhealthy(run)


@scenario("a pod that is being deleted is probed for readiness alone", expect={"code": 0, "liveness": []})
def terminating(run: Run) -> object:
    script = "trap 'touch /host/stopping' TERM; touch /host/up; until [ -e /host/go ]; do usleep 100000; done"
    check = shell("echo >> /host/count; test ! -e /host/sick")
    run.create(pod(container(script, volumeMounts=MOUNTS, livenessProbe=probe(exec=check, failureThreshold=1),
                             readinessProbe=probe(exec=check)), volumes=VOLUMES, terminationGracePeriodSeconds=300))
    run.wait(ready)
    run.wait_for("the trap", (run.dir / "up").exists)
    run.delete()
    run.wait_for("the signal", (run.dir / "stopping").exists)
    # A liveness probe that was already due may still be made.
    count = len(lines(run, "count"))
    run.wait_for("more probes", lambda: len(lines(run, "count")) > count + 4)
    run.write({"sick": ""})
    run.wait(unready)
    run.write({"go": ""})
    last = container_status(run.wait_gone())
    return {"code": last["state"]["terminated"]["exitCode"], "liveness": [each for each in unhealthy(run) if "Liveness" in each]}


@scenario("a runtime that hangs during a command fails no probe", only="nodeling", alone=True, expect={"restarts": 0, "ready": True})
def hung_runtime(run: Run) -> object:
    # The probe that finds `hold` stays until the runtime is stopped, so the runtime's own timer runs out meanwhile.
    script = "echo >> /host/count; while [ -e /host/hold ]; do touch /host/held; usleep 20000; done"
    with http_server(18108) as ticks:
        probed(run, restart="Always", livenessProbe=probe(exec=shell(script), timeoutSeconds=5, failureThreshold=1),
               readinessProbe=probe(httpGet=on_host(18108)))
        run.wait(ready)
        run.write({"hold": ""})
        run.wait_for("a probe to be under way", (run.dir / "held").exists)
        with run.host.containerd_hung():
            (run.dir / "hold").unlink()
            before = len(ticks)
            run.wait_for("the timeout to pass", lambda: len(ticks) > before + 3)
        count = len(lines(run, "count"))
        run.wait_for("more probes", lambda: len(lines(run, "count")) > count + 1)
        return {"restarts": container_status(run.pod())["restartCount"], "ready": ready(run.pod())}
