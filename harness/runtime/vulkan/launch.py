"""A shader with all that its dispatches need, for one problem."""

import functools
import itertools
import operator
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.rungs.header import Settings
from harness.runtime.vulkan.wiring import Wiring

FIRST_GROUP = struct.Struct("3I")


@dataclass(frozen=True)
class Pass:
    constants: tuple[int, ...]  # by constant id
    workgroup: tuple[int, ...]
    grid: tuple[int, ...]
    shared_bytes: int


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

    def dispatches(self, one: Pass, addresses: Sequence[int]) -> Iterator[tuple[bytes, Sequence[int]]]:
        """Push constants and group counts: one dispatch, unless the grid is past the device's limit."""
        if all(one.grid) and all(map(operator.le, one.grid, self.max_grid)):
            yield self._pushed((0, 0, 0), addresses), one.grid
            return
        for first in itertools.product(*map(range, (0, 0, 0), one.grid, self.max_grid)):
            counts = [min(most, all_ - at) for at, all_, most in zip(first, one.grid, self.max_grid, strict=True)]
            yield self._pushed(first, addresses), counts
