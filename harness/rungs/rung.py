"""Finds rung files, and reads them together with the code that they name or include."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from harness.arrays.precision import PRECISIONS, Precision, precisions_named
from harness.errors import BadInput, Unavailable
from harness.rungs import includes
from harness.rungs.header import AUTO_NAMES, DEFAULT_OP, Header, parse_header, read_header
from harness.rungs.spirv import source_files
from harness.system.files import digest, read_bytes, read_text, user_path
from harness.system.text import printable

MAX_FILE_BYTES, MAX_SPIRV_BYTES = 1 << 20, 4 << 20
DESCRIPTION, SPIRV = ".toml", ".spv"
# The language of a shader's file, by its ending. A description's source with any other ending is GLSL.
LANGUAGES = {".hlsl": "HLSL", ".compute": "HLSL", ".slang": "Slang", ".wgsl": "WGSL", SPIRV: "SPIR-V"}
KINDS = {**dict.fromkeys((".comp", ".glsl", ".hlsl", ".slang", ".wgsl"), "gpu"), ".c": "cpu", DESCRIPTION: "gpu"}
FILE_ENDINGS = tuple(KINDS)
OPS_WITH_INCLUDES = ("linear", "embed")  # their shipped shaders include kernels/linear/*.glsl

_PACKAGE = Path(__file__).resolve().parent.parent
# The folder that holds kernels/, cpu/ and course/.
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent  # data/ exists in a wheel


@dataclass(frozen=True, eq=False)
class Rung:
    """One implementation of an op: a shader, a C file or another library, with the header that describes it."""

    name: str  # such as "tiled", or "add/naive" for an op other than the default
    kind: str  # gpu, cpu or peer
    header: Header
    path: Path | None = None
    source: str = ""
    step: int = 0  # the number that its file's name starts with, or 0 for a user's file
    is_shipped: bool = False
    included: Mapping[Path, str] = field(default_factory=dict)  # the text of each included file, except system headers
    spirv: bytes = b""  # the compiled shader, if the rung has that in place of a source
    op_file: Path | None = None  # the Python file that defines its op, if the op is the user's own
    parts: tuple["Rung", ...] = ()  # a rung for each `[[dispatch]]` table, if the description is a chain
    is_part: bool = False  # whether this is one of those

    def part(self, index: int) -> "Rung":
        """Return the rung with the header and the code of one dispatch of a chain. A single shader is its own part."""
        return self._named_parts[index] if self.parts else self

    @functools.cached_property
    def _named_parts(self) -> tuple["Rung", ...]:
        """The parts, with the name and the op's file that this rung was given after it was read."""
        return tuple(replace(part, name=self.name, op_file=self.op_file) for part in self.parts)

    @property
    def source_path(self) -> Path:
        """The path of the file with the rung's code. For a description, that is the shader that it names."""
        assert self.path
        return self.path.parent / user_path(self.header.source) if self.header.source else self.path

    @property
    def language(self) -> str:
        """The language of a shader's code: GLSL, HLSL, Slang, WGSL or SPIR-V."""
        return LANGUAGES.get(self.source_path.suffix.lower(), "GLSL")

    @property
    def search_path(self) -> list[Path]:
        """The folders in which an included file is looked for, after the folder of the file that includes it."""
        assert self.path
        if self.kind == "gpu":
            named = [(self.path.parent / user_path(name)).resolve() for name in self.header.include]
            shipped = ROOT / "kernels" / self.op  # so that a plain copy of a shipped rung finds what that includes
            may_be_copy = not self.header.source and self.op in OPS_WITH_INCLUDES
            return [*named, shipped] if may_be_copy else named
        listed = os.pathsep.join(os.environ.get(name, "") for name in ("CPATH", "C_INCLUDE_PATH"))
        return [*include_folders(), *(Path(folder) for folder in listed.split(os.pathsep) if folder)]

    @property
    def op(self) -> str:
        """The name of the op that the rung implements."""
        return self.header.op

    @property
    def is_auto(self) -> bool:
        """Whether this is "auto" or "auto_emulated", which stand for whichever rung suits the problem."""
        return any(self.name == qualified(self.op, name) for name in AUTO_NAMES)

    @functools.cached_property
    def types(self) -> tuple[Precision, ...]:
        """The precisions that the rung takes, with its default first."""
        return tuple(PRECISIONS[name] for name in self.header.types)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the rung's code and of the files that it includes, which ignores comments and spacing.

        The hash of a description also covers its header.
        """
        if self.parts:
            return digest([part.fingerprint for part in self.parts], msgspec.json.encode(self.header))
        code = _token_digest("" if self.spirv else "\n".join([self.source, *self.included.values()]))
        return digest(code, self.spirv, msgspec.json.encode(self.header)) if self.header.source else code

    @functools.cached_property
    def file_fingerprint(self) -> str:
        """A hash like `fingerprint`, but one that leaves out the files that a C rung includes."""
        return self.fingerprint if self.kind == "gpu" else _token_digest(self.source)

    def precision(self, dtype: str | None) -> Precision:
        """Return the precision that `--dtype` selects, or the rung's default if it is None."""
        if dtype is None:
            return self.types[0]
        for wanted in precisions_named(dtype):
            if wanted in self.types:
                return wanted
        raise Unavailable(f"takes {', '.join(self.header.types)}, not {dtype}")


def _token_digest(source: str) -> str:
    """Return a hash of the tokens of C or GLSL source."""
    return digest(*re.findall(r"\w+|\S", includes.without_comments(source)))


def qualified(op: str, name: str) -> str:
    """Return a rung's full name, such as "add/naive". The default op is left out of it."""
    return name if op == DEFAULT_OP else f"{op}/{name}"


@functools.cache
def shipped_files() -> Mapping[str, Path]:
    """Return the file of each shipped rung by its name, in the order of the ladder."""
    files = [*sorted(ROOT.glob("kernels/*/*.comp")), *sorted(ROOT.glob("cpu/*/*.c"))]
    files.sort(key=lambda path: path.parent.name != DEFAULT_OP)
    return {qualified(path.parent.name, re.sub(r"^\d+_", "", path.stem)): path for path in files}


def step_files() -> dict[str, Path]:
    """Return the files of the course's intermediate shaders by name. Each adds one idea on the way to a rung."""
    return {path.stem: path for path in sorted(ROOT.glob("course/steps/*.comp"))}


def course_op_file(rung: Rung) -> Path | None:
    """Return the course's own Python file for the op of an exercise, or None if it has none or this is no exercise."""
    files = {path.stem: path for path in ROOT.glob("course/ops/*.py")}
    return files.get(rung.op) if rung.header.exercise else None


def include_folders() -> list[Path]:
    """Return the folders in which a C rung's `#include "name"` looks, after the folder of the including file.

    The last one lets a copy of a shipped rung find the shipped headers.
    """
    return [Path.cwd(), ROOT / "cpu" / DEFAULT_OP]


def file_version(path: Path) -> tuple[object, ...]:
    """Return a value that changes with any edit to a rung's file, or to a file that it names or includes."""
    text = read_text(path, MAX_FILE_BYTES)
    if path.suffix.lower() != DESCRIPTION and "include" not in text:
        return (text,)
    rung = _read_unnamed(path)
    return (text, rung.source, rung.spirv, *rung.included.values(), *(part.spirv for part in rung.parts))


def standalone_source(rung: Rung) -> str:
    """Return the text for a user's copy of a rung, with the shipped files that it includes pasted in."""
    shipped = {path.name: text for path, text in rung.included.items() if rung.is_shipped}
    return includes.INCLUDE.sub(lambda line: shipped.get(Path(line[1]).name, line[0]).rstrip("\n"), rung.source)


def _debug_sources(spirv: bytes, folder: Path) -> dict[Path, str]:
    """Return the text of each file that a module's debug information names, so that a finding can quote its lines.

    A text that the module does not hold is read from a shader's file of that name, in or relative to `folder`.
    """
    texts = {}
    with contextlib.suppress(BadInput):  # a damaged module is reported when it is compiled
        for name, text in itertools.islice(source_files(spirv).items(), includes.MAX_FILES):
            with contextlib.suppress(BadInput, OSError):
                path = (folder / name).resolve()
                may_read = path.suffix.lower() in KINDS and path.is_file()
                texts[path] = text or (read_text(path, MAX_FILE_BYTES) if may_read else "")
    return texts


def load_code(rung: Rung) -> Rung:
    """Return a rung with its code filled in: the file that its header names, if any, and all that is included."""
    assert rung.path
    for folder in rung.search_path if rung.kind == "gpu" else ():
        if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            raise BadInput(f"{rung.path}: include: {folder} is not a folder")
    try:
        if rung.source_path.suffix.lower() == SPIRV:
            spirv = read_bytes(rung.source_path, MAX_SPIRV_BYTES)
            return replace(rung, spirv=spirv, included=_debug_sources(spirv, rung.source_path.parent))
        source = read_text(rung.source_path, MAX_FILE_BYTES) if rung.header.source else rung.source
    except (BadInput, OSError) as error:
        if rung.path == rung.source_path:
            raise
        raise BadInput(f"{rung.path}: source: {error}") from None
    return replace(rung, source=source, included=includes.included(rung.source_path, source, rung.search_path))


def _load_chain(path: Path, header: Header) -> Rung:
    """Return the rung of a description with `[[dispatch]]` tables.

    Its own code is that of the first dispatch, and it counts the files of the others as included.
    """
    parts = tuple(load_code(Rung("", "gpu", part, path, is_part=True)) for part in header.parts)
    included = {file: text for part in parts for file, text in part.included.items()}
    included |= {part.source_path.resolve(): part.source for part in parts}
    # Every table that names no source has the header's. Giving the header the first one's must not change that.
    tables = tuple({**table, "source": part.source} for table, part in zip(header.dispatch, header.parts, strict=True))
    whole = msgspec.structs.replace(header, source=parts[0].header.source, dispatch=tables)
    return replace(parts[0], header=whole, included=included, parts=parts, is_part=False)


def _read_unnamed(path: Path) -> Rung:
    """Read a rung's file, and return the rung with an empty name."""
    ending = path.suffix.lower()
    if ending == SPIRV:
        raise BadInput(f"{path}: SPIR-V needs a description; `gemm-ladder new --describe` drafts one")
    text = read_text(path, MAX_FILE_BYTES)
    if ending not in KINDS:
        raise BadInput(f"{path}: a rung's file ends in {', '.join(KINDS)}")
    is_description = ending == DESCRIPTION
    header = parse_header(text, path) if is_description else read_header(text, path)
    if is_description != bool(header.source or header.dispatch):
        raise BadInput(f"{path}: a {DESCRIPTION} file, and no other, names its shader, as in source = 'mine.comp'")
    if header.dispatch:
        return _load_chain(path, header)
    if KINDS[ending] == "cpu" and (header.entry or header.buffers):
        raise BadInput(f"{path}: entry and buffers are for shaders")
    if KINDS[ending] == "cpu" and header.goal:
        raise BadInput(f"{path}: goal is for shaders, since only they can be explained")
    if KINDS[ending] == "cpu" and (header.is_foreign or header.include or header.defines or header.parameters):
        raise BadInput(f"{path}: bindings, push, uniforms, include, defines and parameters are for shaders")
    return load_code(Rung(name="", kind=KINDS[ending], header=header, path=path, source="" if is_description else text))


def load_rung(path: Path, taken: Container[str] = ()) -> Rung:
    """Read a rung's file, and give the rung its name.

    A user's rung is named after its file. The name keeps the file's ending if it would otherwise be "auto", the name
    of a shipped rung, or a name in `taken`.
    """
    rung, shipped, file_name = _read_unnamed(path), shipped_files(), path.resolve().name
    for name, shipped_path in shipped.items():
        if shipped_path.name == file_name and path.samefile(shipped_path):
            number = re.match(r"\d+", shipped_path.stem)
            return replace(rung, name=name, path=shipped_path, step=int(number[0]) if number else 0, is_shipped=True)
    name = qualified(rung.op, path.stem)
    if name in shipped or name in taken or path.stem in AUTO_NAMES:
        name = qualified(rung.op, path.name)
    return replace(rung, name=printable(name))
