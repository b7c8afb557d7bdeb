"""A shader with all that its dispatches need, for one problem."""

import functools
import itertools
import math
import operator
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from harness.rungs.header import Settings
from harness.runtime.vulkan.wiring import Wiring

FIRST_GROUP = struct.Struct("3I")
ORIGIN = (0, 0, 0)


@dataclass(frozen=True)
class Pass:
    constants: tuple[int, ...]  # by constant id
    workgroup: tuple[int, ...]
    grid: tuple[int, ...]
    shared_bytes: int


class Box(NamedTuple):
    """Some of a grid's workgroups."""

    first: tuple[int, ...]
    counts: tuple[int, ...]


def boxes(grid: Sequence[int], start: int, end: int) -> Iterator[Box]:
    """Those that hold the workgroups from `start` up to `end`, counted along x first."""
    width, plane = grid[0], grid[0] * grid[1]
    while start < end:
        x, y, z = start % width, start % plane // width, start // plane
        if x or end - start < width:
            counts = (min(width - x, end - start), 1, 1)
        elif y or end - start < plane:
            counts = (width, min(grid[1] - y, (end - start) // width), 1)
        else:
            counts = (width, grid[1], (end - start) // plane)
        yield Box((x, y, z), counts)
        start += math.prod(counts)


@dataclass(frozen=True)
class Launch:
    spirv: bytes
    passes: tuple[Pass, ...]
    push: bytes  # after firstGroup
    bindings: int  # with the scratch buffer, which is the last
    addresses: int  # how many buffers have their device address pushed after that
    subgroup_size: int  # to pin; 0 leaves it to the driver
    scratch_bytes: int
    max_grid: tuple[int, ...]
    parameters: Settings
    names: Settings
    packs_b: tuple[int, ...]  # if the first pass only rewrites B into the scratch buffer, all that decides how
    defines: tuple[str, ...] = ()  # that it was compiled with
    wiring: Wiring | None = None  # for a shader whose interface is not the harness's
    work: int = 0  # operations and bytes together
    slicing: Literal["firstGroup", "base", "none"] = "none"  # how a dispatch of part of the grid is told its start
    keeps_infinities: bool = False

    @functools.cached_property
    def packing_and_rest(self) -> tuple["Launch", "Launch"]:
        """For a B that stays the same, the first need run only once."""
        first, *others = self.passes
        return replace(self, passes=(first,), packs_b=()), replace(self, passes=tuple(others), packs_b=())

    @functools.cached_property
    def push_bytes(self) -> int:
        return len(self._pushed((0, 0, 0), [0] * self.addresses))

    def _pushed(self, first: Sequence[int], addresses: Sequence[int]) -> bytes:
        if self.wiring and self.wiring.push:
            return self.wiring.push.filled(addresses)
        plain = FIRST_GROUP.pack(*first) + self.push
        if not self.addresses:
            return plain
        return plain + bytes(-len(plain) % 8) + struct.pack(f"{self.addresses}Q", *addresses[: self.addresses])

    def dispatches(
        self, one: Pass, addresses: Sequence[int], box: Box | None = None
    ) -> Iterator[tuple[bytes, Sequence[int], Sequence[int]]]:
        """Push constants, group counts and the base for a pass, or a box of it: one dispatch, if the device allows."""
        start, sizes = box or (ORIGIN, one.grid)
        fits = all(map(operator.le, one.grid, self.max_grid))
        if fits and all(sizes):
            is_based = self.slicing == "base"
            yield self._pushed(ORIGIN if is_based else start, addresses), sizes, start if is_based else ORIGIN
            return
        for offset in itertools.product(*map(range, ORIGIN, sizes, self.max_grid)):
            counts = [min(most, all_ - at) for at, all_, most in zip(offset, sizes, self.max_grid, strict=True)]
            yield self._pushed(list(map(operator.add, start, offset)), addresses), counts, ORIGIN
