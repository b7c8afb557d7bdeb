"""The TOML comment in which a rung declares what the compiler cannot tell."""

import numbers
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from harness.arrays.precision import precisions_named
from harness.errors import BadInput, unknown
from harness.rungs import expressions
from harness.system.text import printable

MAX_HEADER_BYTES = 16 << 10
MAX_PARAMETER = 1 << 20
BLOCK = re.compile(r"/\*[ \t]*toml[ \t]*\n(.*?)\*/", re.DOTALL | re.IGNORECASE)

DEFAULT_OP = "gemm"
AUTO = "auto"  # a name that stands for whichever rung suits the problem

Settings = Mapping[str, int]
Parameter = Annotated[int, msgspec.Meta(ge=0, le=MAX_PARAMETER)] | bool
Expression = str | int | bool
Some = msgspec.Meta(min_length=1, max_length=256)
Axes = Annotated[tuple[Expression, ...], msgspec.Meta(min_length=1, max_length=3)]


class Header(msgspec.Struct, frozen=True):
    """docs/rungs.md explains each key."""

    summary: str = ""
    op: str = DEFAULT_OP
    types: Annotated[tuple[str, ...], Some] = ("f32",)
    only: Mapping[str, bool | int | float | str] = {}
    workgroup: Axes = ()
    tile: Axes = ()
    grid: Annotated[tuple[Expression, ...], msgspec.Meta(min_length=3, max_length=3)] = ()
    passes: Expression = 1
    scratch: Expression = 0
    depth: Expression | None = None
    constraints: tuple[Expression, ...] = ()
    constants: Mapping[str, Expression] = {}
    pushed: Mapping[str, Expression] = {}
    packs_b: tuple[Expression, ...] = ()
    variants: tuple[Mapping[str, Parameter], ...] = ()
    fallbacks: tuple[Mapping[str, Parameter], ...] = ()
    needs: tuple[str, ...] = ()
    auto: Expression = False
    tune: Mapping[str, Annotated[tuple[Parameter, ...], Some]] = {}


KEYS = {each.name: each.type for each in msgspec.structs.fields(Header)}
EXPRESSION_KEYS = (
    "workgroup",
    "tile",
    "grid",
    "passes",
    "scratch",
    "depth",
    "constraints",
    "constants",
    "pushed",
    "packs_b",
    "auto",
)


def parameter(value: Any) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) <= MAX_PARAMETER:
        raise BadInput(f"a parameter is a whole number from 0 to {MAX_PARAMETER}, not {value!r}")
    return int(value)


def _checked(key: str, given: Any) -> Any:
    if key not in KEYS:
        raise unknown("header key", key, KEYS)
    value = msgspec.convert(given, KEYS[key])
    if key in EXPRESSION_KEYS:
        for text in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]:
            expressions.parse(str(text))
    if key == "types":
        return tuple(precisions_named(name)[0].name for name in value)
    if key == "summary":
        return printable(value)
    return value.lower() if key == "op" else value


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

    values = {}
    for key, value in table.items():
        try:
            values[key] = _checked(key, value)
        except (BadInput, msgspec.ValidationError) as error:
            at = re.search(rf"^[ \t\[]*{re.escape(key)}\b", text, re.MULTILINE)
            key_line = text.count("\n", 0, at.end()) + 1 if at else line
            raise BadInput(f"{path}:{key_line}: {key}: {error}") from None
    return Header(**values)
