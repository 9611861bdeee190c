"""Service links, RuntimeClass, and how fresh a pod's ConfigMaps are."""

from harness import (
    SLEEP,
    Has,
    Object,
    Run,
    compare,
    config_map,
    container,
    finished,
    pod,
    ready,
    scenario,
)

LINKS = "env | grep -E '_(SERVICE|PORT)' | sort"
API_SERVER = ("KUBERNETES_PORT=tcp://10.96.0.1:443\nKUBERNETES_PORT_443_TCP=tcp://10.96.0.1:443\n"
              "KUBERNETES_PORT_443_TCP_ADDR=10.96.0.1\nKUBERNETES_PORT_443_TCP_PORT=443\nKUBERNETES_PORT_443_TCP_PROTO=tcp\n"
              "KUBERNETES_SERVICE_HOST=10.96.0.1\nKUBERNETES_SERVICE_PORT=443\nKUBERNETES_SERVICE_PORT_HTTPS=443\n")


def service(name: str, **spec: object) -> Object:
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}], **spec}}


def runtime_class(name: str, handler: str) -> Object:
    return {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": handler}


compare("a Service's ports become variables", pod(container(LINKS)),
        objects=[service("my-db", ports=[{"name": "sql-main", "port": 5432}, {"name": "dns", "port": 53, "protocol": "UDP"}])],
        output=Has("MY_DB_SERVICE_PORT=5432\n", "MY_DB_SERVICE_PORT_SQL_MAIN=5432\n", "MY_DB_PORT_53_UDP=udp://<service-ip>:53\n"))

compare("a Service without a cluster IP gives no variables", pod(container(LINKS)), output=API_SERVER,
        objects=[service("headless", clusterIP="None"), service("external", type="ExternalName", externalName="name.test")])

compare("without service links, only the API server's remain", pod(container(LINKS), enableServiceLinks=False),
        objects=[service("web"), service("kubernetes")], output=API_SERVER)

compare("a namespace's own kubernetes Service takes the API server's place", pod(container(LINKS)),
        objects=[service("kubernetes")], output=Has("KUBERNETES_SERVICE_PORT=80\n"))

compare("a pod's own variable overrides a service link, and can refer to one",
        pod(container("echo $WEB_PORT $A", env=[{"name": "WEB_PORT", "value": "mine"}, {"name": "A", "value": "$(WEB_SERVICE_PORT)"}])),
        objects=[service("web")], output="mine 80\n")

compare("a RuntimeClass chooses the handler", pod(container("true"), runtimeClassName="configured"),
        objects=[runtime_class("configured", "other")], expect={"runtime": {"sandbox": {"handler": "other"}}})


@scenario("a handler that the runtime lacks keeps the pod from starting", expect={
    "events": Has('no runtime for "none" is configured'), "containers": 0})
def unknown_handler(run: Run) -> object:
    run.create(runtime_class("unconfigured", "none"), pod(container("true"), runtimeClassName="unconfigured"))
    run.wait_event("FailedCreatePodSandBox")
    return {"events": run.events(), "containers": len(run.containers())}


@scenario("a pod sees an edit that came just before it", expect=[f"{number}\n" for number in range(3)])
def fresh(run: Run) -> object:
    sources = [{"configMapRef": {"name": "c"}}]
    run.create(config_map("c", {"A": "old"}), pod(container(SLEEP, envFrom=sources)))
    run.wait(ready)
    seen = []
    for number in range(3):
        run.patch(config_map("c", {"A": str(number)}))
        run.create(pod(container("echo $A", envFrom=sources), name=f"later-{number}"))
        run.wait(finished, f"later-{number}")
        seen.append(run.output(name=f"later-{number}"))
    return seen
