"""Runs a rung through a suite of awkward problems."""

import collections
import dataclasses
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from harness.backends.machine import Machine
from harness.definitions.case import Case
from harness.definitions.header import Settings
from harness.definitions.ops import op_named
from harness.definitions.precision import Precision
from harness.definitions.problem import Problem
from harness.definitions.rungs import Rung
from harness.errors import Unavailable
from harness.workflows.catalog import TYPICAL_SIZE, typical_plan
from harness.workflows.measure import Result, blank_row, verify_once

USUAL_TILE = 16  # for a rung that names none


@dataclass(frozen=True)
class Report:
    suite: str
    result: Result  # the first failure, or else the case with the worst error
    passed: int = 0
    refused: dict[str, int] = field(default_factory=dict)  # reason -> cases


def suite_for(
    rung: Rung, name: str, precision: Precision, machine: Machine, settings: Settings | None = None
) -> list[Problem]:
    tiles = typical_plan(rung, precision, machine, settings).tiles
    op = op_named(rung.op)
    return op.suite(name, precision, [sizes or [USUAL_TILE] for sizes in tiles or [()] * len(op.axes)])


def sampled(problems: Sequence[Problem], count: int | None, seed: int) -> Sequence[Problem]:
    if count is None or count >= len(problems):
        return problems
    return [problems[index] for index in sorted(random.Random(seed).sample(range(len(problems)), count))]


def check(rung: Rung, problems: Iterable[Problem], suite: str, machine: Machine, settings: Settings) -> Report:
    """Stops at the first failure. A case that the rung refuses is counted, and does not pass."""
    passed, refused = 0, collections.Counter[str]()
    shown: Result | None = None
    for problem in problems:
        row = blank_row(rung, problem, machine.home(rung))
        try:
            plan = machine.plan(rung, problem, settings)
            result = verify_once(dataclasses.replace(row, parameters=plan.parameters), plan, Case(problem))
        except Unavailable as error:
            result = Result(dataclasses.replace(row, reason=str(error)))
        if result.row.status == "skipped":
            refused[result.row.reason] += 1
            shown = shown or result
        elif not result.row.ok:
            return Report(suite, result, passed, dict(refused))
        else:
            passed += 1
            if passed == 1 or shown is None or (result.row.error or 0) > (shown.row.error or 0):
                shown = result
    if shown is None:
        raise Unavailable(f"the suite {suite} has no case for this type")
    return Report(suite, shown, passed, dict(refused))


def check_suite(
    rung: Rung,
    suite: str,
    dtype: str | None,
    machine: Machine,
    settings: Settings,
    select: Callable[[list[Problem]], Iterable[Problem]],
) -> Report:
    """`select` may thin the cases out, or watch them go by."""
    precision = rung.header.types[0]
    try:
        precision = rung.precision(dtype)
        return check(rung, select(suite_for(rung, suite, precision, machine, settings)), suite, machine, settings)
    except Unavailable as error:
        op = op_named(rung.op)
        problem = op(op.shape_of_size(TYPICAL_SIZE), precision)
        return Report(suite, Result(blank_row(rung, problem, machine.home(rung), reason=str(error))))
