"""Short ways to write the objects of a scenario."""

import base64
from collections.abc import Mapping

from .api import Object
from .registry import BUSYBOX

# Stands for the scenario's namespace, both in what it creates and in what it observes.
NAMESPACE = "<ns>"
# A directory on the host that is the scenario's own.
HOST_DIR = f"/var/lib/scenarios/{NAMESPACE}"
# A script that runs until it is asked to stop.
SLEEP = "trap 'exit 0' TERM; sleep inf & wait"


def container(script: str | None = None, name: str = "main", image: str = BUSYBOX, **fields: object) -> Object:
    return {"name": name, "image": image, **({} if script is None else {"command": ["sh", "-c", script]}), **fields}


def pod(*containers: Object, name: str = "pod", metadata: Mapping[str, object] = {}, **spec: object) -> Object:
    defaults = {"restartPolicy": "Never", "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata},
            "spec": {"containers": list(containers), **defaults, **spec}}


def config_map(name: str, data: Mapping[str, str | None], **fields: object) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": dict(data), **fields}


def secret(name: str, data: Mapping[str, str | None], **fields: object) -> Object:
    encoded = {key: None if text is None else base64.b64encode(text.encode()).decode() for key, text in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded, **fields}
