"""A container's variables, command and arguments."""

import re

from harness import (
    ADDRESS,
    NAMESPACE,
    NODE,
    SLEEP,
    Has,
    Object,
    Run,
    compare,
    config_map,
    container,
    finished,
    image,
    pod,
    ready,
    scenario,
    secret,
    waiting,
)

CONFIG_ERROR = "CreateContainerConfigError"
PROGRAM = image("program:1", entrypoint=["echo", "entrypoint"], cmd=["cmd"])
DEFAULTS = image("defaults:1", env={"A": "1", "B": "2"}, workdir="/etc")


def values(**variables: str) -> list[Object]:
    return [{"name": name, "value": value} for name, value in variables.items()]


def key(variable: str, source: str, name: str, key: str, **fields: object) -> Object:
    return {"name": variable, "valueFrom": {f"{source}KeyRef": {"name": name, "key": key, **fields}}}


def printenv(*names: str) -> list[str]:
    """Busybox has no such program, and a shell would drop odd names."""
    return ["awk", "BEGIN { for (i = 1; i < ARGC; i++) print ENVIRON[ARGV[i]] }", *names]


def fields(*paths: str) -> Object:
    """A container that prints each field on a line."""
    return printing([{"fieldRef": {"fieldPath": path}} for path in paths])


def printing(sources: list[Object], **more: object) -> Object:
    env: list[Object] = [{"name": f"V{index}", "valueFrom": source} for index, source in enumerate(sources)]
    return container(command=printenv(*(each["name"] for each in env)), env=env) | more


def amount(resource: str, divisor: str = "1", **more: str) -> Object:
    return {"resourceFieldRef": {"resource": resource, "divisor": divisor, **more}}


def waits_with(message: object) -> Object:
    return {"status": {"containerStatuses": [{"state": {"waiting": {"reason": CONFIG_ERROR, "message": message}}}]}}


compare("the image's entrypoint and command are the defaults", pod(container(image=PROGRAM)), output="entrypoint cmd\n")
compare("args replace the image's command", pod(container(image=PROGRAM, args=["a", "b"])), output="entrypoint a b\n")
compare("a command replaces both", pod(container(image=PROGRAM, command=["echo", "own"])), output="own\n")
compare("the image's variables and directory can be overridden",
        pod(container("echo $A $B $PWD", image=DEFAULTS, env=values(B="own"), workingDir="/tmp"),
            container("echo $A $B $PWD", "other", DEFAULTS)),
        output="1 own /tmp\n", expect={"output": {"other": "1 2 /etc\n"}})
compare("variables refer to earlier ones",
        pod(container(command=printenv("B", "C"), env=values(A="a", B="$(A) $(C) $$(A) $$$(A) $(A $A", C="$(B)"))),
        output="a $(C) $(A) $a $(A $A\n" * 2)
compare("the command and arguments are expanded, and reach no shell",
        pod(container(command=["$(PROGRAM)", "$(A)"], args=["$(MISSING)", "$$(A)", "`id`; *"],
                      env=values(PROGRAM="echo", A="a  $HOME"))),
        output="a  $HOME $(MISSING) $(A) `id`; *\n")
compare("variables come from keys of ConfigMaps and Secrets",
        pod(container(command=printenv("A", "B"), env=[key("A", "configMap", "c", "k"), key("B", "secret", "s", "k")])),
        objects=[config_map("c", {"k": "two\nlines"}), secret("s", {"k": "$(A) é"})], output="two\nlines\n$(A) é\n")
compare("envFrom takes whole objects, with prefixes and in order",
        pod(container(command=printenv("A", "B", "C", "p_A", "1 odd.name"), env=values(C="$(C)!"), envFrom=[
            {"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}}, {"prefix": "p_", "configMapRef": {"name": "c"}},
            {"prefix": "1 ", "secretRef": {"name": "s"}}])),
        objects=[config_map("c", {"A": "a", "B": "b", "C": "c"}, binaryData={"D": "/w=="}),
                 secret("s", {"B": "secret", "odd.name": "odd"})],
        output="a\nsecret\nc!\na\nodd\n")
compare("optional objects and keys may be missing",
        pod(container("echo ${A-unset} ${B-unset} ${C-unset}",
                      env=[key("A", "configMap", "c", "none", optional=True), key("B", "secret", "none", "k", optional=True),
                           *values(C="kept"), key("C", "configMap", "none", "k", optional=True)],
                      envFrom=[{"secretRef": {"name": "none", "optional": True}}])),
        objects=[config_map("c", {"k": "v"})], output="unset unset kept\n")
compare("a missing ConfigMap keeps the container waiting",
        pod(container("true", envFrom=[{"configMapRef": {"name": "none"}}])),
        until=waiting(CONFIG_ERROR), expect=waits_with('configmap "none" not found'))
compare("a missing key keeps the container waiting",
        pod(container("true", env=[key("A", "secret", "s", "none")])), objects=[secret("s", {"k": "v"})],
        until=waiting(CONFIG_ERROR), expect=waits_with(f"couldn't find key none in Secret {NAMESPACE}/s"))


@scenario("the container starts when its Secret appears",
          expect={"output": {"main": "late\n"}, "events": Has('Error: secret "s" not found')})
def late_secret(run: Run) -> object:
    run.create(pod(container("echo $A", env=[key("A", "secret", "s", "k")])))
    run.wait(waiting(CONFIG_ERROR))
    run.create(secret("s", {"k": "late"}))
    return run.observe(pod=run.wait(finished))


compare("the pod's names, labels and annotations",
        pod(fields("metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels['a']", "metadata.labels['none']",
                   "metadata.annotations['b/c']", "spec.nodeName", "spec.serviceAccountName"),
            metadata={"labels": {"a": "1"}, "annotations": {"b/c": '"2"'}}),
        output=f'pod\n{NAMESPACE}\n<uid>\n1\n\n"2"\n{NODE}\ndefault\n')
ADDRESSES = fields("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
compare("the pod's and the host's addresses", pod(ADDRESSES), output=f"{ADDRESS}\n" * 2 + "<pod-ip>\n" * 2)
compare("on the host's network, the pod's address is the host's", pod(ADDRESSES, hostNetwork=True), output=f"{ADDRESS}\n" * 4)
compare("requests and limits are rounded up to their divisor",
        pod(printing([amount("limits.cpu"), amount("requests.cpu", "1m"), amount("limits.memory"),
                      amount("requests.memory", "1M"), amount("requests.memory", "1Mi", containerName="other")],
                     resources={"requests": {"cpu": "25m", "memory": "32Mi"}, "limits": {"cpu": "1250m", "memory": "64Mi"}}),
            container("true", "other", resources={"requests": {"memory": "5Mi"}})),
        output="2\n25\n67108864\n34\n5\n")
compare("a limit that is not set is the node's allocatable",
        pod(printing([amount("limits.cpu", "1m"), amount("limits.memory", "1Ki"), amount("limits.ephemeral-storage", "1Gi"),
                      amount("requests.cpu"), amount("limits.cpu", containerName="init")]),
            initContainers=[container("true", "init")]),
        output=re.compile(r"\A([1-9]\d*\n){3}0\n0\n\Z"))
compare("a limit that is not set is the pod's, if it has one",
        pod(printing([amount("limits.memory", "1Mi")]), resources={"limits": {"memory": "96Mi"}}), output="96\n")


@scenario("Services of the namespace become variables, unless links are off", expect={
    "linked": Has("WEB_1_SERVICE_HOST=<service-ip>", "WEB_1_SERVICE_PORT_HTTP=80", "WEB_1_PORT_53_UDP_PROTO=udp"),
    "unlinked": ["KUBERNETES_SERVICE_PORT=443"]})
def service_links(run: Run) -> object:
    ports = [{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]
    for name, spec in ("web-1", {}), ("web-headless", {"clusterIP": "None"}):
        run.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": ports, **spec}})
    # While the init container runs, news of the Services reaches the agent.
    for name in "linked", "unlinked":
        run.create(pod(container("env | grep -E '^(WEB|KUBERNETES_SERVICE_PORT=)' | sort"), name=name,
                       initContainers=[container("true", "init")], enableServiceLinks=name == "linked"))
        run.wait(finished, name)
    return {name: run.output(name=name).splitlines() for name in ("linked", "unlinked")}


compare("stdin and a terminal", pod(container("test -t 0 && echo $TERM", stdin=True, stdinOnce=True, tty=True)),
        output="xterm\n")
compare("hooks and ports are recorded in annotations",
        pod(container(SLEEP, ports=[{"name": "web", "containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}],
                      lifecycle={"preStop": {"exec": {"command": ["sh", "-c", "true && true >/dev/null"]}}}),
            container(SLEEP, "other", lifecycle={"preStop": {"httpGet": {
                "port": 80, "path": "/a?b&c", "httpHeaders": [{"name": "A", "value": ""}]}}}),
            metadata={"labels": {"io.kubernetes.pod.name": "other"}}),
        until=ready, expect={"runtime": {"sandbox": {"labels": {"io.kubernetes.pod.name": "pod"}}, "containers": {
            "main": {"annotations": {"io.kubernetes.container.preStopHandler": Has(r"\u0026\u0026")}}}}})
