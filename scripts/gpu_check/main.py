"""Checks cudatrace on this machine's GPU, with prebuilt binaries and no network.

It runs the self-test, tests what cudatrace assumes of the driver, and traces healthy and failing
programs in whichever of PyTorch, Triton, CuPy, JAX, numba and nvcc are installed. It provokes real
GPU faults, which appear in the kernel log as Xid messages: don't run it on a GPU shared through MPS.

Exit status: 0; 1 if a result is wrong; 2 if there is no GPU or no cudatrace to check.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import facts, judge, results, software
from .process import OutOfTime, Runner
from .results import Grade, Row

REPOSITORY = Path(__file__).resolve().parents[2]
SELFTEST_SECONDS = 180


class CannotStart(Exception):
    pass


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--cudatrace",
        metavar="PATH",
        help="the binary (default: target/release, then PATH, then target/debug)",
    )
    parser.add_argument(
        "--python",
        metavar="PATH",
        action="append",
        help="a Python whose frameworks to try; may be repeated (default: this one)",
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        default=Path("gpu-check.md"),
        help="the results file (default: %(default)s)",
    )
    parser.add_argument(
        "--seconds",
        type=positive,
        default=450,
        help="what has not run by then is listed as not run (default: %(default)s)",
    )
    parser.add_argument(
        "--jobs",
        type=positive,
        default=max(1, min(4, len(os.sched_getaffinity(0)) // 2)),
        help="programs at once; use 1 on a GPU in exclusive mode (default: %(default)s)",
    )
    return parser.parse_args()


def executable(*choices: str) -> str:
    for choice in choices:
        path = shutil.which(choice)
        if path:
            # Links are not followed: a virtual environment's Python is one.
            return os.path.abspath(path)
    raise CannotStart(f"found no program to run at {' or '.join(choices)}")


def find_cudatrace(given: str | None) -> str:
    if given:
        return executable(given)
    release, debug = (
        REPOSITORY / "target" / it / "cudatrace" for it in ("release", "debug")
    )
    return executable(str(release), "cudatrace", str(debug))


def say(text: str) -> None:
    print(results.plain(text), file=sys.stderr, flush=True)


def self_test(runner: Runner, cudatrace: str) -> tuple[str, Row]:
    try:
        run = runner.run([cudatrace, "selftest"], SELFTEST_SECONDS)
    except OutOfTime:
        return "Not run: out of time.", Row("self-test", Grade.NOT_RUN)
    if run.status == 2:
        raise CannotStart(run.stderr.strip())
    text = run.stdout.strip()
    if run.status == 0:
        return text, Row("self-test", Grade.OK)
    text += f"\n\nIt {run.ending()}.\n\n{results.block(run.stderr)}"
    return text, Row("self-test", Grade.WRONG)


def try_software(
    runner: Runner, cudatrace: str, plan: software.Plan, jobs: int
) -> list[Row]:
    def run(trial: judge.Trial) -> list[Row]:
        rows = judge.run_trial(runner, cudatrace, trial)
        for row in rows:
            say(f"{row.title}: {row.grade.value}")
        return rows

    with ThreadPoolExecutor(jobs) as pool:
        try:
            rows = [row for rows in pool.map(run, plan.trials()) for row in rows]
        finally:
            # After Ctrl-C, the workers kill their programs and start no more.
            runner.stop()
    return sorted(rows, key=lambda row: row.title) + plan.left_out


def check(arguments: argparse.Namespace, runner: Runner) -> int:
    started = time.monotonic()
    cudatrace = find_cudatrace(arguments.cudatrace)
    pythons = [executable(it) for it in arguments.python or [sys.executable]]
    if not os.access(arguments.out.parent, os.W_OK) or arguments.out.is_dir():
        raise CannotStart(f"cannot write {arguments.out}")
    try:
        capability = facts.ask(runner, "describe")["capability"]
    except (facts.NoAnswer, OutOfTime) as why:
        raise CannotStart(f"no GPU to check: {str(why) or 'out of time'}") from why

    say("running the self-test")
    self_test_text, self_test_row = self_test(runner, cudatrace)
    say(f"self-test: {self_test_row.grade.value}\nasking the driver")
    assumptions = facts.settle(runner)
    plan = software.plan(runner, pythons, capability)
    programs = try_software(runner, cudatrace, plan, arguments.jobs)

    rows = [self_test_row, *assumptions, *programs]
    summary = f"{results.tally(rows)}, in {time.monotonic() - started:.0f} s."
    parts = [
        f"# cudatrace GPU check\n\n{summary}",
        f"## Self-test\n\n{self_test_text}",
        results.section("Assumptions about the driver", "Assumption", assumptions),
        results.section("Real software", "Program", programs),
    ]
    arguments.out.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    print(f"{summary} The results are in {arguments.out}")
    return int(any(row.grade is Grade.WRONG for row in rows))


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        try:
            return check(arguments, Runner(arguments.seconds, Path(scratch)))
        except CannotStart as why:
            say(f"gpu-check: {why}")
            return 2
        except KeyboardInterrupt:
            return 130
