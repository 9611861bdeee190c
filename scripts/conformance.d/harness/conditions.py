"""States of a pod to wait for."""

from collections.abc import Callable

from .api import Object

Until = Callable[[Object], object]


def container_status(pod: Object, container: str = "main") -> Object:
    kinds = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    return next((each for kind in kinds for each in pod["status"].get(kind, []) if each["name"] == container), {})


def pod_condition(pod: Object, kind: str) -> Object:
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == kind), {})


def finished(pod: Object) -> bool:
    """The kubelet may give the final phase a moment before it has stopped the sandbox."""
    has_sandbox = pod_condition(pod, "PodReadyToStartContainers").get("status") == "True"
    return pod["status"]["phase"] in ("Succeeded", "Failed") and not has_sandbox


def ready(pod: Object) -> bool:
    return pod_condition(pod, "Ready").get("status") == "True"


def running(container: str = "main") -> Until:
    return lambda pod: "running" in container_status(pod, container).get("state", {})


def waiting(reason: str, container: str = "main") -> Until:
    return lambda pod: container_status(pod, container).get("state", {}).get("waiting", {}).get("reason") == reason


def restarted(times: int = 1, container: str = "main") -> Until:
    return lambda pod: container_status(pod, container).get("restartCount", 0) >= times
