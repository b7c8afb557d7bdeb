"""Runs a compiler once for each distinct input, and keeps what it made in the user's cache."""

import hashlib
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.errors import BadInput
from harness.system import toolchain
from harness.system.files import digest

TIMEOUT_SECONDS = 120
CHECKSUM = "checksum"  # written last, so it also says that the build finished


def _checksum(folder: Path) -> str:
    files = sorted(path for path in folder.iterdir() if path.name != CHECKSUM)
    return digest([(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files])


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / CHECKSUM).read_bytes() == _checksum(folder).encode()
    except FileNotFoundError:
        return False


def cached_product(kind: str, key: Sequence[object], make: Callable[[Path], object]) -> Path:
    """The folder that `make` filled for this key. One that is damaged is made again."""
    folder = toolchain.cache(kind) / digest(*key)
    if not _is_whole(folder):
        from filelock import FileLock

        with FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):  # or else another run made it meanwhile
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                (folder / CHECKSUM).write_text(_checksum(folder))
    return folder


def run_tool(command: Sequence[object], origin: object, source: str = "", folder: Path | None = None) -> str:
    """The tool's output. Its first error becomes one line that starts with `origin`, the user's file."""
    tool = Path(str(command[0])).name
    try:
        done = subprocess.run(
            list(map(str, command)),
            input=source,
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BadInput(f"{origin}: {tool} did not finish in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        first = next((line for line in lines if re.search(r"\berror\b|undefined reference", line)), lines[0])
        message = first.replace(" error:", "", 1)
        if message.startswith("<stdin>"):
            raise BadInput(f"{origin}{message.removeprefix('<stdin>')}")
        raise BadInput(f"{origin}: {tool}: {message}")
    return done.stdout
