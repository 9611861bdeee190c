"""Runs real pods under the kubelet and under nodeling, and compares what is observed. Scenarios import from here."""

from .api import Object
from .conditions import (
    container_status,
    finished,
    pod_condition,
    ready,
    restarted,
    running,
    waiting,
)
from .declare import compare, scenario
from .host import ADDRESS, NODE, POD_LOGS, ROOT_DIR, THROUGH_RELAY, Host
from .matching import Has
from .objects import HOST_DIR, NAMESPACE, SLEEP, config_map, container, pod, secret
from .registry import BUSYBOX, REGISTRY, image
from .run import Run
from .wait import Failure

__all__ = [
    "ADDRESS", "BUSYBOX", "HOST_DIR", "NAMESPACE", "NODE", "POD_LOGS", "REGISTRY", "ROOT_DIR", "SLEEP", "THROUGH_RELAY",
    "Failure", "Has", "Host", "Object", "Run",
    "compare", "config_map", "container", "container_status", "finished", "image", "pod", "pod_condition", "ready",
    "restarted", "running", "scenario", "secret", "waiting",
]
