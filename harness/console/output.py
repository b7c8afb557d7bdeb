"""Printing. A user's text is never taken for markup."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from harness.definitions.rows import Row
from harness.definitions.units import duration, rate, short_name
from harness.workflows.summary import UNITS, Share, metric_of, roof, shares, speed

T = TypeVar("T")
PIPE_WIDTH = 200


def print_json(items: Sequence[Any]) -> None:
    print(json.dumps(items, indent=1, allow_nan=False))


def print_table(columns: Sequence[str], lines: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first `text_columns` are aligned left, the rest right. An empty line starts a section."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(columns):
        table.add_column(column, justify="left" if index < text_columns else "right", overflow="fold")
    for line in lines:
        table.add_row(*line) if line else table.add_section()
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else PIPE_WIDTH).print(table)


@contextlib.contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float, str], None]]:
    """On a terminal only. It redraws when told to: a thread of its own would take time from the CPU rungs."""
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, label: bar.update(task, completed=done, description=label, refresh=True)


def tracked(items: Iterable[T], labels: Sequence[str]) -> Iterator[T]:
    """labels[i] says what is going on while item i is awaited or used."""
    with progress_bar(len(labels)) as show:
        iterator = iter(items)
        for done, label in enumerate(labels):
            if done % (len(labels) // 500 + 1) == 0:
                show(done, label)
            yield next(iterator)


def _share(share: Share | None, row: Row) -> str:
    if share is None or share.peer == row.rung:
        return ""
    return f"{'' if share.same_run else '~'}{rate(100 * share.ratio)}% {short_name(share.peer)}"


def print_rows(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> None:
    for line in dict.fromkeys(row.place for row in rows if row.status != "skipped"):
        print(line)
    lines: list[Sequence[str]] = []
    of_peers = shares(rows)
    for index, (row, share) in enumerate(zip(rows, of_peers, strict=True)):
        if index and row.problem != rows[index - 1].problem:
            lines.append(())
        name = row.rung + "*" * row.tuned
        start = (
            row.problem,
            name,
            row.dtype if row.dtype == row.sum_dtype else f"{row.dtype}>{row.sum_dtype}",
        )
        if row.ok:
            spread = f"{row.spread:.1%}" + "!" * row.noisy
            times = (duration(row.seconds or 0), duration(row.latency or 0))
            limit = roof(row, ceilings)
            last = [f"{limit.share(row):.0%}"] if limit else []
            lines.append((*start, rate(speed(row)), spread, *times, _share(share, row), *last))
        else:
            lines.append((*start, row.status))
    unit = UNITS[metric_of(rows[0])]
    print_table(
        ("problem", "rung", "type", unit, "spread", "time", "latency", "of peer", *["of ceiling"] * bool(ceilings)),
        lines,
        3,
    )

    marks = {
        "latency includes upload and download": any(row.ok for row in rows),
        "caches were flushed before each sample": any(row.cold for row in rows),
        "* with tuned parameters": any(row.tuned for row in rows),
        "! noisy": any(row.noisy for row in rows),
        "~ the peer's figure is from another run": any(share and not share.same_run for share in of_peers),
        f"{sum(row.cached for row in rows)} of {len(rows)} rows from the cache": True,
    }
    print("; ".join(text for text, present in marks.items() if present))


def print_reasons(rows: Sequence[Row]) -> None:
    """Why each row without a figure has none."""
    for line in dict.fromkeys(f"{row.rung} {row.status}: {row.reason}" for row in rows if not row.ok):
        print(line)


def print_failure(row: Row, details: str, command: str) -> None:
    print(f"{row.rung} {row.problem} {row.dtype}: {row.status}: {row.reason}")
    if details:
        print("\n".join(f"  {line}" for line in details.splitlines()))
    print(f"  repeat with: {command}")


def print_listing(entries: Sequence[dict[str, Any]]) -> None:
    lines = (
        (
            x["rung"],
            x["kind"],
            " ".join(x["types"]),
            "yes" if x["available"] else "no",
            x["reason"] or x["summary"],
        )
        for x in entries
    )
    print_table(("rung", "kind", "types", "runs here", "what it is, or why not"), lines, 5)


def exit_status(rows: Iterable[Row]) -> int:
    return int(any(row.status in ("wrong", "error") for row in rows))
