"""A pod's host name, hosts file, DNS and ports, and the namespaces that it shares."""

import os
from collections.abc import Mapping

from harness import (
    ADDRESS,
    HOST_DIR,
    NAMESPACE,
    NODE,
    SLEEP,
    Has,
    Run,
    compare,
    container,
    finished,
    pod,
    ready,
    scenario,
)

HOSTS = container("hostname; cat /etc/hosts")
ALIASES = [{"ip": "192.0.2.20", "hostnames": ["a", "b.test"]}, {"ip": "2001:db8::1", "hostnames": ["c"]}]
ALIAS_LINES = "\n# Entries added by HostAliases.\n192.0.2.20\ta\tb.test\n2001:db8::1\tc\n"
QUALIFIED = f"web.sub.{NAMESPACE}.svc.cluster.local"
RESOLVER = container("cat /etc/resolv.conf")
CLUSTER_SEARCHES = f"search {NAMESPACE}.svc.cluster.local svc.cluster.local cluster.local host.test"
OF_CLUSTER = f"{CLUSTER_SEARCHES}\nnameserver 10.96.0.10\noptions ndots:5\n"
OF_HOST = "search host.test\nnameserver 127.0.0.1\n"

compare("the hosts file has the pod's name and its aliases", pod(HOSTS, hostAliases=ALIASES),
        output=Has("pod\n# Kubernetes-managed hosts file.\n", f"<pod-ip>\tpod\n{ALIAS_LINES}"))
compare("a subdomain qualifies the host name", pod(HOSTS, hostname="web", subdomain="sub"),
        output=Has("web\n#", f"<pod-ip>\t{QUALIFIED}\tweb\n"))
compare("setHostnameAsFQDN", pod(container("hostname"), hostname="web", subdomain="sub", setHostnameAsFQDN=True),
        output=f"{QUALIFIED}\n")
compare("a long name is cut", pod(container("hostname"), name="x" * 62 + "-y"), output="x" * 62 + "\n")
compare("on the host's network, the name and hosts file are the host's", pod(HOSTS, hostNetwork=True, hostAliases=ALIASES),
        output=Has(f"{NODE}\n# Kubernetes-managed hosts file (host network).\n", f"{ADDRESS} {NODE}\n{ALIAS_LINES}"))
compare("a container's own hosts file is left alone",
        pod(container("cat /etc/hosts", volumeMounts=[{"name": "v", "mountPath": "/etc/hosts"}]),
            volumes=[{"name": "v", "hostPath": {"path": f"{HOST_DIR}/hosts"}}]),
        files={"hosts": "own\n"}, output="own\n")


@scenario("an FQDN that is too long keeps the pod from starting",
          expect={"events": Has("Failed to create pod sandbox: failed to construct FQDN")})
def long_fqdn(run: Run) -> object:
    run.create(pod(HOSTS, hostname="x" * 40, subdomain="sub", setHostnameAsFQDN=True))
    run.wait_event("FailedCreatePodSandBox")
    return {"events": run.events()}


compare("dnsPolicy ClusterFirst", pod(RESOLVER), output=OF_CLUSTER)
compare("dnsPolicy Default", pod(RESOLVER, dnsPolicy="Default"), output=OF_HOST)
compare("dnsPolicy ClusterFirst on the host's network", pod(RESOLVER, hostNetwork=True), output=OF_HOST)
compare("dnsPolicy ClusterFirstWithHostNet", pod(RESOLVER, hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet"),
        output=OF_CLUSTER)
compare("dnsPolicy None",
        pod(RESOLVER, dnsPolicy="None", dnsConfig={"nameservers": ["192.0.2.53"], "searches": ["a.test"], "options": [{"name": "edns0"}]}),
        output="search a.test\nnameserver 192.0.2.53\noptions edns0\n")
compare("dnsConfig adds to the policy, up to the limits",
        pod(RESOLVER, dnsConfig={"nameservers": ["192.0.2.1", "192.0.2.2", "192.0.2.3"], "options": [{"name": "ndots", "value": "2"}],
                                 "searches": ["host.test", *(f"d{number}" for number in range(31))]}),
        output=Has(f"{CLUSTER_SEARCHES} d0 ", " d27\n", "192.0.2.2\noptions ndots:2\n"),
        expect={"events": Has("Nameserver limits were exceeded", "Search Line limits were exceeded")})

BARE: Mapping[str, object] = {"clusterDNS": [], "resolvConf": ""}
compare("without cluster DNS or the host's, a pod has only loopback", pod(RESOLVER), config=BARE,
        output="search .\nnameserver 127.0.0.1\n", expect={"events": Has("Warning MissingClusterDNS")})


@scenario("a host port leads to the pod", expect={"answer": "served\n"})
def host_port(run: Run) -> object:
    ports = [{"containerPort": 80, "hostPort": 31080, "hostIP": ADDRESS}, {"containerPort": 53, "hostPort": 31053, "protocol": "UDP"}]
    run.create(pod(container(f"echo served >/tmp/index.html; httpd -h /tmp; echo listening; {SLEEP}", ports=ports)))
    server = run.wait(ready)
    run.wait_output("listening")
    run.create(pod(container(f"wget -qO- http://{ADDRESS}:31080/"), name="client", hostNetwork=True))
    run.wait(finished, "client")
    return {"answer": run.output(name="client"), **run.observe(pod=server)}


def sharing(name: str, expect: Mapping[str, str], **spec: object) -> None:
    """Declares a scenario that finds whose namespace of each kind a pod's two containers are in."""
    @scenario(name, expect={"namespaces": dict(expect)})
    def act(run: Run) -> object:
        run.create(pod(container(SLEEP), container(SLEEP, "other"), name="pod", metadata={}, **spec))
        started = run.wait(ready)

        def owner(kind: str) -> str:
            main, other = (run.exec(f"readlink /proc/self/ns/{kind}", each) for each in ("main", "other"))
            return "host" if main == other == os.readlink(f"/proc/self/ns/{kind}") else "pod" if main == other else "container"
        return {"namespaces": {kind: owner(kind) for kind in expect}, **run.observe(pod=started)}


sharing("containers share all but their processes", {"net": "pod", "ipc": "pod", "uts": "pod", "pid": "container"})
sharing("shareProcessNamespace", {"pid": "pod"}, shareProcessNamespace=True)
sharing("hostPID and hostIPC", {"net": "pod", "ipc": "host", "pid": "host"}, hostPID=True, hostIPC=True)
sharing("hostNetwork", {"net": "host", "ipc": "pod", "pid": "container"}, hostNetwork=True)
