"""The kubelet's API: kubectl's commands, the routes, who may use them, and the serving certificate."""

import base64
import contextlib
import http.client
import os
import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import (
    ADDRESS,
    BUSYBOX,
    NODE,
    ROOT_DIR,
    SLEEP,
    THROUGH_RELAY,
    Has,
    Object,
    Run,
    container,
    container_status,
    pod,
    ready,
    scenario,
    waiting,
)
from harness.api import ApiError
from harness.host import agent_command
from harness.kubelet_api import API_SERVER, PORT, call, kubectl, kubectl_command, tls
from harness.wait import PATIENCE_SECONDS

WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
             "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==", "Sec-WebSocket-Protocol": "v4.channel.k8s.io"}
READS = ["/pods", "/runningpods/", "/configz", "/healthz", "/metrics", "/metrics/resource", "/metrics/cadvisor", "/metrics/probes",
         "/stats/summary", "/containerLogs/none/pod/main"]
SESSIONS = ["/exec/{}/pod/main?command=true&output=1", "/attach/{}/pod/main?output=1", "/portForward/{}/pod?port=80"]
CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


def make_certificate(path: Path, subject: str, *options: str) -> Path:
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-subj", subject,
                    "-out", path, "-keyout", path.with_suffix(".key"), "-addext", "basicConstraints=CA:FALSE", *options],
                   check=True, capture_output=True)
    return path


def user_certificate(run: Run, user: str, group: str) -> Path:
    authority = ["-CA", str(API_SERVER), "-CAkey", str(API_SERVER.with_suffix(".key"))]
    return make_certificate(run.dir / f"{user}.crt", f"/O={group}/CN={user}", *authority)


def token_of(run: Run, account: str, verb: str = "", subresource: str = "") -> str:
    """Of a new service account, which has this one right on the Node, or none."""
    name, rbac = f"{run.namespace}-{account}", "rbac.authorization.k8s.io/v1"
    run.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
    if verb:
        rule = {"apiGroups": [""], "resources": [f"nodes/{subresource}"], "resourceNames": [NODE], "verbs": [verb]}
        run.create({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]},
                   {"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": name},
                    "roleRef": {"kind": "ClusterRole", "name": name},
                    "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": run.namespace}]})
        # An agent would remember a refusal from before the API server's own cache had the binding.
        spec = {"user": f"system:serviceaccount:{run.namespace}:{account}",
                "resourceAttributes": {"verb": verb, "resource": "nodes", "subresource": subresource, "name": NODE}}
        run.wait_for("the right", lambda: run.host.api("/apis/authorization.k8s.io/v1/subjectaccessreviews", "POST",
                                                       {"spec": spec})["status"]["allowed"])
    path = f"/api/v1/namespaces/{run.namespace}/serviceaccounts/{account}/token"
    return str(run.host.api(path, "POST", {"spec": {}})["status"]["token"])


@contextlib.contextmanager
def started(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def start(run: Run, *words: str, websockets: bool = True) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    choice = [f"KUBECTL_{kind}_WEBSOCKETS={str(websockets).lower()}" for kind in ("REMOTE_COMMAND", "PORT_FORWARD")]
    return started(["env", *choice, *kubectl_command(run, *words)])


def ask(process: subprocess.Popen[bytes], line: str = "") -> str:
    """Sends a line, and reads one."""
    assert process.stdin and process.stdout
    process.stdin.write(line.encode())
    process.stdin.flush()
    answer: bytes = process.stdout.readline()
    return answer.decode()


STREAMED = {"exec": ["in\n", 7], "attach": "heard hello\n", "port-forward": "page\n"}


@scenario("kubectl's commands", expect={
    "logs": "started\n", "WebSocket": STREAMED, "SPDY": STREAMED, "terminal": "/dev/pts/0\r\n", "cp": True,
    "stderr": "oops\n", "no such program": Has("executable file not found"), "debug": "httpd\n"})
def commands(run: Run) -> object:
    serve = "mkdir /www; echo page >/www/index.html; echo started; exec httpd -f -p 80 -h /www"
    run.create(pod(container(serve, readinessProbe={"httpGet": {"port": 80}, "periodSeconds": 1}),
                   container('while read -r line; do echo "heard $line"; done', "echo", stdin=True)))
    run.wait(ready)
    run.wait_output("started")

    def execute(*words: str) -> subprocess.CompletedProcess[str]:
        return kubectl(run, "exec", "pod", "--container=main", "--", *words)

    observed: Object = {"logs": kubectl(run, "logs", "pod", "--container=main").stdout}
    for name, websockets in (("WebSocket", True), ("SPDY", False)):
        seen = observed[name] = {}
        with start(run, "exec", "-i", "pod", "-c", "main", "--", "sh", "-c", "head -n 1; exit 7", websockets=websockets) as process:
            seen["exec"] = [ask(process, "in\n"), process.wait(PATIENCE_SECONDS)]
        with start(run, "attach", "-qi", "pod", "-c", "echo", websockets=websockets) as process:
            seen["attach"] = ask(process, "hello\n")
        with start(run, "port-forward", "pod", ":80", "--address=127.0.0.1", websockets=websockets) as process:
            port = int(re.findall(r":(\d+) ->", ask(process))[0])
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
                connection.request("GET", "/")
                seen["port-forward"] = connection.getresponse().read().decode()

    terminal, its_end = os.openpty()
    command = kubectl_command(run, "exec", "-it", "pod", "--container=main", "--", "tty")
    observed["terminal"] = subprocess.check_output(command, stdin=its_end, timeout=PATIENCE_SECONDS).decode()
    os.close(terminal)
    os.close(its_end)
    observed["stderr"] = execute("sh", "-c", "echo oops >&2").stderr
    observed["no such program"] = execute("nothing").stderr.rpartition("exec: ")[2]

    (run.dir / "sent").write_bytes(os.urandom(2 << 20))
    kubectl(run, "cp", "--container=main", str(run.dir / "sent"), "pod:/www/file").check_returncode()
    kubectl(run, "cp", "--container=main", "pod:/www/file", str(run.dir / "back")).check_returncode()
    observed["cp"] = (run.dir / "back").read_bytes() == (run.dir / "sent").read_bytes()

    with start(run, "debug", "-qi", "pod", f"--image={BUSYBOX}", "--target=main", "--profile=general", "--", "sh") as process:
        observed["debug"] = ask(process, "cat /proc/1/comm\n")
    return observed


@scenario("the routes, and their errors", expect={
    "port": {"kubeletEndpoint": {"Port": PORT}}, "healthz": "ok", "files": Has("kubelet.crt", "kubelet.key"),
    "configz": {"port": PORT, "anonymous": {"enabled": False}, "mode": "Webhook"},
    "pods": {"labels": {"a": "b"}, "source": "api", "containers": ["main", "absent"], "has the container's ID": True},
    "running": [["main"]], "/exec/none/pod/main?output=1": [404, "pod does not exist"]})
def routes(run: Run) -> object:
    run.create(pod(container(SLEEP), container(SLEEP, "absent", "absent:1", imagePullPolicy="Never"), metadata={"labels": {"a": "b"}}))
    status = container_status(run.wait(lambda it: waiting("ErrImageNeverPull", "absent")(it) and container_status(it)["ready"]), "main")

    def listed(path: str) -> list[Object]:
        return [each for each in call(path).json()["items"] or [] if each["metadata"]["uid"] == run.uid()]

    # The kubelet gives the status that it last heard from the API server, and a list of the runtime's that is up to 2 s old.
    run.resync()
    own = run.wait_for("a status", lambda: [each for each in listed("/pods") if container_status(each, "main").get("ready")])[0]
    running = run.wait_for("a container", lambda: [each for each in listed("/runningpods/") if each["spec"]["containers"]])
    config = call("/configz").json()["kubeletconfig"]
    observed: Object = {
        "port": run.host.node()["status"]["daemonEndpoints"], "healthz": call("/healthz").text,
        "files": sorted(path.name for path in (ROOT_DIR / "pki").glob("kubelet.*")),
        "configz": {"port": config["port"], "anonymous": config["authentication"]["anonymous"], "mode": config["authorization"]["mode"]},
        "pods": {"labels": own["metadata"]["labels"], "source": own["metadata"]["annotations"]["kubernetes.io/config.source"],
                 "containers": [each["name"] for each in own["spec"]["containers"]], "spec": own["spec"],
                 "has the container's ID": container_status(own, "main")["containerID"] == status["containerID"]},
        "running": [[each["name"] for each in it["spec"]["containers"]] for it in running]}
    for path, headers in [
        ("/exec/none/pod/main?output=1", {}), ("/exec/{}/pod/main?command=true", {}), ("/exec/{}/pod/main?command=true&output=1", {}),
        ("/exec/{}/pod/absent?command=true&output=1", {}), ("/exec/{}/pod/other-uid/main?command=true&output=1", {}),
        ("/exec/{}/pod/main?output=1", {}), ("/attach/{}/pod/absent?output=1", {}), ("/portForward/{}/pod/other-uid", {}),
        ("/attach/{}/pod/other-uid/main?output=1", {}), ("/portForward/{}/pod", WEBSOCKET), ("/portForward/{}/pod?port=0", WEBSOCKET), ("/nothing", {}),
    ]:
        reply = call(path.format(run.namespace), headers=headers)
        observed[path] = [reply.status, reply.text]
    return observed


EVERY_ROUTE = len(READS) + len(SESSIONS)


@scenario("each route lets in only those with its right", expect={
    **{name: [401] * EVERY_ROUTE for name in ("no identity", "a bad token", "a foreign CA")},
    **{name: [403] * EVERY_ROUTE for name in ("a certificate without the right", "a token without the right")},
    "a certificate's group": [200] * 9 + [404] * 4, "pods": [200, 200] + [403] * 11, "configz": [403, 403, 200] + [403] * 10,
    "healthz": [403] * 3 + [200] + [403] * 9, "metrics": [403] * 4 + [200] * 4 + [403] * 5, "stats": [403] * 8 + [200] + [403] * 4,
    "proxy": [200] * 4 + [403] * 5 + [404] + [403] * 3, "refusal": Has("verb=get, resource=nodes, subresource(s)=[pods proxy]")})
def access(run: Run) -> object:
    def statuses(certificate: Path | None = None, token: str = "") -> list[int]:
        requests = [(path, "GET") for path in READS] + [(path.format("none"), "POST") for path in SESSIONS]
        return [call(path, method, certificate=certificate, token=token).status for path, method in requests]

    nobody = user_certificate(run, "nobody", "guests")
    return {
        "no identity": statuses(), "a bad token": statuses(token="made-up"),
        "a foreign CA": statuses(make_certificate(run.dir / "foreign.crt", "/O=system:masters/CN=apiserver")),
        "a certificate without the right": statuses(nobody), "a token without the right": statuses(token=token_of(run, "nobody")),
        "a certificate's group": statuses(user_certificate(run, "somebody", "system:masters")),
        **{name: statuses(token=token_of(run, name, "get", name)) for name in ("pods", "configz", "healthz", "metrics", "stats", "proxy")},
        "refusal": call("/pods", certificate=nobody).text}


@scenario("the right to get opens no WebSocket", only="nodeling", expect={"get": [403] * 3, "create": [101] * 3})
def websockets(run: Run) -> object:
    run.create(pod(container(SLEEP)))
    run.wait(ready)
    tokens = {verb: token_of(run, verb, verb, "proxy") for verb in ("get", "create")}
    return {verb: [call(path.format(run.namespace), token=token, headers=WEBSOCKET).status for path in SESSIONS]
            for verb, token in tokens.items()}


@scenario("a kubelet does not answer for a node without containers beside it", only="kubelet",
          expect={"kubelet": "ok", "beside": Has(f"dialing {ADDRESS}:1,", "Connection refused")})
def beside(run: Run) -> object:
    run.write({"kubeconfig": run.host.api.node_kubeconfig("beside", run.host.api.port)})
    flags = ["--runtime=none", "--hostname-override=beside", f"--node-ip={ADDRESS}", "--healthz-port=0",
             f"--kubeconfig={run.dir}/kubeconfig", f"--state-dir={run.dir}/state"]
    with started([*agent_command("nodeling")[:-1], *flags]):
        run.wait_for("the Node", lambda: run.host.api("/api/v1/nodes/beside"))
        try:
            answer = run.host.api("/api/v1/nodes/beside/proxy/healthz")
        except ApiError as error:
            answer = str(error)
    run.host.api("/api/v1/nodes/beside", "DELETE")
    return {"kubelet": run.host.api(f"/api/v1/nodes/{NODE}/proxy/healthz"), "beside": answer}


@scenario("a serving certificate is requested, and replaces one that lacks an address", alone=True, config={"serverTLSBootstrap": True},
          expect={"before": "old", "request": {"signerName": "kubernetes.io/kubelet-serving"}, "stored": True,
                  "verified": {"subjectAltName": Has(["DNS", NODE], ["IP Address", ADDRESS])}, "open connection": 200})
def rotation(run: Run) -> object:
    def pending() -> list[Object]:
        return [each for each in run.host.api(f"{CSRS}?fieldSelector=spec.signerName=kubernetes.io/kubelet-serving")["items"]
                if not each["status"]]

    def served() -> bytes:
        with contextlib.suppress(OSError):
            return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate((ADDRESS, PORT)))
        return b""

    run.wait_for("the first request", pending)
    run.host.kill_agent()
    run.host.api(CSRS, "DELETE")
    old = make_certificate(run.dir / "old.crt", f"/O=system:nodes/CN=system:node:{NODE}", "-addext", f"subjectAltName=DNS:{NODE}")
    old_der, link = ssl.PEM_cert_to_DER_cert(old.read_text()), ROOT_DIR / "pki/kubelet-server-current.pem"
    run.write({"old.pem": old.read_text() + old.with_suffix(".key").read_text()})
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(run.dir / "old.pem")
    run.host.start_agent()
    request = run.wait_for("a request", pending)[0]
    observed: Object = {"before": "old" if run.wait_for("the port", served) == old_der else "another",
                        "request": {key: request["spec"][key] for key in ("signerName", "usages", "username")}}
    with contextlib.closing(http.client.HTTPSConnection(ADDRESS, PORT, context=tls())) as connection:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        kubectl(run, "certificate", "approve", request["metadata"]["name"]).check_returncode()
        run.wait_for("the new certificate", lambda: served() not in (old_der, b""))
        connection.request("GET", "/healthz")
        observed["open connection"] = connection.getresponse().status

    authority = run.host.api(f"/api/v1/namespaces/{run.namespace}/configmaps/kube-root-ca.crt")["data"]["ca.crt"]
    context = ssl.create_default_context(cadata=authority)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with context.wrap_socket(socket.create_connection((ADDRESS, PORT)), server_hostname=ADDRESS) as verified:
        observed["verified"] = {key: (verified.getpeercert() or {})[key] for key in ("subject", "subjectAltName")}
    issued = base64.b64decode(run.host.api(f"{CSRS}/{request['metadata']['name']}")["status"]["certificate"]).decode()
    observed["stored"] = run.wait_for("the file", lambda: issued in link.read_text()) and link.is_symlink()
    return observed


@scenario("a flood keeps no one out, and an outage lets no one in", only="nodeling", alone=True,
          flags=[THROUGH_RELAY, "--authorization-webhook-cache-authorized-ttl=0s", "--authentication-token-webhook-cache-ttl=0s"],
          expect={"flood": {"exec": "pod\n", "earlier exec": "still\n", "few descriptors": True, "little memory": True},
                  "outage": {"token": 401, "certificate": 500, "earlier exec": "on\n"}, "before": [200, 200]})
def flood_and_outage(run: Run) -> object:
    process = Path(f"/proc/{run.host.agent.pid}")

    def usage() -> tuple[int, int]:
        return len(list((process / "fd").iterdir())), int(re.findall(r"RssAnon:\s+(\d+)", (process / "status").read_text())[0])

    def probes() -> int:
        return len(run.exec("cat /tmp/probes"))

    def statuses() -> list[int]:
        return [call("/pods", token=token).status, call("/pods").status]

    run.create(pod(container(SLEEP, readinessProbe={"exec": {"command": ["sh", "-c", "echo . >>/tmp/probes"]}, "periodSeconds": 1})))
    run.wait(ready)
    token = token_of(run, "reader", "get", "pods")
    observed: Object = {"before": statuses()}
    with start(run, "exec", "-i", "pod", "--", "cat") as earlier, contextlib.ExitStack() as flood:
        ask(earlier, "first\n")
        (descriptors, kibibytes), probed, context = usage(), probes(), tls(None)
        for number in range(450):
            client = flood.enter_context(socket.create_connection((ADDRESS, PORT), source_address=("127.0.0.2", 0)))
            # In turn: silent, in the middle of a handshake, and in the middle of long headers.
            if number % 3 == 1:
                client.sendall(b"\x16\x03\x01\x40\x00\x01")
            elif number % 3 == 2:
                flood.enter_context(context.wrap_socket(client)).sendall(b"GET /pods HTTP/1.1\r\nA: " + b"a" * 60_000)
        observed["flood"] = {"exec": kubectl(run, "exec", "pod", "--", "hostname").stdout, "earlier exec": ask(earlier, "still\n"),
                             "few descriptors": usage()[0] < descriptors + 80, "little memory": usage()[1] < kibibytes + 8192}
        run.wait_for("another probe", lambda: probes() > probed)
        with run.host.relay.cut():
            observed["outage"] = dict(zip(("token", "certificate"), statuses())) | {"earlier exec": ask(earlier, "on\n")}
    run.wait_for("the API to open again", lambda: statuses() == [200, 200])
    return observed
