"""The threads of a few workgroups, and which of them are running."""

import math
from collections.abc import Sequence

import numpy as np

from harness.arrays.layout import ceil_div
from harness.arrays.precision import Array

LANE_MASKS = {"Eq": np.equal, "Ge": np.greater_equal, "Gt": np.greater, "Le": np.less_equal, "Lt": np.less}


class Threads:
    """Each workgroup is filled up to whole subgroups, with threads that never run."""

    def __init__(self, workgroup: Sequence[int], groups: Array, grid: Sequence[int], lanes: int) -> None:
        """`groups` holds x, y and z of each workgroup that is simulated, out of `grid`."""
        self.workgroup, self.groups, self.grid, self.lanes = workgroup, groups, grid, lanes
        self.size = math.prod(workgroup)
        self.width = ceil_div(self.size, lanes) * lanes
        self.count = self.width * len(groups)
        self.numbers = np.arange(self.count)
        self.group, self.local = np.divmod(self.numbers, self.width)
        self._masks: dict[bytes, Array] = {}
        self.real = self.running = self.mask(self.local < self.size)

        # How many barriers each thread has passed: those of its workgroup, and those or its subgroup's.
        self.workgroup_epoch = self.subgroup_epoch = np.zeros(self.count, np.int32)

    def mask(self, flags: Array) -> Array:
        """One object for each set of threads, so that `is` compares them."""
        return self._masks.setdefault(flags.tobytes(), flags)

    def spread(self, value: Array) -> Array:
        """With an entry for each thread."""
        return value if value.shape[-1] == self.count else np.broadcast_to(value, (*value.shape[:-1], self.count))

    def built_in(self, name: str) -> Array:
        local = np.array(np.unravel_index(self.local % self.size, self.workgroup[::-1])[::-1])
        group, lane = self.groups[self.group].T, self.local % self.lanes
        size = np.reshape(self.workgroup, (3, 1))
        values = {
            "LocalInvocationId": local,
            "LocalInvocationIndex": self.local,
            "WorkgroupId": group[:, :1] if len(self.groups) == 1 else group,
            "GlobalInvocationId": group * size + local,
            "WorkgroupSize": size,
            "NumWorkgroups": np.reshape(self.grid, (3, 1)),
            "SubgroupSize": [self.lanes],
            "NumSubgroups": [self.width // self.lanes],
            "SubgroupId": self.local // self.lanes,
            "SubgroupLocalInvocationId": lane,
        }
        if name in values:
            return np.asarray(values[name], np.uint32)
        test = LANE_MASKS[name.removeprefix("Subgroup")[:2]]
        return ballot_words(test(np.arange(self.lanes), lane[:, None]))

    def name(self, thread: int, as_subgroup: bool = False) -> str:
        own = f"subgroup {self.local[thread] // self.lanes}" if as_subgroup else f"thread {self.local[thread]}"
        return f"{own} of workgroup {tuple(self.groups[self.group[thread]].tolist())}"


def ballot_words(bits: Array) -> Array:
    """[n, lanes] flags as [4, n] words."""
    padded = np.zeros((len(bits), 128), bool)
    padded[:, : bits.shape[1]] = bits
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint32).T
