"""Compares observations with each other, and with what a scenario expects."""

import json
import re
from collections.abc import Iterator
from typing import Any

ABSENT = "(absent)"


class Has:
    """Expects a string to hold each of these parts, or a list to hold an item for each. A string may be part of an item."""

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def __repr__(self) -> str:
        return f"Has{self.parts!r}"

    def missing(self, observed: object) -> list[object]:
        items = observed if isinstance(observed, list) else [observed]
        return [part for part in self.parts if not any(holds(item, part) for item in items)]


def holds(item: object, part: object) -> bool:
    return part in item if isinstance(item, str) and isinstance(part, str) else not any(unmet(part, item))


def show(value: object) -> str:
    return json.dumps(value, default=repr, ensure_ascii=False)[:1500]


def unmet(expected: Any, observed: Any, path: str = "") -> Iterator[str]:
    """A dictionary may have more keys than were expected. An expected None matches an absent key."""
    if isinstance(expected, dict) and isinstance(observed, dict) and expected:
        for key, value in expected.items():
            yield from unmet(value, observed.get(key), f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(observed, list) and len(expected) == len(observed):
        for index, (value, item) in enumerate(zip(expected, observed)):
            yield from unmet(value, item, f"{path}.{index}")
    elif not matches(expected, observed):
        yield f"{path[1:] or 'the result'}\n  expected: {show(expected)}\n  observed: {show(observed)}"


def matches(expected: object, observed: object) -> bool:
    if isinstance(expected, Has):
        return not expected.missing(observed)
    if isinstance(expected, re.Pattern):
        return isinstance(observed, str) and bool(expected.search(observed))
    return expected == observed


def differences(kubelet: Any, nodeling: Any, path: str = "") -> Iterator[str]:
    if kubelet == nodeling:
        return
    if isinstance(kubelet, dict) and isinstance(nodeling, dict):
        for key in kubelet | nodeling:
            yield from differences(kubelet.get(key, ABSENT), nodeling.get(key, ABSENT), f"{path}.{key}")
        return
    if isinstance(kubelet, list) and isinstance(nodeling, list):
        if len(kubelet) == len(nodeling) and all(isinstance(item, dict) for item in kubelet):
            for index, (theirs, ours) in enumerate(zip(kubelet, nodeling)):
                yield from differences(theirs, ours, f"{path}.{index}")
            return
        unshared = [item for item in kubelet if item not in nodeling], [item for item in nodeling if item not in kubelet]
        if any(unshared):
            (kubelet, nodeling), path = unshared, f"{path or '.the result'} (without the items that both have)"
    yield f"{path[1:] or 'the result'}\n  kubelet:  {show(kubelet)}\n  nodeling: {show(nodeling)}"


def without(value: Any, path: list[str]) -> Any:
    """Leaves out what a dotted path names. `*` is any key or index, and a list of Events is indexed by reason."""
    step, rest = path[0], path[1:]
    if isinstance(value, dict):
        return {key: without(item, rest) if step in (key, "*") else item
                for key, item in value.items() if rest or step not in (key, "*")}
    if isinstance(value, list):
        def is_named(index: int, item: object) -> bool:
            return step in ("*", str(index)) or isinstance(item, str) and bool(re.match(rf"\w+ {re.escape(step)}\b", item))
        return [without(item, rest) if is_named(index, item) else item
                for index, item in enumerate(value) if rest or not is_named(index, item)]
    return value
