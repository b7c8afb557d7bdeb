"""Plans a stored row's rungs again with today's code, on a description of its device. No GPU is needed."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping

import msgspec

from harness.choosing import catalog, choice
from harness.errors import BadInput, Unavailable
from harness.ops import interface_of
from harness.ops.problem import Problem
from harness.planning.machine import stored_for
from harness.planning.model_gpu import LANES, MODEL_GPU, Described, with_lanes
from harness.planning.shader.constants import ROW_RUN
from harness.results.plan_records import Digests, PlanRecord
from harness.rungs.rung import Rung
from harness.runtime.cpu.kernel import checked_scratch_bytes, default_parameters
from harness.trials.provenance import c_digests, shader_digests

STAND_IN_SHARED_BYTES = 1 << 20  # more than any device has, so that whatever ran can be planned again


def can_plan_exactly(machine: Described) -> bool:
    """Return whether the description alone decides the plans, as it does for NVIDIA's driver and software drivers.

    On other GPUs the planner also asks the driver which settings spill registers.
    """
    return not machine.has_real_gpu or machine.gpu.has_nvidias_driver


def _stand_in(from_device: Mapping[str, int]) -> Described:
    """Return a generous GPU that has the subgroup size, matrix shape and core count of a record."""
    device = with_lanes(MODEL_GPU, from_device.get("SUBGROUP_SIZE", LANES))
    sizes = {axis.lower(): from_device[f"C{axis}"] for axis in "MNK" if f"C{axis}" in from_device}
    device = dataclasses.replace(
        device,
        matrix_shapes=tuple(dataclasses.replace(shape, **sizes) for shape in device.matrix_shapes),  # type: ignore[arg-type]
        cores=from_device.get("CORES", 0),
        max_shared_bytes=STAND_IN_SHARED_BYTES,
    )
    return Described(results=(), description=device)


@functools.cache
def _without_alternatives(rung: Rung) -> Rung:
    """Return the rung without its fallbacks and leaner settings, so that the planner adds none to those it is given."""
    return dataclasses.replace(rung, header=msgspec.structs.replace(rung.header, fallbacks=(), leaner=()))


def on_stand_in(rung: Rung, problem: Problem, record: PlanRecord) -> Iterator[Digests]:
    """Yield the digests of each plan that a driver's limits and spill counts could lead to for this shader."""
    machine = _stand_in(record.from_device)
    layout = {ROW_RUN: record.from_device[ROW_RUN]} if ROW_RUN in record.from_device else {}
    for candidate in ({}, *rung.header.fallbacks, *rung.header.leaner):
        with contextlib.suppress(BadInput, Unavailable):
            plan = machine.plan(_without_alternatives(rung), problem, {**layout, **candidate, **record.settings})
            yield shader_digests(rung, plan)


def on_described(rung: Rung, problem: Problem, record: PlanRecord, machine: Described) -> Digests:
    """Return the digests of the plan that the same request would get today. "auto" chooses its rung again."""
    if not record.picked_by_auto:
        return shader_digests(rung, machine.plan(rung, problem, record.settings))
    folders = machine.results if record.settings else ()  # a pick without settings followed the headers alone
    plan = choice.plan_for(catalog.auto(problem.op, record.may_emulate), problem, machine, folders=folders)
    return shader_digests(plan.picked or rung, plan)


def on_cpu(rung: Rung, problem: Problem, record: PlanRecord, threads: int) -> Digests:
    """Return today's digests for a C rung. It is not built, so this CPU need not have its instructions."""
    parameters = default_parameters(rung) | {name: int(value) for name, value in record.settings.items()}
    interface = interface_of(stored_for(rung, problem))
    scratch_bytes = checked_scratch_bytes(rung, interface, parameters, threads)
    return c_digests(rung, problem.precision.name, parameters, scratch_bytes)
