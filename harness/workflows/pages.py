"""Fills the marked places in Markdown pages from stored rows. docs/results.md explains the marks."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.definitions.probes import CEILING
from harness.definitions.rows import Row
from harness.errors import BadInput, unknown
from harness.workflows import plots
from harness.workflows.capabilities import CAPABILITIES, Facts
from harness.workflows.summary import newest, speed
from harness.workflows.tables import TABLES, markdown

MARK = re.compile(r"^<!-- report (\{.*?\}) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
PLOTS = {
    "speed": plots.speed_plot,
    "ladder": plots.ladder_plot,
    "latency": plots.latency_plot,
    "roofline": plots.roofline_plot,
    "steps": plots.steps_plot,
}
FILTERS = ("rung", "problem", "dtype", "op", "device")
KEYS = ("table", "plot", "file", "devices", "runs", *FILTERS)


def selected(rows: Sequence[Row], wanted: Mapping[str, Any]) -> list[Row]:
    """The rows of each of `runs`, which is a run's id, or a label for the newest run that has it."""
    for key in wanted.keys() - KEYS:
        raise unknown("key", key, KEYS)
    for key in wanted.keys() & {"runs", *FILTERS}:
        if not isinstance(wanted[key], list):
            raise BadInput(f"{key} takes a list")
    rows = [row for row in rows if all(getattr(row, name) in wanted[name] for name in FILTERS if name in wanted)]
    chosen = [] if "runs" in wanted else newest(rows)
    for name in wanted.get("runs", ()):
        run = next((row.run for row in reversed(rows) if name in (row.label, row.run)), None)
        if run is None:
            raise BadInput(f"no stored run {name!r} has such rows")
        chosen += [row for row in rows if row.run == run]
    if not any(map(speed, chosen)):
        raise BadInput("no stored row fits")
    if "rung" in wanted:
        chosen.sort(key=lambda row: wanted["rung"].index(row.rung))
    return list(filter(speed, chosen))


def _content(page: Path, wanted: Mapping[str, Any], rows: Sequence[Row], devices: Facts, draw: bool) -> str:
    if "devices" in wanted:
        if str(wanted["devices"]) not in CAPABILITIES:
            raise unknown("table of devices", str(wanted["devices"]), CAPABILITIES)
        try:
            return markdown(CAPABILITIES[wanted["devices"]](devices))
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(f"a device.json is damaged, at {error}") from None
    chosen = selected(rows, wanted)
    ceilings = [row for row in rows if row.op == CEILING and any(row.device == each.device for each in chosen)]
    if "table" in wanted:
        if wanted["table"] not in TABLES:
            raise unknown("table", str(wanted["table"]), TABLES)
        return markdown(TABLES[wanted["table"]](chosen, ceilings))
    if wanted.get("plot") not in PLOTS or "file" not in wanted:
        raise BadInput(f"a mark needs a `table`, or a `file` and a `plot` out of {', '.join(PLOTS)}")
    if draw:
        plots.save(
            PLOTS[wanted["plot"]], chosen + ceilings * (wanted["plot"] == "roofline"), page.parent / wanted["file"]
        )
    return f"![{wanted['plot']} plot]({wanted['file']})"


def regenerated(page: Path, rows: Sequence[Row], devices: Facts, draw: bool) -> str:
    """The page's text with every mark filled anew."""
    text = page.read_text(encoding="utf-8-sig")

    def fill(mark: re.Match[str]) -> str:
        try:
            content = _content(page, tomllib.loads(f"mark = {mark[1]}")["mark"], rows, devices, draw)
        except (BadInput, tomllib.TOMLDecodeError) as error:
            line = text.count("\n", 0, mark.start()) + 1
            raise BadInput(f"{page}:{line}: {error}") from None
        return f"<!-- report {mark[1]} -->\n\n{content}\n\n<!-- end -->"

    return MARK.sub(fill, text)
