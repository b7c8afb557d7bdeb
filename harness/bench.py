"""Check, time and plot rungs beside the CPU rungs and peers that this machine can run."""

from collections.abc import Sequence
from pathlib import Path

from harness.console import options, output
from harness.console.command import Arguments, Parser, execute
from harness.definitions.store import Store
from harness.errors import BadInput
from harness.workflows import catalog, frames, plots
from harness.workflows.summary import records
from harness.workflows.sweep import Sweep, with_baselines


def configure(parser: Parser) -> None:
    parser.add_argument("rungs", nargs="*", metavar="RUNG", help=f"{options.RUNG_HELP} (default: all)")
    options.add_sizes(parser)
    options.add_kernel(parser)
    options.add_machine(parser)
    options.add_timing(parser)
    options.add_store(parser)
    options.add_plots(parser)
    parser.add_argument("--export", type=Path, metavar="FILE", help="also write the rows to a .csv or .json file")
    parser.add_argument("--only", action="store_true", help="leave out the CPU rungs and peers not named")
    parser.add_argument("--interleave", action="store_true", help="time the rungs in turn, for a noisy machine")
    parser.add_argument("--list", action="store_true", help="list the rungs, and whether each can run here")
    options.add_problem(parser)


def run(args: Arguments) -> int:
    named, op = options.rungs_and_op(args.rungs, args.op)
    machine, settings = options.machine(args), options.settings(args)
    if args.list:
        entries = catalog.listing(named or catalog.shipped(args.op and op.op), machine, args.dtype)
        (output.print_json if args.json else output.print_listing)(entries)
        return 0
    if args.export:
        frames.require_format(args.export)
    if settings and not named:
        raise BadInput("--set needs the name of a rung")

    requests = options.requests(args, op, machine)
    chosen = named or catalog.shipped(op.op)
    sweep = Sweep(
        machine,
        Store(args.results, args.label),
        args.force,
        args.cold,
        max_seconds=args.max_seconds,
        tunings=options.tunings(args),
        interleave=args.interleave,
    )
    must_fit = not (args.suite or args.shapes)
    if must_fit:  # refuse now, before the baselines are compiled
        sweep.tasks([(rung, args.dtype) for rung in chosen], requests, settings, chosen, must_fit)
    beside = with_baselines(chosen, args.dtype, machine, args.only)
    tasks = sweep.tasks(beside, requests, settings, chosen, must_fit)
    results = list(output.tracked(sweep.run(tasks), [f"{task.row.rung} {task.row.problem}" for task in tasks]))
    rows = [result.row for result in results]

    ceilings = sweep.stored_ceilings(rows)
    if args.json:
        output.print_json(records(rows, ceilings))
    else:
        output.print_rows(rows, ceilings)
        output.print_reasons([row for row in rows if row.status == "skipped"])
        for task, result in zip(tasks, results, strict=True):
            if output.exit_status([result.row]):
                command = options.repeat_command(args, task.rung, result.row, task.settings)
                output.print_failure(result.row, result.details, command)
    if args.export:
        frames.export(rows, args.export)
    paths = plots.write_plots(rows, args.plots, ceilings)
    if paths and not args.json:
        print("plots:", ", ".join(map(str, paths)))
    return output.exit_status(rows)


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.bench")
