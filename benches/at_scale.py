"""Benchmarks with kernels that take time, and with many nodes, threads, streams and allocations.

A turn lasts a set time, so that other work on the machine interrupts both sides equally often.
"""

from __future__ import annotations

import statistics
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Callable, NamedTuple

from turns import MEMORY_ALLOWANCE_MIB, Result, Setup, in_turns, summary, worker

MODES = ("sync", "async")


class Side(NamedTuple):
    """A run of at_scale.c. A mode of None is untraced."""

    work: str
    size: int
    mode: str | None
    variables: dict[str, str] | None = None

    def start(
        self, setup: Setup
    ) -> AbstractContextManager[Callable[[str], list[float]]]:
        command = [setup.compiled("at_scale"), self.work, str(self.size)]
        return worker(command, setup.variables(self.mode, **(self.variables or {})))


def compare(
    setup: Setup, base: Side, other: Side, turns: int, turn_ms: int
) -> tuple[float, str]:
    pairs = []
    # A process keeps the luck of its memory layout, so several are used.
    for _ in range(3):
        with base.start(setup) as first, other.start(setup) as second:
            pairs += in_turns(
                turns, lambda: first(str(turn_ms))[0], lambda: second(str(turn_ms))[0]
            )
    return in_microseconds(pairs)


def in_microseconds(pairs: list[tuple[float, float]]) -> tuple[float, str]:
    return summary(pairs, 1e6, "µs each")


def row(
    work: str, against: str, goal: float | None, found: tuple[float, str]
) -> Result:
    return Result(work, against, found[0], goal, found[1])


def waiting(
    setup: Setup, kernel_us: int, goal: float, turns: int, turn_ms: int, note: str = ""
) -> Iterator[Result]:
    timed = {"CUDASIM": f"kernel name=scale ms={kernel_us / 1000}"}
    blocking = Side("launch", 1, None, {**timed, "CUDA_LAUNCH_BLOCKING": "1"})
    found = compare(setup, blocking, Side("launch", 1, "sync", timed), turns, turn_ms)
    work = f"Kernels of {kernel_us:,} µs{note}, sync"
    yield row(work, "CUDA_LAUNCH_BLOCKING=1", goal, found)


def waiting_on_a_busy_core(setup: Setup) -> Iterator[Result]:
    """The child inherits the one core. A turn spans many of the scheduler's slices."""
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as child:
        try:
            yield from waiting(setup, 30, 1.25, 5, 100, ", a busy child on the core")
        finally:
            child.kill()


def growth(
    setup: Setup, title: str, work: str, small: int, large: int, goal: float
) -> Iterator[Result]:
    """The untraced row shows how much of the growth is the simulator's own."""
    for mode in (*MODES, None):
        found = compare(setup, Side(work, small, mode), Side(work, large, mode), 7, 10)
        name = f"{title.format(large)}, {mode or 'untraced'}"
        yield row(name, f"{small:,}", goal if mode else None, found)


def graph_update(setup: Setup, work: str, how: str) -> Iterator[Result]:
    title, nodes = how + ", each of {:,} nodes", 8000
    yield from growth(setup, title, work, 800, nodes, 1.5)
    for mode in MODES:
        found = compare(setup, Side(work, nodes, None), Side(work, nodes, mode), 7, 10)
        yield row(f"{title.format(nodes)}, {mode}", "untraced", 3, found)


def crowd(setup: Setup, state: str) -> Iterator[Result]:
    work, threads = f"crowd-{state}", 256
    title = f"after {{}} threads ({state}) used 32 streams"
    yield from growth(setup, f"Launch, record and wait {title}", work, 8, threads, 2)

    def peak_mib(mode: str | None) -> float:
        with Side(work, threads, mode).start(setup) as ask:
            return ask("100")[1] / 1024

    untraced = peak_mib(None)
    for mode in MODES:
        traced = peak_mib(mode)
        yield Result(
            f"Peak memory {title.format(threads)}, {mode}",
            "untraced + 64 MB",
            traced / (untraced + MEMORY_ALLOWANCE_MIB),
            1,
            f"{traced:.1f} and {untraced:.1f} MiB untraced",
        )


def streams(setup: Setup) -> Iterator[Result]:
    """The streams stay alive, so each turn needs new processes: ten small, or one large."""
    small, large = 1000, 10_000

    def turn(size: int, mode: str | None) -> float:
        times = []
        for _ in range(large // size):
            with Side("streams", size, mode).start(setup) as ask:
                times.append(ask("0")[0])
        return statistics.mean(times)

    for mode in (*MODES, None):
        pairs = in_turns(7, partial(turn, small, mode), partial(turn, large, mode))
        work = (
            f"Creating and using each of {large:,} live streams, {mode or 'untraced'}"
        )
        yield row(work, f"{small:,}", 1.5 if mode else None, in_microseconds(pairs))


def benchmarks(setup: Setup) -> dict[str, Iterator[Result]]:
    in_executable = "cuGraphExecKernelNodeSetParams"
    refusal = "A survived out-of-memory error with {:,} live allocations"
    return {
        "wait-10us": waiting(setup, 10, 1.1, 101, 1),
        "wait-300us": waiting(setup, 300, 1.1, 101, 1),
        "wait-3ms": waiting(setup, 3000, 1.1, 61, 1),
        "wait-busy": waiting_on_a_busy_core(setup),
        "graph-added": graph_update(setup, "graph-added", f"{in_executable} (added)"),
        "graph-captured": graph_update(
            setup, "graph-captured", f"{in_executable} (captured)"
        ),
        "graph-source": graph_update(
            setup, "graph-source", "cuGraphKernelNodeSetParams"
        ),
        "crowd-alive": crowd(setup, "alive"),
        "crowd-ended": crowd(setup, "ended"),
        "streams": streams(setup),
        "out-of-memory": growth(setup, refusal, "out-of-memory", 10_000, 100_000, 1.5),
    }
