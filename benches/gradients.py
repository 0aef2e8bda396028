"""What it costs to keep the forward line of every autograd node, beside anomaly mode's cost."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator

from turns import HERE, Result, Setup, in_turns, summary, worker

OPERATIONS_IN_A_STEP = 100
WORK = "PyTorch 2.11, tiny operations with gradients"


def command(setup: Setup) -> list[str]:
    return [setup.python("torch2.11"), str(HERE / "gradient_loop.py")]


def variables(setup: Setup, mode: str | None) -> dict[str, str]:
    packages = setup.rig / "torch2.11/lib/python3.12/site-packages"
    overlay = [HERE.parent / "tests/sim/overlay", packages, setup.simulator]
    mirror = subprocess.check_output(overlay, text=True).strip()
    return setup.variables(mode, PYTHONPATH=mirror, CUDASIM="device sm=80")


def compare(
    setup: Setup, mode: str | None, arguments: list[str], turns: int, steps: int
) -> list[tuple[float, float]]:
    """Seconds for each operation, untraced and otherwise."""
    operations = steps * OPERATIONS_IN_A_STEP
    with worker(command(setup), variables(setup, None)) as base, worker(
        command(setup) + arguments, variables(setup, mode)
    ) as other:
        return in_turns(
            turns,
            lambda: base(str(steps))[0] / operations,
            lambda: other(str(steps))[0] / operations,
        )


def time(setup: Setup) -> Iterator[Result]:
    # A process keeps the luck of its memory layout, so several are used.
    traced = [pair for _ in range(3) for pair in compare(setup, "async", [], 100, 5)]
    anomaly = compare(setup, None, ["anomaly"], 20, 2)
    for name, pairs, goal in ("async", traced, 1.15), ("anomaly mode", anomaly, None):
        ratio, detail = summary(pairs, 1e6, "µs an operation")
        yield Result(f"{WORK}, {name}", "untraced", ratio, goal, detail)


def memory(setup: Setup) -> Iterator[Result]:
    with worker(command(setup), variables(setup, "async")) as ask:
        early, late = ask("1000")[1] / 1024, ask("9000")[1] / 1024
    detail = f"{late:.1f} and {early:.1f} MiB"
    work = f"{WORK}, peak memory after 10,000 steps"
    yield Result(work, "1,000", late / early, 1.01, detail)
