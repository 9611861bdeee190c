"""A node's own client certificate, kept as on a kubeadm node. Other scenarios' agents impersonate the node instead."""

import json
import subprocess
import time
from pathlib import Path

from .host import HOME, NODE
from .run import Run

DAY = 24 * 3600
# Of openssl's commands, only `ca` takes a start date.
AUTHORITY = """
[ca]
default_ca = own
[own]
database = index
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
policy = subject
x509_extensions = client
[subject]
organizationName = supplied
commonName = supplied
[client]
extendedKeyUsage = clientAuth
"""


class NodeCertificate:
    def __init__(self, run: Run) -> None:
        self.run, self.directory, self.kubeconfig = run, run.dir / "pki", run.dir / "kubelet.conf"
        self.current = self.directory / "kubelet-client-current.pem"
        self.directory.mkdir()
        run.write({"signer/config": AUTHORITY, "signer/index": ""})
        kubeconfig = json.loads((HOME / "kubeconfig").read_text())
        kubeconfig["users"][0]["user"] = {"client-certificate": str(self.current), "client-key": str(self.current)}
        self.kubeconfig.write_text(json.dumps(kubeconfig))
        # With this, the controller manager approves a node's request for its next certificate.
        run.create({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": run.namespace},
                    "roleRef": {"kind": "ClusterRole", "name": "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"},
                    "subjects": [{"kind": "Group", "name": "system:nodes"}]})
        self.make_due()

    def make_due(self) -> None:
        """Leaves only a certificate with a hundredth of its life to go, so that the agent asks for the next at once."""
        def openssl(*arguments: str | Path) -> bytes:
            return subprocess.run(["openssl", *arguments], cwd=self.run.dir / "signer", check=True, capture_output=True).stdout
        start, end = (time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + days * DAY)) for days in (-99, 1))
        key = next(HOME.glob("tmp/nodeling-sandbox-*/ca.key"))
        openssl("req", "-new", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key",
                "-subj", f"/O=system:nodes/CN=system:node:{NODE}", "-out", "request")
        pem = openssl("ca", "-batch", "-notext", "-config", "config", "-in", "request", "-cert", key.with_suffix(".crt"),
                      "-keyfile", key, "-startdate", start, "-enddate", end)
        self._due = self.directory / f"due-{time.monotonic_ns()}.pem"
        self._due.write_bytes(pem + (self.run.dir / "signer/key").read_bytes())
        (self.directory / "link").symlink_to(self._due)
        (self.directory / "link").rename(self.current)

    def wait_rotated(self) -> bytes:
        """The new certificate, which is then the only one that the node has."""
        self.run.wait_for("a new client certificate", lambda: self.current.is_file() and self.current.resolve() != self._due)
        for other in [self._due, *self.directory.glob("kubelet-client-2*")]:
            if other != self.current.resolve():
                other.unlink()
        return self.current.read_bytes()
