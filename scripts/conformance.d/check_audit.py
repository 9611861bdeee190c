"""`audit` predicts a real kubelet's Node, from its process and from its /configz, and foresees its refusals."""

from collections.abc import Callable, Iterator
from functools import partial

from bench import Bench, Object, by_value, expect_same
from check_settings import CASES, Case, prepare

# The sandbox's API server has no certificate to show a kubelet.
OPEN_TO_THE_SERVER = ["--anonymous-auth=true", "--authorization-mode=AlwaysAllow"]


def checks() -> Iterator[tuple[str, Callable[[Bench], None]]]:
    for case in CASES:
        if case.refused == "unknown flag":
            continue  # It is no flag of `audit` either.
        if case.refused:
            yield f"foresees the refusal of {case.name}", partial(foresee, case)
        elif not case.raises:
            yield f"predicts {case.name}", partial(predict, case)


def rules(node: Object) -> set[str]:
    return {finding["rule"] for finding in node["findings"]}


def predict(case: Case, bench: Bench) -> None:
    flags, overlays = prepare(case, bench)
    kubelet = bench.kubelet([*flags, *OPEN_TO_THE_SERVER], overlays)
    node = bench.pressed_node(kubelet, "Ready")
    (found,) = bench.report(["audit"], overlays)["nodes"]
    expect_same("the name", kubelet.name, found["name"])
    for figures in ("capacity", "allocatable"):
        expect_same(figures, by_value(node["status"][figures]), by_value(found[figures]))
    expect_same("refusals", set(), rules(found) & {"refused-setting", "above-capacity"})

    if any(address["type"] == "InternalIP" for address in node["status"].get("addresses", [])):
        report = bench.report(["audit", "--cluster"])
        (asked,) = (each for each in report["nodes"] if each["name"] == kubelet.name)
        expect_same(f"the terms by /configz ({report['notes']})", found["withheld"], asked.get("withheld"))
        expect_same("a mismatch with its /configz", False, "allocatable-mismatch" in rules(asked))


def foresee(case: Case, bench: Bench) -> None:
    flags, overlays = prepare(case, bench)
    (found,) = bench.report(["audit", *flags], overlays)["nodes"]
    expect_same("a refusal", True, bool(rules(found) & {"refused-setting", "above-capacity"}))
