"""Shapes as users write them: on the command line, and in CSV files."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from harness.errors import BadInput, unknown
from harness.ops.op import Op
from harness.ops.problem import MAX_SIZE, Options, Shape
from harness.system.files import read_text

MAX_FILE_BYTES = 1 << 20
MAX_SHAPES = 10_000
SEPARATORS = ",;\t|"
YES, NO = {"1", "true", "yes", "y", "t", "x"}, {"0", "false", "no", "n", "f"}
COLUMN_ALIASES = {"at": "transa", "bt": "transb", "batchsize": "batch", "batches": "batch"}


def parse_size(text: str) -> int:
    if (power := re.fullmatch(r"2\^([0-9]{1,2})", text)) and 2 ** int(power[1]) <= MAX_SIZE:
        return 1 << int(power[1])
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or int(text) > MAX_SIZE:
        raise BadInput(f"{text!r} is not a size; sizes are whole numbers from 0 to {MAX_SIZE}")
    return int(text)


def parse_shape(text: str, op: Op[Any]) -> Shape:
    """'256' or '35x79x19'."""
    sizes = tuple(map(parse_size, re.split(r"[xX\N{MULTIPLICATION SIGN}]", text)))
    if len(sizes) not in (1, len(op.axes)):
        raise BadInput(f"{text!r} is not a shape; {op.name} takes one size, or {'x'.join(op.axes)}")
    return op.shape_of_size(sizes[0]) if len(sizes) == 1 else sizes


def parse_option(op: Op[Any], name: str, text: str) -> Any:
    kinds = op.option_types
    if name not in kinds:
        raise unknown(f"option of {op.name}", name, kinds)
    kind, word = kinds[name], text.strip().lower()
    if kind is bool:
        if word not in YES | NO:
            raise BadInput(f"{name} is {text!r}; write true or false")
        return word in YES
    if kind is int:
        return parse_size(word)
    if kind is float:
        try:
            return float(word)
        except ValueError:
            raise BadInput(f"{name} is {text!r}, which is not a number") from None
    return word


def _whole(cell: str, separator: str) -> str:
    """The digits of a whole number as a spreadsheet formats it: 4096.00, 4,096 or 4 096."""
    text = cell.removeprefix("'").removeprefix("+")
    if re.fullmatch(r"\d{1,3}\.\d{3}" if separator == "," else r"\d{1,3}[.,]\d{3}", text):
        raise BadInput(f"{cell!r} could hold thousands or decimals; write it with digits alone")
    text = re.sub(r"[.,]0{1,2}$", "", text)
    return (
        re.sub(r"\D", "", text)
        if re.fullmatch(r"\d{1,3}([,.'\N{RIGHT SINGLE QUOTATION MARK}\s]\d{3})+", text)
        else text
    )


def _plain(name: str) -> str:
    plain = re.sub(r"[\W_]", "", name.lower())
    return COLUMN_ALIASES.get(plain, plain)


def _table(path: Path, op: Op[Any]) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The separator, the column names, and the numbered rows below them."""
    text, axes = read_text(path, MAX_FILE_BYTES), [_plain(axis) for axis in op.axes]
    readings = []
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise BadInput(f"{path}:{reader.line_num}: {error}") from None
        rows = [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]
        readings.append((separator, rows))
        for index, (_, row) in enumerate(rows):
            if set(axes) <= set(names := list(map(_plain, row))):
                return separator, names, rows[index + 1 :]
    for separator, rows in readings:
        if rows and len(cells := list(filter(None, rows[0][1]))) == len(axes) and cells[0][0].isdigit():
            return separator, axes, rows
    raise BadInput(f"{path}: found no row that names the columns {', '.join(op.axes)}")


def read_shapes(path: Path, op: Op[Any]) -> list[tuple[Shape, Options]]:
    """Columns are the op's sizes and, if wanted, its options. Other columns are notes."""
    separator, names, rows = _table(path, op)
    axes, kinds = [_plain(axis) for axis in op.axes], op.option_types
    options = {_plain(name): name for name in kinds}
    for name in {*axes, *options}:
        if names.count(name) > 1:
            raise BadInput(f"{path}: there are two columns named {name}")
    if not 0 < len(rows) <= MAX_SHAPES:
        raise BadInput(f"{path}: holds {len(rows)} shapes; it may hold 1 to {MAX_SHAPES}")

    def option(name: str, cell: str) -> Any:
        if kinds[name] is int:
            cell = _whole(cell, separator)
        return parse_option(op, name, cell.replace(",", ".") if kinds[name] is float else cell)

    requests: list[tuple[Shape, Options]] = []
    for line, row in rows:
        if list(map(_plain, row)) == names:  # two exports, one below the other
            continue
        try:
            if {"total", "totals", "sum"} & {_plain(cell) for cell in row[:1]}:
                raise BadInput("this looks like a row of totals, not a shape; remove or rename it")
            if any(row[len(names) :]):
                raise BadInput(f"{len(row)} cells under {len(names)} columns; quote a cell that holds {separator!r}")
            cells = dict(zip(names, row, strict=False))
            shape = tuple(parse_size(_whole(cells.get(axis, ""), separator)) for axis in axes)
            given = {name: option(name, cells[key]) for key, name in options.items() if cells.get(key)}
        except BadInput as error:
            raise BadInput(f"{path}:{line}: {error}") from None
        requests.append((shape, given))
    return requests
