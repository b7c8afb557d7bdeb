"""Runs a compiler once for each distinct input, and keeps what it made in the user's cache."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import toolchain
from harness.definitions.rungs import digest
from harness.errors import BadInput

TIMEOUT_SECONDS = 120


def cached_product(kind: str, key: Sequence[object], make: Callable[[Path], object]) -> Path:
    """The folder that `make` filled for this key. It appears whole or not at all."""
    folder = toolchain.cache(kind) / digest(*key)
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            make(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():  # or else another run got there first
                    raise
    return folder


def run_tool(command: Sequence[object], origin: object, source: str = "") -> str:
    """The tool's output. Its first error becomes one line that starts with `origin`, the user's file."""
    tool = Path(str(command[0])).name
    try:
        done = subprocess.run(
            list(map(str, command)),
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BadInput(f"{origin}: {tool} did not finish in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        first = next((line for line in lines if re.search(r"\berror\b", line)), lines[0])
        message = first.replace(" error:", "", 1)
        if message.startswith("<stdin>"):
            raise BadInput(f"{origin}{message.removeprefix('<stdin>')}")
        raise BadInput(f"{origin}: {tool}: {message}")
    return done.stdout
