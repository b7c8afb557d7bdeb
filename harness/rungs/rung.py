"""Finds and reads rung files."""

import functools
import os
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.arrays.precision import PRECISIONS, Precision, precisions_named
from harness.errors import BadInput, Unavailable
from harness.rungs.header import AUTO, DEFAULT_OP, Header, read_header
from harness.system.files import digest, read_text
from harness.system.text import printable

MAX_FILE_BYTES = 1 << 20
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">].*', re.MULTILINE)
KINDS = {".comp": "gpu", ".glsl": "gpu", ".c": "cpu"}
FILE_ENDINGS = tuple(KINDS)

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
    included: Mapping[Path, str] = field(default_factory=dict)  # what a C rung includes, but for the system's headers

    @property
    def op(self) -> str:
        return self.header.op

    @property
    def is_auto(self) -> bool:
        return self.name == qualified(self.op, AUTO)

    @functools.cached_property
    def types(self) -> tuple[Precision, ...]:
        return tuple(PRECISIONS[name] for name in self.header.types)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the code, included files too, but not with comments, spacing or the compiler."""
        return _fingerprint("\n".join([self.source, *self.included.values()]))

    @functools.cached_property
    def file_fingerprint(self) -> str:
        """The same, of its own file alone."""
        return _fingerprint(self.source)

    def precision(self, dtype: str | None) -> Precision:
        """The type that --dtype picks; without it, the rung's first."""
        if dtype is None:
            return self.types[0]
        for wanted in precisions_named(dtype):
            if wanted in self.types:
                return wanted
        raise Unavailable(f"takes {', '.join(self.header.types)}, not {dtype}")


def _fingerprint(source: str) -> str:
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)
    return digest(*re.findall(r"\w+|\S", code))


def qualified(op: str, name: str) -> str:
    return name if op == DEFAULT_OP else f"{op}/{name}"


def shipped_files() -> dict[str, Path]:
    """Each shipped rung's file by name, in ladder order."""
    files = [*sorted(ROOT.glob("kernels/*/*.comp")), *sorted(ROOT.glob("cpu/*/*.c"))]
    files.sort(key=lambda path: path.parent.name != DEFAULT_OP)
    return {qualified(path.parent.name, re.sub(r"^\d+_", "", path.stem)): path for path in files}


def include_folders() -> list[Path]:
    """Where `#include "name"` looks, after the including file's folder. The last serves copies of shipped rungs."""
    return [Path.cwd(), ROOT / "cpu" / DEFAULT_OP]


def _included(path: Path, source: str) -> dict[Path, str]:
    """Every file that might be included, whatever #if says, in any folder that the compiler searches but its own."""
    listed = (os.environ.get(name, "") for name in ("CPATH", "C_INCLUDE_PATH"))
    folders = [*include_folders(), *(Path(each) for text in listed for each in text.split(os.pathsep) if each)]
    found: dict[Path, str] = {}
    unread = [(path, source)]
    while unread:
        includer, text = unread.pop()
        for name in INCLUDE.findall(text):
            candidates = (folder / name for folder in (includer.parent, *folders))
            file = next((each.resolve() for each in candidates if each.is_file()), None)
            if file and file not in found:
                found[file] = file.read_text(encoding="utf-8-sig", errors="replace")
                unread.append((file, found[file]))
    return found


def file_version(path: Path) -> tuple[str, ...]:
    """Differs after any edit of a rung's file, or of what it includes."""
    source = read_text(path, MAX_FILE_BYTES)
    return (source, *_included(path, source).values()) if KINDS.get(path.suffix.lower()) == "cpu" else (source,)


def standalone_source(rung: Rung) -> str:
    """The text for a user's copy: it holds the headers that a shipped rung shares."""
    shared = {path.name: text for path, text in rung.included.items() if rung.step}
    return INCLUDE.sub(lambda line: shared.get(line[1], line[0]).rstrip("\n"), rung.source)


def load_rung(path: Path, taken: Container[str] = ()) -> Rung:
    """A user's file keeps its ending in its name if it would else pass for a shipped rung, or for one in `taken`."""
    source = read_text(path, MAX_FILE_BYTES)
    if path.suffix.lower() not in KINDS:
        raise BadInput(f"{path}: a rung's file ends in {', '.join(KINDS)}")
    kind, header = KINDS[path.suffix.lower()], read_header(source, path)
    included = _included(path, source) if kind == "cpu" else {}
    shipped = shipped_files()
    for name, known in shipped.items():
        if known.name == path.resolve().name and path.samefile(known):
            step = re.match(r"\d*", known.stem)
            return Rung(name, kind, header, known, source, int(step[0] or 0) if step else 0, included)
    plain = qualified(header.op, path.stem)
    name = qualified(header.op, path.name) if plain in shipped or plain in taken or path.stem == AUTO else plain
    return Rung(printable(name), kind, header, path, source, included=included)
