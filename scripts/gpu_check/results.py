"""The results, as Markdown."""

from __future__ import annotations

import enum
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

LOG_LINES = 25


class Grade(enum.Enum):
    OK = "ok"
    WRONG = "WRONG"
    NOT_INSTALLED = "not installed"
    NOT_RUN = "not run"


@dataclass
class Row:
    title: str
    grade: Grade
    finding: str = ""
    log: str = ""


def plain(text: str) -> str:
    """Without control characters or the home folder, which names the user."""
    home = str(Path.home())
    if len(home) > 1:
        text = text.replace(home + "/", "~/")
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def cell(text: str) -> str:
    return re.sub(r"[\\|`*<>\[\]&]", r"\\\g<0>", plain(text)).replace("\n", " ")


def block(text: str) -> str:
    """Indented, because no text can end such a block early."""
    lines = plain(text).splitlines()[-LOG_LINES:]
    return "\n".join("    " + line[:300] for line in lines)


def section(heading: str, column: str, rows: Sequence[Row]) -> str:
    lines = [f"## {heading}", "", f"| {column} | Result | Found |", "|---|---|---|"]
    for row in rows:
        lines.append(f"| {cell(row.title)} | {row.grade.value} | {cell(row.finding)} |")
    for row in rows:
        if row.log.strip():
            lines += ["", f"### {cell(row.title)}", "", block(row.log)]
    return "\n".join(lines)


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row.grade for row in rows)
    return ", ".join(f"{counts[grade]} {grade.value}" for grade in Grade)
