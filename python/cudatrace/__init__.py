"""Starts cudatrace from inside Python, where LD_PRELOAD cannot be set.

In a script, call `cudatrace.enable()` before the first use of CUDA. In IPython or
Jupyter, run `%load_ext cudatrace`.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from . import _command, _library, _notebook

__all__ = ["enable", "last_trace"]


def enable(**settings: str | float | bool | os.PathLike[str] | None) -> bool:
    """Traces this process, and those that it starts from now on.

    Settings are named as the flags of `cudatrace run` are, such as `mode="async"`,
    `out="traces"` or `log_all=True`. An unknown one raises TypeError, and a bad value
    ValueError. Calling it again does no harm.

    Returns whether this process is traced. It is not if CUDA has already started,
    and a message on `sys.stderr` then says what to do.
    """
    path, variables = _command.prepare(settings)
    shell = _notebook.current_shell()
    library = _library.loaded()
    if library is None and _library.cuda_has_started():
        remedy = (
            "Restart the kernel, and run `%load_ext cudatrace` in the first cell"
            if shell
            else "Restart Python, and call cudatrace.enable() first"
        )
        _say(
            f"CUDA has already started in this process, so it cannot be traced. {remedy}, "
            "before anything uses the GPU or asks about it, as torch.cuda.is_available() does."
        )
        return False

    changed = [
        name
        for name, value in variables.items()
        if name.startswith("CUDATRACE_") and os.environ.get(name) != value
    ]
    os.environ.update(variables)
    if library is None:
        library = _library.load(path)
    elif changed and library.has_read_settings():
        _say(
            "this process is already traced, and keeps its settings until it is restarted. "
            f"The change to {', '.join(changed)} applies to processes that it starts."
        )
    if shell:
        _notebook.join(shell, library)
    return True


def last_trace() -> str | None:
    """The path of this process's trace, or None while it has written none."""
    library = _library.loaded()
    return library.trace_path() if library else None


def load_ipython_extension(_shell: Any) -> None:
    """What `%load_ext cudatrace` calls."""
    enable()


def _say(message: str) -> None:
    # Not a warning, since many notebooks begin by turning those off.
    print(f"cudatrace: {message}", file=sys.stderr, flush=True)
