"""Image credential provider plugins."""

import base64
import json

from harness import (
    NAMESPACE,
    REGISTRY,
    ROOT_DIR,
    Object,
    Run,
    container,
    finished,
    image,
    pod,
    scenario,
)
from harness.registry import IMAGES

from .images import LOGIN, pull_secret, registries

GROUP = "credentialprovider.kubelet.k8s.io"
AUDIENCE = "registry.test"
PLUGIN = """#!/bin/sh
printf '%s\\n' "[$#, \\"$1\\", $(cat)]" >>"$0.requests"
echo "$RESPONSE"
[ "$1" != fail ]
"""


def provider(name: str, version: str, images: str, key_type: str, argument: str, password: str = LOGIN[1], **fields: object) -> Object:
    response = {"apiVersion": f"{GROUP}/{version}", "kind": "CredentialProviderResponse", "cacheKeyType": key_type,
                "auth": {REGISTRY: {"username": LOGIN[0], "password": password}}}
    return {"name": name, "apiVersion": f"{GROUP}/{version}", "matchImages": [images], "defaultCacheDuration": "1h",
            "args": [argument], "env": [{"name": "RESPONSE", "value": json.dumps(response)}], **fields}


def config(version: str, *providers: Object) -> str:
    return json.dumps({"apiVersion": f"kubelet.config.k8s.io/{version}", "kind": "CredentialProviderConfig", "providers": providers})


def request(version: str, argument: str, repository: str, **fields: object) -> object:
    return [1, argument, {"apiVersion": f"{GROUP}/{version}", "kind": "CredentialProviderRequest", "image": f"{REGISTRY}/{repository}", **fields}]


FILES = {
    "config/1.yaml": config("v1beta1", provider("broken", "v1alpha1", f"{REGISTRY}/plugin/first", "Image", "fail", "of-broken"),
                            provider("plain", "v1beta1", "*.0.0.1:5000/plugin", "Registry", "two words")),
    "config/2.json": config("v1", provider("tokens", "v1", f"{REGISTRY}/account", "Global", "", tokenAttributes={
        "serviceAccountTokenAudience": AUDIENCE, "cacheType": "ServiceAccount", "requireServiceAccount": True,
        "requiredServiceAccountAnnotationKeys": ["test/role"], "optionalServiceAccountAnnotationKeys": ["test/absent"]})),
    **{f"bin/{name}": PLUGIN for name in ("broken", "plain", "tokens")}}
RBAC = "rbac.authorization.k8s.io"
OBJECTS: list[Object] = [
    pull_secret("wrong", registries("of-pod")),
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "puller", "annotations": {"test/role": "r", "test/private": "p"}}},
    {"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": {"name": "audience"},
     "rules": [{"verbs": ["request-serviceaccounts-token-audience"], "apiGroups": [""], "resources": [AUDIENCE]}]},
    {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": {"name": "audience"},
     "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "audience"}, "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:nodes"}]}]


def claims(token: str) -> Object:
    found = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return {"audience": found["aud"], "subject": found["sub"], "pod": found["kubernetes.io"]["pod"]["name"], "life": found["exp"] - found["iat"]}


@scenario("plugins are asked last, once for a registry, and with the pod's token", alone=True, expect={
    "phases": ["Succeeded"] * 2, "order": ["of-pod", "of-node", LOGIN[1]], "logged": [],
    "broken": [request("v1alpha1", "fail", "plugin/first")], "plain": [request("v1beta1", "two words", "plugin/first")],
    "tokens": [request("v1", "", "account/app", serviceAccountAnnotations={"test/role": "r", "test/private": None}, serviceAccountToken={
        "audience": [AUDIENCE], "subject": f"system:serviceaccount:{NAMESPACE}:puller", "pod": "account", "life": 3600})]})
def plugins(run: Run) -> object:
    first, second, by_account = (image(f"{name}:1", password=LOGIN) for name in ("plugin/first", "plugin/second", "account/app"))
    run.write(FILES)
    for program in (run.dir / "bin").iterdir():
        program.chmod(0o755)
    run.create(*OBJECTS)
    of_node = ROOT_DIR / "config.json"
    of_node.write_text(json.dumps({"auths": registries("of-node", f"{REGISTRY}/plugin/first")}))
    try:
        run.host.configure([f"--image-credential-provider-config={run.dir}/config", f"--image-credential-provider-bin-dir={run.dir}/bin"])
        run.create(pod(container("true", image=first), container("true", name="second", image=second), imagePullSecrets=[{"name": "wrong"}]),
                   pod(container("true", image=by_account), name="account", serviceAccountName="puller"))
        phases = [run.wait(finished, name)["status"]["phase"] for name in ("pod", "account")]
    finally:
        of_node.unlink()
    requests = {name: [json.loads(line) for line in (run.dir / f"bin/{name}.requests").read_text().splitlines()]
                for name in ("broken", "plain", "tokens")}
    token = requests["tokens"][0][2]["serviceAccountToken"]
    requests["tokens"][0][2]["serviceAccountToken"] = claims(token)
    passwords = [base64.b64decode(each.split()[1]).decode().partition(":")[2] for each in IMAGES[first].logins]
    return {"phases": phases, **requests, "order": list(dict.fromkeys(passwords)), "events": run.events(),
            "logged": [each for each in (token, LOGIN[1], "of-broken") if each in run.host.log()]}
