"""The tasks that measure a transformer block, built from the rungs that a user names."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from harness.backends.base import Plan
from harness.backends.machine import Machine
from harness.backends.peers._block import EAGER
from harness.backends.vulkan.launch import Launch
from harness.backends.vulkan.planner import choose_launch
from harness.backends.vulkan.transformer import GLUE, plan_block
from harness.definitions.block import Block
from harness.definitions.header import Header
from harness.definitions.ops.gemm import Gemm
from harness.definitions.precision import PRECISIONS, Precision, precisions_named
from harness.definitions.problem import Options, Problem, Shape
from harness.definitions.rungs import Rung, qualified
from harness.definitions.units import short_name
from harness.errors import BadInput, Unavailable
from harness.workflows import catalog
from harness.workflows.choice import choose, is_auto
from harness.workflows.measure import blank_row, planned_row
from harness.workflows.sweep import Sweep, Task


def composed(gemm: Rung, attention: Rung) -> Rung:
    """Its fingerprint covers every shader of the block."""
    name = qualified(Block.op, f"{gemm.name}+{short_name(attention.name)}")
    sources = [gemm.source, attention.source, *(path.read_text() for path in sorted(GLUE.glob("*.comp")))]
    return Rung(name, "gpu", Header(op=Block.op), source="\n".join(sources), step=gemm.step)


def _shader(name: str, problem: Problem, machine: Machine) -> tuple[Rung, Precision]:
    """With the problem's type if the rung takes it, and otherwise the rung's first."""
    if is_auto(name):
        rung, plan = choose(problem, name, machine.preferring_shaders())
        precision = plan.problem.precision
    else:
        rung = catalog.find(name, problem.op)
        precision = problem.precision if problem.precision in rung.header.types else rung.header.types[0]
    if (rung.op, rung.kind) != (problem.op, "gpu"):
        raise BadInput(f"{rung.name} is not a shader for {problem.op}")
    return rung, precision


def _planner(sweep: Sweep, gemm: Rung, attention: Rung, block: Any) -> Plan:
    def launch_for(rung: Rung, problem: Problem) -> Launch:
        try:
            _, settings = sweep.machine.tuned_plan(rung, problem, {}, sweep.tunings)
        except Unavailable as error:
            raise type(error)(f"{rung.name}: {error}") from None
        return choose_launch(rung, problem, settings, sweep.machine.gpu)

    block.require_room()
    return plan_block(block, gemm, attention, launch_for, sweep.machine.gpu)


def block_tasks(
    sweep: Sweep, shape: Shape, options: Options, dtype: str | None, gemms: Sequence[str], attentions: Sequence[str]
) -> list[Task]:
    """One for each pair of rungs, and PyTorch's after those of each type. Raises if a pair cannot run."""
    wanted = Block.create(shape, precisions_named(dtype)[0] if dtype else PRECISIONS["f16"], options)
    wanted.require_room()
    by_type: dict[Precision, dict[str, Task]] = {}
    for gemm_name in gemms:
        gemm, precision = _shader(gemm_name, Gemm((*shape, shape[1]), wanted.precision), sweep.machine)
        if dtype and precision != wanted.precision:
            raise Unavailable(f"{gemm.name} does not take {dtype}")
        block = Block.create(shape, precision, options)
        for attention_name in attentions:
            attention, own = _shader(attention_name, block.attention, sweep.machine)
            plan_for = functools.partial(_planner, sweep, gemm, attention)
            plan = plan_for(dataclasses.replace(block, attention_dtype=own.name * (own != precision)))
            rung = composed(gemm, attention)
            by_type.setdefault(precision, {})[plan.code] = Task(rung, planned_row(rung, plan), plan, plan_for=plan_for)
    return [task for each, tasks in by_type.items() for task in (*tasks.values(), _peer(sweep, wanted, each))]


def _peer(sweep: Sweep, block: Block, precision: Precision) -> Task:
    block = dataclasses.replace(block, precision=precision)

    def plan_for(problem: Problem) -> Plan:
        return EAGER.plan(problem, sweep.machine)

    try:
        plan = plan_for(block)
    except Unavailable as error:
        return Task(EAGER.rung, blank_row(EAGER.rung, block, sweep.machine.gpu.device, reason=str(error)))
    return Task(EAGER.rung, planned_row(EAGER.rung, plan), plan, plan_for=plan_for)
