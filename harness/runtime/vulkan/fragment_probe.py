"""Finds out how a driver divides a fragment's cells among the lanes, by running a tiny shader.

Vulkan has no query for that. Each lane usually holds an even share, but a driver may give each cell to several lanes.
"""

import functools
from collections.abc import Callable
from pathlib import Path

from harness.arrays.precision import GLSL
from harness.errors import Unavailable
from harness.rungs.rung import load_rung
from harness.rungs.shaders import compile_for_default_subgroup_size, compile_shader
from harness.runtime.vulkan.bridge import Buffer, Pipeline, Program, Region, Staging
from harness.runtime.vulkan.context import context_for
from harness.runtime.vulkan.info import DeviceInfo, MatrixShape
from harness.system.build import cached_product

LENGTH_SHADER = Path(__file__).with_suffix(".comp")
ROW_SHADER = Path(__file__).with_name("fragment_rows.comp")
MOST_NUMBERED_CELLS = 256  # bf16 holds every whole number up to this
RESULT_BYTES = 4


def _run_probe(device: DeviceInfo, spirv: bytes, shape: MatrixShape, lanes: int) -> int:
    """Run the shader in one subgroup, and return what it wrote.

    It gets a command buffer of its own, since the API's shared one may hold commands that must not be submitted yet.
    """
    with context_for(device.index) as context:
        pipeline = Pipeline(
            context.device,
            spirv,
            bindings=1,
            uniforms=0,
            constants=(lanes, shape.m, shape.n),
            push_bytes=0,
            subgroup_size=lanes if device.can_pin_subgroup else 0,
        )
        result, staging = Buffer(context.device, RESULT_BYTES), Staging(context.device, RESULT_BYTES)
        program = Program(context.device)
        program.fill(result, RESULT_BYTES, 0)
        program.barrier()
        program.dispatch(pipeline, [Region(result, 0, RESULT_BYTES)], push=b"", groups=(1, 1, 1))
        program.barrier()
        program.copy(result, staging, RESULT_BYTES)
        program.run()
        return int(staging.data.view("u4")[0])


def _cached_answer(
    shader: Path,
    file_name: str,
    device: DeviceInfo,
    shape: MatrixShape,
    lanes: int,
    check: Callable[[int], None] | None = None,
) -> int:
    """Return the number that a probing shader writes. It runs only if the user's cache has no answer for this driver.

    The answer is cached in a file of the given name. `check` may raise an error, and then nothing is cached.
    """
    compile_for_device = compile_for_default_subgroup_size if device.subgroups_vary else compile_shader
    spirv = compile_for_device(load_rung(shader), (f"INPUT={GLSL[shape.a]}", f"SUM={GLSL[shape.sum]}")).code

    def probe_into(folder: Path) -> None:
        answer = _run_probe(device, spirv, shape, lanes)
        if check:
            check(answer)
        (folder / file_name).write_text(str(answer))

    key = (device.name, device.driver, spirv, str(shape), lanes)
    return int((cached_product("fragments", key, probe_into) / file_name).read_text())


@functools.cache
def probed_row_run(device: DeviceInfo, shape: MatrixShape, lanes: int) -> int:
    """Return how many consecutive cells of a lane's share of an accumulator lie in one row, or else 0.

    It is 0 unless each lane also holds the same cells of a left operand. The answer is kept in the user's cache.
    """
    if shape.n != shape.k or shape.m * shape.n > MOST_NUMBERED_CELLS or shape.a not in ("f16", "bf16"):
        return 0
    return _cached_answer(ROW_SHADER, "run", device, shape, lanes)


@functools.cache
def probed_sum_cells(device: DeviceInfo, shape: MatrixShape, lanes: int) -> int:
    """Return how many cells of an accumulator each lane of a subgroup holds. It is kept in the user's cache."""

    def refuse_too_few(cells: int) -> None:
        if cells * lanes < shape.m * shape.n:
            raise Unavailable(
                f"{device.name} says that each of {lanes} lanes holds {cells} cells of a {shape} accumulator, which is "
                "too few to cover it; its driver is at fault, so use a rung that needs no matrix units"
            )

    return _cached_answer(LENGTH_SHADER, "cells", device, shape, lanes, check=refuse_too_few)
