"""Run one rung on one problem: check it, time it, and check it again."""

from collections.abc import Sequence

from harness.console import options, output
from harness.console.command import Arguments, Parser, execute
from harness.definitions.rows import Row
from harness.definitions.store import Store
from harness.definitions.units import duration, rate
from harness.errors import Unavailable
from harness.workflows import catalog
from harness.workflows.summary import records
from harness.workflows.sweep import Sweep

PATIENCE_SECONDS = 60


def configure(parser: Parser) -> None:
    options.add_one_problem(parser)
    parser.add_argument(
        "-v",
        "--verify",
        action="store_true",
        help="compute every reference cell; large outputs are otherwise screened",
    )
    options.add_kernel(parser)
    options.add_machine(parser)
    options.add_timing(parser)
    options.add_results(parser)
    parser.add_argument("--store", action="store_true", help="also store the row in --results")


def _print_figures(row: Row) -> None:
    spread = f"{row.spread:.1%}" + ", noisy" * row.noisy
    lines = {
        "parameters": " ".join(f"{name}={value}" for name, value in row.parameters.items()) + " (tuned)" * row.tuned,
        "resources": ", ".join(f"{name} {value}" for name, value in row.resources.items()),
        "time": f"{duration(row.seconds or 0)} (median of {row.samples}, spread {spread})",
        "speed": f"{rate(row.gflops or 0)} GFLOP/s, {rate(row.gbps or 0)} GB/s{', cold' * row.cold}",
        "latency": f"{duration(row.latency or 0)} with upload and download" * (row.device_kind != "cpu"),
        "verified": f"ok, worst error {row.error:.3g} against a limit of {row.error_limit:.3g}",
    }
    print(f"{row.rung} {row.problem}, {row.dtype} inputs, {row.sum_dtype} sums, on {row.place}")
    print("\n".join(f"  {name:<11}{text}" for name, text in lines.items() if text))


def run(args: Arguments) -> int:
    rung, settings = catalog.find(args.rung), options.settings(args)
    store = Store(args.results) if args.store else None
    sweep = Sweep(
        options.machine(args),
        store,
        True,
        args.cold,
        args.verify,
        args.max_seconds,
        PATIENCE_SECONDS,
        options.tunings(args),
    )
    try:
        task = sweep.task(rung, options.one_problem(args, rung), settings)
        (result,) = sweep.run([task])
        if result.row.status == "skipped":
            raise Unavailable(result.row.reason)
    except Unavailable as error:
        raise Unavailable(f"{rung.name}: {error}") from None

    if args.json:
        output.print_json(records([result.row]))
    elif result.row.ok:
        _print_figures(result.row)
    else:
        output.print_failure(result.row, result.details, options.repeat_command(args, rung, result.row, task.settings))
    return output.exit_status([result.row])


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.run")
