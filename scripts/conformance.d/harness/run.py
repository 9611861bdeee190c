"""What a scenario can do and see while it runs under one agent."""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from .api import STRATEGIC_PATCH, ApiError, Object
from .conditions import Until, container_status
from .cri import CriError, Listed
from .host import NODE, POD_LOGS, ROOT_DIR, Host
from .normalise import RACY_EVENTS, in_order, normalise
from .objects import HOST_DIR, NAMESPACE
from .wait import PATIENCE_SECONDS, Failure, wait_for

T = TypeVar("T")

CONTAINER_KINDS = ("initContainers", "containers", "ephemeralContainers")
CONTROLLERS = ("default-scheduler", "node-controller")
SANDBOX_FIELDS = ("metadata", "labels", "annotations", "hostname", "log_directory", "dns_config", "port_mappings")
CONTAINER_FIELDS = ("metadata", "labels", "annotations", "log_path", "stdin", "stdin_once", "tty")


class Run:
    """Methods that take a `name` act on the pod of that name in the scenario's namespace."""

    def __init__(self, host: Host, namespace: str) -> None:
        self.host, self.namespace = host, namespace
        self.dir = Path(HOST_DIR.replace(NAMESPACE, namespace))
        self.dir.mkdir(parents=True)
        self._prefix = f"/api/v1/namespaces/{namespace}"
        self._uids: dict[str, str] = {}
        # For each pod, the index of the version at which `wait` starts to look.
        self._cursors: dict[str, int] = {}
        self._pokes = itertools.count()
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        wait_for("the service account", lambda: host.api(f"{self._prefix}/serviceaccounts/default"))
        wait_for("the cluster's CA", lambda: host.api(f"{self._prefix}/configmaps/kube-root-ca.crt"))

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (self.dir / name).write_text(text)

    def create(self, *things: Object) -> Object:
        """Returns the last, as it was stored. Pods are bound to the host."""
        for thing in map(self._in_namespace, things):
            if thing["kind"] == "Pod":
                thing["spec"].setdefault("nodeName", NODE)
                self._provide_images(thing)
            stored: Object = self.host.api(self.host.api.collection(thing, self.namespace), "POST", thing)
            if thing["kind"] == "Pod":
                self._uids[stored["metadata"]["name"]] = stored["metadata"]["uid"]
                self._catch_up(stored)
        return stored

    def patch(self, thing: Object, subresource: str = "") -> None:
        """A JSON merge patch."""
        path = f"{self.host.api.collection(thing, self.namespace)}/{thing['metadata']['name']}/{subresource}"
        self.host.api(path.rstrip("/"), "PATCH", self._in_namespace(thing))

    def patch_pod(self, body: Object, subresource: str = "", name: str = "pod") -> None:
        """A strategic merge patch."""
        self._provide_images(body)
        path = f"{self._prefix}/pods/{name}/{subresource}".rstrip("/")
        self._catch_up(self.host.api(path, "PATCH", self._in_namespace(body), STRATEGIC_PATCH))

    def resync(self, name: str = "pod") -> None:
        """Changes an annotation, so that the kubelet looks at the pod at once and not in a minute."""
        self.patch_pod({"metadata": {"annotations": {"resync": str(next(self._pokes))}}}, name=name)

    def delete(self, what: str | Object = "pod", grace: int | None = None) -> None:
        """A pod by its name, or any object."""
        path = (f"{self._prefix}/pods/{what}" if isinstance(what, str)
                else f"{self.host.api.collection(what, self.namespace)}/{what['metadata']['name']}")
        self.host.api(path if grace is None else f"{path}?gracePeriodSeconds={grace}", "DELETE")

    def uid(self, name: str = "pod") -> str:
        return self._uids[name]

    def history(self, name: str = "pod") -> list[Object]:
        return self.host.pods.versions(self.uid(name))

    def pod(self, name: str = "pod") -> Object:
        """As it is now, or as it last was."""
        return self.host.api(f"{self._prefix}/pods/{name}") or self.history(name)[-1]

    def wait(self, until: Until, name: str = "pod") -> Object:
        """The first version that meets `until`, from where the last wait or patch left off. No version is skipped."""
        uid, deadline = self.uid(name), time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            versions = self.history(name)
            for index in range(self._cursors[uid], len(versions)):
                if until(versions[index]):
                    self._cursors[uid] = index
                    return versions[index]
            self.host.require_agent()
            self.host.pods.wait_for_more(uid, len(versions), 1)
        raise Failure(f"gave up waiting for the pod {name!r}")

    def wait_gone(self, name: str = "pod") -> Object:
        """The pod as it last was."""
        self.wait(lambda _: self.host.pods.is_gone(self.uid(name)), name)
        return self.history(name)[-1]

    def wait_for(self, what: str, probe: Callable[[], T | None]) -> T:
        return wait_for(what, probe)

    def wait_event(self, text: str, name: str = "pod") -> None:
        wait_for(f"an Event with {text!r}", lambda: any(text in event for event in self._events(name)))

    def events(self, name: str = "pod") -> list[str]:
        """Each different Event so far, sorted. Counts depend on timing, and are left out."""
        self.host.flush_events()
        return self._events(name)

    def pod_dir(self, name: str = "pod") -> Path:
        return ROOT_DIR / "pods" / self.uid(name)

    def log_dir(self, name: str = "pod") -> Path:
        return POD_LOGS / f"{self.namespace}_{name}_{self.uid(name)}"

    def output(self, container: str = "main", name: str = "pod", attempt: int | None = None, stream: str = "stdout") -> str:
        """From the container's log file: by default, that of its latest attempt."""
        logs = {int(path.stem): path for path in (self.log_dir(name) / container).glob("*.log")}
        text = ""
        with contextlib.suppress(KeyError, FileNotFoundError):
            # A last line without its end is still being written.
            for line in logs[max(logs, default=0) if attempt is None else attempt].read_bytes().split(b"\n")[:-1]:
                _, source, tag, content = line.decode(errors="replace").split(" ", 3)
                if source == stream:
                    text += content + ("\n" if tag == "F" else "")
        return text

    def wait_output(self, text: str, container: str = "main", name: str = "pod") -> None:
        wait_for(f"{container} to print {text!r}", lambda: text in self.output(container, name))

    def exec(self, script: str, container: str = "main", name: str = "pod") -> str:
        """What the script prints in a running container, without the last line's end."""
        identifier = container_status(self.pod(name), container)["containerID"].partition("//")[2]
        _, stdout, stderr = self.host.cri.exec(identifier, ["sh", "-c", script])
        return (stdout + stderr).removesuffix("\n")

    def sandboxes(self, name: str = "pod") -> list[Listed]:
        return self.host.cri.sandboxes(self.uid(name))

    def containers(self, name: str = "pod") -> list[Listed]:
        return self.host.cri.containers(self.uid(name))

    def runtime(self, name: str = "pod") -> Object:
        """What the runtime was asked for: the latest sandbox, and the latest attempt of each container."""
        def record(info: Object, fields: tuple[str, ...]) -> Object:
            return {"spec": in_order(info["runtimeSpec"]), **{field: info["config"].get(field) for field in fields}}
        sandbox = None
        for listed in self.sandboxes(name)[-1:]:
            info = self.host.cri.sandbox_info(listed.id)
            sandbox = record(info, SANDBOX_FIELDS) | {"handler": info["runtimeHandler"]}
        latest = {listed.name: listed.id for listed in self.containers(name)}
        return {"sandbox": sandbox,
                "containers": {key: record(self.host.cri.container_info(latest[key]), CONTAINER_FIELDS) for key in sorted(latest)}}

    def observe(self, name: str = "pod", pod: Object | None = None) -> Object:
        """All that is compared. The status is that of `pod`, or else the current one."""
        pod = pod or self.pod(name)
        names = [each["name"] for kind in CONTAINER_KINDS for each in pod["spec"].get(kind, [])]
        return {"runtime": self.runtime(name), "status": pod["status"], "events": self.events(name),
                "output": {each: self.output(each, name) for each in names},
                "stderr": {each: self.output(each, name, stream="stderr") for each in names}}

    def observe_static(self, mirror: Object) -> Object:
        """Like `observe`, for the static pod behind a mirror pod. Each agent makes its UID in its own way."""
        name, uid = mirror["metadata"]["name"], mirror["metadata"]["annotations"]["kubernetes.io/config.hash"]
        self._uids[name] = uid
        try:
            observed = {**self.observe(name, mirror), "annotations": mirror["metadata"]["annotations"]}
        finally:
            del self._uids[name]
        anonymous: Object = json.loads(json.dumps(observed).replace(uid, "<uid>"))
        return anonymous

    def describe(self) -> str:
        """For a scenario that could not go on."""
        lines = []
        for name in list(self._uids)[-3:]:
            lines += [f"{name}: {json.dumps(self.pod(name)['status'])}", *self._events(name)]
            with contextlib.suppress(CriError):
                lines += [f"{each.name} printed {self.output(each.name, name)[-300:]!r}" for each in self.containers(name)]
        lines += [line[:400] for line in self.host.log().splitlines() if self.namespace in line][-5:]
        return "\n".join(lines)

    def delete_pods(self) -> None:
        with contextlib.suppress(ApiError):
            self.host.api(f"{self._prefix}/pods?gracePeriodSeconds=1", "DELETE")

    def _events(self, name: str) -> list[str]:
        events = self.host.api(f"{self._prefix}/events?fieldSelector=involvedObject.uid={self.uid(name)}")["items"]
        lines = {" ".join(filter(None, [each["type"], each["reason"], each["involvedObject"].get("fieldPath")]))
                 + f": {each.get('message', '')}" for each in events if each.get("source", {}).get("component") not in CONTROLLERS}
        return sorted({normalise(line, self.namespace) for line in lines if not RACY_EVENTS.search(line)})

    def _in_namespace(self, thing: Object) -> Object:
        placed: Object = json.loads(json.dumps(thing).replace(NAMESPACE, self.namespace))
        return placed

    def _provide_images(self, pod: Object) -> None:
        for kind in CONTAINER_KINDS:
            for each in pod.get("spec", {}).get(kind, []):
                self.host.provide(each.get("image", ""))

    def _catch_up(self, stored: Object) -> None:
        """Later waits look at nothing older than this version."""
        def position() -> list[int]:
            return [index for index, each in enumerate(self.host.pods.versions(stored["metadata"]["uid"]))
                    if each["metadata"]["resourceVersion"] == stored["metadata"]["resourceVersion"]]
        self._cursors[stored["metadata"]["uid"]] = wait_for("the watch to catch up", position)[0]
