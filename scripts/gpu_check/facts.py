"""What cudatrace assumes of the driver, where only a GPU can tell."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .process import OutOfTime, Runner
from .results import Grade, Row

PROBES = Path(__file__).resolve().parent / "programs/driver_probes.py"
MASK = "CUDA_VISIBLE_DEVICES"


class NoAnswer(Exception):
    pass


@dataclass
class Assumption:
    statement: str
    probe: str
    # None: this machine cannot tell.
    holds: Callable[[Mapping[str, Any]], bool | None]
    variables: Mapping[str, str] = field(default_factory=dict)


def ask(
    runner: Runner, probe: str, variables: Mapping[str, str] | None = None
) -> dict[str, Any]:
    finished = runner.run(probe, [sys.executable, str(PROBES), probe], 30, variables)
    if finished.status != 0:
        last_words = finished.stderr.strip().splitlines()[-1:]
        raise NoAnswer(": ".join([f"the probe {finished.ending()}", *last_words]))
    return dict(json.loads(finished.stdout.splitlines()[-1]))


def returns(seen: Mapping[str, Any], name: str, code: int) -> bool | None:
    return None if seen[name] is None else bool(seen[name] == code)


def shows(count: int) -> Callable[[Mapping[str, Any]], bool]:
    return lambda seen: bool(seen["devices"] == count)


def assumptions(mask: str | None) -> list[Assumption]:
    # Only a GPU that the user's own mask allows is ever named.
    own = (mask or "0").split(",")[0].strip()
    found = [
        Assumption(
            "Code for another GPU gives 209 from a cuLibrary call, a query or the launch",
            "missing_image",
            lambda seen: None if None in seen.values() else 209 in seen.values(),
        ),
        Assumption(
            "After a fault, asking a kernel's name returns the fault",
            "after_fault",
            lambda seen: returns(seen, "cuFuncGetName", seen["fault"]),
        ),
        Assumption(
            "After a fault, querying an event returns the fault",
            "after_fault",
            lambda seen: returns(seen, "cuEventQuery", seen["fault"]),
        ),
        Assumption(
            "After a fault, querying a never-recorded event returns the fault",
            "after_fault",
            lambda seen: returns(seen, "cuEventQuery, never recorded", seen["fault"]),
        ),
        Assumption(
            "After a fault, pinned host memory can still be read",
            "after_fault",
            lambda seen: bool(seen["pinned memory intact"]),
        ),
        Assumption(
            "A child forked after cuInit gets 3",
            "after_fork",
            lambda seen: returns(seen, "cuDevicePrimaryCtxRetain", 3),
        ),
        Assumption("The mask is not read before cuInit", "mask_before_init", shows(0)),
        Assumption(
            "The mask is not read again after cuInit",
            "mask_after_init",
            lambda seen: bool(seen["devices"] > 0),
        ),
        Assumption(
            "CUDA_DEVICE_ORDER=PCI_BUS_ID gives nvidia-smi's order (needs two GPUs, no mask)",
            "order",
            lambda seen: (
                None if mask or seen["devices"] < 2 else bool(seen["in PCI order"])
            ),
            {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
        ),
    ]
    masks = [
        ("Spaces around an entry of the mask are ignored", f" {own} ", 1),
        ("A repeated entry in the mask hides every GPU", f"{own},{own}", 0),
        ("Quotes inside the mask hide every GPU", f'"{own}"', 0),
    ]
    if own.isdigit():
        masks.append(("A mask such as 0;1 counts as its first number", f"{own};1", 1))
    for statement, text, count in masks:
        found.append(Assumption(statement, "visible", shows(count), {MASK: text}))
    return found


def settle(runner: Runner) -> Iterator[Row]:
    answers: dict[str, dict[str, Any]] = {}
    for it in assumptions(runner.environment.get(MASK)):
        question = f"{it.probe} {it.variables}"
        try:
            if question not in answers:
                answers[question] = ask(runner, it.probe, it.variables)
        except (NoAnswer, OutOfTime) as why:
            yield Row(it.statement, Grade.NOT_RUN, str(why) or "out of time")
            continue
        seen = answers[question]
        grades = {True: Grade.OK, False: Grade.WRONG, None: Grade.NOT_RUN}
        finding = ", ".join(
            f"{name}: {'absent' if value is None else value}"
            for name, value in seen.items()
        )
        yield Row(it.statement, grades[it.holds(seen)], finding)
