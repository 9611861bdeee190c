"""How scenarios are declared and found."""

import hashlib
import importlib
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from .api import Object
from .conditions import Until, finished
from .run import Run

Act = Callable[[Run], object]


class Options(TypedDict, total=False):
    """The fields of `Scenario` that have defaults."""

    expect: object
    ignore: Sequence[str]
    flags: Sequence[str]
    config: Mapping[str, object]
    alone: bool
    only: str


@dataclass(frozen=True)
class Scenario:
    name: str
    act: Act
    # What each agent must observe, as `matching.unmet` reads it.
    expect: object = None
    # Dotted paths that are not compared between the agents. `expect` still applies to them.
    ignore: Sequence[str] = ()
    # More flags and KubeletConfiguration keys. Scenarios with the same ones run together.
    flags: Sequence[str] = ()
    config: Mapping[str, object] | None = None
    # No other scenario runs on the host meanwhile.
    alone: bool = False
    # The one agent to run it under.
    only: str = ""

    @property
    def namespace(self) -> str:
        words = re.sub(r"[^a-z0-9]+", "-", self.name.lower())[:16].strip("-")
        return f"{words}-{hashlib.sha256(self.name.encode()).hexdigest()[:6]}"


SCENARIOS: dict[str, Scenario] = {}


def declare(name: str, act: Act, options: Options) -> None:
    # The file that called `scenario` or `compare` names the area.
    name = f"{sys._getframe(2).f_globals['__name__'].rpartition('.')[2]}: {name}"
    if name in SCENARIOS:
        raise ValueError(f"two scenarios are named {name!r}")
    if options.get("only") and options.get("expect") is None:
        raise ValueError(f"{name!r} runs under one agent, so it needs `expect`")
    SCENARIOS[name] = Scenario(name, act, **options)


def scenario(name: str, **options: Unpack[Options]) -> Callable[[Act], Act]:
    """Declares a function that acts, and returns what it observed as JSON values."""
    def register(act: Act) -> Act:
        declare(name, act, options)
        return act
    return register


def compare(name: str, pod: Object, *, objects: Sequence[Object] = (), files: Mapping[str, str] = {},
            until: Until = finished, output: object = None, **options: Unpack[Options]) -> None:
    """Declares a pod that is run and observed. `output` is what its container `main` is expected to print."""
    def act(run: Run) -> object:
        run.write(files)
        run.create(*objects, pod)
        return run.observe(pod["metadata"]["name"], run.wait(until, pod["metadata"]["name"]))

    expect = options.get("expect") or {}
    if output is not None and isinstance(expect, dict):
        options["expect"] = {**expect, "output": {"main": output, **expect.get("output", {})}}
    declare(name, act, options)


def load() -> dict[str, Scenario]:
    for module in pkgutil.iter_modules(importlib.import_module("scenarios").__path__):
        importlib.import_module(f"scenarios.{module.name}")
    return SCENARIOS
