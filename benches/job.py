"""Shows how the time and memory of `cudatrace show` grow with the number of ranks.

Usage: python3 benches/job.py target/release/cudatrace
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLE = Path(__file__).resolve().parent.parent / "tests/traces/format-1.json"
SIZES = (128, 256, 512, 1024)
RECENT_CALLS = 256
ROUNDS = 3
# How far above linear growth a ratio may lie before it counts as more than noise.
TOLERANCE = 1.25


def write_job(folder: Path, ranks: int) -> None:
    """Every rank gets the stored trace, with a full history and one of 16 failing lines."""
    trace = json.loads(SAMPLE.read_text())
    trace["recent_calls"] = (trace["recent_calls"] * RECENT_CALLS)[:RECENT_CALLS]
    failure = trace["failures"][0]
    folder.mkdir()
    for rank in range(ranks):
        trace["process"].update(rank=rank, world_size=ranks)
        failure["time_us"] += 1
        failure["suspects"][0]["python_stack"] = [
            {"file": "train.py", "line": rank % 16, "function": "step"}
        ]
        (folder / f"cudatrace-rank{rank}-1.json").write_text(
            json.dumps(trace, indent=2)
        )


def seconds(cudatrace: Path, folder: Path) -> float:
    """Processor time, which other work on the machine disturbs less than the clock's."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([cudatrace, "show", folder], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peak_kib(cudatrace: Path, folder: Path) -> int:
    """Reads the peak while the process, its work done, waits to print into a full pipe.

    The figure from wait4 would include this interpreter's memory, inherited at the fork.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    try:
        while True:
            os.write(writer, bytes(4096))
    except BlockingIOError:
        os.set_blocking(writer, True)
    with subprocess.Popen([cudatrace, "show", folder], stdout=writer) as process:
        about = Path(f"/proc/{process.pid}")
        # The first fields are the system call and its first argument: write, to stdout.
        while not (about / "syscall").read_text().startswith("1 0x1 "):
            if process.poll() is not None:
                sys.exit("cudatrace show ended without printing")
            time.sleep(0.01)
        status = (about / "status").read_text()
        os.close(reader)
        os.close(writer)
    return int(status.split("VmHWM:")[1].split()[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cudatrace", type=Path)
    cudatrace = parser.parse_args().cudatrace.resolve()

    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(size)) for size in SIZES]
        for index, size in enumerate(SIZES):
            write_job(folders[index], size)
        # The sizes take turns, so that a busy moment affects them alike.
        rounds = [
            [seconds(cudatrace, folder) for folder in folders] for _ in range(ROUNDS)
        ]
        peaks = [peak_kib(cudatrace, folder) for folder in folders]

    print("ranks  growth    time  peak memory")
    linear = True
    for index, size in enumerate(SIZES):
        growth = size / SIZES[0]
        time_ratio = statistics.median(times[index] / times[0] for times in rounds)
        memory_ratio = peaks[index] / peaks[0]
        print(f"{size:5}  {growth:5.0f}x  {time_ratio:5.2f}x  {memory_ratio:10.2f}x")
        linear &= max(time_ratio, memory_ratio) <= growth * TOLERANCE
    longest = statistics.median(times[-1] for times in rounds)
    print(
        f"{SIZES[-1]} ranks take {longest:.2f} s of processor time and {peaks[-1] / 1024:.1f} MiB"
    )
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main())
