"""The variants that a cost model chooses between. A variant is a rung with a value for every parameter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.choosing.costs import Load, Tile, load_of
from harness.errors import Unavailable
from harness.ops import interface_of, op_of
from harness.ops.fitting import Workload
from harness.ops.problem import Problem
from harness.planning.shader.constants import Constants
from harness.rungs.expressions import Names, Scope, names_in
from harness.rungs.header import CostHints, Settings
from harness.rungs.rung import Rung
from harness.runtime.interface import Interface

SLICES = "SLICES"  # the pushed parameter of a rung that can split K between workgroups
EDGES = "EDGES"  # the constant with which a rung turns on its slower code for incomplete tiles
WORKGROUPS_PER_CORE = (0.25, 0.5, 1, 2, 3, 4, 6, 8)  # splitting K may aim at any of these numbers
SMALL_SLICE_COUNTS = (1, 2, 3, 4)  # always tried, since they may even out the last wave
MAX_TRAFFIC_RATIO = 4  # a tile that reads more than this multiple of the best tile's traffic is not considered
# A launch leaves cores idle if it has under one workgroup for so many cores, and each loop has over so many iterations.
CORES_PER_LONE_WORKGROUP, LONG_LOOP_ITERATIONS = 16, 32
NO_HINTS = CostHints()


@dataclass(frozen=True)
class Variant:
    """A rung with a value for each parameter but the pushed ones, which follow from the problem's shape."""

    rung: Rung
    parameters: Settings
    uses_hints: bool = True  # false if its coefficients were fitted while its header had no [cost] table

    @property
    def hints(self) -> CostHints:
        """What the header's [cost] table tells the model."""
        return self.rung.header.cost if self.uses_hints else NO_HINTS

    @property
    def can_split_k(self) -> bool:
        return SLICES in self.rung.header.pushed

    def settings(self, slices: int) -> Settings:
        """Return the parameters that run this variant with K split into so many slices, if it can split K."""
        return {**self.parameters, SLICES: slices} if self.can_split_k else self.parameters

    def names(self, interface: Interface, cores: int) -> Names:
        """Return the names that the header sees, except the pushed ones, on a device where CORES is `cores`.

        Raises Unavailable if the rung lacks one of the problem's options, or no longer has one of the parameters.
        """
        constants = Constants(self.rung, interface, {**self.parameters, "CORES": cores}, None)
        if missing := self.parameters.keys() - constants.settable:
            raise Unavailable(f"has no parameter {min(missing)}")
        return constants.names()

    def tile(self, names: Names) -> Tile:
        """Return one workgroup's tile. It has the size 1 along any axis that the rung does not give a size for."""
        rows, cols = (*map(Scope(self.rung.path, names), self.rung.header.tile), 1, 1)[:2]
        return Tile(rows, cols, int(names.get("BK", 1)))

    def scope(self, names: Names, slices: int) -> Scope:
        """Return a scope with these names and the pushed parameters, for a launch with so many slices."""
        known, settings = dict(names), self.settings(slices)
        for name, text in self.rung.header.pushed.items():
            known[name] = settings[name] if name in settings else Scope(self.rung.path, known)(text)
        return Scope(self.rung.path, known)


class Screened(NamedTuple):
    """The ways to run one variant on one problem that are worth a prediction, or else why there is none."""

    variant_index: int
    loads: Mapping[int, Load] = {}  # for each number of slices
    reason: str = ""


def _leaves_cores_idle(workload: Workload, tile: Tile, slices: int, cores: int) -> bool:
    """Return whether the launch leaves most cores idle during a long K loop."""
    has_few_workgroups = CORES_PER_LONE_WORKGROUP * slices * tile.count(workload) < cores
    return has_few_workgroups and workload.terms > LONG_LOOP_ITERATIONS * slices * tile.terms


def _usual_slice_counts(workload: Workload, tile: Tile, traffic: int, cores: int) -> list[int]:
    """Return the numbers of slices of K that might be fastest. There is always at least one."""
    tiles = tile.count(workload)
    if tiles > WORKGROUPS_PER_CORE[-1] * cores:
        return [1]
    # Each slice needs two iterations, and the slices' partial sums may not take more bytes than the operands.
    most = max(min(workload.terms // (2 * tile.terms), traffic // workload.sum_bytes), 1)
    wanted = (*SMALL_SLICE_COUNTS, *(int(per_core * cores / tiles) for per_core in WORKGROUPS_PER_CORE))
    counts = {min(max(count, 1), most) for count in wanted}
    return sorted(count for count in counts if count == most or not _leaves_cores_idle(workload, tile, count, cores))


def _loads(variant: Variant, problem: Problem, workload: Workload, names: Names, cores: int) -> dict[int, Load]:
    """Return the load for each number of slices that is worth a prediction."""
    tile, hints, counts = variant.tile(names), variant.hints, [1]
    if hints.slices:
        counts = sorted({max(count, 1) for count in map(variant.scope(names, 1), hints.slices)})
    elif variant.can_split_k:
        counts = _usual_slice_counts(workload, tile, problem.traffic, cores)
    if variant.rung.header.emulated:  # it prepares its first input too
        workload = workload._replace(packed_bytes=workload.packed_bytes + problem.layouts[0].nbytes)
    loads = {slices: load_of(workload, tile, slices, bool(names.get(EDGES))) for slices in counts}
    for slices, load in loads.items() if hints.of_load else ():
        scope = variant.scope(names, slices)
        loads[slices] = load._replace(**{field: scope.number(text) for field, text in hints.of_load.items()})
    return loads


def _names_if_it_applies(variant: Variant, interface: Interface, cores: int) -> Names:
    """Return a variant's names, or raise Unavailable. The header's `when` comes first, since it needs no compiling."""
    if (when := variant.hints.when) is not None:
        known = {**interface.variables, **interface.switches, **variant.parameters, "CORES": cores}
        if missing := set(names_in(str(when))) - known.keys():
            raise Unavailable(f"was fitted without the parameter {min(missing)}")
        if not Scope(variant.rung.path, known)(when):
            raise Unavailable(f"it is considered only when {' '.join(str(when).split())}")
    return variant.names(interface, cores)


def screen(problem: Problem, variants: Sequence[Variant], *, model_cores: int, device_cores: int) -> Iterator[Screened]:
    """Yield, for every variant, the launches to predict, or the reason that it cannot be the fastest.

    A variant whose header has a `when` is screened by that, and any other by the size of its tile.
    Fitting samples the same launches, so a cost model is never asked about a kind that it has not seen.
    The cost model counts `model_cores`, and headers see `device_cores`. They differ for a model that was
    fitted with a guessed count on a device whose driver now reports one.
    """
    fitting = op_of(problem).fitting
    assert fitting
    problem = fitting.as_drawn(problem)
    workload, interface, names = fitting.workload(problem), interface_of(problem), {}
    for index, variant in enumerate(variants):
        try:
            names[index] = _names_if_it_applies(variant, interface, device_cores)
        except Unavailable as error:
            yield Screened(index, reason=str(error))
    tiles = {index: variants[index].tile(names[index]) for index in names if variants[index].hints.when is None}
    # A tile reads `rows + cols` values for each term. A launch is counted as if it had a tile for at least a quarter
    # of the cores.
    traffic = {
        index: max(tile.count(workload), model_cores / 4) * (tile.rows + tile.cols) for index, tile in tiles.items()
    }
    # An emulated variant may not be allowed to run, so it must not rule out a plain one.
    plain = (amount for index, amount in traffic.items() if not variants[index].rung.header.emulated)
    least = max(min(plain, default=0), 16 * model_cores)  # the floor keeps a small problem from ruling out most tiles
    for index in names:
        variant, tile = variants[index], tiles.get(index)
        if tile and traffic[index] > MAX_TRAFFIC_RATIO * least:
            reason = f"its tile of {tile.rows} x {tile.cols} reads over {MAX_TRAFFIC_RATIO} times as much as the best"
            yield Screened(index, reason=reason)
        elif tile and not variant.can_split_k and _leaves_cores_idle(workload, tile, 1, model_cores):
            yield Screened(index, reason="it cannot split K, so it would leave most cores idle during a long sum")
        else:
            yield Screened(index, _loads(variant, problem, workload, names[index], model_cores))
