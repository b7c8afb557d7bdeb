"""Makes the tables and the plot that compare f32 on the matrix units with plain f32, TF32 and f16."""

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.errors import BadInput
from harness.measure.emulation import WORST_ERROR
from harness.publishing.drawing import style_of, tick_label, titled_figure
from harness.publishing.tables import Table
from harness.results.rows import Row
from harness.results.summary import grouped, speed
from harness.rungs.header import AUTO, AUTO_EMULATED
from harness.system.text import byte_size, percent, rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CUBLAS = "cublas"
PEER_NAMES = {CUBLAS: "cuBLAS", "cublas_tf32": "cuBLAS with TF32"}
FILL_NAMES = {
    "normal": "normal",
    "positive": "all positive",
    "spread10": "exponents spread over \N{PLUS-MINUS SIGN}10",
    "spread30": "exponents spread over \N{PLUS-MINUS SIGN}30",
    "ramp": "A grows along K by 2^40, and B shrinks",
}
FALLBACK_BASELINE = "pipelined"  # the rung that the fallback is compared with


def _name(row: Row) -> str:
    """Return a row's rung in words, with its type unless that is f32."""
    name = PEER_NAMES.get(row.rung, row.title)
    return name if row.dtype == "f32" else f"{name}, {row.dtype} inputs"


def _has_wide_values(row: Row) -> bool:
    return row.options.get("value_kind") == "wide"


def _times(ours: float | None, theirs: float | None) -> str:
    return f"{ours / theirs:.2f}" if ours is not None and theirs else ""


def errors(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> Table:
    """Tabulate each rung's worst error on each kind of input, and the emulated rung's as a multiple of cuBLAS's."""
    rows = [row for row in rows if row.options.get("fill") in FILL_NAMES]
    names, lines = dict.fromkeys(map(_name, rows)), []
    for (fill, k), group in grouped(rows, lambda row: (row.options["fill"], row.shape[2])).items():
        cells = {_name(row): rate(row.error or 0) for row in group}
        ours = next((row.error for row in group if row.emulated), None)
        theirs = next((row.error for row in group if row.rung == CUBLAS), None)
        lines.append((FILL_NAMES[fill], str(k), *(cells.get(name, "") for name in names), _times(ours, theirs)))
    return Table(("inputs", "K", *names, "emulated over cuBLAS"), lines, 1)


def speeds(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> Table:
    """Tabulate the points of the plot, with each speed as a share of the plain f32 one that it is to be judged by."""
    rows, lines = [row for row in rows if WORST_ERROR in row.extras], []
    for row in rows:
        name = FALLBACK_BASELINE if _has_wide_values(row) else CUBLAS
        baseline = next((other for other in rows if (other.rung, other.problem) == (name, row.problem)), row)
        share = "" if baseline is row else f"{percent(speed(row) / speed(baseline))} of {_name(baseline)}"
        inputs = "wide, which forces the fallback" if _has_wide_values(row) else "uniform"
        lines.append((_name(row), inputs, rate(speed(row)), share, rate(row.extras[WORST_ERROR])))
    return Table(("what", "inputs", "GFLOP/s", "share", WORST_ERROR), lines, 2)


def _scratch_cell(row: Row) -> str:
    """Return a row's scratch memory, in bytes and as a multiple of its operands' size."""
    scratch, operands = int(row.resources.get("scratch_bytes", 0)), (row.gbps or 0) * (row.seconds or 0) * 1e9
    return f"{byte_size(scratch)} ({_times(scratch, operands)})"


def gains(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> Table:
    """Tabulate emulation on each problem as a multiple of the speeds of cuBLAS and of plain "auto" in the same run."""
    ours = [row for row in rows if row.emulated or row.rung == AUTO_EMULATED]
    measured = {(row.run, row.problem, row.rung): speed(row) for row in rows}
    ratios = {
        name: [
            speed(row) / measured[key] if (key := (row.run, row.problem, name)) in measured else None for row in ours
        ]
        for name in (CUBLAS, AUTO)
    }
    ratios = {name: column for name, column in ratios.items() if any(column)}
    lines = [
        (row.problem, row.title, rate(speed(row)), *(_times(ratio, 1) for ratio in of_row), _scratch_cell(row))
        for row, *of_row in zip(ours, *ratios.values(), strict=True)
    ]
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)) if len(ours) > 5 else ():
        summaries = (_times(summary(list(filter(None, column))), 1) for column in ratios.values())
        lines.append((label, "", "", *summaries, ""))
    heads = (f"times {PEER_NAMES.get(name, f'plain {name}')}" for name in ratios)
    return Table(("problem", "rung", "GFLOP/s", *heads, "scratch (times A, B and C)"), lines, 2)


def error_plot(rows: Sequence[Row]) -> "Figure":
    """Plot each rung's worst error against its speed. A hollow marker has inputs that force the fallback."""
    if not (rows := [row for row in rows if WORST_ERROR in row.extras]):
        raise BadInput("this plot needs the rows of `gemm-ladder experiment emulation`")
    shape = "x".join(map(str, rows[0].shape))
    figure = titled_figure(f"How much error does speed cost, at {shape}?", rows, 9.5, 6)
    axes = figure.subplots()
    for row in sorted(rows, key=speed):
        style, is_wide = style_of(row), _has_wide_values(row)
        label = (
            _name(row) + (", wide inputs" if is_wide else "") + (" (the fallback)" if is_wide and row.emulated else "")
        )
        style.update(linestyle="none", fillstyle="none" if is_wide else "full")
        axes.plot(speed(row), row.extras[WORST_ERROR], label=label, markersize=9, **style)
    axes.set(
        xlabel="speed (GFLOP/s)",
        ylabel="worst error (f32's eps times the sum of the terms' magnitudes)",
        xlim=(0, 1.08 * max(map(speed, rows))),
        yscale="log",
    )
    axes.xaxis.set_major_formatter(tick_label)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=9)
    return figure


TABLES = {"emulation_errors": errors, "emulation_speeds": speeds, "emulation_gains": gains}
