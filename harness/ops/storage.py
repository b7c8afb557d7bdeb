"""How a rung wants its operands stored, where that differs from the harness's own way."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from harness.arrays.layout import Layout
from harness.arrays.precision import FLOATS
from harness.errors import BadInput
from harness.rungs.header import Header

EVERY = "*"
OLD_OUTPUT, NEW_OUTPUT = "C", "D"  # as BLAS libraries name them, where a product does not write over C


@dataclass(frozen=True)
class Storage:
    by_columns: tuple[str, ...] = ()  # the operands' names, or EVERY
    dense: bool = False
    elements: tuple[tuple[str, str], ...] = ()  # an operand's name, and its type
    sums: str = ""
    output_apart: bool = False
    rounds: str = ""  # what the inputs become on their way to the multiplies

    @classmethod
    def of(cls, header: Header) -> Self:
        orders = {EVERY: header.order} if isinstance(header.order, str) else header.order
        texts = str((header.push, header.uniforms)).replace(" ", "")
        return cls(
            tuple(name for name, order in orders.items() if order == "columns"),
            header.dense,
            tuple(header.operands.items()),
            header.sums,
            header.op == "gemm" and (NEW_OUTPUT in header.bindings or f"address({NEW_OUTPUT})" in texts),
            header.rounds,
        )

    def applied(self, layouts: Sequence[Layout]) -> tuple[Layout, ...]:
        return tuple(map(self._applied, layouts))

    def _applied(self, layout: Layout) -> Layout:
        names = {layout.name, OLD_OUTPUT} if self.output_apart and layout.name == NEW_OUTPUT else {layout.name}
        element = next((kind for name, kind in self.elements if name in names), layout.element)
        if element != layout.element and not (element in FLOATS and layout.element in FLOATS):
            raise BadInput(f"operands: {layout.name} cannot be {element} here; `types` chooses between integers")
        turned = bool({EVERY, *names} & set(self.by_columns)) and layout.name != "bias"
        return dataclasses.replace(
            layout, element=element, transposed=layout.transposed != turned, dense=layout.dense or self.dense
        )


USUAL = Storage()
