"""Runs the case that the first argument names.

A healthy case prints its result and returns a step, which ends by waiting for the GPU. The program
then prints "warm". For each line "idle" or "busy" on stdin it repeats the step for a short turn,
and answers with that word and the seconds that one step took.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, Callable

Step = Callable[[], object]
# A busy turn has to span many of the scheduler's slices.
TURN_SECONDS = {"idle": 0.05, "busy": 0.12}


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    """Keeps every thread to two cores for good, and puts a child on each, as a data loader is."""
    cores = sorted(os.sched_getaffinity(0))[-2:]
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(int(thread), cores)
    children = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in cores]
    try:
        for child, core in zip(children, cores):
            os.sched_setaffinity(child.pid, [core])
        yield
    finally:
        for child in children:
            child.kill()
            child.wait()


def seconds_of(step: Step, turn_seconds: float) -> float:
    start, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - start < turn_seconds:
        step()
        steps += 1
    return (time.perf_counter() - start) / steps


def main(cases: Mapping[str, Any]) -> None:
    step = cases[sys.argv[1]]()
    if step is None:
        return
    step()
    print("warm", flush=True)
    for turn in map(str.strip, sys.stdin):
        with busy_cores() if turn == "busy" else contextlib.nullcontext():
            seconds = seconds_of(step, TURN_SECONDS[turn])
        print(turn, seconds, flush=True)
