"""A gemm rung with all its parameters: what "auto" chooses between."""

from dataclasses import dataclass

from harness.ops import interface_of
from harness.ops.gemm.problem import Gemm
from harness.planning.costs import Tile
from harness.rungs.header import Settings
from harness.rungs.rung import Rung
from harness.rungs.shaders import compile_shader
from harness.runtime.vulkan.launch import scope_with

SLICES = "SLICES"  # the pushed parameter of a rung that can cut K


@dataclass(frozen=True)
class Variant:
    rung: Rung
    parameters: Settings  # all but SLICES

    @property
    def can_slice(self) -> bool:
        return SLICES in self.rung.header.pushed

    def settings(self, slices: int) -> Settings:
        return {**self.parameters, SLICES: slices} if self.can_slice else self.parameters

    def tile(self, problem: Gemm) -> Tile:
        """Raises Unavailable if the rung lacks one of the problem's options."""
        interface = interface_of(problem)
        module = compile_shader(self.rung, problem.precision, interface.macros)
        return Tile(*map(scope_with(self.rung, module, interface, self.parameters), (*self.rung.header.tile, "BK")))
