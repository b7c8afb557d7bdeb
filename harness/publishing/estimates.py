"""A table of what `explain` expects of shipped shaders, beside what was measured."""

import math
from collections.abc import Sequence

from harness.explaining.limits import likely_limit
from harness.explaining.roofline import plan_of
from harness.explaining.traffic import traffic_of
from harness.explaining.transactions import Model
from harness.planning import catalog
from harness.planning.model_gpu import Described
from harness.results.rows import Row
from harness.results.summary import speed
from harness.results.tables import Table
from harness.system.text import rate


def _line(row: Row) -> Sequence[str]:
    rung, machine = catalog.find(row.rung), Described()
    plan = plan_of(row, rung, machine)
    groups = [math.prod(one.grid) for one in plan.launch.passes]
    limit = likely_limit(plan.problem, traffic_of(rung, plan, machine, Model()), len(groups), max(groups), Model())
    return row.rung, limit.name, rate(plan.problem.flops / limit.seconds / 1e9), rate(speed(row))


def estimates(rows: Sequence[Row], ceilings: Sequence[Row]) -> Table:
    return Table(("rung", "likely limit", "estimate, GFLOP/s", "measured"), list(map(_line, rows)), 2)
