"""Runs commands under one shared deadline."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_OUTPUT_BYTES = 1 << 20


class OutOfTime(Exception):
    """The whole check's time is up, which says nothing about the command."""


@dataclass
class Finished:
    status: int | None  # None: it hung, and was killed
    stdout: str
    stderr: str

    def ending(self) -> str:
        return "hung" if self.status is None else f"exited with {self.status}"


class Runner:
    def __init__(self, seconds: float, scratch: Path) -> None:
        self.deadline = time.monotonic() + seconds
        self.scratch = scratch
        # The user's own settings would change what is being checked.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("CUDATRACE_") and name != "CUDA_LAUNCH_BLOCKING"
        }

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def stop(self) -> None:
        self.deadline = 0.0

    def run(
        self,
        command: Sequence[str],
        limit: float,
        variables: Mapping[str, str] | None = None,
    ) -> Finished:
        if time.monotonic() >= self.deadline:
            raise OutOfTime
        # Files, not pipes: a worker that outlives the command must not hold the check up.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    cwd=self.scratch,
                    env={**self.environment, **(variables or {})},
                    start_new_session=True,
                )
            except OSError as error:
                return Finished(127, "", str(error))
            status = self._wait(child, time.monotonic() + limit)
            texts = []
            for file in (out, err):
                file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
                texts.append(file.read().decode(errors="replace"))
        return Finished(status, *texts)

    def _wait(self, child: subprocess.Popen[bytes], until: float) -> int | None:
        try:
            while time.monotonic() < until:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return child.wait(0.2)
                if time.monotonic() >= self.deadline:
                    raise OutOfTime
            return None
        finally:
            if child.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
