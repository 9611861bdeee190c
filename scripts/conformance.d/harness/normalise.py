"""Replaces what must differ between two runs. Nothing else is normalised, here or anywhere."""

import re
from typing import Any

from .objects import NAMESPACE

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
REPLACEMENTS = [(re.compile(pattern), replacement) for pattern, replacement in (
    (UUID, "<uid>"),
    (r"(?<!sha256:)(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])", "<id>"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)", "<time>"),
    (r"\.\.\d{4}(?:_\d\d){5}\.\d+", "..<time>"),
    (r" in [\d.hmµn]+s \([\d.hmµn]+s including", " in <duration> (<duration> including"),
    (r"\b10\.244\.(?!0\.[01]\b)\d+\.\d+\b", "<pod-ip>"),
    (r"\b10\.96\.(?!0\.)\d+\.\d+\b", "<service-ip>"),
    (r"(192\.0\.2\.7|10\.244\.0\.1|127\.0\.0\.1):\d+->", r"\1:<port>->"),
    (r"/proc/\d+/ns/", "/proc/<pid>/ns/"),
    (r"kube-api-access-\w{5}", "kube-api-access-<random>"),
    (r"(/pods/[^/]+/containers/[^/]+)/[0-9a-f]{8}\b", r"\1/<random>"),
    (r"/conformance-\w{8}/", "/conformance-<random>/"),
)]
# The kubelet gives these when a pod reaches it before its right to the pod's objects does.
RACY_EVENTS = re.compile(r"failed to sync \w+ cache|no relationship found between node")


def normalise(value: Any, namespace: str) -> Any:
    if isinstance(value, dict):
        return {normalise(key, namespace): normalise(item, namespace) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [normalise(item, namespace) for item in value]
    if not isinstance(value, str):
        return value
    text = value.replace(namespace, NAMESPACE)
    for pattern, replacement in REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return text


def in_order(spec: dict[str, Any]) -> dict[str, Any]:
    """An OCI spec with its variables sorted, since the kubelet takes some from a Go map, and its mounts too."""
    spec["process"]["env"] = sorted(spec["process"].get("env", []))
    spec["mounts"] = sorted(spec.get("mounts", []), key=lambda mount: mount["destination"])
    return spec
