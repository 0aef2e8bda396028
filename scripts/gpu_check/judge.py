"""Runs one case under cudatrace, and grades the result."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import Finished, OutOfTime, Runner
from .results import Grade, Row
from .workloads import Case

# A failing case prints this just before its mistake.
READY = "ready"


class Wrong(Exception):
    pass


@dataclass
class Trial:
    software: str
    case: Case
    command: Sequence[str]
    source: Path

    def title(self, mode: str) -> str:
        return f"{self.software}: {self.case.name.replace('_', ' ')}, {mode}"

    def blamed_line(self) -> int | None:
        """The line of the case's function that is marked as the one to name."""
        inside = False
        for number, line in enumerate(self.source.read_text().splitlines(), 1):
            if line.startswith("def "):
                inside = line.startswith(f"def {self.case.name}(")
            if inside and line.endswith("# blamed"):
                return number
        return None


def run_trial(runner: Runner, cudatrace: str, trial: Trial) -> list[Row]:
    case = trial.case
    command = [*trial.command, case.name]
    rows: list[Row] = []
    try:
        untraced = runner.run(command, case.seconds, case.variables)
        obstacle = why_unusable(case, untraced)
        if obstacle:
            return [
                Row(trial.title("untraced"), Grade.NOT_RUN, obstacle, untraced.stderr)
            ]
        for mode in case.modes:
            out = runner.new_folder()
            tracer = [cudatrace, "run", "--mode", mode, "--out", str(out), "--"]
            traced = runner.run(tracer + command, case.seconds, case.variables)
            try:
                finding = grade(trial, mode, untraced, traced, out)
                rows.append(Row(trial.title(mode), Grade.OK, finding))
            except Wrong as why:
                rows.append(
                    Row(trial.title(mode), Grade.WRONG, str(why), traced.stderr)
                )
    except OutOfTime:
        for mode in case.modes[len(rows) :]:
            rows.append(Row(trial.title(mode), Grade.NOT_RUN, "out of time"))
    return rows


def why_unusable(case: Case, untraced: Finished) -> str | None:
    """A case that misbehaves without cudatrace can show nothing about cudatrace."""
    if case.code is None:
        return None if untraced.status == 0 else f"it {untraced.ending()}"
    if READY not in untraced.stdout.splitlines() or untraced.status is None:
        return f"it {untraced.ending()} before the intended failure"
    return "it did not fail" if untraced.status == 0 else None


def grade(
    trial: Trial, mode: str, untraced: Finished, traced: Finished, out: Path
) -> str:
    paths = list(out.glob("cudatrace-*.json"))
    if traced.status is None or (traced.status == 0) != (untraced.status == 0):
        raise Wrong(f"it {traced.ending()}, and untraced it {untraced.ending()}")
    if trial.case.code is None:
        if traced.stdout != untraced.stdout:
            raise Wrong(f"it printed {traced.stdout!r}, not {untraced.stdout!r}")
        if paths:
            raise Wrong("a trace was written although nothing failed")
        closing = [
            it for it in traced.stderr.splitlines() if it.startswith("cudatrace")
        ]
        return closing[-1] if closing else "silent"
    if len(paths) != 1:
        raise Wrong(f"{len(paths)} traces were written, not 1")
    try:
        return grade_failure(
            trial, mode, json.loads(paths[0].read_text())["failures"][0]
        )
    except (ValueError, LookupError) as error:
        raise Wrong(f"the trace cannot be read: {error!r}") from error


def grade_failure(trial: Trial, mode: str, failure: Mapping[str, Any]) -> str:
    case = trial.case
    code, cause = failure["error"]["code"], failure["diagnosis"]["cause"]
    if code != case.code:
        raise Wrong(f"the error is {code}, not {case.code}")
    if case.causes and cause not in case.causes:
        raise Wrong(f"the cause is {cause}, not {' or '.join(case.causes)}")
    inner = failure["facts"].get("driver_api")
    finding = f"{code} from {failure['api']}{f' ({inner})' if inner else ''}, {cause}"

    places = [failure["call"]]
    if case.kernel:
        suspects = failure["suspects"]
        places = [it for it in suspects if case.kernel in it["kernel"]["name"]]
        if not places:
            raise Wrong(f"no suspect's name has {case.kernel}")
        if failure["attribution"] == "exact":
            finding += ", exact"
        elif mode == "sync" and not case.in_graph:
            raise Wrong("the kernel is only a candidate")
        else:
            finding += f", 1 of {len(suspects)} candidates"
    line = trial.blamed_line()
    if line is None:
        return finding
    frames = [frame for place in places for frame in place["python_stack"]]
    name = trial.source.name
    if not any(it["line"] == line and it["file"].endswith(name) for it in frames):
        raise Wrong(f"{name}:{line} is not named")
    return f"{finding}, {name}:{line}"
