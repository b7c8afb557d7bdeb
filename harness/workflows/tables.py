"""Rows as Markdown tables."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence

from harness.definitions.rows import Row
from harness.definitions.units import duration, rate
from harness.workflows.summary import Share, roof, shares, speed, unit_of

Table = Callable[[Sequence[Row], Sequence[Row]], str]  # (rows, ceilings)


def _markdown(columns: Sequence[str], lines: Iterable[Sequence[str]], text_columns: int) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(re.sub(r"([|<\[*`\\])", r"\\\1", cell) for cell in cells) + " |"

    rule = "|" + "|".join("---" if index < text_columns else "--:" for index in range(len(columns))) + "|"
    return "\n".join([line(columns), rule, *map(line, lines)])


def _name(row: Row) -> str:
    return row.rung + " (CPU)" * (row.device_kind == "cpu") + " (tuned)" * row.tuned


def _share(row: Row, share: Share | None) -> str:
    if share is None or row.kind == "peer" or not share.same_run:
        return ""
    return f"{share.ratio:.0%} of {share.peer.rpartition('/')[2]}"


def ladder(rows: Sequence[Row], ceilings: Sequence[Row]) -> str:
    """One problem: a line for each rung."""
    lines = []
    for row, share in sorted(
        zip(rows, shares(rows), strict=True), key=lambda x: (x[0].device_kind == "cpu", x[0].dtype != "f32")
    ):
        limit, registers = roof(row, ceilings), row.resources.get("registers", "")
        figures = (rate(speed(row)), _share(row, share), f"{limit.share(row):.0%}" if limit else "", str(registers))
        lines.append((_name(row), row.dtype, *figures))
    return _markdown(("rung", "type", unit_of(rows[0]), "of the peer", "of the ceiling", "registers"), lines, 2)


def by_size(rows: Sequence[Row], ceilings: Sequence[Row]) -> str:
    """A line for each rung, and a column for each problem."""
    problems = {row.problem: row for row in rows}
    heads = [str(x.shape[0]) if len(set(x.shape)) == 1 and not x.options else x.problem for x in problems.values()]
    cells = {(row.rung, row.dtype, row.problem): rate(speed(row)) + "\N{DAGGER}" * row.tuned for row in rows}
    series = dict.fromkeys((row.rung, row.dtype) for row in rows)
    lines = ((*each, *(cells.get((*each, problem), "") for problem in problems)) for each in series)
    return _markdown((unit_of(rows[0]), "type", *heads), lines, 2)


def best(rows: Sequence[Row], ceilings: Sequence[Row]) -> str:
    """The fastest rung for each problem and type, beside its peer."""
    winners: dict[tuple[str, str], tuple[Row, Share]] = {}
    for row, share in zip(rows, shares(rows), strict=True):
        key = (row.problem, row.dtype)
        if row.kind != "peer" and share and (key not in winners or speed(row) > speed(winners[key][0])):
            winners[key] = row, share
    lines = [
        (row.problem, row.dtype, _name(row), rate(speed(row)), rate(speed(row) / share.ratio), _share(row, share))
        for row, share in winners.values()
    ]
    if len(lines) > 5 and len({dtype for _, dtype in winners}) == 1:
        mean = statistics.geometric_mean(share.ratio for _, share in winners.values())
        lines.append(("geometric mean", "", "", "", "", f"{mean:.0%}"))
    return _markdown(("problem", "type", "best rung", "G(FL)OP/s", "peer", "share"), lines, 3)


def beside_peers(rows: Sequence[Row], ceilings: Sequence[Row]) -> str:
    """CPU rungs, each with the peer of its own run and the kernels that the peer ran."""
    lines = []
    for row, share in zip(rows, shares(rows), strict=True):
        if row.kind != "peer" and share:
            peer = next(
                x for x in rows if (x.rung, x.run, x.problem, x.dtype) == (share.peer, row.run, row.problem, row.dtype)
            )
            ran = re.search(r"AVX-512|(?<= on )\S+", f"{peer.driver} {peer.resources.get('kernels', '')}")
            figures = (f"{rate(speed(x))} \N{PLUS-MINUS SIGN}{(x.spread or 0) / 2:.0%}" for x in (row, peer))
            host = row.device.rpartition(" ")[2].rstrip(")")
            about = (
                row.rung,
                f"{peer.rung}, {ran[0] if ran else peer.driver}",
                host,
                str(row.threads),
                str(row.shape[0]),
            )
            lines.append((*about, *figures, f"{share.ratio:.0%}"))
    return _markdown(("rung", "peer", "CPU model", "threads", "size", "G(FL)OP/s", "peer", "share"), lines, 2)


def plain(rows: Sequence[Row], ceilings: Sequence[Row]) -> str:
    lines = ((x.rung, x.dtype, x.label, f"{rate(speed(x))} {unit_of(x)}", duration(x.seconds or 0)) for x in rows)
    return _markdown(("what", "type", "run", "speed", "time"), lines, 3)


def limits(rows: Sequence[Row], ceilings: Sequence[Row]) -> str:
    lines = ((row.rung.rpartition("/")[2], row.dtype, f"{rate(speed(row))} {unit_of(row)}") for row in rows)
    return _markdown(("ceiling", "type", "measured"), lines, 2)


TABLES: dict[str, Table] = {each.__name__: each for each in (ladder, by_size, best, beside_peers, plain, limits)}
