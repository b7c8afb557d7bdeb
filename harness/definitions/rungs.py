"""Finds and reads rung files."""

import dataclasses
import functools
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from harness.definitions.header import Header, read_header
from harness.definitions.ops import DEFAULT_OP
from harness.definitions.precision import Precision, precisions_named
from harness.errors import BadInput, Unavailable

MAX_FILE_BYTES = 1 << 20
KINDS = {".comp": "gpu", ".glsl": "gpu", ".c": "cpu"}

_PACKAGE = Path(__file__).resolve().parent.parent
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent  # a wheel, or a checkout


@dataclass(frozen=True, eq=False)
class Rung:
    name: str  # "tiled", or "add/naive" outside the default op
    kind: str  # gpu, cpu or peer
    header: Header
    path: Path | None = None
    source: str = ""
    step: int = 0  # its number on the ladder; 0 for a user's file

    @property
    def op(self) -> str:
        return self.header.op

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the code, but not with comments, spacing or the compiler."""
        code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", self.source, flags=re.DOTALL)
        return digest(*re.findall(r"\w+|\S", code))

    def precision(self, dtype: str | None) -> Precision:
        """The type that --dtype picks; without it, the rung's first."""
        if dtype is None:
            return self.header.types[0]
        for wanted in precisions_named(dtype):
            if wanted in self.header.types:
                return wanted
        raise Unavailable(f"takes {', '.join(each.name for each in self.header.types)}, not {dtype}")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def qualified(op: str, name: str) -> str:
    return name if op == DEFAULT_OP else f"{op}/{name}"


def shipped_files() -> dict[str, Path]:
    """Each shipped rung's file by name, in ladder order."""
    files = [*sorted(ROOT.glob("kernels/*/*.comp")), *sorted(ROOT.glob("cpu/*/*.c"))]
    files.sort(key=lambda path: path.parent.name != DEFAULT_OP)
    return {qualified(path.parent.name, re.sub(r"^\d+_", "", path.stem)): path for path in files}


def read_text(path: Path, limit: int) -> str:
    """A user's text file, with newlines made plain."""
    if not path.is_file():
        raise BadInput(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    if path.stat().st_size > limit:
        raise BadInput(f"{path}: over the limit of {limit >> 20} MiB")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8")
    return text


def load_rung(path: Path) -> Rung:
    source = read_text(path, MAX_FILE_BYTES)
    if path.suffix.lower() not in KINDS:
        raise BadInput(f"{path}: a rung's file ends in {', '.join(KINDS)}")
    kind, header = KINDS[path.suffix.lower()], read_header(source, path)
    shipped = shipped_files()
    for name, known in shipped.items():
        if path.samefile(known):
            step = re.match(r"\d*", known.stem)
            header = dataclasses.replace(header, op=known.parent.name)
            return Rung(name, kind, header, known, source, int(step[0] or 0) if step else 0)
    # A user's tiled.comp must not pass for ours.
    name = path.name if qualified(header.op, path.stem) in shipped else path.stem
    return Rung(qualified(header.op, name), kind, header, path, source)
