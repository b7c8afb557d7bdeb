"""The TOML comment in which a rung declares what the compiler cannot tell."""

import dataclasses
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.definitions import expressions
from harness.definitions.ops import DEFAULT_OP, op_named
from harness.definitions.precision import PRECISIONS, Precision, precisions_named
from harness.errors import BadInput, unknown

MAX_HEADER_BYTES = 16 << 10
MAX_PARAMETER = 1 << 20
BLOCK = re.compile(r"/\*[ \t]*toml[ \t]*\n(.*?)\*/", re.DOTALL | re.IGNORECASE)

Settings = Mapping[str, int]


@dataclass(frozen=True)
class Header:
    """docs/rungs.md explains each key."""

    summary: str = ""
    op: str = DEFAULT_OP
    types: tuple[Precision, ...] = (PRECISIONS["f32"],)
    workgroup: tuple[str, ...] = ()
    tile: tuple[str, ...] = ()
    grid: tuple[str, ...] = ()
    passes: str = "1"
    scratch: str = "0"
    depth: str = ""
    constraints: tuple[str, ...] = ()
    constants: Mapping[str, str] = field(default_factory=dict)
    fallbacks: tuple[Settings, ...] = ()
    needs: tuple[str, ...] = ()
    auto: str = "False"
    tune: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise BadInput(f"expected text in quotes, not {value!r}")
    return value


def _expression(value: Any) -> str:
    text = str(value) if isinstance(value, int) else _text(value)
    expressions.parse(text)
    return text


def parameter(value: Any) -> int:
    if not isinstance(value, int) or not 0 <= value <= MAX_PARAMETER:
        raise BadInput(f"a parameter is a whole number from 0 to {MAX_PARAMETER}, not {value!r}")
    return int(value)


def _list_of(item: Callable[[Any], Any], least: int = 0, most: int = 256) -> Callable[[Any], tuple[Any, ...]]:
    def read(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list) or not least <= len(value) <= most:
            raise BadInput(f"expected a list of {least} to {most} entries, not {value!r}")
        return tuple(map(item, value))

    return read


def _table_of(item: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def read(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise BadInput(f"expected a table, not {value!r}")
        return {name: item(entry) for name, entry in value.items()}

    return read


READERS: dict[str, Callable[[Any], Any]] = {
    "summary": _text,
    "op": lambda value: op_named(_text(value)).op,
    "types": _list_of(lambda value: precisions_named(_text(value))[0], least=1),
    "workgroup": _list_of(_expression, 1, 3),
    "tile": _list_of(_expression, 1, 3),
    "grid": _list_of(_expression, 3, 3),
    "passes": _expression,
    "scratch": _expression,
    "depth": _expression,
    "constraints": _list_of(_expression),
    "constants": _table_of(_expression),
    "fallbacks": _list_of(_table_of(parameter)),
    "needs": _list_of(_text),
    "auto": _expression,
    "tune": _table_of(_list_of(parameter, least=1)),
}


def read_header(source: str, path: Path) -> Header:
    block = BLOCK.search(source)
    if block is None:
        raise BadInput(f"{path}:1: no '/* toml ... */' header; `gemm-ladder new NAME` writes a file with one")
    line = source.count("\n", 0, block.start()) + 1
    if len(block[1].encode()) > MAX_HEADER_BYTES:
        raise BadInput(f"{path}:{line}: the header is over the limit of {MAX_HEADER_BYTES >> 10} KiB")
    text = "\n" * line + block[1]  # so that lines count as in the file
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        at = re.search(r"at line (\d+)", str(error))
        raise BadInput(f"{path}:{at[1] if at else line}: the header is not valid TOML: {error}") from None

    header = Header()
    for key, value in table.items():
        try:
            if key not in READERS:
                raise unknown("header key", key, READERS)
            header = dataclasses.replace(header, **{key: READERS[key](value)})
        except BadInput as error:
            at = re.search(rf"^[ \t\[]*{re.escape(key)}\b", text, re.MULTILINE)
            key_line = text.count("\n", 0, at.end()) + 1 if at else line
            raise BadInput(f"{path}:{key_line}: {key}: {error}") from None
    return header


def with_op(source: str, op: str) -> str:
    """A shipped rung's folder names its op; a copy elsewhere must do so in its header."""
    block = BLOCK.search(source)
    if block is None or op == DEFAULT_OP or "op" in tomllib.loads(block[1]):
        return source
    return f'{source[: block.start(1)]}op = "{op}"\n{source[block.start(1) :]}'
