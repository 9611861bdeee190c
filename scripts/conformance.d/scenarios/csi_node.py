"""Plugin registration, and what the Node and its CSINode say of CSI drivers and their volumes."""

import json
import threading

from harness import (
    NAMESPACE,
    NODE,
    SLEEP,
    Has,
    Object,
    Run,
    container,
    pod,
    ready,
    scenario,
)
from harness.cri import Fields, Message
from harness.csi_driver import CsiDriver
from harness.grpc_server import GrpcServer
from harness.plugin import PLUGINS_REGISTRY, Registrar

CSI_NODE = f"/apis/storage.k8s.io/v1/csinodes/{NODE}"
REGISTERED = {"registered": True, "error": ""}
IN_USE = [f"kubernetes.io/csi/{NAMESPACE}.csi^data"]


def published(run: Run) -> Object:
    """What is said of this scenario's drivers."""
    drivers, metadata = run.host.api(CSI_NODE)["spec"]["drivers"] or [], run.host.node()["metadata"]
    ids = json.loads(metadata["annotations"].get("csi.volume.kubernetes.io/nodeid", "{}"))
    return {"drivers": sorted((each for each in drivers if run.namespace in each["name"]), key=lambda each: each["name"]),
            "ids": {name: value for name, value in ids.items() if run.namespace in name},
            "labels": {key: value for key, value in metadata["labels"].items() if run.namespace in key}}


def entry(name: str, node_id: str, keys: list[str] | None = None, **more: object) -> Object:
    return {"name": f"{NAMESPACE}.{name}", "nodeID": node_id, "topologyKeys": keys, **more}


def refused(text: str) -> Object:
    return {"registered": False, "error": Has(text)}


@scenario("drivers register, are replaced and go", ignore=["refused"], expect={
    "registered": {"drivers": [entry("csi", "the-node", [f"{NAMESPACE}/zone"], allocatable={"count": 7}), entry("deep", "deep-node")],
                   "ids": {f"{NAMESPACE}.csi": "the-node", f"{NAMESPACE}.deep": "deep-node"}, "labels": {f"{NAMESPACE}/zone": "a"}},
    "refused": {"type": refused("no handler registered for plugin type: Other"), "version": refused("0.3.0"),
                "twin": refused("with the same name is already registered"), "nameless": refused("driverNodeID must not be empty"),
                "collision": refused(f'collision: driver reported "{NAMESPACE}/zone":"b" but existing label is "{NAMESPACE}/zone":"a"'),
                "forbidden": refused("is forbidden")},
    "replaced": {"drivers": [entry("csi", "another-node", [f"{NAMESPACE}/zone"], allocatable={"count": 9})]},
    "gone": {"drivers": [], "labels": {f"{NAMESPACE}/zone": "a"}},
    "is owned by the Node": True, "attaches": "true",
    "annotations": {"storage.alpha.kubernetes.io/migrated-plugins": Has("kubernetes.io/aws-ebs,")}})
def registration(run: Run) -> object:
    zone, released = f"{run.namespace}/zone", threading.Event()

    def hang(_: Fields) -> Message:
        released.wait()
        return {}

    def refusal(driver: CsiDriver) -> Object:
        status = driver.start().wait_status()
        driver.stop()
        return status

    # Neither a socket that nobody listens on nor a plugin that never answers holds up the others.
    stale = GrpcServer(PLUGINS_REGISTRY / "a-stale.sock", {})
    stale.stop(unlink=False)
    hung = GrpcServer(PLUGINS_REGISTRY / "a-hung.sock", {"/pluginregistration.Registration/GetInfo": hang})
    with stale, hung, CsiDriver(run, topology={zone: "a"}, max_volumes=7) as driver:
        with (Registrar("one/two/deep.sock", "CSIPlugin", f"{run.namespace}.deep", ["0.3.0", "v1.2"],
                        methods={"/csi.v1.Node/NodeGetInfo": lambda _: {1: "deep-node"}}) as deep,
              Registrar("type.sock", "Other", "other", ["1.0.0"]) as other,
              Registrar("version.sock", "CSIPlugin", f"{run.namespace}.old", ["0.3.0"]) as old,
              Registrar("twin.sock", "CSIPlugin", driver.name, ["1.0.0"], driver.endpoint) as twin):
            deep.wait_status()
            refusals = {"type": other.wait_status(), "version": old.wait_status(), "twin": twin.wait_status(),
                        "nameless": refusal(CsiDriver(run, "nameless", node_id="")),
                        "collision": refusal(CsiDriver(run, "collision", topology={zone: "b"})),
                        "forbidden": refusal(CsiDriver(run, "forbidden", topology={"node-restriction.kubernetes.io/a": "b"}))}
            observed = {"refused": refusals, "registered": published(run)}
        run.wait_for("the second driver to go", lambda: len(published(run)["ids"]) == 1)
        driver.stop(unlink=False)
        driver.node_id, driver.max_volumes = "another-node", 9
        driver.start().wait_status()
        observed["replaced"] = published(run)
    released.set()
    run.wait_for("the driver to go", lambda: not published(run)["ids"])
    metadata, node = run.host.api(CSI_NODE)["metadata"], run.host.node()["metadata"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": NODE, "uid": node["uid"]}
    return {**observed, "gone": published(run), "annotations": metadata["annotations"],
            "is owned by the Node": metadata["ownerReferences"] == [owner],
            "attaches": node["annotations"]["volumes.kubernetes.io/controller-managed-attach-detach"]}


def node_versions(run: Run, since: str) -> list[Object]:
    """Every version of the Node from that one until now."""
    last = run.host.api(f"/api/v1/nodes/{NODE}", "PATCH", {"metadata": {"annotations": {"read": since}}})
    connection, versions = run.host.api.connect(None), []
    connection.request("GET", f"/api/v1/nodes?watch=true&resourceVersion={since}")
    for line in connection.getresponse():
        versions.append(json.loads(line)["object"])
        if versions[-1]["metadata"]["resourceVersion"] == last["metadata"]["resourceVersion"]:
            break
    connection.close()
    return versions


@scenario("a restart changes neither the CSINode nor the volumes in use", alone=True, config={"nodeStatusUpdateFrequency": "1s"},
          expect={"again": REGISTERED, "CSINode was written": False, "in use": [IN_USE], "attached": [IN_USE],
                  "while unstaging": IN_USE})
def restart(run: Run) -> object:
    with CsiDriver(run, topology={f"{run.namespace}/zone": "a"}, max_volumes=7) as driver:
        run.create(pod(container(SLEEP, volumeMounts=[{"name": "data", "mountPath": "/data"}]), volumes=[driver.claim("data")]))
        run.wait(ready)
        before, since = run.host.api(CSI_NODE), run.host.node()["metadata"]["resourceVersion"]
        run.host.kill_agent()
        # As if a volume had been unmounted just before the kill.
        run.host.api(f"/api/v1/nodes/{NODE}/status", "PATCH", {"status": {"volumesInUse": [*driver.in_use(), driver.unique_name("old")]}})
        run.host.start_agent()
        again = driver.registrar.wait_status(2)
        run.wait_for("the old volume to leave the list", lambda: driver.unique_name("old") not in driver.in_use())
        statuses = [each["status"] for each in node_versions(run, since)]
        with driver.hanging("NodeUnstageVolume"):
            run.delete()
            driver.wait_call("NodeUnstageVolume")
            while_unstaging = driver.in_use()
        run.wait_for("the volume to be detached", lambda: not driver.in_use() and not driver.attachment("data"))
        return {"again": again, "CSINode was written": run.host.api(CSI_NODE) != before, "while unstaging": while_unstaging,
                "in use": sorted({tuple(name for name in each.get("volumesInUse", []) if name.endswith("^data")) for each in statuses}),
                "attached": sorted({tuple(volume["name"] for volume in each.get("volumesAttached", [])) for each in statuses})}
