"""Check rungs on awkward shapes, scalars and values, and sanitize them. Nothing is timed."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from harness.checking.suites import sampled
from harness.cli import options, output
from harness.cli.command import Arguments, Parser, execute
from harness.errors import BadInput, Unavailable, unknown
from harness.measure import sanitizing
from harness.measure.conformance import Report, check_suite
from harness.ops import all_ops, op_named
from harness.ops.problem import Problem
from harness.planning import catalog
from harness.planning.machine import Machine
from harness.rungs.rung import Rung

T = TypeVar("T")


def configure(parser: Parser) -> None:
    parser.add_argument("rungs", nargs="*", metavar="RUNG", help=f"{options.RUNG_HELP} (default: all but peers)")
    parser.add_argument("--op", help="only this op's rungs")
    suites = ", ".join(dict.fromkeys(name for op in all_ops().values() for name in op.check_suites))
    parser.add_argument("--suite", metavar="NAME", help=f"{suites}, {sanitizing.SUITE} (default: all that the op has)")
    parser.add_argument("--sample", type=int, metavar="N", help="run only N cases of each suite but the sanitizer's")
    parser.add_argument("--seed", type=int, default=0, help="which cases --sample takes (default: 0)")
    parser.add_argument("--all-types", action="store_true", help="every type that a rung takes")
    options.add_dtype(parser)
    options.add_settings(parser)
    options.add_machine(parser)
    options.add_timeout(parser)


def _summary(report: Report) -> str:
    row = report.result.row
    start = f"{row.rung} {row.dtype} {report.suite}: "
    if not row.ok:
        return start + (f"skipped: {row.reason}" if row.status == "skipped" else f"FAILED after {report.passed} cases")
    refusals = (f"\n  {count} refused: {reason}" for reason, count in report.refused.items())
    worst = "" if report.suite == sanitizing.SUITE else f", worst error {row.error:.3g} of {row.error_limit:.3g}"
    return f"{start}ok, {report.passed} cases{worst}{''.join(refusals)}"


def _suites(rung: Rung, wanted: str | None) -> list[str]:
    op = op_named(rung.op)
    usual = [*op.check_suites, *([sanitizing.SUITE] if op.check_suites and rung.kind != "peer" else [])]
    return [name for name in (*usual, *op.bench_suites) if name == wanted.lower()] if wanted else usual


def _report(args: Arguments, rung: Rung, suite: str, dtype: str | None, machine: Machine) -> Report:
    def watch(cases: Sequence[T]) -> Iterable[T]:
        return output.tracked(cases, [f"{rung.name} {suite}"] * len(cases))

    def select(problems: list[Problem]) -> Iterable[Problem]:
        return watch(sampled(problems, args.sample, args.seed))

    if suite == sanitizing.SUITE:
        return sanitizing.sanitize(rung, dtype, machine, options.settings(args), watch, args.timeout)
    return check_suite(rung, suite, dtype, machine, options.settings(args), select, args.timeout)


def run(args: Arguments) -> int:
    op = op_named(args.op).name if args.op else None
    rungs = catalog.find_all(args.rungs, op) or [rung for rung in catalog.shipped(op) if rung.kind != "peer"]
    machine, settings = options.machine(args), options.settings(args)
    if args.sample is not None and args.sample < 1:
        raise BadInput("--sample must be at least 1")
    if args.suite and not any(_suites(rung, args.suite) for rung in rungs):
        known = (name for rung in rungs for name in (*_suites(rung, None), *op_named(rung.op).bench_suites))
        raise unknown("suite", args.suite, dict.fromkeys(known))

    records: list[dict[str, Any]] = []
    rows, places = [], set()
    for rung in rungs:
        for dtype in [each.name for each in rung.types] if args.all_types else [args.dtype]:
            first = len(records)
            for suite in _suites(rung, args.suite):
                report = _report(args, rung, suite, dtype, machine)
                row, is_sanitizer = report.result.row, suite == sanitizing.SUITE
                command = (options.repeat_sanitizer if is_sanitizer else options.repeat_command)(
                    args, rung, row, settings
                )
                counts = {"passed": report.passed, "refused": report.refused}
                if is_sanitizer:
                    for record in records[first:]:
                        record["sanitizer"] = {"status": row.status, "reason": row.reason, **counts}
                if not is_sanitizer or args.suite or report.finding:  # finding nothing says nothing of the values
                    finding = report.finding and report.finding._asdict()
                    rows.append(row)
                    records.append(row.as_dict() | {"suite": suite, **counts, "command": command, "finding": finding})
                if args.json:
                    continue
                if row.device not in places:
                    places.add(row.device)
                    output.say(f"on {row.place}")
                output.say(_summary(report))
                if output.exit_status([row]):
                    output.print_failure(row, report.result.details, command)
    if args.json:
        output.print_json(records)
    if all(row.status == "skipped" for row in rows):
        raise Unavailable(f"nothing was checked: {rows[0].reason if rows else 'this op has no suite'}")
    return output.exit_status(rows)


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.check")
