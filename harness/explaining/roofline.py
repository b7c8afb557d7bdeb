"""Gives each shader its own place on the roofline: its operations for each byte that it asks of global memory."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.errors import LadderError
from harness.explaining.traffic import traffic_of
from harness.explaining.transactions import Model
from harness.ops import op_for
from harness.planning.machine import Machine
from harness.planning.plan import Plan
from harness.planning.variants import SLICES
from harness.results.plots import INTENSITY
from harness.results.rows import Row
from harness.results.summary import grouped, speed
from harness.rungs.rung import Rung
from harness.simulator import trace
from harness.system.build import cached_product
from harness.system.files import source_digest


def _plan_of(row: Row, rung: Rung, machine: Machine) -> Plan:
    problem = op_for(rung).create(row.shape, rung.precision(row.dtype), row.options)
    return machine.plan(
        rung, problem, {k: v for k, v in row.parameters.items() if k == SLICES or k not in rung.header.pushed}
    )


def _intensity(row: Row, rung: Rung, machine: Machine) -> float:
    plan = _plan_of(row, rung, machine)
    model = Model(lanes=plan.launch.subgroup_size or Model.lanes)

    def make(folder: Path) -> None:
        moved = traffic_of(rung, plan, machine, model).bytes_moved("global", model)
        (folder / "intensity").write_text(str(plan.problem.flops / max(moved, 1)))

    key = plan.code, source_digest(Path(__file__).parent), source_digest(Path(trace.__file__).parent)
    return float((cached_product("explained", key, make) / "intensity").read_text())


def placed(rows: Sequence[Row], rungs: Iterable[Rung], machine: Machine) -> list[Row]:
    """Each shader's fastest row, with its intensity among the extras. One that cannot be simulated is left out."""
    by_name, found = {rung.name: rung for rung in rungs}, []
    shaders = (row for row in rows if row.kind == "gpu" and row.gflops and (row.picked or row.rung) in by_name)
    for line in grouped(shaders, lambda row: (row.rung, row.dtype)).values():
        row = max(line, key=speed)
        try:
            found.append(
                dataclasses.replace(row, extras={INTENSITY: _intensity(row, by_name[row.picked or row.rung], machine)})
            )
        except (LadderError, trace.Fault):
            continue
    return found
