"""A problem with its test data, and the verdict on what a kernel made of them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from harness.definitions import failure_map
from harness.definitions.precision import Array
from harness.definitions.problem import Problem


@dataclass(frozen=True)
class Verdict:
    error: float = 0.0  # the worst seen, in the units of the limit
    limit: float = 0.0
    reason: str = ""  # one line; empty when the output is right
    details: str = ""


class Case:
    def __init__(self, problem: Problem, seed: int = 0, exhaustive: bool = False) -> None:
        self.problem, self._exhaustive = problem, exhaustive
        random = np.random.default_rng([seed, *problem.shape])
        self.buffers = [
            layout.pack(problem.sample(index, random), output=index == problem.output)
            for index, layout in enumerate(problem.layouts)
        ]
        self._accepted: dict[bytes, Verdict] = {}  # the same bits earn the same verdict

    def verify(self, read: Callable[[int], Array]) -> Verdict:
        """Judges the buffers that `read` returns by index."""
        problem = self.problem
        for index, layout in enumerate(problem.layouts):
            if index == problem.output:
                continue
            changed = read(index).view(np.uint64) != self.buffers[index].view(np.uint64)
            if changed.any():
                element = int(changed.argmax()) * 8 // layout.itemsize
                return Verdict(reason=f"changed its input {layout.name}, near element {element}")
        output = read(problem.output)
        digest = hashlib.sha256(output.data).digest()
        if digest not in self._accepted:
            verdict = self._judge(output)
            if verdict.reason:
                return verdict
            self._accepted[digest] = verdict
        return self._accepted[digest]

    def _judge(self, output: Array) -> Verdict:
        problem = self.problem
        layout = problem.layouts[problem.output]
        given = [each.view(buffer) for each, buffer in zip(problem.layouts, self.buffers, strict=True)]
        got = layout.view(output)
        result = problem.compare(given, got, self._exhaustive)
        stray = layout.stray_write(output)
        if result.bad is None:
            return Verdict(result.worst, result.limit, stray)

        cell = tuple(map(int, np.unravel_index(result.bad.argmax(), got.shape)))
        where = ", ".join(map(str, cell if layout.batch > 1 else cell[1:]))
        hints = [
            failure_map.region(result.bad),
            failure_map.telltale(got, result.bad) or problem.diagnose(given, got, result.bad),
            stray,
        ]
        reason = (
            f"first bad cell {layout.name}[{where}] is {got[cell]:.9g}, expected {result.first_expected:.9g}; "
            + "; ".join(filter(None, hints))
        )
        return Verdict(result.worst, result.limit, reason, failure_map.draw(result.bad[cell[0]]))
