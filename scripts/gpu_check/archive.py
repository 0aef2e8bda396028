"""One zip file with what every program printed and wrote. It is whole after each addition."""

from __future__ import annotations

import threading
import zipfile
import zlib
from pathlib import Path

LIMIT_BYTES = 16_000_000
# A zip file holds each name twice, in headers that take less than this.
HEADER_BYTES = 128
# A larger core dump would take long to compress, and hardly fit.
MAX_DUMP_BYTES = 128 << 20


class Archive:
    def __init__(self, path: Path, limit: int = LIMIT_BYTES) -> None:
        self.path = path
        self.limit = limit
        self.left_out: list[str] = []
        self.lock = threading.Lock()
        zipfile.ZipFile(path, "w").close()

    def add(self, name: str, contents: bytes, share: float = 0.25) -> None:
        """A file may take only a share of the room that is left, so later ones still fit."""
        needed = len(zlib.compress(contents)) + 2 * len(name.encode()) + HEADER_BYTES
        with self.lock:
            if needed > share * (self.limit - self.path.stat().st_size):
                self.left_out.append(name)
                return
            with zipfile.ZipFile(self.path, "a", zipfile.ZIP_DEFLATED) as file:
                file.writestr(name, contents)

    def add_dump(self, name: str, path: Path) -> None:
        """There is only one, and it may take half of the room."""
        if path.stat().st_size > MAX_DUMP_BYTES:
            self.left_out.append(name)
        else:
            self.add(name, path.read_bytes(), share=0.5)
