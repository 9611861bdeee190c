"""A plugin's socket under `plugins_registry`, which is what node-driver-registrar serves for a CSI driver."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .api import Object
from .cri import Fields, Message
from .grpc_server import GrpcServer, Method
from .host import ROOT_DIR
from .wait import wait_for

PLUGINS_REGISTRY = ROOT_DIR / "plugins_registry"


class Registrar(GrpcServer):
    """`socket` is relative to `plugins_registry`. With no `endpoint`, the plugin's own `methods` are served here too."""

    def __init__(self, socket: str, kind: str, name: str, versions: Sequence[str], endpoint: Path | None = None,
                 methods: Mapping[str, Method] = {}) -> None:
        # Each outcome that an agent has told it.
        self.statuses: list[Object] = []
        info: Message = {1: kind, 2: name, 3: str(endpoint or ""), 4: [*versions]}
        super().__init__(PLUGINS_REGISTRY / socket, {"/pluginregistration.Registration/GetInfo": lambda _: info,
                                                     "/pluginregistration.Registration/NotifyRegistrationStatus": self._notify,
                                                     **methods})

    def wait_status(self, count: int = 1) -> Object:
        """The outcome that comes at this place, counting from 1."""
        return wait_for(f"the agent to answer {self.path.name}", lambda: self.statuses[count - 1:])[0]

    def _notify(self, status: Fields) -> Message:
        self.statuses.append({"registered": bool(status.number(1)), "error": status.text(2)})
        return {}
