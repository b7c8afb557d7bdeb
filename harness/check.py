"""Check rungs on awkward shapes, scalars and values. Nothing is timed."""

import functools
from collections.abc import Iterable, Sequence

from harness.checking.suites import sampled
from harness.cli import options, output
from harness.cli.command import Arguments, Parser, execute
from harness.errors import BadInput, Unavailable, unknown
from harness.measure.conformance import Report, check_suite
from harness.ops import all_ops, op_named
from harness.ops.problem import Problem
from harness.planning import catalog


def configure(parser: Parser) -> None:
    parser.add_argument("rungs", nargs="*", metavar="RUNG", help=f"{options.RUNG_HELP} (default: all but peers)")
    parser.add_argument("--op", help="only this op's rungs")
    suites = ", ".join(dict.fromkeys(name for op in all_ops().values() for name in op.check_suites))
    parser.add_argument("--suite", metavar="NAME", help=f"{suites} (default: all that the op has)")
    parser.add_argument("--sample", type=int, metavar="N", help="run only N cases of each suite")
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
    return f"{start}ok, {report.passed} cases, worst error {row.error:.3g} of {row.error_limit:.3g}{''.join(refusals)}"


def run(args: Arguments) -> int:
    op = op_named(args.op).name if args.op else None
    rungs = catalog.find_all(args.rungs, op) or [rung for rung in catalog.shipped(op) if rung.kind != "peer"]
    machine, settings = options.machine(args), options.settings(args)
    if args.sample is not None and args.sample < 1:
        raise BadInput("--sample must be at least 1")
    ops = {rung.op: op_named(rung.op) for rung in rungs}
    suites = {name: tuple(each.check_suites) for name, each in ops.items()}
    if args.suite:
        known = {name: (*each.check_suites, *each.bench_suites) for name, each in ops.items()}
        suites = {name: tuple({args.suite.lower()} & set(names)) for name, names in known.items()}
        if not any(suites.values()):
            raise unknown("suite", args.suite, dict.fromkeys(name for names in known.values() for name in names))

    def select(label: str, problems: list[Problem]) -> Iterable[Problem]:
        chosen = sampled(problems, args.sample, args.seed)
        return output.tracked(chosen, [label] * len(chosen))

    rows, places = [], set()
    for rung in rungs:
        for dtype in [each.name for each in rung.types] if args.all_types else [args.dtype]:
            for suite in suites[rung.op]:
                report = check_suite(
                    rung, suite, dtype, machine, settings, functools.partial(select, rung.name), args.timeout
                )
                row = report.result.row
                command = options.repeat_command(args, rung, row, settings)
                extra = {
                    "suite": suite,
                    "passed": report.passed,
                    "refused": report.refused,
                    "command": command,
                }
                rows.append((row, row.as_dict() | extra))
                if args.json:
                    continue
                if row.device not in places:
                    places.add(row.device)
                    output.say(f"on {row.place}")
                output.say(_summary(report))
                if output.exit_status([row]):
                    output.print_failure(row, report.result.details, command)
    if args.json:
        output.print_json([record for _, record in rows])
    if all(row.status == "skipped" for row, _ in rows):
        raise Unavailable(f"nothing was checked: {rows[0][0].reason if rows else 'this op has no suite'}")
    return output.exit_status(row for row, _ in rows)


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.check")
