"""What failures cost on the simulated driver: many of them, and a large one. Exits 1 on a missed goal."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HOSTS = Path(__file__).resolve().parent.parent / "tests/hosts"
FEW, MANY = 100, 1000
MOST_GROWTH = 1.5
MOST_BYTES = 5_000_000

START = """
import sys, time
from ctypes_driver import *
def finish(seconds):
    status = open("/proc/self/status").read()
    print(seconds, status.split("VmHWM:")[1].split()[0])
"""

RESETS = """
start = time.process_time()
for _ in range(int(sys.argv[1])):
    assert launch(load("step")) or cuda.cuCtxSynchronize()
    check(cuda.cuDevicePrimaryCtxReset_v2(0))
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))
finish(time.process_time() - start)
"""

DEEP = """
step = load("step")
exec(compile("def forward():" + "\\n launch(step)" * 2040, "site-packages/acme/model.py", "exec"))
exec(compile("def descend(n): return descend(n - 1) if n else forward()", "site-packages/torch/module.py", "exec"))
descend(260)
start = time.process_time()
assert cuda.cuCtxSynchronize()
finish(time.process_time() - start)
"""


@dataclass
class Cost:
    seconds: float
    peak_kib: float
    trace_bytes: int


def measure(launcher: list[str], simulator: Path, script: str, faults: int) -> Cost:
    """Each of the first `faults` launches faults."""
    rules = (f"fault kernel=step nth={nth + 1}" for nth in range(faults))
    variables = {
        "PATH": os.defpath,
        "PYTHONPATH": str(HOSTS),
        "LD_LIBRARY_PATH": str(simulator / "driver"),
        "CUDASIM": ";".join(rules),
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fit.py").write_text(START + script)
        command = [*launcher, sys.executable, "-B", "fit.py", str(faults)]
        run = subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, check=False
        )
        if not run.stdout:
            sys.exit(f"{command} failed: {run.stderr.decode()}")
        seconds, peak = map(float, run.stdout.split())
        traces = Path(folder).glob("*.json")
        return Cost(seconds, peak, sum(trace.stat().st_size for trace in traces))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cudatrace", type=Path)
    parser.add_argument("simulator", type=Path)
    arguments = parser.parse_args()
    simulator = arguments.simulator.resolve()
    traced = [str(arguments.cudatrace.resolve()), "run", "--mode", "async", "--"]

    few, many = (
        measure(traced, simulator, RESETS, faults).seconds / faults
        for faults in (FEW, MANY)
    )
    print(
        f"time for each fault, {MANY} against {FEW}: {many / few:.2f}x"
        f" (goal {MOST_GROWTH}; {many * 1e3:.1f} and {few * 1e3:.1f} ms)"
    )
    plain, deep = (measure(launcher, simulator, DEEP, 1) for launcher in ([], traced))
    print(
        f"peak memory with deep candidates, against untraced: {deep.peak_kib / plain.peak_kib:.1f}x"
        f" ({deep.peak_kib / 1024:.0f} and {plain.peak_kib / 1024:.0f} MiB;"
        f" {deep.seconds:.1f} s; a trace of {deep.trace_bytes / 1e6:.1f} MB)"
    )
    return 0 if many / few <= MOST_GROWTH and 0 < deep.trace_bytes < MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
