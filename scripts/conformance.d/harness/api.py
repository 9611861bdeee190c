"""The sandbox's API server, as its administrator."""

import base64
import copy
import http.client
import json
import ssl
import subprocess
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .wait import PATIENCE_SECONDS, Failure

Object = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


class ApiError(Failure):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, directory: Path) -> None:
        view = ["kubectl", "config", "view", "--raw", "--flatten", "-o", "json"]
        self._kubeconfig: Object = json.loads(subprocess.check_output(view))
        cluster, user = self._kubeconfig["clusters"][0]["cluster"], self._kubeconfig["users"][0]["user"]
        self.port = int(urlsplit(cluster["server"]).port or 443)
        identity = directory / "admin.pem"
        identity.write_bytes(b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
        self._tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._tls.load_cert_chain(identity)
        self._resources: dict[str, list[Object]] = {}

    def node_kubeconfig(self, node: str, port: int) -> str:
        """The administrator's credentials, narrowed by impersonation to the rights of that one node."""
        kubeconfig = copy.deepcopy(self._kubeconfig)
        kubeconfig["users"][0]["user"] |= {"as": f"system:node:{node}", "as-groups": ["system:nodes"]}
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        return json.dumps(kubeconfig)

    def __call__(self, path: str, method: str = "GET", body: object = None, patch: str = MERGE_PATCH) -> Any:
        """None if a GET or DELETE finds nothing. Any other failure is raised."""
        connection = self.connect(PATIENCE_SECONDS)
        try:
            headers = {"Content-Type": patch if method == "PATCH" else "application/json"}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        if response.status == 404 and method in ("GET", "DELETE"):
            return None
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {text}")
        return json.loads(text) if response.getheader("Content-Type") == "application/json" else text

    def connect(self, timeout: float | None) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=timeout)

    def collection(self, thing: Object, namespace: str) -> str:
        """The path at which objects of this kind are created."""
        version = thing["apiVersion"]
        prefix = "/api/v1" if version == "v1" else f"/apis/{version}"
        if prefix not in self._resources:
            self._resources[prefix] = [each for each in self(prefix)["resources"] if "/" not in each["name"]]
        resource = next(each for each in self._resources[prefix] if each["kind"] == thing["kind"])
        scope = f"/namespaces/{thing['metadata'].get('namespace', namespace)}" if resource["namespaced"] else ""
        return f"{prefix}{scope}/{resource['name']}"


class PodWatch:
    """Every version of every pod, so that no state is missed between two looks."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._changed = threading.Condition()
        self._versions: dict[str, list[Object]] = defaultdict(list)
        self._gone: set[str] = set()
        self._latest: str = api("/api/v1/pods")["metadata"]["resourceVersion"]
        threading.Thread(target=self._follow, daemon=True).start()

    def versions(self, uid: str) -> list[Object]:
        with self._changed:
            return list(self._versions[uid])

    def is_gone(self, uid: str) -> bool:
        with self._changed:
            return uid in self._gone

    def wait_for_more(self, uid: str, known: int, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: len(self._versions[uid]) > known, seconds)

    def _follow(self) -> None:
        while True:
            connection = self._api.connect(None)
            connection.request("GET", f"/api/v1/pods?watch=true&resourceVersion={self._latest}")
            for event in map(json.loads, connection.getresponse()):
                metadata = event["object"]["metadata"]
                with self._changed:
                    self._latest = metadata["resourceVersion"]
                    self._versions[metadata["uid"]].append(event["object"])
                    if event["type"] == "DELETED":
                        self._gone.add(metadata["uid"])
                    self._changed.notify_all()
