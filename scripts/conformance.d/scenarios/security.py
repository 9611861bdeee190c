"""Security contexts, and the pods that are rejected or must wait."""

import json
from collections.abc import Mapping

from harness import (
    BUSYBOX,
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
    scenario,
    waiting,
)

CONFIG_ERROR = "CreateContainerConfigError"
NAMED = image("named-user:1", user="app", files={"etc/passwd": "app:x:500:600::/tmp:/bin/sh\n",
                                                 "etc/group": "app:x:600:\nextra:x:700:app\n"})
NUMBERED = image("numbered-user:1", user="1234")
IDS = "id -u; id -g; id -G"
NON_ROOT = {"runAsNonRoot": True}


def secured(script: str, image: str = BUSYBOX, name: str = "main", **context: object) -> Object:
    return container(script, name, image, securityContext=context)


def status_line(field: str) -> str:
    return f"awk '$1 == \"{field}:\" {{print $2}}' /proc/self/status"


def sysctls(values: Mapping[str, str]) -> Object:
    return {"sysctls": [{"name": name, "value": value} for name, value in values.items()]}


def is_refused(name: str, main: Object, message: str) -> None:
    compare(name, pod(main, securityContext=NON_ROOT), until=waiting(CONFIG_ERROR),
            expect={"status": {"containerStatuses": [{"state": {"waiting": {"message": Has(message)}}}]}})


def rejected(reason: str, message: str) -> Object:
    return {"status": {"phase": "Failed", "reason": reason, "message": Has(message)}, "runtime": {"sandbox": None}}


compare("the image's user and groups are the defaults", pod(secured(IDS, NAMED)), output="500\n600\n600 700\n")
compare("a container's user comes before the pod's",
        pod(secured(IDS, runAsUser=2), secured(IDS, name="other"), securityContext={"runAsUser": 1, "runAsGroup": 3}),
        output="2\n3\n3\n", expect={"output": {"other": "1\n3\n3\n"}})
compare("fsGroup and supplementalGroups add to the image's groups",
        pod(secured("id -G | xargs -n1 | sort -n | xargs", NAMED),
            securityContext={"fsGroup": 5, "supplementalGroups": [7, 6], "supplementalGroupsPolicy": "Merge"}),
        output="5 6 7 600 700\n")
compare("runAsNonRoot accepts a user that is not root",
        pod(secured("id -u", NUMBERED), secured("id -u", name="other", runAsUser=9), securityContext=NON_ROOT),
        output="1234\n", expect={"output": {"other": "9\n"}})
is_refused("runAsNonRoot refuses an image that runs as root", secured(IDS), "image will run as root")
is_refused("runAsNonRoot refuses a user's name", secured(IDS, NAMED), "non-numeric user (app)")
is_refused("runAsNonRoot refuses runAsUser 0", secured(IDS, NUMBERED, runAsUser=0), "breaks non-root policy")
is_refused("runAsNonRoot refuses an ID that wraps round to root", secured(IDS, image("wrapping-user:1", user=str(2**32))),
           "invalid user id (4294967296)")

compare("capabilities are dropped and added",
        pod(secured(status_line("CapEff"), capabilities={"drop": ["ALL"], "add": ["NET_ADMIN", "CHOWN"]})),
        output="0000000000001001\n")
compare("allowPrivilegeEscalation sets no_new_privs",
        pod(secured(status_line("NoNewPrivs"), allowPrivilegeEscalation=False, runAsUser=1),
            secured("true", name="other", allowPrivilegeEscalation=True, runAsUser=1)),
        output="1\n", expect={"runtime": {"containers": {"other": {"spec": {"process": {"noNewPrivileges": None}}}}}})
ADD_LINK = "ip link add bridge0 type bridge 2>/dev/null && echo added || echo refused"
compare("only a privileged container may change its network",
        pod(secured(ADD_LINK, privileged=True), initContainers=[secured(ADD_LINK, name="plain", privileged=False)]),
        output="added\n", expect={"output": {"plain": "refused\n"}})
WRITE = "touch /file 2>/dev/null && echo written || echo refused"
compare("readOnlyRootFilesystem", pod(secured(WRITE, readOnlyRootFilesystem=True), secured(WRITE, name="other")),
        output="refused\n", expect={"output": {"other": "written\n"}})
compare("parts of /proc are masked or read-only",
        pod(secured("wc -c </proc/interrupts; awk '$2 == \"/proc/sys\" {print substr($4, 1, 2)}' /proc/mounts")),
        output="0\nro\n")


# Without SELinux on the host, the runtime puts no label in the OCI spec. So this compares what it was asked for.
@scenario("a container's SELinux options come before the pod's", expect={
    "sandbox": {"selinux_options": {"level": "s0:c1,c2"}}, "other": {"selinux_options": {"level": "s0:c1,c2"}},
    "main": {"selinux_options": {"type": "spc_t", "level": None}}})
def selinux(run: Run) -> object:
    run.create(pod(secured(SLEEP, seLinuxOptions={"type": "spc_t"}), secured(SLEEP, name="other"),
                   securityContext={"seLinuxOptions": {"level": "s0:c1,c2"}}))
    run.wait(ready)
    infos = {each.name: run.host.cri.container_info(each.id) for each in run.containers()}
    infos["sandbox"] = run.host.cri.sandbox_info(run.sandboxes()[-1].id)
    return {name: info["config"]["linux"]["security_context"] for name, info in infos.items()}


def has_seccomp(**containers: bool) -> Object:
    return {"runtime": {"containers": {name: {"spec": {"linux": {"seccomp": {"defaultAction": "SCMP_ACT_ERRNO"} if on else None}}}
                                       for name, on in containers.items()}}}


UNCONFINED = secured("true", name="other", seccompProfile={"type": "Unconfined"})
compare("a container's seccomp profile comes before the pod's",
        pod(secured(status_line("Seccomp")), UNCONFINED, securityContext={"seccompProfile": {"type": "RuntimeDefault"}}),
        output="2\n", expect=has_seccomp(main=True, other=False))


@scenario("a seccomp profile from the root directory", expect={"output": {"main": "refused\n"}})
def local_seccomp(run: Run) -> object:
    profile = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}
    (ROOT_DIR / "seccomp/own").mkdir(parents=True, exist_ok=True)
    (ROOT_DIR / "seccomp/own/no-mkdir.json").write_text(json.dumps(profile))
    run.create(pod(secured("mkdir /tmp/a || echo refused", allowPrivilegeEscalation=False,
                           seccompProfile={"type": "Localhost", "localhostProfile": "own/no-mkdir.json"})))
    return run.observe(pod=run.wait(finished))


compare("a missing seccomp profile keeps the container waiting",
        pod(secured("true", seccompProfile={"type": "Localhost", "localhostProfile": "none.json"})),
        until=waiting("CreateContainerError"), expect={"events": Has(f"{ROOT_DIR}/seccomp/none.json")})

compare("safe sysctls, with dots or slashes",
        pod(container("cat /proc/sys/kernel/shm_rmid_forced /proc/sys/net/ipv4/tcp_keepalive_time"),
            securityContext=sysctls({"kernel.shm_rmid_forced": "1", "net/ipv4/tcp_keepalive_time": "77"})),
        output="1\n77\n")
UNSAFE = pod(container("cat /proc/sys/kernel/msgmax"), securityContext=sysctls({"kernel.msgmax": "4096"}))
compare("an unsafe sysctl is rejected", UNSAFE, expect=rejected("SysctlForbidden", '"kernel.msgmax" not allowlisted'))
CHANGED_DEFAULTS = {"allowedUnsafeSysctls": ["kernel.msg*"], "seccompDefault": True}
compare("an unsafe sysctl can be allowed", UNSAFE, config=CHANGED_DEFAULTS, output="4096\n")
compare("seccompDefault", pod(secured("true"), UNCONFINED), config=CHANGED_DEFAULTS, expect=has_seccomp(main=True, other=False))
compare("a pod for another OS is rejected", pod(container("true"), os={"name": "windows"}),
        expect=rejected("PodOSNotSupported", "OS field doesn't match"))
# Debian 12's containerd cannot leave out the image's groups.
compare("supplementalGroupsPolicy Strict needs the runtime's support",
        pod(secured(IDS, NAMED), securityContext={"supplementalGroupsPolicy": "Strict"}),
        expect=rejected("SupplementalGroupsPolicyNotSupported", "is not supported in this node"))
# The host's /sys has no securityfs, so AppArmor is off there on any machine.
compare("an AppArmor profile needs AppArmor", pod(secured("true", appArmorProfile={"type": "RuntimeDefault"})),
        expect=rejected("AppArmor", "AppArmor is not enabled on the host"))
compare("an unconfined container needs no AppArmor", pod(secured("echo ran", appArmorProfile={"type": "Unconfined"})),
        output="ran\n")


@scenario("a pod that asks for a user namespace waits, and says why", only="nodeling", expect={
    "status": {"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"message": Has("spec.hostUsers")}}}]},
    "events": Has("spec.hostUsers"), "runtime": {"sandbox": None}})
def user_namespace(run: Run) -> object:
    run.create(pod(container("true"), hostUsers=False))
    run.wait_event("spec.hostUsers")
    return run.observe(pod=run.wait(lambda pod: container_status(pod).get("state", {}).get("waiting", {}).get("message")))
