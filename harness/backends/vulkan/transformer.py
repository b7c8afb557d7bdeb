"""A transformer block as a list of steps. docs/block.md walks through it."""

import functools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness.backends.base import Plan
from harness.backends.vulkan import requirements
from harness.backends.vulkan.info import DeviceInfo
from harness.backends.vulkan.launch import Launch, Pass
from harness.backends.vulkan.network import Step, plan_network
from harness.definitions.block import EXPANSION, NORM_EPSILON, Block
from harness.definitions.layout import Layout
from harness.definitions.ops.gemm import Gemm
from harness.definitions.problem import Problem, ceil_div
from harness.definitions.rungs import Rung
from harness.definitions.shaders import compile_source
from harness.errors import Unavailable

GLUE = Path(__file__).resolve().parents[2] / "glue"
GLUE_THREADS = 128
QUADS = {"f32": "vec4", "f16": "f16vec4", "bf16": "bf16vec4"}

LaunchFor = Callable[[Rung, Problem], Launch]


def _glue(device: DeviceInfo, name: str, types: tuple[str, str], push: bytes, grid: Sequence[int]) -> Launch:
    """One of the small shaders between the rungs, which reads the first of `types` and writes the second."""
    path = GLUE / f"{name}.comp"
    defines = (f"-DSOURCE={QUADS[types[0]]}", f"-DTARGET={QUADS[types[1]]}")
    module = compile_source(path.read_text(), defines, str(path))
    requirements.require_capabilities(module, device)
    one = Pass((), (GLUE_THREADS, 1, 1), (*grid, 1, 1)[:3], 0)
    return Launch(module.code, (one,), push, 0, 0, 0, device.max_grid, {}, {})


def plan_block(block: Block, gemm: Rung, attention: Rung, launch_for: LaunchFor, device: DeviceInfo) -> Plan:
    (tokens, width), hidden = block.shape, EXPANSION * block.shape[1]
    narrow, of_heads = block.precision.a, block.attention.precision.a
    glue = functools.partial(_glue, device)

    def norm(name: str, source: str, element: str) -> Step:
        first = source == "x"
        launch = glue("norm", (element, narrow), struct.pack("2If", width // 4, first, NORM_EPSILON), [tokens])
        return Step(name, launch, (source, "rows", name, "y" if first else "scratch"))

    def by_quads(name: str, types: tuple[str, str], cols: int, push: Sequence[int], *buffers: str) -> Step:
        packed = struct.pack(f"{1 + len(push)}I", cols // 4, *push)
        launch = glue(name, types, packed, [ceil_div(cols // 4, GLUE_THREADS), tokens])
        return Step(name.replace("_", " "), launch, buffers)

    def product(name: str, a: str, c: str, n: int, k: int, **options: Any) -> Step:
        launch = launch_for(gemm, Gemm((tokens, n, k), block.precision, **options))
        return Step(name, launch, (a, name, c, "bias", "scratch"))

    # A rung that can finish its sums itself, GELU and rounding included, saves a trip through memory.
    rounded = {"narrow": narrow != "f32"}
    try:
        qkv, of_qkv = product("qkv", "rows", "hidden", 3 * width, width, **rounded), narrow
        up = [product("up", "rows", "hidden", hidden, width, bias=True, activation="gelu", **rounded)]
    except Unavailable:
        qkv, of_qkv = product("qkv", "rows", "sums", 3 * width, width), "f32"
        up = [
            product("up", "rows", "sums", hidden, width),
            by_quads("activate", ("f32", narrow), hidden, [], "sums", "hidden", "bias"),
        ]

    heads = (width // block.heads // 4, tokens)
    steps = [
        norm("norm1", "x", narrow),
        qkv,
        by_quads("split_heads", (of_qkv, of_heads), width, heads, qkv.buffers[2], "Q", "K", "V"),
        Step("attention", launch_for(attention, block.attention), ("Q", "K", "V", "O", "bias", "scratch")),  # no mask
        by_quads("merge_heads", (of_heads, narrow), width, heads, "O", "rows"),
        product("projection", "rows", "y", width, width, beta=1.0),  # beta adds the residual
        norm("norm2", "y", "f32"),
        *up,
        product("down", "hidden", "y", width, hidden, beta=1.0),
    ]
    between = [
        Layout("rows", narrow, 1, tokens, width),
        Layout("sums", "f32", 1, tokens if len(up) > 1 else 0, hidden),
        Layout("hidden", narrow, 1, tokens, hidden),
        *block.attention.layouts,
    ]
    scratch = max(16, *(step.launch.scratch_bytes for step in steps))
    return plan_network(block, steps, {each.name: each.nbytes for each in between} | {"scratch": scratch}, device)
