"""Build a transformer block from rungs, check it, and time it step by step beside PyTorch."""

from collections.abc import Sequence

from harness.console import options, output
from harness.console.command import Arguments, Parser, execute
from harness.definitions.ops.attention import USUAL_HEAD_SIZE
from harness.definitions.shapes import parse_size
from harness.definitions.store import Store
from harness.workflows import plots, tables
from harness.workflows.blocks import block_tasks
from harness.workflows.summary import records
from harness.workflows.sweep import Sweep

SHAPES = {True: (2048, 4096), False: (48, 64)}  # with a GPU, and without


def configure(parser: Parser) -> None:
    parser.add_argument("sizes", nargs="*", metavar="SIZE", help="tokens and width (default on a GPU: 2048 4096)")
    for op in ("gemm", "attention"):
        parser.add_argument(f"--{op}", nargs="+", default=["auto"], metavar="RUNG", help="a block is built for each")
    parser.add_argument("--heads", metavar="N", help=f"default: one for each {USUAL_HEAD_SIZE} of the width")
    parser.add_argument("--causal", action="store_true", help="a token sees only those up to itself")
    options.add_dtype(parser, "f16 where the gemm rung takes it")
    options.add_untuned(parser)
    options.add_machine(parser)
    options.add_max_seconds(parser)
    options.add_store(parser)
    options.add_plots(parser)


def run(args: Arguments) -> int:
    machine = options.machine(args)
    shape = tuple(map(parse_size, args.sizes)) or SHAPES[machine.has_real_gpu]
    heads = parse_size(args.heads) if args.heads else max(shape[-1] // USUAL_HEAD_SIZE, 1)
    store = Store(args.results, args.label)
    sweep = Sweep(machine, store, args.force, max_seconds=args.max_seconds, tunings=options.tunings(args))
    tasks = block_tasks(sweep, shape, {"heads": heads, "causal": args.causal}, args.dtype, args.gemm, args.attention)
    rows = [result.row for result in output.tracked(sweep.run(tasks), [task.row.rung for task in tasks])]
    if args.json:
        output.print_json(records(rows))
    else:
        output.print_rows(rows)
        output.print_reasons(rows)
        if profiled := [row for row in rows if row.extras]:
            for table in (tables.steps, tables.survival)[: len(profiled)]:
                print()
                output.print_table(*table(profiled, ()))
    if drawn := [row for row in rows if row.ok]:
        path = plots.save(plots.steps_plot, drawn, args.plots / "block-steps.png")
        if not args.json:
            print("plot:", path)
    return output.exit_status(rows)


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.block")
