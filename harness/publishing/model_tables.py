"""Makes the tables of a language model's rows."""

from collections.abc import Sequence

from harness.publishing.tables import Table
from harness.results.model_rows import CACHE, DEPTH, GENERATING, PERPLEXITY, PROMPT, RATE
from harness.results.rows import Row
from harness.results.summary import grouped
from harness.system.text import duration, rate, short_name


def _of_phase(rows: Sequence[Row], phase: str) -> list[Row]:
    return [row for row in rows if row.ok and row.options.get("phase") == phase]


def _option_columns(rows: Sequence[Row]) -> list[str]:
    """Return the headings of the columns for the depth and the cache's size, as far as any row has them."""
    return [name for name in (DEPTH, CACHE) if any(name in row.options for row in rows)]


def _option_cells(row: Row, options: Sequence[str]) -> list[str]:
    return [f"{row.options[name]:,}" if name in row.options else "" for name in options]


def speeds(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> Table:
    """Tabulate tokens a second for the prompt and for generating, and their ratio to llama.cpp's if it ran."""
    options = _option_columns(rows)
    peers = {(row.run, row.dtype, row.problem): row for row in rows if row.kind == "peer" and row.ok}

    def cells(group: Sequence[Row], phase: str) -> list[str]:
        for row in _of_phase(group, phase):
            peer = None if row.kind == "peer" else peers.get((row.run, row.dtype, row.problem))
            return [rate(row.extras[RATE]), f"{row.extras[RATE] / peer.extras[RATE]:.2f}" if peer else ""]
        return [group[0].status, ""]

    timed = [row for row in rows if row.options["phase"] != PERPLEXITY]
    timed.sort(key=lambda row: row.options.get(DEPTH, -1))
    has_several_prompts = len({row.shape for row in _of_phase(rows, PROMPT)}) > 1

    def line(group: Sequence[Row]) -> list[str]:
        first = group[0]
        length = [f"{first.shape[0]:,}"] if has_several_prompts else []  # a run stores its prompt's row first
        described = [first.dtype, short_name(first.rung), *_option_cells(first, options), *length]
        return [*described, *cells(group, PROMPT), *cells(group, GENERATING)]

    groups = grouped(timed, lambda row: (row.run, row.dtype, row.rung, row.options.get(DEPTH)))
    lines = list(map(line, groups.values()))
    ratio = "times llama.cpp (Vulkan)"
    columns = ["type", "rung", *options, *(["prompt"] if has_several_prompts else [])]
    columns += ["prompt, tokens/s", ratio, "generating, tokens/s", ratio]
    kept = [index for index, column in enumerate(columns) if peers or column != ratio]
    return Table([columns[i] for i in kept], [[line[i] for i in kept] for line in lines], 2)


def steps(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> Table:
    """Tabulate the device's time for each kind of step, in one pass through all the layers."""
    options = _option_columns(rows)
    ours = [row for phase in (PROMPT, GENERATING) for row in _of_phase(rows, phase) if row.kind != "peer"]
    names = [name for name in dict.fromkeys(name for row in ours for name in row.extras) if name != RATE]
    lines = [
        [
            str(row.options["phase"]),
            row.dtype,
            short_name(row.rung),
            *_option_cells(row, options),
            *(duration(row.extras[name]) if name in row.extras else "" for name in names),
        ]
        for row in ours
    ]
    return Table(["pass", "type", "rung", *options, *names], lines, 3)


def perplexities(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> Table:
    """Tabulate the perplexity in each type of weights, and how it differs from that in f16."""
    found = _of_phase(rows, PERPLEXITY)
    in_f16 = next((row.extras[PERPLEXITY] for row in found if row.dtype == "f16"), None)
    lines = [
        [row.dtype, f"{row.extras[PERPLEXITY]:.2f}", f"{row.extras[PERPLEXITY] / in_f16 - 1:+.1%}" if in_f16 else ""]
        for row in found
    ]
    return Table(["type", "perplexity", "against f16"], lines, 1)
