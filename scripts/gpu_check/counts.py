"""Compares the launches that cudatrace sees with the kernels that torch.profiler sees run.

The profiler has an untraced process of its own, so that neither tool can affect the other.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial

from .judge import Trial, Wrong, graded
from .process import Finished, Runner
from .results import Row

# The program launches this kernel before and after the work that the profiler watches.
FENCE = "spin_kernel"


def run_trial(runner: Runner, cudatrace: str, trial: Trial) -> Iterator[Row]:
    case = trial.case
    command = [*trial.command_in(cudatrace, None), "profile"]
    profiled = runner.run(trial.title("profiled"), command, case.seconds)
    if profiled.status != 0:
        yield trial.unusable(f"with the profiler it {profiled.ending()}", profiled)
        return
    expected = sum(it.startswith("kernel ") for it in profiled.stdout.splitlines())
    if not expected:
        yield trial.unusable("the profiler saw no kernel", profiled)
        return
    for mode in case.modes:
        command = trial.command_in(cudatrace, mode, "--log-all")
        traced = runner.run(trial.title(mode), command, case.seconds)
        yield graded(trial.title(mode), traced, partial(check, traced, expected))


def check(traced: Finished, expected: int) -> str:
    if traced.status != 0:
        raise Wrong(f"it {traced.ending()}, and untraced it succeeded")
    logs = traced.folder.glob("cudatrace-*.jsonl")
    calls = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    calls.sort(key=lambda call: call["time_us"])
    kernels = [it["kernel"] for it in calls if it.get("kernel") and not it["result"]]
    fences = [index for index, name in enumerate(kernels) if FENCE in name]
    if len(fences) != 2:
        raise Wrong(f"the call log has {len(fences)} launches of {FENCE}, not 2")
    seen = fences[1] - fences[0] - 1
    if seen != expected:
        raise Wrong(f"cudatrace saw {seen} launches, and torch.profiler {expected}")
    return f"cudatrace and torch.profiler both saw {seen} launches"
