"""Arguments that several commands take."""

import argparse
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.arrays.precision import PRECISIONS, precisions_named
from harness.cli.command import Arguments, Parser
from harness.cli.shapes import parse_option, parse_shape, parse_size, read_shapes
from harness.errors import BadInput, unknown
from harness.ops import all_ops, op_named
from harness.ops.op import Op
from harness.ops.problem import Options, Problem, Shape
from harness.planning import catalog
from harness.planning.machine import Machine
from harness.planning.tunings import SHIPPED
from harness.results.rows import Row
from harness.rungs.header import DEFAULT_OP, parameter
from harness.rungs.rung import Rung
from harness.system.text import printable

RUNG_HELP = "a rung's name, op/name, auto, or the path of your own file"


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def _dtype(text: str) -> str:
    try:
        precisions_named(text)
    except BadInput as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def add_machine(parser: Parser) -> None:
    parser.add_argument("--device", metavar="INDEX|NAME", help="the Vulkan device (default: the best GPU)")
    parser.add_argument("--threads", type=int, metavar="N", help="for CPU rungs and peers (default: all)")
    parser.add_argument("--json", action="store_true", help="print one JSON list and nothing else")


def add_dtype(parser: Parser, default: str = "the rung's first") -> None:
    parser.add_argument("--dtype", type=_dtype, metavar="T", help=f"{', '.join(PRECISIONS)} (default: {default})")


def add_untuned(parser: Parser) -> None:
    parser.add_argument("--untuned", action="store_true", help="ignore stored tunings")


def add_kernel(parser: Parser) -> None:
    add_dtype(parser)
    add_untuned(parser)
    add_settings(parser)


def add_settings(parser: Parser) -> None:
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="rung parameters")


def add_results(parser: Parser) -> None:
    parser.add_argument(
        "--results", type=Path, default=Path("results"), metavar="DIR", help="rows and tunings (default: results)"
    )


def add_store(parser: Parser) -> None:
    add_results(parser)
    parser.add_argument(
        "--label", type=printable, default="", metavar="TEXT", help="a name for this run, kept in its rows"
    )
    parser.add_argument("--force", action="store_true", help="measure again what is already stored")


def _plots_folder(text: str) -> Path:
    if Path(text).exists() and not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text}: plots go in a folder, and this is a file")
    return Path(text)


def add_plots(parser: Parser) -> None:
    parser.add_argument("--plots", type=_plots_folder, default="plots", metavar="DIR", help="default: plots")


def add_one_problem(parser: Parser, default: Sequence[str] | None = None) -> None:
    parser.add_argument("rung", metavar="RUNG", help=RUNG_HELP)
    axes = "; ".join(f"{' '.join(op.axes)} for {name}" for name, op in all_ops().items())
    parser.add_argument("sizes", nargs="+" if default is None else "*", default=default, metavar="SIZE", help=axes)
    add_problem(parser)


def add_timing(parser: Parser) -> None:
    parser.add_argument("--cold", action="store_true", help="flush the caches before each sample")
    add_max_seconds(parser)


def add_max_seconds(parser: Parser) -> None:
    parser.add_argument("--max-seconds", type=positive, metavar="S", help="skip a run predicted to take longer")


def add_timeout(parser: Parser) -> None:
    parser.add_argument("--timeout", type=positive, metavar="S", help="after which one run has hung, and is stopped")


def add_sizes(parser: Parser) -> None:
    parser.add_argument("--op", help=f"{', '.join(all_ops())} (default: the rungs' own, or {DEFAULT_OP})")
    parser.add_argument("--sizes", nargs="+", action="extend", default=[], metavar="SIZE", help="256 or 35x79x19")
    suites = ", ".join(name for op in all_ops().values() for name in op.bench_suites)
    parser.add_argument("--suite", metavar="NAME", help=f"a named list of shapes: {suites}")
    parser.add_argument("--shapes", type=Path, metavar="FILE", help="a CSV file with a column for each size")


def _all_options() -> dict[str, Any]:
    return {name: value for op in all_ops().values() for name, value in op.option_defaults.items()}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_problem(parser: Parser) -> None:
    group = parser.add_argument_group("options of the op")
    for name, default in _all_options().items():
        users = ", ".join(op.name for op in all_ops().values() if name in op.option_defaults)
        if isinstance(default, bool):
            group.add_argument(_flag(name), action="store_const", const="true", help=users)
        else:
            group.add_argument(
                _flag(name), metavar="X", help=users if default in (None, "") else f"{users} (default: {default})"
            )


def machine(args: Arguments) -> Machine:
    return Machine(args.device, args.threads)


def tunings(args: Arguments) -> tuple[Path, ...]:
    return () if args.untuned else (args.results, SHIPPED)


def settings(args: Arguments) -> dict[str, int]:
    values = {}
    for text in args.set:
        match = re.fullmatch(r"\s*(\w+)\s*=\s*(-?[0-9]{1,12}|true|false)\s*", text, re.IGNORECASE)
        if not match:
            raise BadInput(f"--set takes NAME=VALUE with a whole number, such as BM=64, not {text!r}")
        values[match[1]] = parameter(int({"true": "1", "false": "0"}.get(match[2].lower(), match[2])))
    return values


def problem_options(args: Arguments, op: Op[Any]) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in _all_options()}
    return {name: parse_option(op, name, text) for name, text in given.items() if text is not None}


def one_problem(args: Arguments, rung: Rung) -> Problem:
    """From a command's SIZE arguments: one for each axis, or a shape such as 35x79x19."""
    op = op_named(rung.op)
    shape = parse_shape(args.sizes[0], op) if len(args.sizes) == 1 else tuple(map(parse_size, args.sizes))
    return catalog.problem_for(rung, shape, rung.precision(args.dtype), problem_options(args, op))


def rungs_and_op(names: Sequence[str], op_name: str | None) -> tuple[list[Rung], Op[Any]]:
    wanted = op_named(op_name).name if op_name else None
    rungs = catalog.find_all(names, wanted)
    op = op_named(wanted or (rungs[0].op if rungs else DEFAULT_OP))
    for rung in rungs:
        if rung.op != op.name:
            raise BadInput(f"{rung.name} computes {rung.op}, not {op.name}; take one op at a time")
    return rungs, op


def requests(args: Arguments, op: Op[Any], host: Machine) -> list[tuple[Shape, Options]]:
    common = problem_options(args, op)
    found: list[tuple[Shape, Options]] = [(parse_shape(text, op), {}) for text in args.sizes]
    if args.suite:
        if args.suite.lower() not in op.bench_suites:
            raise unknown("suite", args.suite, op.bench_suites)
        found += [(each.shape, each.options) for each in op.suite(args.suite.lower(), PRECISIONS["f32"], ())]
    if args.shapes:
        found += read_shapes(args.shapes, op)
    if not found:
        kind = "gpu" if host.has_real_gpu else "software"
        found = [(parse_shape(text, op), {}) for text in op.default_sizes[kind]]
        common = {**op.default_options.get(kind, {}), **common}
    problems = (op.problem(shape, PRECISIONS["f32"], **{**common, **own}) for shape, own in found)
    return [(each.shape, each.options) for each in dict.fromkeys(problems)]


def _path_or_name(rung: Rung) -> str:
    return str(rung.path.absolute()) if rung.path and not rung.step else rung.name


def _command(args: Arguments, words: list[str], given: Mapping[str, int]) -> str:
    words += [f"--set={name}={value:d}" for name, value in given.items()]
    words += [f"{_flag(name)}={getattr(args, name)}" for name in ("device", "threads") if getattr(args, name)]
    return shlex.join(["python", "-m", *words])


def repeat_command(args: Arguments, rung: Rung, row: Row, given: Mapping[str, int]) -> str:
    """The `run` command for a row's problem, on the same data."""
    name = row.picked or _path_or_name(rung)
    words = ["harness.run", name, *map(str, row.shape), "-v", "--dtype", row.dtype, "--untuned"]
    words += [_flag(name) if value is True else f"{_flag(name)}={value}" for name, value in row.options.items()]
    return _command(args, words, row.parameters if row.picked else given)


def repeat_sanitizer(args: Arguments, rung: Rung, row: Row, given: Mapping[str, int]) -> str:
    return _command(args, ["harness.check", _path_or_name(rung), "--suite", "sanitizer", "--dtype", row.dtype], given)
