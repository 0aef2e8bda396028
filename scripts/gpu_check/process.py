"""Runs each command in a folder of its own, under its own time limit and a shared deadline."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .archive import Archive
from .results import plain

MAX_OUTPUT_BYTES = 1 << 20
POLL_SECONDS = 0.01
# Each run compiles afresh, so that a traced one meets the compiler and the autotuner too.
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")
# The folder for `cudatrace selftest --keep`, and what it leaves there beside a trace.
KEPT = "kept"
DUMP, ASSERT_TEXT = f"{KEPT}/core.nvcudmp", f"{KEPT}/assert.txt"


class OutOfTime(Exception):
    """The check's time is up, which says nothing about the command."""


@dataclass
class Finished:
    status: int | None  # None: it hung, and was killed
    stdout: str
    stderr: str
    folder: Path

    def ending(self) -> str:
        return "hung" if self.status is None else f"exited with {self.status}"

    def traces(self) -> list[Path]:
        return sorted(self.folder.glob("cudatrace-*.json"))


def text_of(path: Path) -> str:
    """Of a long output, the start has the first error and the end has the verdict."""
    half = MAX_OUTPUT_BYTES // 2
    with path.open("rb") as file:
        start = file.read(half)
        cut = max(0, path.stat().st_size - MAX_OUTPUT_BYTES)
        file.seek(cut, os.SEEK_CUR)
        gap = f"\n[{cut} bytes left out]\n".encode() if cut else b""
        return (start + gap + file.read(half)).decode(errors="replace")


class Running:
    def __init__(
        self, runner: Runner, child: subprocess.Popen[bytes], folder: Path
    ) -> None:
        self.runner = runner
        self.child = child
        self.folder = folder
        self.was_killed = False

    def stdout(self) -> str:
        return text_of(self.folder / "stdout")

    def tell(self, line: str) -> None:
        assert self.child.stdin
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.write(f"{line}\n".encode())

    def end_input(self) -> None:
        assert self.child.stdin
        self.child.stdin.close()

    def wait_until(self, condition: Callable[[], bool], until: float) -> bool:
        """False if the program ends first. One that outlasts `until` is killed."""
        while not condition():
            if self.child.poll() is not None:
                return condition()
            self.runner.check_time()
            if time.monotonic() >= until:
                self.kill()
                return False
            time.sleep(POLL_SECONDS)
        return True

    def kill(self) -> None:
        """Also ends its children. It does not wait: a process can be stuck in the driver."""
        self.was_killed = self.was_killed or self.child.poll() is None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)

    def finish(self, until: float) -> Finished:
        self.end_input()
        self.wait_until(lambda: self.was_killed, until)
        status = None if self.was_killed else self.child.returncode
        stderr = text_of(self.folder / "stderr")
        return Finished(status, self.stdout(), stderr, self.folder)


class Runner:
    def __init__(self, seconds: float, scratch: Path, archive: Archive) -> None:
        self.deadline = time.monotonic() + seconds
        self.scratch = scratch
        self.archive = archive
        self.stopped = threading.Event()
        self.numbers = itertools.count(1)
        # The user's own settings would change what is being checked.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not re.fullmatch(
                "CUDATRACE_.*|CUDA_LAUNCH_BLOCKING|CUDA_.*COREDUMP.*", name
            )
        }

    def with_share(self, share: float) -> Runner:
        """A runner that has only this share of the time that is left."""
        part, now = copy.copy(self), time.monotonic()
        part.deadline = now + (self.deadline - now) * share
        return part

    def check_time(self) -> None:
        if self.stopped.is_set() or time.monotonic() >= self.deadline:
            raise OutOfTime

    def new_folder(self, title: str) -> Path:
        words = re.sub(r"[^\w.]+", "-", title)[-100:]
        folder = self.scratch / f"{next(self.numbers):03}-{words}"
        folder.mkdir()
        return folder

    @contextlib.contextmanager
    def start(
        self, title: str, command: Sequence[str], variables: Mapping[str, str]
    ) -> Iterator[Running]:
        """However the block ends, the program is gone and its files are in the archive."""
        self.check_time()
        folder = self.new_folder(title)
        caches = {name: str(folder / name.lower()) for name in CACHES}
        # Files, not pipes: a worker that outlives the command must not hold the check up.
        with open(folder / "stdout", "wb") as out, open(folder / "stderr", "wb") as err:
            child = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                cwd=folder,
                env={**self.environment, **caches, **variables},
                start_new_session=True,
            )
        running = Running(self, child, folder)
        try:
            yield running
        finally:
            running.kill()
            running.end_input()
            self.keep(folder)

    def keep(self, folder: Path) -> None:
        for place in (folder, folder / KEPT):
            for path in sorted(place.glob("cudatrace-*.json*")):
                name = str(path.relative_to(folder.parent))
                self.archive.add(name, path.read_bytes())
        for name in ("stderr", "stdout", ASSERT_TEXT):
            if (folder / name).exists():
                text = plain(text_of(folder / name))
                self.archive.add(f"{folder.name}/{name}", text.encode())
        if (folder / DUMP).exists():
            self.archive.add_dump(f"{folder.name}/{DUMP}", folder / DUMP)

    def run(
        self,
        title: str,
        command: Sequence[str],
        limit: float,
        variables: Mapping[str, str] | None = None,
    ) -> Finished:
        with self.start(title, command, variables or {}) as running:
            return running.finish(time.monotonic() + limit)
