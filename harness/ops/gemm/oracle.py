"""Test values for a product, and the verdict on it."""

from collections.abc import Sequence

import numpy as np

from harness.arrays.precision import Array, dtype_of
from harness.ops.gemm import diagnosis, reference
from harness.ops.gemm.problem import Gemm
from harness.ops.oracle import Comparison, Oracle, random_values


class GemmOracle(Oracle[Gemm]):
    def sample(self, index: int, random: np.random.Generator) -> Array | float:
        layout, fill = self.problem.lay_out()[index], self.problem.fill  # in its own type, however it is stored
        if index >= self.problem.output or fill == "random":
            return random_values(layout, random)
        if fill == "tiny":
            return random_values(layout, random, scale=1e-3)
        if fill in ("highest", "lowest"):
            limits = np.iinfo(dtype_of(layout.element))
            return limits.min if fill == "lowest" and limits.min else limits.max
        return {"ones": 1.0, "sixteens": 16.0, "nan": np.nan}[fill]

    def _product(self, given: Sequence[Array]) -> reference.Product:
        problem = self.problem
        a, b = given[0][:, :, : problem.depth], given[1][:, : problem.depth]
        bias = given[3] if problem.bias else None
        c, is_narrow = given[-1 if problem.storage.output_apart else 2], problem.precision.input_bytes == 2
        return reference.Product(a, b, c, *problem.scalars, bias, problem.activation, problem.sums == "f16", is_narrow)

    def compare(self, given: Sequence[Array], got: Array, exhaustive: bool) -> Comparison:
        return reference.compare(self._product(given), got, exhaustive or self.problem.fill != "random")

    def diagnose(self, given: Sequence[Array], got: Array, bad: Array) -> str:
        return diagnosis.explain(self._product(given), got, bad)
