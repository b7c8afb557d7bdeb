"""The plots of a set of rows."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.definitions.block import SUBMITS
from harness.definitions.ops import all_ops
from harness.definitions.precision import PRECISIONS
from harness.definitions.probes import CEILING
from harness.definitions.problem import ceil_div
from harness.definitions.rows import Row
from harness.definitions.rungs import digest
from harness.definitions.units import problem_label, rate, short_name
from harness.workflows.summary import (
    common_options,
    grouped,
    product_seconds,
    roof,
    shares,
    short_labels,
    speed,
    unit_of,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Paul Tol's "muted" and Okabe and Ito's colours, both made for colour-blind readers. Markers differ too.
COLOURS = (
    "#332288", "#88CCEE", "#44AA99", "#117733", "#999933", "#DDCC77", "#CC6677", "#882255",
    "#0072B2", "#AA4499", "#56B4E9", "#E69F00", "#D55E00", "#009E73", "#CC79A7",
)  # fmt: skip
PEER_COLOURS = ("#000000", "#555555", "#888888")
MARKERS = "os^vDPX"
MOST_PROBLEMS = 40  # along one axis


def _style(row: Row) -> dict[str, Any]:
    """Depends on the rung alone, so it is the same in every plot."""
    number = row.step - 1 if row.step else zlib.crc32(row.rung.encode())
    colours: Sequence[str] = PEER_COLOURS[1:] if row.device_kind == "cpu" else PEER_COLOURS[:1]
    colours = colours if row.kind == "peer" else COLOURS
    return {
        "color": colours[(number + 7 * (row.kind == "cpu")) % len(colours)],
        "marker": MARKERS[(number + 3 * (row.kind == "cpu")) % len(MARKERS)],
        "linestyle": "--" if row.device_kind == "cpu" else "-",
    }


def _label(row: Row) -> str:
    return f"{row.rung} (CPU)" if row.device_kind == "cpu" else row.rung


def _types(row: Row) -> str:
    return row.dtype if row.dtype == row.sum_dtype else f"{row.dtype} inputs, {row.sum_dtype} sums"


def _by_type(rows: Iterable[Row]) -> list[list[Row]]:
    groups = grouped(rows, lambda row: row.dtype)
    return [groups[name] for name in dict.fromkeys([*PRECISIONS, *groups]) if name in groups]


def _problems(rows: Sequence[Row]) -> dict[str, Row]:
    """One row for each problem, the least work first."""
    ordered = sorted(rows, key=lambda row: round((row.gflops or 0) * (row.seconds or 0) * 1e9))
    return dict(list({row.problem: row for row in ordered}.items())[-MOST_PROBLEMS:])


def _problem_axis(axes: "Axes", problems: dict[str, Row]) -> None:
    rows = list(problems.values())
    labels = short_labels(rows)
    cubes = all(map(str.isdigit, labels))
    slanted = not cubes or len(labels) > 7
    axes.set_xticks(range(len(labels)), labels, rotation=40 * slanted, ha="right" if slanted else "center")
    names = " x ".join(all_ops()[rows[0].op].axes) if rows[0].op in all_ops() else "shape"
    axes.set_xlabel(("size (elements along each axis)" if cubes else names) + problem_label((), common_options(rows)))
    axes.set_yscale("log")
    axes.grid(alpha=0.3)


def _line(axes: "Axes", problems: Iterable[str], values: dict[str, float], label: str, **style: Any) -> None:
    points = [(x, values[problem]) for x, problem in enumerate(problems) if problem in values]
    # Matplotlib leaves a label that starts with an underscore out of the legend.
    axes.plot(*zip(*points, strict=True), label=f" {label}", markersize=5, **style)


def _figure(question: str, rows: Sequence[Row], width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    places = dict.fromkeys(row.place for row in sorted(rows, key=lambda row: row.device_kind == "cpu"))
    figure.suptitle("\n".join([question + (" (cold caches)" if rows[0].cold else ""), *places]), fontsize=11)
    return figure


def _panels(question: str, groups: Sequence[Sequence[Row]]) -> tuple["Figure", list["Axes"]]:
    columns = min(len(groups), 2)
    lines = ceil_div(len(groups), columns)
    rows = [row for group in groups for row in group]
    figure = _figure(question, rows, 1.5 + 6.5 * columns, 1 + 4.4 * lines)
    return figure, [figure.add_subplot(lines, columns, index + 1) for index in range(len(groups))]


def speed_plot(rows: Sequence[Row]) -> "Figure":
    problems = _problems(rows)
    rows = [row for row in rows if row.problem in problems]
    groups = _by_type(rows)
    figure, panels = _panels(f"How fast is each {rows[0].op} rung at each size?", groups)
    for axes, group in zip(panels, groups, strict=True):
        series = grouped(group, lambda row: (row.rung, row.device, row.threads)).values()
        for line in sorted(series, key=lambda line: -max(map(speed, line))):
            _line(axes, problems, {row.problem: speed(row) for row in line}, _label(line[0]), **_style(line[0]))
        _problem_axis(axes, problems)
        axes.set(title=_types(group[0]), ylabel=unit_of(group[0]))
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def ladder_plot(rows: Sequence[Row]) -> "Figure":
    """At the largest of the problems that the most rungs ran."""
    by_problem = grouped(rows, lambda row: row.problem)
    problem = max(reversed(_problems(rows)), key=lambda label: len(by_problem[label]))
    groups = _by_type(by_problem[problem])
    heights = [len(group) + 2.5 for group in groups]
    figure = _figure(
        f"What does each step gain at {problem}?" + " Each type has its own scale." * (len(groups) > 1),
        by_problem[problem],
        9,
        1.2 + 0.27 * sum(heights),
    )
    panels = figure.subplots(len(groups), 1, height_ratios=heights, squeeze=False)[:, 0]
    for axes, group in zip(panels, groups, strict=True):
        group.sort(key=lambda row: (row.device_kind == "cpu", row.kind == "peer", not row.step, row.step))
        bars = axes.barh(range(len(group)), list(map(speed, group)), color=[_style(row)["color"] for row in group])
        notes = [
            rate(speed(row))
            + (f"  ({share.ratio:.0%} of {short_name(share.peer)})" if share and share.peer != row.rung else "")
            for row, share in zip(group, shares(group), strict=True)
        ]
        axes.bar_label(bars, notes, padding=4, fontsize=8)
        axes.set_yticks(range(len(group)), list(map(_label, group)))
        axes.set(xlabel=f"{unit_of(group[0])}, {_types(group[0])}", xlim=(0, 1.35 * max(map(speed, group))))
        axes.set_ylim(len(group) - 0.4, -0.6)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _least(rows: Iterable[Row], field: str) -> dict[str, float]:
    groups = grouped((row for row in rows if getattr(row, field)), lambda row: row.problem)
    return {problem: min(getattr(row, field) for row in group) for problem, group in groups.items()}


def crossover(problems: Iterable[str], gpu: dict[str, float], cpu: dict[str, float]) -> str | None:
    """The first problem from which the GPU is always ahead."""
    first = None
    for problem in problems:
        if problem in gpu and problem in cpu:
            first = (first or problem) if gpu[problem] < cpu[problem] else None
    return first


def _both_sides(rows: Sequence[Row]) -> list[list[Row]]:
    """For each kind of input that both ran: the shaders' rows and the CPU's."""
    usable = (row for row in rows if row.kind == "gpu" or row.device_kind == "cpu")
    groups = grouped(usable, lambda row: "8-bit integers" if row.sum_dtype == "s32" else row.dtype).values()
    return [group for group in groups if len({row.kind == "gpu" for row in group}) == 2]


def latency_plot(rows: Sequence[Row]) -> "Figure":
    groups = _both_sides(rows)
    figure, panels = _panels("From which size does the GPU beat the CPU, transfers included?", groups)
    for axes, group in zip(panels, groups, strict=True):
        problems = _problems(group)
        shaders = [row for row in group if row.kind == "gpu" and row.problem in problems]
        gpu = _least(shaders, "latency")
        cpu = _least((row for row in group if row.kind != "gpu" and row.problem in problems), "latency")
        lines = (
            (cpu, "best on the CPU", "#555555", "s--"),
            (gpu, "best shader, with upload and download", "#0072B2", "o-"),
            (_least(shaders, "seconds"), "best shader alone", "#56B4E9", "^:"),
        )
        for values, label, colour, form in lines:
            if values:
                _line(axes, problems, values, label, color=colour, marker=form[0], linestyle=form[1:])
        _problem_axis(axes, problems)
        first = crossover(problems, gpu, cpu)
        if first:
            axes.axvline(list(problems).index(first), color="#D55E00", linewidth=1)
        answer = f"from {first}" if first else "at no size measured"
        axes.set(title=f"{' and '.join(dict.fromkeys(row.dtype for row in group))}: {answer}", ylabel="seconds")
        axes.legend(fontsize=8)
    return figure


def roofline_plot(rows: Sequence[Row]) -> "Figure":
    """Takes the ceilings among the rows. Intensity counts each operand once, so a rung's own rereads push it down."""
    ceilings = [row for row in rows if row.op == CEILING]
    groups = _by_type(row for row in rows if row.op != CEILING and roof(row, ceilings))
    figure, panels = _panels("How close does each rung come to the device's ceilings?", groups)
    for axes, group in zip(panels, groups, strict=True):
        limit = roof(group[0], ceilings)
        assert limit is not None
        series = grouped(group, lambda row: row.rung).values()
        for line in sorted(series, key=lambda line: -max(map(speed, line))):
            points = sorted(((row.gflops or 0) / (row.gbps or 1), row.gflops) for row in line)
            style: dict[str, Any] = _style(line[0]) | {"linewidth": 0.6, "markersize": 5}
            axes.plot(*zip(*points, strict=True), label=f" {line[0].rung}", **style)
        ridge = limit.gflops / limit.gbps
        intensities = [ridge, *((row.gflops or 0) / (row.gbps or 1) for row in group)]
        corners = [min(intensities) / 2, ridge, max(intensities) * 2]
        label = f" ceiling: {rate(limit.gbps)} GB/s,\n {rate(limit.gflops)} G(FL)OP/s"
        axes.plot(corners, [min(limit.gflops, x * limit.gbps) for x in corners], color="black", label=label)
        axes.set(xscale="log", yscale="log", title=_types(group[0]), ylabel="GFLOP/s or GOP/s")
        axes.set_xlabel("operations for each byte that must move")
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def steps_plot(rows: Sequence[Row]) -> "Figure":
    """A bar for each network. One that was not timed step by step is all of a piece."""
    figure = _figure(f"Where does a block's time go at {rows[0].problem}?", rows, 9, 2.2 + 0.45 * len(rows))
    axes = figure.subplots()

    def parts(row: Row) -> list[float]:
        """The whole's time, shared out as the steps took theirs."""
        products, attention = product_seconds(row), row.extras.get("attention", 0)
        every = sum(seconds for name, seconds in row.extras.items() if name not in SUBMITS)
        shares = (products, attention, every - products - attention, 0 if every else 1)
        return [1e3 * (row.seconds or 0) * share / sum(shares) for share in shares]

    kinds = {"products": "#0072B2", "attention": "#E69F00", "norms and copies": "#009E73", "not split": "#555555"}
    for index, (label, colour) in enumerate(kinds.items()):
        if any(widths := [parts(row)[index] for row in rows]):
            axes.barh(range(len(rows)), widths, left=[sum(parts(x)[:index]) for x in rows], color=colour, label=label)
    axes.set_yticks(range(len(rows)), [f"{short_name(row.rung)}, {row.dtype}" for row in rows])
    axes.set(xlabel="milliseconds", xlim=(0, 1.05 * max(sum(parts(row)) for row in rows)), ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize=8)
    return figure


def save(draw: Callable[[Sequence[Row]], "Figure"], rows: Sequence[Row], path: Path) -> Path:
    """Leaves alone a file that already shows these rows: drawing takes longer than a cached run."""
    stamp = digest(Path(__file__).read_bytes(), draw.__name__, [(row.key, row.run, row.seconds) for row in rows])
    if not (path.is_file() and stamp.encode() in path.read_bytes()):
        import matplotlib

        path.parent.mkdir(parents=True, exist_ok=True)
        with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
            figure = draw(rows)
            for axes in figure.axes:
                if axes.get_yscale() == "log":
                    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
                    axes.yaxis.set_minor_formatter(_minor_label(axes))
            figure.savefig(path, dpi=110, metadata={"Comment": stamp, "Software": "gemm-ladder"})
    return path


def _minor_label(axes: "Axes") -> Callable[[float, float], str]:
    """An axis of under a decade may have no major tick to read."""
    low, high = axes.get_ylim()
    return lambda value, _: f"{value:,.10g}" if high < 12 * low and f"{value:e}"[0] in "23457" else ""


def write_plots(rows: Sequence[Row], folder: Path, ceilings: Sequence[Row] = ()) -> list[Path]:
    """Only rows whose output was checked have a speed, so only those are drawn."""
    paths = []
    for op, group in grouped(filter(speed, rows), lambda row: row.op).items():
        plots = {"speed": speed_plot, "ladder": ladder_plot} | ({"latency": latency_plot} if _both_sides(group) else {})
        paths += [save(draw, group, folder / f"{op}-{name}.png") for name, draw in plots.items()]
        if any(roof(row, ceilings) for row in group):
            paths.append(save(roofline_plot, [*group, *ceilings], folder / f"{op}-roofline.png"))
    return paths
