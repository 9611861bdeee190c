"""Volumes: what a container sees in them, how they follow changes, and what is left on the host."""

import base64
import json
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import (
    HOST_DIR,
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
    pod,
    ready,
    restarted,
    running,
    scenario,
    secret,
    waiting,
)

# Each entry under /v with its mode and owner, then each file's content.
LIST = "cd /v; find . | sort | xargs stat -c '%N %a %u:%g'; find -L . -type f ! -path './..*' | sort | xargs -r grep -H ''; "
# The type and options of the mount at /v.
MOUNT = "awk '$2 == \"/v\" {print $3, $4}' /proc/mounts; "
WRITE = "touch /v/new 2>&1 && stat -c 'new %a %u:%g' /v/new; true; "
VALUES = {"a": "1", "b": "2"}
ITEMS = [{"key": "a", "path": "x/y/a", "mode": 0o400}, {"key": "b", "path": "b"}]
USER = {"runAsUser": 1000, "fsGroup": 2000}
TOKEN = {"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600}}


def mount(path: str = "/v", name: str = "v", **fields: object) -> Object:
    return {"name": name, "mountPath": path, **fields}


def using(source: Object, script: str, at: Object | None = None, **spec: object) -> Object:
    """A pod with one volume, at /v."""
    made = pod(container(script, volumeMounts=[at or mount()]), volumes=[{"name": "v", **source}])
    return made | {"spec": made["spec"] | spec}


def projected(*sources: Object, **fields: object) -> Object:
    return {"projected": {"sources": list(sources), **fields}}


def host_path(name: str, kind: str = "") -> Object:
    return {"hostPath": {"path": f"{HOST_DIR}/{name}", "type": kind}}


def field(path: str, name: str, **fields: object) -> Object:
    return {"path": path, "fieldRef": {"fieldPath": f"metadata.{name}"}, **fields}


def resource(name: str, divisor: str) -> Object:
    return {"path": name, "resourceFieldRef": {"containerName": "main", "resource": name, "divisor": divisor}}


def failed_mount(text: str) -> Object:
    return {"events": Has(f'Warning FailedMount: MountVolume.SetUp failed for volume "v" : {text}')}


def config_error(message: str) -> Object:
    return {"status": {"containerStatuses": [{"state": {"waiting": {"reason": "CreateContainerConfigError", "message": message}}}]}}


def mounts_under(directory: Path) -> list[str]:
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines())
    return sorted(point.removeprefix(f"{directory}/") for point in points if point.startswith(f"{directory}/"))


# emptyDir

compare("an emptyDir on disk is open to every user", using({"emptyDir": {}}, LIST + WRITE, securityContext={"runAsUser": 1000}),
        output=". 777 0:0\nnew 644 1000:0\n")
compare("an emptyDir in memory is as large as the node allows", using({"emptyDir": {"medium": "Memory"}}, LIST + MOUNT + WRITE),
        output=Has(". 1777 0:0", "tmpfs rw", "size="))
compare("an emptyDir in memory is no larger than its sizeLimit",
        using({"emptyDir": {"medium": "Memory", "sizeLimit": "10Mi"}}, MOUNT), output=Has("size=10240k"))
compare("an emptyDir in memory is no larger than the pod's limit",
        pod(container(MOUNT, volumeMounts=[mount()], resources={"limits": {"memory": "40Mi"}}),
            container("true", "other", resources={"limits": {"memory": "24Mi"}}),
            volumes=[{"name": "v", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}}]), output=Has("size=65536k"))
compare("an emptyDir on disk belongs to the fsGroup", using({"emptyDir": {}}, LIST + WRITE, securityContext=USER),
        output=". 2777 0:2000\nnew 644 1000:2000\n")
compare("an emptyDir in memory belongs to the fsGroup", using({"emptyDir": {"medium": "Memory"}}, LIST + WRITE, securityContext=USER),
        output=". 3777 0:2000\nnew 644 1000:2000\n")
compare("containers share an emptyDir, and one has it read-only",
        using({"emptyDir": {}}, "cat /v/file; " + WRITE, mount(readOnly=True),
              initContainers=[container("echo shared >/w/file", "writer", volumeMounts=[mount("/w")])]),
        output=Has("shared\n", "Read-only file system"))


@scenario("huge pages that the pod does not request are refused", expect=failed_mount(
    "medium HugePages: hugePages storage requested, but there is no resource request for huge pages"))
def huge_pages(run: Run) -> object:
    run.create(using({"emptyDir": {"medium": "HugePages"}}, "true"))
    run.wait_event("hugePages")
    return run.observe(pod=run.wait(waiting("ContainerCreating")))


# ConfigMap, Secret, downward API and projected

KINDS: dict[str, Callable[[Object], Object]] = {
    "a ConfigMap": lambda fields: {"configMap": {"name": "c", **fields}},
    "a Secret": lambda fields: {"secret": {"secretName": "s", **fields}},
}
OBJECTS = [config_map("c", VALUES), secret("s", VALUES)]
for kind, source in KINDS.items():
    compare(f"{kind} gives a read-only file for each key", using(source({}), LIST + MOUNT + WRITE), objects=OBJECTS,
            output=Has("./..<time>/a 644 0:0", "./b:2", "Read-only file system"))
    compare(f"{kind} gives its items their paths and modes", using(source({"items": ITEMS, "defaultMode": 0o440}), LIST),
            objects=OBJECTS, output=Has("/x/y/a 400 0:0", "./..<time>/b 440 0:0", "./x/y/a:1"))
    compare(f"{kind} can be read through the fsGroup", using(source({"items": ITEMS, "defaultMode": 0}), LIST, securityContext=USER),
            objects=OBJECTS, output=Has("/x/y/a 440 0:2000", "/x 2755 0:2000", "./b:2"))
compare("a ConfigMap's binary data arrives unchanged", using({"configMap": {"name": "c"}}, "od -An -tx1 /v/raw"),
        objects=[config_map("c", VALUES, binaryData={"raw": "3q0AvgoN"})], output=" de ad 00 be 0a 0d\n")
compare("an optional key that is missing is left out",
        using({"configMap": {"name": "c", "optional": True, "items": [*ITEMS, {"key": "z", "path": "z"}]}}, "ls /v"),
        objects=OBJECTS, output="b\nx\n")
compare("the downward API gives metadata and resources",
        pod(container(LIST, volumeMounts=[mount()], resources={"requests": {"cpu": "250m"}, "limits": {"memory": "64Mi"}}),
            metadata={"labels": {"b": "2", "a": "1"}, "annotations": {"note": 'two\n"lines"'}},
            volumes=[{"name": "v", "downwardAPI": {"items": [
                field("name", "name", mode=0o400), field("ids/uid", "uid"), field("ids/namespace", "namespace"),
                field("labels", "labels"), field("note", "annotations['note']"), resource("requests.cpu", "1m"),
                resource("limits.memory", "1Mi"), resource("limits.cpu", "1m"), resource("requests.memory", "1"),
            ]}}]),
        output=Has("./name:pod", './labels:a="1"', "./requests.cpu:250", "./limits.memory:64", "./ids/uid:<uid>"))
compare("a projected volume joins its sources, and a later one wins",
        using(projected({"configMap": {"name": "c"}}, {"secret": {"name": "s", "items": [{"key": "b", "path": "a"}]}},
                        {"downwardAPI": {"items": [field("name", "name")]}}, defaultMode=0o440), LIST + MOUNT),
        objects=OBJECTS, output=Has("./a:2", "./b:2", "./name:pod", "/name 440", "tmpfs ro"))
compare("a volume is mounted inside a read-only one",
        pod(container("ls /v /v/deep; touch /v/deep/er/new && echo written", volumeMounts=[mount(), mount("/v/deep/er", "inner")]),
            volumes=[{"name": "v", "secret": {"secretName": "s"}}, {"name": "inner", "emptyDir": {}}]),
        objects=OBJECTS, output=Has("a\nb\ndeep\n", "written"))
compare("a volume that no container mounts holds nothing up",
        pod(container("echo started"), volumes=[{"name": "v", "secret": {"secretName": "none"}}]), output="started\n")
compare("the service account is mounted by default",
        pod(container("cd /var/run/secrets/kubernetes.io/serviceaccount; stat -Lc '%n %a %u:%g' *; cat namespace; echo"),
            automountServiceAccountToken=True), output=f"ca.crt 644 0:0\nnamespace 644 0:0\ntoken 644 0:0\n{NAMESPACE}\n")
for whose, context, expected in [("user's", {"runAsUser": 1000}, "600 1000:0"), ("group's", {"fsGroup": 2000}, "640 0:2000")]:
    compare(f"a token is the {whose} alone", using(projected(TOKEN), "stat -Lc '%a %u:%g' /v/token", securityContext=context),
            output=f"{expected}\n")


@scenario("a token is bound to the pod, for its audience and life", expect={"life": 600, "review": {
    "authenticated": True, "audiences": ["vault"], "user": {"extra": {"authentication.kubernetes.io/pod-name": ["pod"]}}}})
def token(run: Run) -> object:
    run.create(using(projected(TOKEN), SLEEP))
    run.wait(ready)
    text = run.exec("cat /v/token")
    claims = json.loads(base64.urlsafe_b64decode(text.split(".")[1] + "=="))
    review = run.create({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "metadata": {},
                         "spec": {"token": text, "audiences": ["vault"]}})
    return {"life": claims["exp"] - claims["iat"], "review": review["status"], "logged": text in run.host.log()}


def follows(name: str, source: Object, change: Callable[[Run], object], after: str) -> None:
    @scenario(name, expect={"files": after})
    def act(run: Run) -> object:
        def files() -> str:
            return run.exec("cd /v; for name in *; do [ -e $name ] && echo $name=$(cat $name); done")
        run.create(*OBJECTS, using(source, SLEEP))
        run.wait(ready)
        before = files()
        change(run)
        def changed() -> bool:
            # Only the kubelet needs to be told to look.
            if run.host.agent_name == "kubelet":
                run.resync()
            return files() == after
        run.wait_for("the files to change", changed)
        run.wait_for("the old version to go", lambda: run.exec("ls -d /v/..2* | wc -l") == "1")
        return {"before": before, "files": files(), "listing": run.exec(LIST), **run.observe()}


EDIT = {"a": "new", "b": None, "c": "3"}
follows("an edit of a ConfigMap reaches its volume", {"configMap": {"name": "c"}},
        lambda run: run.patch(config_map("c", EDIT)), "a=new\nc=3")
follows("an edit of a Secret reaches a projected volume", projected({"secret": {"name": "s"}}),
        lambda run: run.patch(secret("s", EDIT)), "a=new\nc=3")
follows("an optional Secret that appears fills its volume", {"secret": {"secretName": "late", "optional": True}},
        lambda run: run.create(secret("late", VALUES)), "a=1\nb=2")
follows("an optional ConfigMap that goes empties its volume", {"configMap": {"name": "c", "optional": True}},
        lambda run: run.delete(config_map("c", {})), "")
follows("a new label reaches the downward API", {"downwardAPI": {"items": [field("labels", "labels")]}},
        lambda run: run.patch_pod({"metadata": {"labels": {"tier": "web"}}}), 'labels=tier="web"')


@scenario("a volume keeps its files when its ConfigMap is deleted", expect={"a": "1", **failed_mount('configmap "c" not found')})
def deleted(run: Run) -> object:
    run.create(*OBJECTS, using({"configMap": {"name": "c"}}, SLEEP))
    run.wait(ready)
    run.delete(config_map("c", {}))
    def reported() -> bool:
        run.resync()
        return any("not found" in event for event in run.events())
    run.wait_for("an Event", reported)
    return {"a": run.exec("cat /v/a"), **run.observe()}


def waits_for(name: str, source: Object, message: str, provide: Callable[[Run], object]) -> None:
    @scenario(name, expect={"output": {"main": "late"}, "waiting": {"phase": "Pending"}, **failed_mount(message)})
    def act(run: Run) -> object:
        run.create(*OBJECTS, using(source, "cat /v/z; echo"))
        run.wait_event(message)
        status = run.wait(waiting("ContainerCreating"))["status"]
        provide(run)
        observed = run.observe(pod=run.wait(finished))
        return observed | {"waiting": status, "output": {"main": run.output().strip()}}


LATE = {"z": "late"}
LATE_ITEM = [{"key": "z", "path": "z"}]
waits_for("a pod waits for a missing Secret", {"secret": {"secretName": "late"}}, 'secret "late" not found',
          lambda run: run.create(secret("late", LATE)))
waits_for("a pod waits for a Secret's missing key", {"secret": {"secretName": "s", "items": LATE_ITEM}},
          "references non-existent secret key: z", lambda run: run.patch(secret("s", LATE)))
waits_for("a pod waits for a ConfigMap's missing key", {"configMap": {"name": "c", "items": LATE_ITEM}},
          "configmap references non-existent config key: z", lambda run: run.patch(config_map("c", LATE)))


def make_directory_at_once(run: Run) -> None:
    run.write({"staged/z": "late"})
    (run.dir / "staged").rename(run.dir / "late")


waits_for("a pod waits for a missing host path", host_path("late", "Directory"),
          f"hostPath type check failed: {HOST_DIR}/late is not a directory", make_directory_at_once)


@scenario("every source that a projected volume lacks is named",
          expect=failed_mount('[secret "none" not found, configmap "none" not found]'))
def several_missing(run: Run) -> object:
    run.create(using(projected({"secret": {"name": "none"}}, {"configMap": {"name": "none"}}), "true"))
    run.wait_event('[secret "none" not found, configmap "none" not found]')
    return run.observe(pod=run.wait(waiting("ContainerCreating")))


# hostPath

compare("a host path keeps its owner under an fsGroup", using(host_path("data", "Directory"), LIST, securityContext=USER),
        files={"data/file": "text"}, output=". 755 0:0\n./file 644 0:0\n./file:text\n")
compare("a host directory is created on request", using(host_path("a/b", "DirectoryOrCreate"), LIST + WRITE),
        output=". 755 0:0\nnew 644 0:0\n")
compare("a host file is created on request", using(host_path("file", "FileOrCreate"), "stat -c '%F %a' /v"),
        output="regular empty file 644\n")
compare("a host device is checked and mounted", using({"hostPath": {"path": "/dev/null", "type": "CharDevice"}}, "stat -c %F /v"),
        output="character special file\n")
compare("mount propagation and recursive read-only reach the runtime",
        pod(container("for at in none from both recursive; do grep \" /$at \" /proc/self/mountinfo | grep -oE 'shared|master' | xargs echo $at; done",
                      securityContext={"privileged": True},
                      volumeMounts=[mount("/none", mountPropagation="None"), mount("/from", mountPropagation="HostToContainer"),
                                    mount("/both", mountPropagation="Bidirectional"),
                                    mount("/recursive", readOnly=True, recursiveReadOnly="IfPossible")]),
            volumes=[{"name": "v", "emptyDir": {}}]), output=Has("none\n", "from master\n", "both shared"))
compare("recursive read-only is refused where the runtime lacks it",
        using({"emptyDir": {}}, "true", mount(readOnly=True, recursiveReadOnly="Enabled")), until=waiting("CreateContainerConfigError"),
        expect=config_error('failed to resolve recursive read-only mode: volume "v" requested recursive read-only mode, '
                            "but it is not supported by the runtime"))

# subPath

compare("a missing subPath is made with the volume's mode and group",
        pod(container("touch /part/file; " + LIST, volumeMounts=[mount("/part", subPath="a/b"), mount()]),
            volumes=[{"name": "v", "emptyDir": {}}], securityContext=USER), output=Has("./a 2777 0:2000", "./a/b/file 644 1000:2000"))
compare("a subPath mounts one key beside the image's files",
        using({"secret": {"secretName": "s"}}, "ls /bin/sh; cat /bin/key; echo", mount("/bin/key", subPath="a")),
        objects=OBJECTS, output="/bin/sh\n1\n")
compare("a subPathExpr is expanded from the environment",
        pod(container("touch /part/file; cd /v; find . -type f", volumeMounts=[mount("/part", subPathExpr="logs/$(POD)"), mount()],
                      env=[{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]),
            volumes=[{"name": "v", **host_path("", "Directory")}]), output="./logs/pod/file\n")
for what, value, message in [
    ("goes up", "../up", "unable to provision SubPath `../up`: must not contain '..'"),
    ("is absolute", "/etc", "error SubPath `/etc` must not be an absolute path"),
    ("lacks a value", "", "missing value for PART"),
]:
    compare(f"a subPathExpr that {what} is refused",
            pod(container("true", volumeMounts=[mount(subPathExpr="$(PART)")], env=[{"name": "PART", "value": value}]),
                volumes=[{"name": "v", "emptyDir": {}}]), until=waiting("CreateContainerConfigError"), expect=config_error(message))


def through_link(target: str, subpath: str) -> Object:
    prepare = container(f"mkdir /v/real; echo inside >/v/real/file; ln -s {target} /v/link", "prepare", volumeMounts=[mount()])
    return using({"emptyDir": {}}, "cat /v/file", mount(subPath=subpath), initContainers=[prepare])


compare("a subPath follows a link within the volume", through_link("real", "link"), output="inside\n")
compare("a subPath that is a link out of the volume is refused", through_link(HOST_DIR, "link"), files={"file": "outside"},
        until=waiting("CreateContainerConfigError"),
        expect=config_error('failed to prepare subPath for volumeMount "v" of container "main"'))


@scenario("no subPath is made behind a link out of the volume",
          expect={"made": [], **config_error('failed to create subPath directory for volumeMount "v" of container "main"')})
def made_outside(run: Run) -> object:
    run.create(through_link(HOST_DIR, "link/new"))
    return {**run.observe(pod=run.wait(waiting("CreateContainerConfigError"))), "made": os.listdir(run.dir)}


@scenario("a subPath keeps its content until the container restarts", expect={"before": "1", "after": "new"})
def subpath_restart(run: Run) -> object:
    main = container("until [ -e /stop ]; do sleep 0.1; done", volumeMounts=[mount(), mount("/key", subPath="a")])
    run.create(*OBJECTS, pod(main, volumes=[{"name": "v", "configMap": {"name": "c"}}], restartPolicy="Always"))
    run.wait(ready)
    run.patch(config_map("c", {"a": "new"}))
    def edited() -> bool:
        run.resync()
        return run.exec("cat /v/a") == "new"
    run.wait_for("the edit", edited)
    before = run.exec("cat /key; (sleep 0.2; touch /stop) >/dev/null 2>&1 &")
    run.wait(lambda each: restarted()(each) and running()(each))
    return {"before": before, "after": run.exec("cat /key"), "mounts": mounts_under(run.pod_dir())}


# Claims

CLAIM = {"persistentVolumeClaim": {"claimName": "claim"}}
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "volumeName": NAMESPACE,
              "resources": {"requests": {"storage": "1Gi"}}}
DATA = {"data/dir/file": "text"}


def on_node(name: str) -> Object:
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    return {"local": {"path": f"{HOST_DIR}/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}


def persistent_volume(spec: Object, annotations: Object | None = None) -> Object:
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": NAMESPACE, "annotations": annotations},
            "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, **spec}}


def claim() -> Object:
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "claim"}, "spec": CLAIM_SPEC}


def bind(run: Run, volume: Object) -> None:
    run.write(DATA)
    run.create(volume, claim())
    path = f"/api/v1/namespaces/{run.namespace}/persistentvolumeclaims/claim"
    run.wait_for("the claim to be bound", lambda: run.host.api(path)["status"]["phase"] == "Bound")


def claims(name: str, volume: Object, user: Object, output: object) -> None:
    @scenario(name, expect={"output": {"main": output}, "kept": "text"})
    def act(run: Run) -> object:
        bind(run, volume)
        run.create(user)
        observed = run.observe(pod=run.wait(finished))
        run.delete()
        run.wait_gone()
        run.wait_for("the pod's directory to go", lambda: not run.pod_dir().exists())
        return observed | {"kept": (run.dir / "data/dir/file").read_text()}


claims("a local volume takes the fsGroup and its mount options, and outlives the pod",
       persistent_volume(on_node(NODE) | {"mountOptions": ["noexec"]}), using(CLAIM, LIST + MOUNT + WRITE, securityContext=USER),
       Has(". 2775 0:2000", "./dir/file 664 0:2000", "noexec", "new 644 1000:2000"))
claims("a read-only claim is neither written nor given to the fsGroup", persistent_volume(on_node(NODE)),
       using({"persistentVolumeClaim": {"claimName": "claim", "readOnly": True}}, LIST + WRITE, securityContext=USER),
       Has("./dir/file 644 0:0", "Read-only file system"))
claims("a subPath of a local volume outlives the pod", persistent_volume(on_node(NODE)),
       using(CLAIM, "cat /v/file; echo", mount(subPath="dir")), "text\n")
claims("a host-path claim adds its group to the pod's", persistent_volume(host_path("data"), {"pv.beta.kubernetes.io/gid": "77"}),
       using(CLAIM, "id -G; " + LIST), re.compile(r"\b77\b(?s:.*)file:text"))


def refuses(name: str, volume: Object, message: str, only: Object) -> None:
    @scenario(name, expect={"events": Has(f"Warning FailedMount: MountVolume.{message}")}, **only)
    def act(run: Run) -> object:
        bind(run, persistent_volume(volume))
        run.create(using(CLAIM, "true"))
        run.wait_event(message)
        return run.observe(pod=run.wait(waiting("ContainerCreating")))


FOR_VOLUME = f'failed for volume "{NAMESPACE}" :'
refuses("another node's local volume is refused", on_node("other"),
        f"NodeAffinity check {FOR_VOLUME} no matching NodeSelectorTerms", {})
refuses("a local volume without its directory is refused", on_node(NODE) | {"local": {"path": f"{HOST_DIR}/none"}},
        f'NewMounter initialization {FOR_VOLUME} path "{HOST_DIR}/none" does not exist', {})
refuses("a claim of a kind that is not built is named", {"fc": {"wwids": ["1"]}},
        f"SetUp {FOR_VOLUME} nodeling does not support the PersistentVolume's spec.fc", {"only": "nodeling"})


# The kubelet's Events count how often it happened to look.
@scenario("a generic ephemeral volume waits for its claim to be bound", ignore=["events.FailedMount"],
          expect={"output": {"main": "text\n"}})
def ephemeral(run: Run) -> object:
    run.write(DATA)
    run.create(using({"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}, "cat /v/dir/file; echo"))
    run.wait_event("Unable to attach or mount volumes: unmounted volumes=[v], unattached volumes=[], "
                   f"failed to process volumes=[v]: error processing PVC {NAMESPACE}/pod-v: PVC is not bound")
    run.create(persistent_volume(on_node(NODE)))
    return run.observe(pod=run.wait(finished))


# On the host

def with_every_kind(run: Run) -> None:
    sources: dict[str, Object] = {
        "disk": {"emptyDir": {}}, "memory": {"emptyDir": {"medium": "Memory"}}, "config": {"configMap": {"name": "c"}},
        "secret": {"secret": {"secretName": "s"}}, "fields": {"downwardAPI": {"items": [field("name", "name")]}},
        "token": projected(TOKEN), "host": host_path("data"), "claim": CLAIM,
    }
    mounts = [mount(f"/{name}", name) for name in sources] + [mount("/part", "claim", subPath="dir"), mount("/key", "secret", subPath="a")]
    bind(run, persistent_volume(on_node(NODE)))
    run.create(*OBJECTS, pod(container(SLEEP, volumeMounts=mounts), restartPolicy="Always",
                             volumes=[{"name": name, **source} for name, source in sources.items()]))
    run.wait(ready)


@scenario("the pod's directory has the kubelet's layout, and goes with the pod", expect={
    "kept": "text", "mounts": Has("volume-subpaths/secret/main/9", f"volumes/kubernetes.io~local-volume/{NAMESPACE}"),
    "layout": Has("plugins/kubernetes.io~empty-dir/wrapped_token/ready")})
def layout(run: Run) -> object:
    with_every_kind(run)
    run.exec(f"ln -s {run.dir}/data /disk/link; cd /disk; for level in $(seq 100); do mkdir d; cd d; done")
    directory = run.pod_dir()
    patterns = ("plugins/kubernetes.io*/*/*", "volumes/*/*", "volume-subpaths/*/*/*")
    paths = sorted(str(path.relative_to(directory)) for pattern in patterns for path in directory.glob(pattern))
    mounts = mounts_under(directory)
    run.delete()
    run.wait_gone()
    run.wait_for("the pod's directory to go", lambda: not directory.exists())
    return {"layout": paths, "mounts": mounts, "kept": (run.dir / "data/dir/file").read_text()}


@scenario("a restarted agent takes volumes over untouched, and keeps them current", only="nodeling", alone=True,
          expect={"same files": True, "same mounts": True, "restarts": 0})
def take_over(run: Run) -> object:
    def files() -> str:
        return run.exec("chmod -c 700 /disk; readlink /secret/..data /fields/..data /token/..data; cat /token/token /memory/note")
    with_every_kind(run)
    run.exec("echo note >/memory/note; chmod 700 /disk")
    before, mounts = files(), mounts_under(run.pod_dir())
    run.host.kill_agent()
    run.patch(config_map("c", {"a": "new"}))
    run.host.start_agent()
    run.wait_for("the edit", lambda: run.exec("cat /config/a") == "new")
    return {"same files": files() == before, "same mounts": mounts_under(run.pod_dir()) == mounts,
            "restarts": run.pod()["status"]["containerStatuses"][0]["restartCount"]}


@scenario("a mount inside an emptyDir is left with its data", only="nodeling", alone=True, expect={"kept": "text"})
def mount_inside(run: Run) -> object:
    run.write(DATA)
    run.create(using({"emptyDir": {}}, "mkdir /v/inner; touch /v/scratch; " + SLEEP))
    run.wait(ready)
    volume = run.pod_dir() / "volumes/kubernetes.io~empty-dir/v"
    run.wait_for("the container's files", (volume / "scratch").exists)
    subprocess.run(["mount", "--bind", run.dir / "data", volume / "inner"], check=True)
    run.delete()
    run.wait_event("it is a mount point")
    kept = (volume / "inner/dir/file").read_text()
    subprocess.run(["umount", volume / "inner"], check=True)
    run.wait_for("the pod's directory to go", lambda: not run.pod_dir().exists())
    return {"kept": kept}
