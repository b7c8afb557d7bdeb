"""Say what each line of a shader costs the memory system, and what is likely to limit it. It needs no GPU."""

from collections.abc import Sequence
from typing import Any

from harness.cli import options, output
from harness.cli.command import Arguments, Parser, execute
from harness.errors import Unavailable
from harness.explaining.explanation import Explanation, explain
from harness.explaining.transactions import Model
from harness.measure.diagnosis import flag
from harness.simulator.listing import CannotSimulate
from harness.system.text import byte_size, duration, problem_label, rate, settings_label

MODEL_FLAGS = {
    "lanes": "in a subgroup",
    "sector_bytes": "that global memory moves at once",
    "banks": "of shared memory, each 4 bytes wide",
    "cores": "for the waves and the limit",
}
SOURCE_WIDTH = 60


def configure(parser: Parser) -> None:
    options.add_one_problem(parser)
    options.add_kernel(parser)
    options.add_machine(parser)
    options.add_results(parser)
    for name, meaning in MODEL_FLAGS.items():
        default = getattr(Model, name)
        parser.add_argument(flag(name), type=int, default=default, metavar="N", help=f"{meaning} (default: {default})")
    options.add_problem(parser)


def _cells(line: dict[str, Any], several_passes: bool) -> Sequence[str]:
    source, conflict = line["source"].removeprefix("[[unroll]] "), line["bank_conflict"]
    place = f"{line['file']}:{line['line']}".removeprefix(":")
    return (
        f"{place}, pass {line['pass']}" if several_passes else place,
        source if len(source) <= SOURCE_WIDTH else f"{source[: SOURCE_WIDTH - 3]}...",
        f"{line['access']} {line['memory']} {line['variable']}",
        byte_size(line["bytes"]),
        f"{line['transactions_per_access']:.3g}",
        f"{line['fewest_per_access']:.3g}",
        "" if conflict is None else "none" if conflict == 1 else f"{conflict:.3g}-way",
    )


def _summary(found: Explanation) -> dict[str, str]:
    room, flops = found.occupancy, found.plan.problem.flops
    ratios = ((memory, found.operations_per_byte(memory)) for memory in ("global", "shared"))
    seconds = found.limit.seconds
    bound = "" if room.registers_are_known else "at most "
    return {
        "parameters": settings_label(found.plan.parameters),
        "operations": "; ".join(f"{ratio:.3g} for each byte of {memory} traffic" for memory, ratio in ratios if ratio),
        "resources": ", ".join(
            [f"{byte_size(found.shared_bytes)} of shared memory", *(f"{k} {v}" for k, v in found.statistics.items())]
        )
        + ("" if "registers" in found.statistics else "; registers and spills are known only to a GPU's driver"),
        "occupancy": f"{bound}{room.workgroups_on_a_core} workgroups on a core, limited by {room.limited_by}",
        "waves": f"{room.workgroups} workgroups make {room.waves}; the last is {room.last_wave_share:.0%} full",
        "left out": ", ".join(f"pass {n}, which touches no memory on a shorter sum" for n in found.unseen_passes),
        "estimate": f"{duration(seconds)} on the model GPU, or {rate(flops / seconds / 1e9)} GFLOP/s",
    }


def _print(found: Explanation) -> None:
    problem, model = found.plan.problem, found.model
    label = problem_label(problem.shape, problem.options)
    output.say(f"{found.rung.name} {label}, {problem.precision.name} inputs, as {found.plan.device.name} would run it")
    output.say(
        f"simulated with {model.lanes} lanes, {model.sector_bytes}-byte sectors, {model.banks} banks and "
        f"{model.cores} cores; transactions are sectors or passes through the banks, for each access of a subgroup\n"
    )
    columns = ("line", "source", "access", "asked for", "transactions", "fewest", "bank conflict")
    output.print_table(columns, (_cells(line, len(found.plan.launch.passes) > 1) for line in found.lines()), 3)
    output.say("".join(f"\n  {name:<12}{text}" for name, text in _summary(found).items() if text))
    output.say(f"\n{found.limit.sentence}")


def run(args: Arguments) -> int:
    rung, model = options.one_rung(args), Model(**{name: getattr(args, name) for name in MODEL_FLAGS})
    try:
        problem = options.one_problem(args, rung)
        found = explain(rung, problem, options.machine(args), options.settings(args), options.tunings(args), model)
    except CannotSimulate as error:
        raise Unavailable(f"{rung.name} cannot be simulated at this size: {error}") from None
    except Unavailable as error:
        raise Unavailable(f"{rung.name}: {error}") from None
    if args.json:
        output.print_json([found.as_dict()])
    else:
        _print(found)
    return 0


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.explain")
