"""The results, as Markdown."""

from __future__ import annotations

import enum
import re
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .archive import Archive

LOG_LINES = 25


class Grade(enum.Enum):
    OK = "ok"
    WRONG = "WRONG"
    SLOW = "SLOW"
    NOT_INSTALLED = "not installed"
    NOT_RUN = "not run"


class Section(enum.Enum):
    """The most important comes first."""

    FAILURES = "Failing programs"
    COUNTS = "Launches seen"
    HEALTHY = "Healthy programs"
    SELF_TEST = "Self-test"
    ASSUMPTIONS = "Assumptions about the driver"
    LEFT_OUT = "Left out"


@dataclass
class Row:
    title: str
    grade: Grade
    finding: str = ""
    log: str = ""
    markdown: str = ""  # cudatrace's own, which is shown as it is


def plain(text: str) -> str:
    """Without control characters or the home folder, which names the user."""
    home = str(Path.home())
    if len(home) > 1:
        text = text.replace(home + "/", "~/")
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)


def cell(text: str) -> str:
    return re.sub(r"[\\|`*<>\[\]&]", r"\\\g<0>", plain(text)).replace("\n", " ")


def block(text: str) -> str:
    """Indented, because no text can end such a block early."""
    lines = plain(text).splitlines()[-LOG_LINES:]
    return "\n".join("    " + line[:300] for line in lines)


def section(heading: str, rows: Sequence[Row], with_logs: bool = True) -> str:
    lines = [f"## {heading}", "", "| Check | Result | Found |", "|---|---|---|"]
    for row in rows:
        lines.append(f"| {cell(row.title)} | {row.grade.value} | {cell(row.finding)} |")
    for row in rows:
        if with_logs and row.markdown:
            lines += ["", row.markdown]
        if with_logs and row.log.strip():
            lines += ["", f"### {cell(row.title)}", "", block(row.log)]
    return "\n".join(lines)


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row.grade for row in rows)
    return ", ".join(f"{counts[grade]} {grade.value}" for grade in Grade)


class Results:
    """The results file, which is replaced whole after each row."""

    def __init__(self, path: Path, archive: Archive) -> None:
        self.path = path
        self.archive = archive
        self.started = time.monotonic()
        self.sections: dict[Section, list[Row]] = {it: [] for it in Section}
        self.is_complete = False
        self.lock = threading.Lock()

    def rows(self, *grades: Grade) -> list[Row]:
        every = (row for rows in self.sections.values() for row in rows)
        return [row for row in every if row.grade in grades]

    def add(self, where: Section, row: Row) -> None:
        with self.lock:
            self.sections[where].append(row)
            self.write()

    def summary(self) -> str:
        seconds = time.monotonic() - self.started
        unfinished = "" if self.is_complete else " The check had not finished."
        return f"{tally(self.rows(*Grade))}, in {seconds:.0f} s.{unfinished}"

    def write(self) -> None:
        parts = [f"# cudatrace GPU check\n\n{self.summary()}"]
        problems = self.rows(Grade.WRONG) + self.rows(Grade.SLOW)
        if problems:
            parts.append(section("Problems", problems, with_logs=False))
        for where, rows in self.sections.items():
            if rows:
                parts.append(
                    section(where.value, sorted(rows, key=lambda it: it.title))
                )
        if self.archive.left_out:
            names = cell(", ".join(self.archive.left_out))
            parts.append(f"The archive had no room for {names}.")
        draft = self.path.with_name(self.path.name + ".new")
        draft.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        draft.replace(self.path)
