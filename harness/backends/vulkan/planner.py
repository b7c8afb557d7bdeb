"""Turns a GLSL rung and a problem into a plan, or says why not."""

import functools
import hashlib

from harness.backends.base import Plan, tiles_from
from harness.backends.vulkan import requirements
from harness.backends.vulkan.info import DeviceInfo
from harness.backends.vulkan.job import load, precompile
from harness.backends.vulkan.launch import Launch, configure
from harness.definitions.expressions import Scope
from harness.definitions.header import Settings
from harness.definitions.problem import Problem
from harness.definitions.rungs import Rung, digest
from harness.definitions.shaders import compile_shader
from harness.definitions.spirv import Module
from harness.errors import BadInput, Unavailable

# lavapipe silently ends a thread's loops after 65535 turns in all. Half is left for other loops.
LAVAPIPE_DEPTH = 32768
LAVAPIPE_LIMIT = "the software driver's loop limit (lavapipe ends a thread's loops after 65535 turns in all)"


def _require_interface(rung: Rung, module: Module, problem: Problem) -> None:
    if not module.only_storage_buffers or not module.bindings <= set(range(problem.bindings + 1)):
        raise BadInput(f"{rung.path}: a {problem.op} rung binds storage buffers 0 to {problem.bindings} of set 0")


def choose_launch(rung: Rung, problem: Problem, settings: Settings, device: DeviceInfo) -> Launch:
    """The user's settings, on top of the defaults or of the first fallback that fits the device."""
    module = compile_shader(rung, problem.precision)
    _require_interface(rung, module, problem)
    requirements.require_capabilities(module, device)
    base: Settings = {}
    for candidate in (base, *rung.header.fallbacks):
        try:
            launch = configure(rung, module, problem, candidate, device)
        except Unavailable:
            continue
        if not settings:
            return launch
        base = candidate
        break
    return configure(rung, module, problem, {**base, **settings}, device)


def _tiles(rung: Rung, launch: Launch, problem: Problem) -> list[list[int]]:
    tiles = tiles_from(launch.names, problem)
    for sizes, text in zip(tiles, rung.header.tile, strict=False):
        sizes.append(Scope(rung.path, launch.names)(text))
    return tiles


def plan_shader(rung: Rung, problem: Problem, settings: Settings, device: DeviceInfo) -> Plan:
    launch = choose_launch(rung, problem, settings, device)
    sizes = {layout.name: layout.nbytes for layout in problem.layouts}
    requirements.require_memory(sizes | {"scratch": launch.scratch_bytes}, device)
    depth = Scope(rung.path, launch.names)(rung.header.depth) if rung.header.depth else problem.depth
    if device.is_lavapipe and depth > LAVAPIPE_DEPTH:
        raise Unavailable(f"loops of over {LAVAPIPE_DEPTH} turns are refused, because of {LAVAPIPE_LIMIT}")
    return Plan(
        problem,
        device.device,
        digest(hashlib.sha256(launch.spirv).hexdigest(), launch.passes, launch.scratch_bytes),
        functools.partial(load, device, launch, problem),
        launch.parameters,
        _tiles(rung, launch, problem),
        f"it may have hit {LAVAPIPE_LIMIT}" if device.is_lavapipe and depth >= 1024 else "",
        prepare=functools.partial(precompile, device, launch, problem),
    )
