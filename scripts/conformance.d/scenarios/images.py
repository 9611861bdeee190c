"""Pull policies, pull secrets, and each way in which an image can be missing."""

import base64
import json

from harness import (
    NODE,
    REGISTRY,
    ROOT_DIR,
    SLEEP,
    Has,
    Object,
    Run,
    compare,
    container,
    container_status,
    finished,
    image,
    pod,
    ready,
    restarted,
    scenario,
    secret,
    waiting,
)
from harness.registry import IMAGES

MAIN = "spec.containers{main}"
LOGIN = ("user", "pass:word")


def registries(password: str = LOGIN[1], location: str = REGISTRY) -> Object:
    return {location: {"auth": base64.b64encode(f"{LOGIN[0]}:{password}".encode()).decode()}}


def pull_secret(name: str, auths: Object) -> Object:
    return secret(name, {".dockerconfigjson": json.dumps({"auths": auths})}, type="kubernetes.io/dockerconfigjson")


def private(name: str, *secrets: str) -> Object:
    return pod(container("echo pulled", image=image(f"private/{name}:1", password=LOGIN)),
               imagePullSecrets=[{"name": each} for each in secrets])


def waits(name: str, reason: str, subject: Object, *objects: Object) -> None:
    """The kubelet records an Event and the status in either order, so this waits for both."""
    def act(run: Run) -> object:
        run.create(*objects, subject)
        stuck = run.wait(waiting(reason))
        run.wait_event(f"Error: {reason}")
        return run.observe(pod=stuck)

    scenario(name, expect={"events": Has(f"Warning Failed {MAIN}: Error: {reason}")})(act)


ABSENT = image("absent:1", present=False)
compare("an absent image is pulled", pod(container("echo pulled", image=ABSENT)), output="pulled\n",
        expect={"events": Has(f'Normal Pulling {MAIN}: Pulling image "{ABSENT}"')})

UNTAGGED = image("untagged", present=False)
compare("no tag means latest", pod(container("true", image=UNTAGGED)),
        expect={"status": {"containerStatuses": [{"image": f"{UNTAGGED}:latest"}]}})

compare("Never runs an image that is present", pod(container("echo here", imagePullPolicy="Never")), output="here\n")

waits("Never does not pull", "ErrImageNeverPull",
      pod(container(image=image("never:1", present=False), imagePullPolicy="Never")))
waits("a name in capitals", "InvalidImageName", pod(container(image=f"{REGISTRY}/Capitals:1")))
waits("a digest that is too short", "InvalidImageName", pod(container(image=f"{REGISTRY}/short@sha256:{'0' * 32}")))
waits("no password", "ImagePullBackOff", private("none"))
waits("two wrong passwords", "ImagePullBackOff", private("wrong", "a", "b"),
      pull_secret("a", registries("one")), pull_secret("b", registries("two")))
waits("a password for another path is not sent", "ImagePullBackOff", private("path", "a"),
      pull_secret("a", registries(location=f"{REGISTRY}/elsewhere")))

compare("a password from a dockerconfigjson Secret", private("json", "a"), objects=[pull_secret("a", registries())],
        output="pulled\n")
compare("a password from a dockercfg Secret, for a URL with a wildcard", private("cfg", "a"), output="pulled\n",
        objects=[secret("a", {".dockercfg": json.dumps(registries(location="http://*.0.0.1:5000/v2/private"))},
                        type="kubernetes.io/dockercfg")])
compare("a missing Secret and a wrong password come before the right one", private("third", "missing", "wrong", "right"),
        objects=[pull_secret("wrong", registries("no")), pull_secret("right", registries())], output="pulled\n",
        expect={"events": Has("Warning FailedToRetrieveImagePullSecret: Unable to retrieve some image pull secrets "
                              "(missing); attempting to pull the image may not succeed.")})


@scenario("a digest pins an image", expect={"output": {"main": "pulled\n"}})
def digest(run: Run) -> object:
    pinned = IMAGES[image("pinned:1", present=False)].digest
    run.create(pod(container("echo pulled", image=f"{REGISTRY}/pinned@{pinned}")))
    return run.observe(pod=run.wait(finished))


@scenario("a missing image backs off, and runs once it is published",
          expect={"states": [{"waiting": {"reason": "ErrImagePull"}}, {"waiting": {"reason": "ImagePullBackOff"}}]})
def published_late(run: Run) -> object:
    run.create(pod(container("true", image=f"{REGISTRY}/late:1")))
    states = [container_status(run.wait(waiting(reason)))["state"] for reason in ("ErrImagePull", "ImagePullBackOff")]
    image("late:1", present=False)
    return {"states": states, **run.observe(pod=run.wait(finished))}


@scenario("a corrected name is tried without waiting", expect={"status": {"phase": "Succeeded"}})
def corrected(run: Run) -> object:
    run.create(pod(container("true", image=f"{REGISTRY}/Misspelt:1")))
    run.wait(waiting("InvalidImageName"))
    run.patch_pod({"spec": {"containers": [{"name": "main", "image": image("corrected:1", present=False)}]}})
    return run.observe(pod=run.wait(finished))


@scenario("Always pulls for each restart", expect={"runs": ["old\n", "new\n"]})
def always(run: Run) -> object:
    reference = image("moving:1", env={"BUILD": "old"})
    script = "echo $BUILD; touch /tmp/on; while [ -e /tmp/on ]; do sleep 0.1; done; exit 1"
    run.create(pod(container(script, image=reference, imagePullPolicy="Always"), restartPolicy="Always"))
    run.wait(ready)
    image("moving:1", env={"BUILD": "new"})
    run.exec("until rm /tmp/on; do sleep 0.1; done")
    run.wait(restarted())
    run.wait_output("new")
    return {"runs": [run.output(attempt=attempt) for attempt in (0, 1)], "events": run.events()}


@scenario("a crashed container with Always waits for its registry",
          expect={"state": {"waiting": {"reason": "ImagePullBackOff"}}, "lastState": {"terminated": {"exitCode": 3}}})
def withdrawn(run: Run) -> object:
    reference = image("withdrawn:1")
    run.create(pod(container("until [ -e /tmp/end ]; do sleep 0.1; done; exit 3", image=reference, imagePullPolicy="Always"),
                   restartPolicy="Always"))
    run.wait(ready)
    del IMAGES[reference]
    run.exec("touch /tmp/end")
    stuck = run.wait(waiting("ImagePullBackOff"))
    return {"phase": stuck["status"]["phase"], **container_status(stuck)}


@scenario("a pulled image shows on the Node", expect={"names": Has(f"{REGISTRY}/listed:1")})
def listed(run: Run) -> object:
    reference = image("listed:1", present=False, files={"large": "x" * 100_000})
    run.create(pod(container(SLEEP, image=reference)))
    return run.wait_for("the image on the Node", lambda: next(
        (each for each in run.host.api(f"/api/v1/nodes/{NODE}")["status"].get("images", [])
         if reference in (each.get("names") or [])), None))


# The kubelet reads the file only once in five minutes.
@scenario("the node's own password is used", only="nodeling", expect={"output": {"main": "pulled\n"}})
def node_password(run: Run) -> object:
    file = ROOT_DIR / "config.json"
    file.write_text(json.dumps({"auths": registries(location=f"{REGISTRY}/private/node")}))
    try:
        run.create(private("node"))
        return run.observe(pod=run.wait(finished))
    finally:
        file.unlink()


# The kubelet pulls one image at a time unless told otherwise.
@scenario("a pull that hangs delays no other", only="nodeling", expect={"meanwhile": "Pending", "after": "Succeeded"})
def hanging(run: Run) -> object:
    slow = image("hanging:1", hangs=True)
    run.create(pod(container("true", image=slow), name="stuck"))
    run.wait_for("the pull to begin", lambda: run.host.registry.pulls(slow))
    run.create(pod(container("true", image=image("overtaking:1", present=False))))
    run.wait(finished)
    meanwhile = run.pod("stuck")["status"]["phase"]
    run.host.registry.release(slow)
    return {"meanwhile": meanwhile, "after": run.wait(finished, "stuck")["status"]["phase"]}
