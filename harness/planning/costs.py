"""Predicts the time of a product from its tiles. docs/tuning.md explains the model."""

from typing import NamedTuple

from harness.arrays.layout import ceil_div
from harness.ops.gemm.problem import Gemm

WAVES = (0.25, 0.5, 1, 2, 3, 4, 6, 8)  # workgroups for each core, that slices of K may be chosen to give
FEW_SLICES = (1, 2, 3, 4)  # that may even out a last wave


class Tile(NamedTuple):
    """What one workgroup takes at a time."""

    rows: int
    cols: int
    terms: int

    def count(self, problem: Gemm) -> int:
        return problem.batch * ceil_div(problem.shape[0], self.rows) * ceil_div(problem.shape[1], self.cols)


def slice_counts(problem: Gemm, tile: Tile, cores: int) -> list[int]:
    """The ways to cut K that are worth a look."""
    tiles = tile.count(problem)
    if tiles > WAVES[-1] * cores:
        return [1]
    room = problem.traffic // problem.layouts[2].nbytes // (2 if problem.narrow else 1)  # scratch stays within that
    most = max(min(problem.depth // (2 * tile.terms), room), 1)
    counts = {min(max(count, 1), most) for count in (*FEW_SLICES, *(int(x * cores / tiles) for x in WAVES))}
    return sorted(
        count
        for count in counts
        if count == most or 16 * count * tiles >= cores or problem.depth <= 32 * tile.terms * count
    )
