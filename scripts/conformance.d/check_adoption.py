"""`fleet --adopt` tells a Node that the real kubelet has run from a copy of it."""

from collections.abc import Callable, Iterator

from bench import Bench, by_value, expect_same, wait_for


def checks() -> Iterator[tuple[str, Callable[[Bench], None]]]:
    yield "takes a copy of a kubelet's Node, and never the Node itself", copy_and_original


def copy_and_original(bench: Bench) -> None:
    kubelet = bench.kubelet(["--node-labels=adopt=me"])
    bench.pressed_node(kubelet, "Ready")
    kubelet.stop()
    original = bench.api(f"/api/v1/nodes/{kubelet.name}")
    # With no Lease at all, only the Node can show whose it was.
    bench.api(f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{kubelet.name}", "DELETE")
    fleet = bench.fleet(["--adopt=adopt=me", "--allow-real-cluster"])
    wait_for("the refusal", lambda: f"the Node {kubelet.name} is not adopted" in fleet.log.read_text())

    # The copy has the fleet's name, so that it is deleted with it.
    metadata = {"name": fleet.name, "labels": original["metadata"]["labels"]}
    bench.api("/api/v1/nodes", "POST", {"metadata": metadata, "status": original["status"]})
    wait_for("the adoption", lambda: "nodeling/adopted" in bench.api(f"/api/v1/nodes/{fleet.name}")["metadata"].get("annotations", {}))
    copy = bench.api(f"/api/v1/nodes/{fleet.name}")
    expect_same("allocatable", by_value(original["status"]["allocatable"]), by_value(copy["status"]["allocatable"]))
    expect_same("the original", original["status"], bench.api(f"/api/v1/nodes/{kubelet.name}")["status"])
