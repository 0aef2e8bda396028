"""How two sides of a benchmark are run and compared.

Separate runs differ by more than the margins, so the two sides take short turns on one core, and
each figure is the median of the turns' ratios.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# 64 MB.
MEMORY_ALLOWANCE_MIB = 61


@dataclass
class Result:
    work: str
    against: str
    ratio: float
    goal: float | None
    detail: str


@dataclass
class Setup:
    library: str
    simulator: Path
    rig: Path
    scratch: Path

    def variables(self, mode: str | None, **more: str) -> dict[str, str]:
        """A mode of None is untraced."""
        folders = f"{self.simulator}/driver:{self.rig}/cuda10.2/lib"
        tracing = {"LD_PRELOAD": self.library, "CUDATRACE_MODE": mode} if mode else {}
        return {
            "PATH": os.defpath,
            "HOME": str(self.scratch),
            "LD_LIBRARY_PATH": folders,
            "CUDASIM": "driver version=12090; device sm=70",
            "OMP_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
            **tracing,
            **more,
        }

    def python(self, part: str) -> str:
        return str(self.rig / part / "bin/python")

    def compiled(self, name: str) -> str:
        program = str(self.scratch / name)
        if os.path.exists(program):
            return program
        source = [str(HERE / f"{name}.c"), f"-I{HERE.parent}/tests/hosts"]
        driver = [f"-L{self.simulator}/driver", "-lcuda", "-pthread"]
        subprocess.run(["cc", "-O2", "-o", program, *source, *driver], check=True)
        return program


@contextmanager
def worker(
    command: list[str], variables: dict[str, str]
) -> Iterator[Callable[[str], list[float]]]:
    """Starts a program that answers each line with a line of numbers."""
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile("w+") as errors, subprocess.Popen(
        command, env=variables, stdin=pipe, stdout=pipe, stderr=errors, text=True
    ) as process:

        def ask(line: str) -> list[float]:
            assert process.stdin and process.stdout
            print(line, file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if not answer:
                errors.seek(0)
                sys.exit(f"{errors.read()}{command} stopped")
            return [float(word) for word in answer.split()]

        yield ask


def in_turns(
    turns: int, base: Callable[[], float], other: Callable[[], float]
) -> list[tuple[float, float]]:
    """The first turn is a warm-up, and the sides swap places each time."""
    pairs = []
    for turn in range(turns + 1):
        if turn % 2:
            pairs.append((base(), other()))
        else:
            second = other()
            pairs.append((base(), second))
    return pairs[1:]


def summary(
    pairs: list[tuple[float, float]], scale: float, unit: str
) -> tuple[float, str]:
    base, other = (statistics.median(side) * scale for side in zip(*pairs))
    return statistics.median(
        b / a for a, b in pairs
    ), f"{other:.4g} and {base:.4g} {unit}"
