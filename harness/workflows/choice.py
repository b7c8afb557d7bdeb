"""Picks the rung and the type for a call of the API."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from harness.backends.base import Plan
from harness.backends.machine import Machine
from harness.definitions.expressions import Scope
from harness.definitions.precision import PRECISIONS, Precision
from harness.definitions.problem import Problem
from harness.definitions.rungs import Rung
from harness.definitions.tunings import SHIPPED
from harness.errors import TooLarge, Unavailable
from harness.workflows import catalog

TUNINGS = (Path("results"), SHIPPED)

# A type that holds every value of another exactly, and its sums at least as well.
WIDER = {"f16": "f32", "bf16": "f32", "int8": "f64", "u8s8": "f64"}


def _candidates(problem: Problem, machine: Machine) -> Iterator[tuple[Rung, Precision]]:
    """Best first: each ladder from the top. The software driver comes last, unless it was asked for."""
    gpu_first = machine.selector is not None or machine.has_real_gpu
    exact = problem.precision
    for kind in ("gpu", "cpu", "peer") if gpu_first else ("cpu", "peer", "gpu"):
        for rung in reversed([each for each in catalog.shipped(problem.op) if each.kind == kind]):
            if kind == "peer":
                wanted = machine.home(rung).kind == "cpu"
            else:
                wanted = bool(Scope(rung.path, problem.variables())(rung.header.auto))
            types = (exact, PRECISIONS[WIDER.get(exact.name, exact.name)])
            yield from ((rung, each) for each in dict.fromkeys(types) if wanted and each in rung.header.types)


def _named(rung: Rung, given: Precision) -> Precision:
    types = rung.header.types
    if given in types:
        return given
    floats = [each for each in types if not each.is_integer]
    if given.is_integer or not floats:
        raise TypeError(f"{rung.name} takes {', '.join(each.name for each in types)}, but the arrays are {given.name}")
    return floats[0]


def is_auto(name: object) -> bool:
    return str(name).strip().lower() == "auto"


def _plan(rung: Rung, problem: Problem, precision: Precision, machine: Machine) -> Plan:
    return machine.tuned_plan(rung, dataclasses.replace(problem, precision=precision), {}, TUNINGS)[0]


def choose(problem: Problem, name: str, machine: Machine) -> tuple[Rung, Plan]:
    """`problem` has the arrays' own type; the plan's problem has the type that the rung will get."""
    if not is_auto(name):
        rung = catalog.find(name, problem.op)
        if rung.op != problem.op:
            raise ValueError(f"{rung.name} computes {rung.op}, not {problem.op}")
        try:
            return rung, _plan(rung, problem, _named(rung, problem.precision), machine)
        except Unavailable as error:
            raise type(error)(f"{rung.name}: {error}") from None

    reason = "none takes this type"
    for rung, precision in _candidates(problem, machine):
        try:
            return rung, _plan(rung, problem, precision, machine)
        except Unavailable as error:
            reason = str(error) if isinstance(error, TooLarge) else f"{rung.name}: {error}"
    raise Unavailable(f"no rung can run this here; {reason}")
