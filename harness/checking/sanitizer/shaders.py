"""Sanitizes a shader on one problem, by simulating all its threads."""

from collections.abc import Iterator

from harness.checking.case import Case
from harness.checking.sanitizer.hazards import Inspector
from harness.ops import interface_of
from harness.planning.plan import Plan
from harness.rungs.rung import Rung
from harness.rungs.shaders import compile_shader, disassembly_with_lines
from harness.simulator import launches
from harness.simulator.listing import listing_of
from harness.simulator.trace import Fault, Finding, Trace


def simulated(rung: Rung, plan: Plan, case: Case, lanes: int, sample: int | None = None) -> Iterator[tuple[int, Trace]]:
    """Each dispatch's pass and trace. The result lands in the case's own output buffer."""
    problem = plan.problem
    listing = listing_of(disassembly_with_lines(plan.picked or rung, problem.precision, interface_of(problem).macros))
    regions = launches.regions_for(plan.launch, problem.layouts, case.buffers, problem.output)
    return launches.traces(listing, plan.launch, regions, lanes, sample)


def uses_subgroups(rung: Rung, plan: Plan) -> bool:
    module = compile_shader(plan.picked or rung, plan.problem.precision, interface_of(plan.problem).macros)
    return any(name.startswith(("GroupNonUniform", "CooperativeMatrix")) for name in module.capabilities)


def first_finding(rung: Rung, plan: Plan, lanes: int) -> Finding | None:
    """Raises CannotSimulate."""
    inspector = Inspector()
    try:
        traces = simulated(rung, plan, Case(plan.problem), lanes)
        return next(filter(None, (inspector.first_hazard(trace) for _, trace in traces)), None)
    except Fault as fault:
        return fault.finding
