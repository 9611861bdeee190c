"""The agent's own port, reached directly or with kubectl."""

import http.client
import json
import ssl
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .host import ADDRESS, HOME
from .run import Run
from .wait import PATIENCE_SECONDS

PORT = 10250
# The API server's certificate, which is also the authority that the agent trusts. Each key lies beside its certificate.
API_SERVER = HOME / "client.crt"


@dataclass(frozen=True)
class Reply:
    status: int
    # With names in lower case.
    headers: Mapping[str, str]
    text: str

    def json(self) -> Any:
        return json.loads(self.text)


def tls(certificate: Path | None = API_SERVER) -> ssl.SSLContext:
    """Accepts any server, as the API server does unless it is given an authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context


def call(path: str, method: str = "GET", *, certificate: Path | None = API_SERVER, token: str = "",
         headers: Mapping[str, str] = {}) -> Reply:
    """As the API server, unless it is given a token or another certificate."""
    connection = http.client.HTTPSConnection(ADDRESS, PORT, context=tls(None if token else certificate), timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path, headers={**headers, **({"Authorization": f"Bearer {token}"} if token else {})})
        response = connection.getresponse()
        text = "" if response.status == 101 else response.read().decode(errors="replace")
        return Reply(response.status, {name.lower(): value for name, value in response.getheaders()}, text)
    finally:
        connection.close()


def kubectl_command(run: Run, *arguments: str) -> list[str]:
    return ["kubectl", f"--namespace={run.namespace}", f"--cache-dir={HOME}/kubectl", *arguments]


def kubectl(run: Run, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """As the administrator, in the scenario's namespace."""
    return subprocess.run(kubectl_command(run, *arguments), input=stdin, capture_output=True, text=True, check=False,
                          timeout=PATIENCE_SECONDS)
