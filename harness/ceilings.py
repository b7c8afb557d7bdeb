"""Measure what the device can do at best: multiply-adds, matrix units, global and shared memory."""

from collections.abc import Sequence

from harness.console import options, output
from harness.console.command import Arguments, Parser, execute
from harness.definitions.store import Store
from harness.definitions.units import rate
from harness.workflows.ceilings import ceiling_tasks
from harness.workflows.summary import speed, unit_of
from harness.workflows.sweep import Sweep


def configure(parser: Parser) -> None:
    options.add_machine(parser)
    options.add_results(parser)
    parser.add_argument("--force", action="store_true", help="measure again what is already stored")


def run(args: Arguments) -> int:
    sweep = Sweep(options.machine(args), Store(args.results, "ceilings"), args.force)
    tasks = ceiling_tasks(sweep)
    rows = [result.row for result in output.tracked(sweep.run(tasks), [task.row.rung for task in tasks])]
    if args.json:
        output.print_json([row.as_dict() for row in rows])
    else:
        print(rows[0].place)
        lines = (
            (r.rung, r.dtype, f"{rate(speed(r))} {unit_of(r)}" if r.ok else f"{r.status}: {r.reason}") for r in rows
        )
        output.print_table(("ceiling", "type", "measured"), lines, 2)
    return output.exit_status(rows)


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.ceilings")
