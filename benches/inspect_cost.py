#!/usr/bin/env python3
"""Compares `cudatrace inspect` with `cuobjdump -lelf` on PyTorch 2.11's libtorch_cuda.so.

Needs `scripts/rig torch2.11 nvidia13`. Exits 1 if a ratio misses its goal.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

TIMES_FASTER = 100
TIMES_SMALLER = 20
INSPECT_RUNS = 5


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def measure(*command: object) -> Cost:
    """The kernel counts a child's peak from before exec, so it is never below this script's."""
    words = [str(word) for word in command]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawnp(words[0], words, os.environ, file_actions=quiet), 0
    )
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"{' '.join(words)} failed")
    return Cost(seconds, usage.ru_maxrss / 1024)


def in_rig(pattern: str) -> Path:
    script = Path(__file__).resolve().parent.parent / "scripts/rig"
    rig = Path(subprocess.check_output([script, "--path"], text=True).strip())
    found = next(rig.glob(pattern), None)
    if found is None:
        sys.exit(f"{pattern} is not installed: run `scripts/rig torch2.11 nvidia13`")
    return found


def read_into_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cudatrace", help="a release build of the cudatrace binary")
    cudatrace = parser.parse_args().cudatrace
    library = in_rig("torch2.11/lib/python3*/site-packages/torch/lib/libtorch_cuda.so")
    cuobjdump = in_rig("nvidia13/nvidia/cu13/bin/cuobjdump")

    read_into_cache(library)
    runs = [measure(cudatrace, "inspect", library) for _ in range(INSPECT_RUNS)]
    ours = Cost(
        statistics.median(run.seconds for run in runs),
        max(run.peak_mib for run in runs),
    )
    theirs = measure(cuobjdump, "-lelf", library)

    faster, smaller = theirs.seconds / ours.seconds, theirs.peak_mib / ours.peak_mib
    print(f"{library.name}, {library.stat().st_size >> 20} MiB, in the page cache")
    for name, cost in (("cuobjdump -lelf", theirs), ("cudatrace inspect", ours)):
        print(f"{name:<18} {cost.seconds:8.3f} s {cost.peak_mib:8.1f} MiB")
    print(f"time    {faster:.0f} times faster (goal: {TIMES_FASTER})")
    print(f"memory  at most 1/{smaller:.0f} (goal: 1/{TIMES_SMALLER})")
    return 0 if faster >= TIMES_FASTER and smaller > TIMES_SMALLER else 1


if __name__ == "__main__":
    sys.exit(main())
