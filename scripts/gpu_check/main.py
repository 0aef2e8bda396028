"""Checks cudatrace on this machine's GPU, with prebuilt binaries and no network.

It runs the self-test, tests what cudatrace assumes of the driver, and traces healthy and failing
programs in whichever of PyTorch, Triton, CuPy, JAX, numba and nvcc are installed. Results are
written as they come. Every trace and output, and the self-test's core dump, is kept in a zip file
beside them. It provokes real GPU faults, which appear in the kernel log as Xid messages: don't run
it on a GPU shared through MPS.

Exit status: 0; 1 if a result is wrong; 2 if there is no GPU or no cudatrace to check.
"""

from __future__ import annotations

import argparse
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from . import counts, facts, healthy, judge, software
from .archive import Archive
from .process import DUMP, KEPT, Finished, OutOfTime, Runner
from .results import Grade, Results, Row, Section, plain

REPOSITORY = Path(__file__).resolve().parents[2]
# The most that the first two stages may take of the time that is left when each starts.
SELF_TEST_SHARE = 0.25
FAILURES_SHARE = 0.45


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
        help="the results file; the archive has its name with .zip (default: %(default)s)",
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
        default=max(1, min(6, len(os.sched_getaffinity(0)) // 2)),
        help="programs at once; use 1 on a GPU in exclusive mode (default: %(default)s)",
    )
    parser.add_argument(
        "--only",
        metavar="TEXT",
        action="append",
        help="run only the checks with this in their title, such as JAX, bad label,"
        " self-test or assumptions; may be repeated",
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
    print(plain(text), file=sys.stderr, flush=True)


def self_test(runner: Runner, cudatrace: str) -> Iterator[Row]:
    # It limits each of its own children, so running out of time here is no wrong verdict.
    run = runner.run("self-test", [cudatrace, "selftest", "--keep", KEPT], float("inf"))
    grade = Grade.OK if run.status == 0 else Grade.WRONG
    log = run.stderr if run.status else ""
    yield Row("self-test", grade, f"it {run.ending()}", log, run.stdout.strip())
    yield kept_dump(run, runner.archive)


def kept_dump(run: Finished, archive: Archive) -> Row:
    title, name = "self-test's core dump", f"{run.folder.name}/{DUMP}"
    if not (run.folder / DUMP).exists():
        return Row(title, Grade.NOT_RUN, "there is none to keep")
    if name in archive.left_out:
        return Row(title, Grade.NOT_RUN, "it is too large for the archive")
    warning = "A dump is not safe to attach in general, but this one is of the self-test's own code"
    return Row(title, Grade.OK, f"it is in the archive, as {name}. {warning}")


class Step(NamedTuple):
    section: Section
    title: str
    rows: Iterable[Row]  # The work is done as they are asked for.


def perform(step: Step, results: Results) -> None:
    """Nothing that goes wrong in one step ends another."""

    def record(row: Row) -> None:
        results.add(step.section, row)
        say(f"{row.title}: {row.grade.value}")

    try:
        for row in step.rows:
            record(row)
    except OutOfTime:
        record(Row(step.title, Grade.NOT_RUN, "out of time"))
    except Exception as error:  # noqa: BLE001
        why = f"the check itself failed: {error!r}"
        record(Row(step.title, Grade.NOT_RUN, why, traceback.format_exc()))


def perform_all(steps: list[Step], jobs: int, runner: Runner, results: Results) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(lambda step: perform(step, results), steps))
        except KeyboardInterrupt:
            # The workers kill their programs and start no more.
            runner.stopped.set()
            raise


def check(arguments: argparse.Namespace, runner: Runner, results: Results) -> None:
    def wanted(title: str) -> bool:
        return any(it.lower() in title.lower() for it in arguments.only or [""])

    cudatrace, pythons, jobs = arguments.cudatrace, arguments.python, arguments.jobs
    try:
        gpu = facts.ask(runner, "describe")
    except (facts.NoAnswer, OutOfTime) as why:
        raise CannotStart(f"no GPU to check: {str(why) or 'out of time'}") from why
    results.write()

    # The self-test measures costs, so only work that needs no GPU runs beside it.
    plan, stage = (
        software.Plan(gpu["devices"], wanted),
        runner.with_share(SELF_TEST_SHARE),
    )
    steps = [
        Step(
            Section.LEFT_OUT,
            "frameworks",
            software.add_frameworks(plan, runner, pythons),
        ),
        Step(
            Section.LEFT_OUT, "nvcc", software.add_nvcc(plan, stage, gpu["capability"])
        ),
    ]
    if wanted("self-test"):
        steps.append(Step(Section.SELF_TEST, "self-test", self_test(stage, cudatrace)))
    perform_all(steps, len(steps), runner, results)

    steps, stage = [], runner.with_share(FAILURES_SHARE)
    if wanted("assumptions"):
        steps.append(Step(Section.ASSUMPTIONS, "assumptions", facts.settle(stage)))
    for trial in plan.trials(timed=False):
        section, run = Section.FAILURES, judge.run_trial
        if trial.case.is_counted:
            section, run = Section.COUNTS, counts.run_trial
        steps.append(Step(section, trial.title(), run(stage, cudatrace, trial)))
    perform_all(steps, jobs, runner, results)

    steps = [
        Step(
            Section.HEALTHY, it.title(), healthy.run_trial(runner, cudatrace, it, jobs)
        )
        for it in plan.trials(timed=True)
    ]
    perform_all(steps, 1, runner, results)
    results.is_complete = True
    results.write()


def open_results(path: Path) -> Results:
    if path.is_dir() or path.suffix == ".zip":
        raise CannotStart(f"--out needs the name of a Markdown file, not {path}")
    try:
        return Results(path, Archive(path.with_suffix(".zip")))
    except OSError as error:
        raise CannotStart(f"cannot write beside {path}: {error.strerror}") from error


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Some failing programs abort, and a framework's core file takes gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    scratch = Path(tempfile.mkdtemp(prefix="gpu-check-"))
    try:
        # A mistyped path must not cost an earlier run its archive.
        arguments.cudatrace = find_cudatrace(arguments.cudatrace)
        arguments.python = [
            executable(it) for it in arguments.python or [sys.executable]
        ]
        results = open_results(arguments.out)
        check(arguments, Runner(arguments.seconds, scratch, results.archive), results)
    except CannotStart as why:
        say(f"gpu-check: {why}")
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    print(f"{results.summary()} See {results.path} and {results.archive.path}")
    return int(bool(results.rows(Grade.WRONG)))
