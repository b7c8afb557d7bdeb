"""Results on disk: results/<device>/<run>.jsonl, one JSON row a line.

Each run appends to a file of its own. So runs at the same time need no lock, a torn line is never followed
by a good one, and two folders merge by copying.
"""

import json
import logging
import os
import re
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.definitions.rows import FORMAT, Row
from harness.errors import BadInput

log = logging.getLogger("harness")


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", re.sub(r"\((r|tm)\)", "", name.lower())).strip("-") or "device"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each readable line of a file, or of a folder's files, with its place."""
    for file in [path] if path.is_file() else sorted(path.rglob("*.jsonl")):
        try:
            lines = file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        except OSError as error:
            log.warning("skipped %s: %s", file, error.strerror)
            continue
        skipped = []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    stored = json.loads(line)
                    if stored["format"] > FORMAT:
                        skipped.append(f"{number}: a row from a newer gemm-ladder")
                    else:
                        yield f"{file}:{number}", stored
            except (ValueError, TypeError, KeyError, RecursionError):
                skipped.append(f"{number}: a torn or damaged line")
        if skipped:
            log.warning("skipped %s:%s%s", file, skipped[0], f", and {len(skipped) - 1} more" * (len(skipped) > 1))


def _row(place: str, stored: dict[str, Any]) -> Row | None:
    try:
        return Row.from_dict(stored)
    except (TypeError, ValueError):
        log.warning("skipped %s: a damaged row", place)
        return None


def read_rows(path: Path) -> list[Row]:
    """Every row in a results folder, a device's folder or one run's file, oldest first."""
    if not path.exists():
        raise BadInput(f"{path}: no such file or folder")
    return sorted(filter(None, (_row(*line) for line in _lines(path))), key=lambda row: row.time)


class Store:
    def __init__(self, folder: Path, label: str = "") -> None:
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"{folder}: results go in a folder, and this is a file")
        self.folder, self.label = folder, label
        self.run = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        self._newest: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {}  # device -> key -> line
        self._failed = False

    def _index(self, device: str) -> dict[str, tuple[str, dict[str, Any]]]:
        if device not in self._newest:
            lines = sorted(_lines(self.folder / slug(device)), key=lambda line: str(line[1].get("time")))
            self._newest[device] = {str(line[1].get("key")): line for line in lines}
        return self._newest[device]

    def find(self, device: str, key: str) -> Row | None:
        """The newest row under this key, whatever its status."""
        line = self._index(device).get(key)
        return _row(*line) if line else None

    def of_op(self, device: str, op: str) -> list[Row]:
        rows = (_row(*line) for line in self._index(device).values() if line[1].get("op") == op)
        return sorted(filter(None, rows), key=lambda row: row.time)

    def append(self, row: Row) -> None:
        """A store that cannot be written costs a warning, never the measurement."""
        path = self.folder / slug(row.device) / f"{self.run}.jsonl"
        stored = {name: value for name, value in row.as_dict().items() if name != "cached"}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(stored, allow_nan=False) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if not self._failed:
                log.warning("cannot store results in %s: %s", self.folder, error.strerror)
            self._failed = True
