"""Finds what is installed, and turns it into trials."""

from __future__ import annotations

import contextlib
import itertools
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .judge import Trial
from .process import OutOfTime, Runner
from .results import Grade, Row
from .workloads import FRAMEWORKS, NVCC_CASES, NVCC_FOREIGN_CASE, NVCC_PROGRAM

PROGRAMS = Path(__file__).resolve().parent / "programs"

# Imports nothing, since importing a framework takes seconds.
LIST_MODULES = """
import importlib.metadata as metadata, importlib.util, re, sys
versions = {
    re.split("[-_]cuda", it.metadata["Name"] or "")[0].lower(): it.version
    for it in metadata.distributions()
}
for name in sys.argv[1:]:
    if importlib.util.find_spec(name):
        print(name, versions.get(name, "?"))
"""


class Plan:
    """It can be used even if a step that fills it in has failed half way."""

    def __init__(self, gpus: int, wanted: Callable[[str], bool]) -> None:
        self.gpus = gpus
        self.wanted = wanted
        self.groups: list[list[Trial]] = []

    def add(self, trials: Sequence[Trial]) -> Iterator[Row]:
        """Gives a row for each trial that cannot be run."""
        chosen = [it for it in trials if self.wanted(it.title())]
        self.groups.append([it for it in chosen if it.case.gpus <= self.gpus])
        for trial in chosen:
            if trial.case.gpus > self.gpus:
                why = f"with fewer than {trial.case.gpus} GPUs it launches no kernel"
                yield Row(trial.title(), Grade.NOT_RUN, why)

    def trials(self, timed: bool) -> list[Trial]:
        """In turns, so that running out of time leaves no framework wholly unchecked."""
        groups = (
            [it for it in group if it.case.is_timed() == timed] for group in self.groups
        )
        turns = itertools.zip_longest(*groups)
        return [trial for turn in turns for trial in turn if trial]


def add_frameworks(plan: Plan, runner: Runner, pythons: Sequence[str]) -> Iterator[Row]:
    modules = sorted({module for it in FRAMEWORKS for module in it.modules})
    installed = {}
    for python in pythons:
        listing = runner.run("packages", [python, "-c", LIST_MODULES, *modules], 40)
        if listing.status != 0:
            yield Row(python, Grade.NOT_RUN, f"it {listing.ending()}", listing.stderr)
        installed[python] = dict(
            re.findall(r"^(\w+) (\S+)$", listing.stdout, re.MULTILINE)
        )
    for framework in FRAMEWORKS:
        source = PROGRAMS / framework.program
        having = [it for it in pythons if set(framework.modules) <= set(installed[it])]
        if not having:
            needs = f"needs {' and '.join(framework.modules)}"
            yield Row(framework.title, Grade.NOT_INSTALLED, needs)
        for python in having if framework.modules else having[:1]:
            version = [installed[python][it] for it in framework.modules[:1]]
            title, command = (
                " ".join([framework.title, *version]),
                [python, str(source)],
            )
            yield from plan.add(
                [Trial(title, it, command, source) for it in framework.cases]
            )
    # A first import can read gigabytes from a cold disk, which no trial's limit should pay for.
    for python in pythons:
        if "torch" in installed[python] and plan.trials(timed=False):
            with contextlib.suppress(OutOfTime):
                runner.run("import torch", [python, "-c", "import torch"], 60)


def add_nvcc(plan: Plan, runner: Runner, capability: int) -> Iterator[Row]:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        yield (Row("nvcc", Grade.NOT_INSTALLED))
        return
    release = re.search(
        r"release ([\d.]+)", runner.run("nvcc", [nvcc, "--version"], 20).stdout
    )
    title = f"nvcc {release[1] if release else '?'}"
    codes = re.findall(
        r"sm_(\d+)\b", runner.run("nvcc", [nvcc, "--list-gpu-code"], 20).stdout
    )
    foreign = [code for code in codes if int(code) // 10 != capability // 10]
    builds = [(f"-arch=sm_{capability}", NVCC_CASES)]
    if foreign:
        flag = f"-gencode=arch=compute_{foreign[0]},code=sm_{foreign[0]}"
        builds.append((flag, [NVCC_FOREIGN_CASE]))
    else:
        why = "it lists no other GPU to build for"
        yield (Row(f"{title}: missing image", Grade.NOT_RUN, why))
    source = PROGRAMS / NVCC_PROGRAM
    for flag, cases in builds:
        program = str(runner.new_folder("nvcc program") / source.stem)
        build = runner.run("nvcc", [nvcc, flag, str(source), "-o", program], 60)
        if build.status == 0:
            yield from plan.add([Trial(title, it, [program], source) for it in cases])
        else:
            why = f"the build {build.ending()}"
            yield (Row(f"{title} {flag}", Grade.NOT_RUN, why, build.stderr))
