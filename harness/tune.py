"""Search a rung's tuning space for one problem, and store the winner for problems like it."""

import math
import sys
import time
from collections.abc import Sequence

from harness.cli import options, output
from harness.cli.command import Arguments, Parser, execute
from harness.measure.sweep import Sweep
from harness.planning import catalog
from harness.results.summary import speed, unit_of
from harness.rungs.header import Settings
from harness.system.text import duration, printable, rate
from harness.tuning.trials import Trials


def configure(parser: Parser) -> None:
    options.add_one_problem(parser)
    parser.add_argument(
        "--budget", type=options.positive, default=60.0, metavar="SECONDS", help="of search (default: 60)"
    )
    parser.add_argument(
        "--timeout", type=options.positive, default=60.0, metavar="SECONDS", help="after which a candidate has hung"
    )
    parser.add_argument("--restart", action="store_true", help="forget the candidates of earlier runs")
    options.add_dtype(parser)
    options.add_machine(parser)
    options.add_timing(parser)
    options.add_results(parser)


def _text(settings: Settings) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def run(args: Arguments) -> int:
    from harness.tuning.tuner import Attempt, Tuner  # Optuna is slow to import

    rung, machine = catalog.find(args.rung), options.machine(args)
    trials = Trials(
        rung=rung, problem=options.one_problem(args, rung), machine=machine, cold=args.cold, timeout=args.timeout
    )
    sweep = Sweep(machine=machine, max_seconds=args.max_seconds)

    def rejected(attempt: Attempt) -> None:
        print(printable(f"rejected {_text(attempt.settings)}: {attempt.reason}"), file=sys.stderr)

    tuner = Tuner(trials, args.restart)
    sweep.require_admitted(sweep.task(rung, trials.problem, {}))
    earlier, start, best = len(tuner.search.seconds), time.monotonic(), math.inf
    with output.progress_bar(round(args.budget)) as show:
        for attempt in tuner.explore(args.budget):
            if attempt.reason:
                rejected(attempt)
            best = min(tuner.search.seconds.values())
            note = f"s, {len(tuner.search.seconds)} tried" + (f", best {duration(best)}" if best < math.inf else "")
            show(min(time.monotonic() - start, args.budget), note)
    outcome = tuner.conclude(args.results, rejected)

    counts = {"candidates": len(tuner.search.seconds), "resumed": earlier, "dropped": tuner.search.dropped}
    if args.json:
        ranked = enumerate(outcome.finalists)
        output.print_json([row.as_dict() | counts | {"winner": not place} for place, row in ranked])
        return 0
    winner = outcome.finalists[0]
    output.say(f"{rung.name} {winner.problem} {winner.dtype} on {winner.place}")
    output.say(
        "{candidates} candidates ({resumed} from earlier runs); {dropped} broke a constraint or limit".format(**counts)
    )
    lines = (
        (
            _text({name: row.parameters[name] for name in rung.header.tune})
            + (" (default)" if row is outcome.default else ""),
            rate(speed(row)),
            f"{row.spread:.1%}",
        )
        for row in outcome.finalists
    )
    output.print_table(("finalists, timed in turn", unit_of(winner), "spread"), lines)
    output.say(f"The first is right on ragged shapes too. Saved in {outcome.path}")
    return 0


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.tune")
