"""Finds what is installed, and turns it into trials."""

from __future__ import annotations

import itertools
import re
import shutil
from collections.abc import Sequence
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
    def __init__(self) -> None:
        self.groups: list[list[Trial]] = []
        self.left_out: list[Row] = []

    def trials(self) -> list[Trial]:
        """In turns, so that running out of time leaves no framework wholly unchecked."""
        turns = itertools.zip_longest(*self.groups)
        return [trial for turn in turns for trial in turn if trial]


def plan(runner: Runner, pythons: Sequence[str], capability: int) -> Plan:
    found = Plan()
    try:
        add_frameworks(found, runner, pythons)
        add_nvcc(found, runner, capability)
    except OutOfTime:
        found.left_out.append(Row("The other software", Grade.NOT_RUN, "out of time"))
    return found


def add_frameworks(found: Plan, runner: Runner, pythons: Sequence[str]) -> None:
    modules = [framework.modules[0] for framework in FRAMEWORKS]
    installed = {}
    for python in pythons:
        listing = runner.run([python, "-c", LIST_MODULES, *modules], 30)
        if listing.status != 0:
            why = f"it {listing.ending()}"
            found.left_out.append(Row(python, Grade.NOT_RUN, why, listing.stderr))
        installed[python] = dict(
            re.findall(r"^(\w+) (\S+)$", listing.stdout, re.MULTILINE)
        )
    for framework in FRAMEWORKS:
        source = PROGRAMS / framework.program
        having = [it for it in pythons if set(framework.modules) <= set(installed[it])]
        if not having:
            needs = f"needs {' and '.join(framework.modules)}"
            found.left_out.append(Row(framework.title, Grade.NOT_INSTALLED, needs))
        for python in having:
            title = f"{framework.title} {installed[python][framework.modules[0]]}"
            command = [python, str(source)]
            found.groups.append(
                [Trial(title, it, command, source) for it in framework.cases]
            )


def add_nvcc(found: Plan, runner: Runner, capability: int) -> None:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        found.left_out.append(Row("nvcc", Grade.NOT_INSTALLED))
        return
    release = re.search(r"release ([\d.]+)", runner.run([nvcc, "--version"], 20).stdout)
    title = f"nvcc {release[1] if release else '?'}"
    codes = re.findall(r"sm_(\d+)\b", runner.run([nvcc, "--list-gpu-code"], 20).stdout)
    foreign = [code for code in codes if int(code) // 10 != capability // 10]
    builds = [(f"-arch=sm_{capability}", NVCC_CASES)]
    if foreign:
        flag = f"-gencode=arch=compute_{foreign[0]},code=sm_{foreign[0]}"
        builds.append((flag, [NVCC_FOREIGN_CASE]))
    else:
        why = "it lists no other GPU to build for"
        found.left_out.append(Row(f"{title}: missing image", Grade.NOT_RUN, why))
    source = PROGRAMS / NVCC_PROGRAM
    for flag, cases in builds:
        program = str(runner.new_folder() / source.stem)
        build = runner.run([nvcc, flag, str(source), "-o", program], 60)
        if build.status == 0:
            found.groups.append([Trial(title, it, [program], source) for it in cases])
        else:
            why = f"the build {build.ending()}"
            found.left_out.append(
                Row(f"{title} {flag}", Grade.NOT_RUN, why, build.stderr)
            )
