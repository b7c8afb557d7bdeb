"""An op's suites, fitted to a rung's tiles."""

import random
from collections.abc import Sequence

from harness.arrays.precision import Precision
from harness.ops import op_named
from harness.ops.op import Edges
from harness.ops.problem import Problem
from harness.planning.catalog import typical_plan
from harness.planning.machine import Machine
from harness.rungs.header import Settings
from harness.rungs.rung import Rung

USUAL_TILE = 16  # for a rung that names none


def edges_of(rung: Rung, precision: Precision, machine: Machine, settings: Settings | None = None) -> Edges:
    tiles = typical_plan(rung, precision, machine, settings).tiles
    return [sizes or [USUAL_TILE] for sizes in tiles or [()] * len(op_named(rung.op).axes)]


def suite_for(
    rung: Rung, name: str, precision: Precision, machine: Machine, settings: Settings | None = None
) -> list[Problem]:
    return op_named(rung.op).suite(name, precision, edges_of(rung, precision, machine, settings), rung.header.only)


def sampled(problems: Sequence[Problem], count: int | None, seed: int) -> Sequence[Problem]:
    if count is None or count >= len(problems):
        return problems
    return [problems[index] for index in sorted(random.Random(seed).sample(range(len(problems)), count))]
