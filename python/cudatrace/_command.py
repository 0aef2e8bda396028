"""Asks the `cudatrace` command, which carries the library and knows the settings."""

from __future__ import annotations

import json
import numbers
import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Mapping

_ERRORS_BY_STATUS = {2: ValueError, 3: TypeError}


def prepare(settings: Mapping[str, object]) -> tuple[str, dict[str, str]]:
    """The library's path, and the variables that `cudatrace run` would set."""
    encoded = json.dumps({name: _plain(name, it) for name, it in settings.items()})
    answer = subprocess.run(
        [_find(), "variables-for-python", encoded],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    # In a program that ignores SIGCHLD every status reads as 0, so the output decides.
    if not answer.stdout:
        complaint = answer.stderr.decode(errors="replace").strip()
        raise _ERRORS_BY_STATUS.get(answer.returncode, RuntimeError)(
            complaint or f"the cudatrace command ended with status {answer.returncode}"
        )
    library, *variables = os.fsdecode(answer.stdout).split("\0")[:-1]
    return library, dict(variable.split("=", 1) for variable in variables)


def _plain(name: str, value: object) -> str | bool | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real):
        return str(value)
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"cudatrace: {name} cannot be a {type(value).__name__}")
    text = os.fsdecode(value)
    if "\0" in text:
        raise ValueError(f"cudatrace: {name} cannot hold a null character")
    return text


def _find() -> str:
    """The command from this package's own wheel. A kernel's PATH often lacks it."""
    packages = Path(__file__).parent.parent
    # `pip install --target` puts it here, and records another place.
    places = [packages / "bin" / "cudatrace"]
    for wheel in metadata.distributions(name="cudatrace", path=[str(packages)]):
        places += [packages / it for it in wheel.files or [] if it.name == "cudatrace"]
    for place in [*map(str, places), "cudatrace"]:
        if found := shutil.which(place):
            return found
    raise RuntimeError(
        "cudatrace: the cudatrace command is missing; install the wheel again"
    )
