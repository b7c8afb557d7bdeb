"""Picks the rung and the type for a call of the API."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness.arrays.precision import PRECISIONS, Precision
from harness.errors import BadInput, TooLarge, Unavailable
from harness.ops import interface_of
from harness.ops.problem import Problem
from harness.planning import catalog
from harness.planning.machine import Machine, require_addressable
from harness.planning.plan import Plan
from harness.planning.tunings import SHIPPED
from harness.rungs.expressions import Scope
from harness.rungs.header import Settings
from harness.rungs.rung import Rung

TUNINGS = (Path("results"), SHIPPED)

# A type that holds every value of another exactly, and its sums at least as well.
WIDER = {"f16": "f32", "bf16": "f32", "int8": "f64", "u8s8": "f64"}


def _ladder(problem: Problem, kind: str, wanted: Callable[[Rung], bool]) -> Iterator[tuple[Rung, Precision]]:
    """From the top, each rung in the problem's own type and then in a wider one."""
    exact = problem.precision
    types = dict.fromkeys((exact, PRECISIONS[WIDER.get(exact.name, exact.name)]))
    for rung in reversed(catalog.shipped(problem.op)):
        if rung.kind == kind and wanted(rung):
            yield from ((rung, each) for each in types if each in rung.types)


def _candidates(problem: Problem, machine: Machine, shaders_only: bool) -> Iterator[tuple[Rung, Precision]]:
    """Best first. The software driver comes last, unless it was asked for."""
    variables = interface_of(problem).variables

    def suits(rung: Rung) -> bool:
        if rung.kind == "peer":
            return machine.home(rung).kind == "cpu"
        return bool(Scope(rung.path, variables)(rung.header.auto))

    if shaders_only:
        yield from _ladder(problem, "gpu", suits)
        yield from _ladder(problem, "gpu", lambda rung: bool(rung.header.auto))  # for an option that those lack
    else:
        gpu_first = machine.selector is not None or machine.has_real_gpu
        for kind in ("gpu", "cpu", "peer") if gpu_first else ("cpu", "peer", "gpu"):
            yield from _ladder(problem, kind, suits)


def _named(rung: Rung, given: Precision) -> Precision:
    if given in rung.types:
        return given
    floats = [each for each in rung.types if not each.is_integer]
    if given.is_integer or not floats:
        raise TypeError(f"{rung.name} takes {', '.join(rung.header.types)}, but the arrays are {given.name}")
    return floats[0]


def is_auto(name: object) -> bool:
    return str(name).strip().lower() == catalog.AUTO


def choose(
    problem: Problem,
    name: str,
    machine: Machine,
    settings: Settings | None = None,
    folders: Sequence[Path] = TUNINGS,
    shaders_only: bool = False,
) -> tuple[Rung, Plan]:
    """`problem` has the arrays' own type; the plan's problem has the type that the rung will get."""

    def plan(rung: Rung, precision: Precision) -> Plan:
        return machine.tuned_plan(rung, dataclasses.replace(problem, precision=precision), settings or {}, folders)

    require_addressable(problem)
    if not is_auto(name):
        rung = catalog.find(name, problem.op)
        if rung.op != problem.op:
            raise BadInput(f"{rung.name} computes {rung.op}, not {problem.op}")
        if shaders_only and rung.kind != "gpu":
            raise BadInput(f"{rung.name} is not a shader, so it cannot work on arrays that stay on the device")
        try:
            return rung, plan(rung, _named(rung, problem.precision))
        except Unavailable as error:
            raise type(error)(f"{rung.name}: {error}") from None

    reason = "none takes this type"
    for rung, precision in _candidates(problem, machine, shaders_only):
        try:
            return rung, plan(rung, precision)
        except Unavailable as error:
            reason = str(error) if isinstance(error, TooLarge) else f"{rung.name}: {error}"
    raise Unavailable(f"no rung can run this here; {reason}")
