"""Lists of shapes in CSV files, as people and benchmarks publish them."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.arrays.precision import precisions_named
from harness.cli.shapes import parse_option, parse_size
from harness.errors import BadInput, Unavailable
from harness.measure.sweep import Request
from harness.ops.op import Op
from harness.system.files import read_bytes, read_text

MAX_FILE_BYTES = 1 << 20
MAX_SHAPES = 10_000
SEPARATORS = ",;\t|"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .ods files start, and .xls
TYPE, A, B = "type", "operand A", "operand B"

# What a column's name may mean, once it is in lower case and holds only letters and digits.
MEANINGS = {
    "trans_a": r"(is)?(t|tr|trans|transpose|transposed|op)a|a(is)?(t|trans|transpose|transposed)",
    "trans_b": r"(is)?(t|tr|trans|transpose|transposed|op)b|b(is)?(t|trans|transpose|transposed)",
    "batch": r"batch(es|size|count)?|numbatches|nbatch|bs",
    "bias": r"(has|use|with)?bias(vector)?",
    "activation": r"activation(type)?",
    TYPE: r"(d|data|input|in|element|operandelement|inputd|ind)?type|precision",
    A: r"a|ad?type|d?typea|alayout|layouta",
    B: r"b|bd?type|d?typeb|blayout|layoutb",
}
ORDERS = {"row": False, "rows": False, "rowmajor": False, "column": True, "col": True, "colmajor": True}
ORDERS |= {"columns": True, "columnmajor": True}
BLAS_TYPES = {"h": "f16", "s": "f32", "d": "f64", "b16": "bf16"}

log = logging.getLogger("harness")

Line = tuple[int, list[str]]  # its number, and its cells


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
    return re.sub(r"^\[\d+\]|[\W_]", "", name.lower())  # hipBLASLt numbers its headings


def _meaning(heading: str, op: Op[Any]) -> str | None:
    """An axis, an option, TYPE, A or B."""
    plain, own = _plain(heading), [*op.axes, *op.option_types]
    if heading in own:
        return heading
    usual = (name for name, pattern in MEANINGS.items() if re.fullmatch(pattern, plain))
    wanted = {*own, TYPE, *((A, B) if "trans_a" in own or "batch" in own else ())}
    return next((name for name in (*(x for x in own if _plain(x) == plain), *usual) if name in wanted), None)


def _type(cell: str) -> str:
    word = re.sub(r"^(torch|np|numpy)\.|_r$", "", cell.lower())
    try:
        return precisions_named(BLAS_TYPES.get(word, word))[0].name
    except BadInput:
        raise Unavailable(f"no rung takes {cell}") from None


class _Table:
    """The columns under one row of headings."""

    def __init__(self, headings: Sequence[str], op: Op[Any], separator: str) -> None:
        self._op, self._separator = op, separator
        self._meanings = [_meaning(each, op) for each in headings]
        if A in self._meanings and TYPE in self._meanings:  # beside a_type, a d_type is the output's
            self._meanings = [
                None if _plain(x) == "dtype" and x != "dtype" else m
                for x, m in zip(headings, self._meanings, strict=True)
            ]
        self.unread = [x for x, meaning in zip(headings, self._meanings, strict=True) if x and not meaning]
        self.twice = next(
            (_plain(x) for x in filter(None, self._meanings) if self._meanings.count(x) > 1 and x not in (A, B)), ""
        )

    def sizes(self, row: Sequence[str]) -> list[str]:
        cells = dict(zip(self._meanings, row, strict=False))
        return [cells.get(axis, "") for axis in self._op.axes]

    def _option(self, name: str, cell: str) -> Any:
        kind = self._op.option_types[name]
        if kind is bool and not self._op.file:
            if name == "bias" and re.fullmatch(r"[0-9]+", cell):  # its length
                return int(cell) > 0
            cell = (
                {"c": "t", "trans": "t", "notrans": "n"}.get(cell.lower(), cell) if name.startswith("trans") else cell
            )
        cell = _whole(cell, self._separator) if kind is int else cell.replace(",", ".") if kind is float else cell
        return parse_option(self._op, name, cell)

    def _operand(self, which: str, cell: str, options: dict[str, Any], types: set[str]) -> None:
        """Such as f16, row or f16:row. A bare number under B is the batch."""
        if which == B and cell[0].isdigit() and "batch" in self._op.option_types:
            options.setdefault("batch", self._option("batch", cell))
            return
        for part in cell.split(":"):
            if _plain(part) in ORDERS and "trans_a" in self._op.option_types:
                options["trans_a" if which == A else "trans_b"] = ORDERS[_plain(part)]
            else:
                types.add(_type(part))

    def request(self, row: Sequence[str]) -> Request:
        """Raises Unavailable for a type that no rung takes."""
        if {"total", "totals", "sum"} & {_plain(cell) for cell in row[:1]}:
            raise BadInput("this looks like a row of totals, not a shape; remove or rename it")
        if any(row[len(self._meanings) :]):
            raise BadInput(
                f"{len(row)} cells under {len(self._meanings)} columns; quote a cell that holds {self._separator!r}"
            )
        shape = tuple(parse_size(_whole(cell, self._separator)) for cell in self.sizes(row))
        options: dict[str, Any] = {}
        types: set[str] = set()
        for meaning, cell in zip(self._meanings, row, strict=False):
            if cell and meaning in (A, B):
                self._operand(meaning, cell, options, types)
            elif cell and meaning in self._op.option_types:
                options[meaning] = self._option(meaning, cell)
            elif cell and meaning == TYPE:
                types.add(_type(cell))
        if len(types) > 1 and types != {"u8s8", "int8"}:
            raise Unavailable(f"no rung multiplies {' by '.join(sorted(types))}")
        return Request(shape, options, max(types, default=None))


def _lines(path: Path, op: Op[Any]) -> tuple[str, list[Line]]:
    """The separator, and the lines from the first headings on."""
    if read_bytes(path, MAX_FILE_BYTES).startswith(WORKBOOKS):
        raise BadInput(f"{path}: this is a workbook; save the sheet with the shapes as CSV")
    text, readings = read_text(path, MAX_FILE_BYTES), []
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise BadInput(f"{path}:{reader.line_num}: {error}") from None
        lines = [(number, row) for number, row in lines if not "".join(row[:1]).startswith("#")]
        readings.append((separator, [line for line in lines if any(line[1])]))
        for index, (_, row) in enumerate(lines):
            if _is_headings(row, op):
                return separator, lines[index:]
    for separator, lines in readings:
        if lines and len(cells := list(filter(None, lines[0][1]))) == len(op.axes) and cells[0][0].isdigit():
            return separator, [(0, list(op.axes)), *lines]
    raise BadInput(f"{path}: found no row that names the columns {', '.join(op.axes)}")


def _is_headings(row: Sequence[str], op: Op[Any]) -> bool:
    return set(map(_plain, op.axes)) <= set(map(_plain, row))


def _rows(path: Path, op: Op[Any], notes: dict[str, list[object]]) -> Iterator[tuple[int, _Table, list[str]]]:
    """Each line that should hold a shape. New headings start a new table, and one of other things is passed over."""
    separator, lines = _lines(path, op)
    table, follows_gap = None, False
    for number, row in lines:
        has_numbers = table is not None and any(re.match(r"\W*\d", cell) for cell in table.sizes(row))
        if _is_headings(row, op):
            table = _Table(row, op, separator)
            if table.twice:
                raise BadInput(f"{path}: there are two columns named {table.twice}")
            notes.setdefault("columns that were not read", []).extend(table.unread)
        elif (
            table
            and any(row)
            and not has_numbers
            and (follows_gap or sum(map(bool, row)) == 1 or not any(table.sizes(row)))
        ):
            notes.setdefault("lines that hold no shape were passed over", []).append(number)
            if all(table.sizes(row)):
                notes.setdefault("a table of other things was passed over, from line", []).append(number)
                table = None
        elif table and any(row):
            yield number, table, row
        follows_gap = not has_numbers and not _is_headings(row, op)


def _report(path: Path, notes: Mapping[str, Sequence[object]]) -> None:
    for text, items in notes.items():
        if distinct := list(dict.fromkeys(map(str, items))):
            more = f" and {len(distinct) - 40} more" if distinct[40:] else ""
            log.warning("%s: %s: %s%s", path, text, ", ".join(distinct[:40]), more)


def read_shapes(path: Path, op: Op[Any]) -> list[Request]:
    """What was not understood is listed in warnings."""
    notes: dict[str, list[object]] = {}
    requests = []
    for number, table, row in _rows(path, op, notes):
        try:
            requests.append(table.request(row))
        except Unavailable as error:
            notes.setdefault(f"{error}, so these lines were left out", []).append(number)
        except BadInput as error:
            raise BadInput(f"{path}:{number}: {error}") from None
    if not 0 < len(requests) <= MAX_SHAPES:
        why = "".join(f"; {text.partition(',')[0]}" for text in notes if text.startswith("no rung"))
        raise BadInput(f"{path}: holds {len(requests)} shapes; it may hold 1 to {MAX_SHAPES}{why}")
    _report(path, notes)
    if any(
        each.options.get("trans_a") != each.options.get("trans_b") and "trans_a" in each.options for each in requests
    ):
        log.warning(
            "%s: its sizes are read as row-major; for a column-major list, as BLAS's are, swap M with N and A with B",
            path,
        )
    return requests
