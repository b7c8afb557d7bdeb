"""Works out a shader's passes, workgroups and grid for one problem and one set of parameters."""

import functools
from collections.abc import Container, Mapping
from dataclasses import replace

from harness.arrays.layout import ceil_div
from harness.errors import BadInput, Unavailable
from harness.planning.shader import requirements
from harness.planning.shader.constants import SUBGROUP_SIZE, Constants, FragmentFacts
from harness.planning.shader.wiring import require_told, wire
from harness.rungs.expressions import Scope
from harness.rungs.header import Header, Settings
from harness.rungs.rung import Rung
from harness.rungs.spirv import Module, SpecializedModule
from harness.runtime.interface import Interface
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.launch import Launch, Pass, ScratchBuffer, Slicing
from harness.runtime.vulkan.wiring import Wiring

MAX_PASSES = 8
WORD_BYTES = 4
MAX_GROUPS = 1 << 32


@functools.lru_cache(maxsize=1024)
def _specialize(module: Module, bits_by_id: tuple[tuple[int, int], ...]) -> SpecializedModule:
    return module.specialize(dict(bits_by_id))


def _count_passes(rung: Rung, constants: Constants) -> int:
    """Return the number of passes that the header asks for, or raise if the shader cannot have that many."""
    count = constants.scope()(rung.header.passes)
    if not 1 <= count <= MAX_PASSES or (count > 1 and "PASS" not in constants.module.constant_ids):
        raise BadInput(f"{rung.path}: passes goes from 1 to {MAX_PASSES}, and past 1 needs a PASS constant")
    if rung.header.packs_b and count < 2:
        raise BadInput(f"{rung.path}: packs_b needs a pass that packs, and one that multiplies")
    return count


def _slicing(rung: Rung, module: Module, wiring: Wiring) -> Slicing:
    """Return how a dispatch of part of the grid can be told where it starts.

    A user's shader might ignore `firstGroup`, so it gets Vulkan's base workgroup, unless it reads the grid's size.
    """
    if rung.is_shipped and wiring.push.starts_with_first_group:
        return "firstGroup"
    return "none" if module.reads_group_count else "base"


def _exact_sizes(module: Module, wiring: Wiring, interface: Interface) -> tuple[tuple[int, int], ...]:
    """Return the buffer and the size in bytes of each operand whose length the shader asks for."""
    measured = [wiring.slots[binding] for binding in module.measured_bindings]
    return tuple((one.binding, one.layout.nbytes) for one in interface.operands if one.binding in measured)


def _length_buffers(interface: Interface) -> tuple[tuple[int, int], ...]:
    """Return the buffer and the size in bytes of each operand whose lengths a trial run may replace.

    There is none if the kernel changes an operand in place, since a later run could not undo that.
    """
    if any(operand.is_written and operand.is_read for operand in interface.operands):
        return ()
    return tuple((one.binding, one.layout.nbytes) for one in interface.operands if one.is_lengths)


def _packing_key(rung: Rung, interface: Interface, scope: Scope) -> tuple[int, ...]:
    """Return all the numbers that decide how the rung packs its weight, or none if it does not pack one."""
    if not rung.header.packs_b:
        return ()
    sizes = (name for name in ("N", "K") if name in interface.sizes)
    return tuple(map(scope, (*rung.header.packs_b, *sizes, rung.header.scratch)))


def scratch_buffers(rung: Rung, interface: Interface, scope: Scope) -> tuple[ScratchBuffer, ...]:
    """Return the buffers that the header declares under `buffers`, with their sizes rounded up to whole words."""
    buffers = []
    for binding, (name, text) in enumerate(rung.header.buffers.items(), interface.bindings):
        if name in (*interface.absent_operands, *(operand.name for operand in interface.operands)):
            raise BadInput(f"{rung.path}: buffers: {name} is the name of an operand")
        if (nbytes := scope(text)) < 0:
            raise BadInput(f"{rung.path}: buffers: {name} is {nbytes} bytes; it cannot be negative")
        buffers.append(ScratchBuffer(name, ceil_div(nbytes, WORD_BYTES) * WORD_BYTES, binding))
    return tuple(buffers)


def configure(
    rung: Rung, interface: Interface, settings: Settings, device: DeviceInfo, fragments: FragmentFacts
) -> Launch:
    """Return a shader's launch with these settings, or raise Unavailable if they break a constraint or a limit."""
    header = rung.header
    require_told(header, interface)
    constants = Constants(rung, interface, settings, device, fragments)
    if clash := header.pushed.keys() & {*constants.module.constant_ids, *interface.variables}:
        raise BadInput(f"{rung.path}: {min(clash)} is under [pushed], but that name is taken")
    for name, text in header.pushed.items():
        constants.pushed[name] = settings[name] if name in settings else constants.scope()(text)
    constants.scope().require(header.constraints)
    launch = launch_of(rung, header, interface, constants, device)
    buffers = scratch_buffers(rung, interface, constants.scope()) if header.buffers else ()
    return with_scratch(rung, launch, buffers, constants.scope()(header.scratch), header.clear)


def with_scratch(
    rung: Rung, launch: Launch, buffers: tuple[ScratchBuffer, ...], scratch_bytes: int, cleared: Container[str]
) -> Launch:
    """Return a launch with its scratch memory, of which the buffers that are named in `cleared` start as zeros."""
    if scratch_bytes < 0:
        raise BadInput(f"{rung.path}: scratch is {scratch_bytes} bytes; it cannot be negative")
    if not buffers and not scratch_bytes:
        return launch
    to_clear = tuple(buffer for buffer in buffers if buffer.name in cleared)
    return replace(launch, scratch_bytes=scratch_bytes, buffers=buffers, cleared=to_clear)


def launch_of(rung: Rung, header: Header, interface: Interface, constants: Constants, device: DeviceInfo) -> Launch:
    """Return the launch of one shader with these constants, wired as `header` says. It has no scratch memory yet."""
    module, ids = constants.module, constants.module.constant_ids
    subgroup_size = constants.values.get(SUBGROUP_SIZE, 0)
    passes = []
    # Go through the passes backwards, so that `constants` is left with the values of the first pass.
    for index in reversed(range(_count_passes(rung, constants))):
        if "PASS" in ids:
            constants.bits_by_id[ids["PASS"]] = index
        passes.append(
            _configure_pass(rung, module, interface, constants.bits_by_id, constants.scope(), subgroup_size, device)
        )

    scope = constants.scope()
    wiring = wire(rung, header, module, interface, scope, constants.pushed)
    launch = Launch(
        spirv=module.code,
        passes=tuple(reversed(passes)),
        wiring=wiring,
        bindings=interface.bindings + len(header.buffers) + 1,
        subgroup_size=subgroup_size if device.can_pin_subgroup else 0,
        scratch_bytes=0,
        max_grid=tuple(min(limit, interface.max_groups or limit) for limit in device.max_grid),
        parameters=constants.parameters(),
        names=constants.names(),
        packs_b=_packing_key(rung, interface, scope),
        defines=constants.defines,
        work=interface.work,
        drops_subgroup_waits=device.is_lavapipe,
        exact_sizes=_exact_sizes(module, wiring, interface),
        length_buffers=_length_buffers(interface),
        slicing=_slicing(rung, module, wiring),
        keeps_infinities=interface.has_infinities and device.keeps_infinities,
    )
    grids = (shader_pass.grid for shader_pass in passes)
    is_too_large = any(size > limit for grid in grids for size, limit in zip(grid, launch.max_grid, strict=True))
    if is_too_large and not wiring.push.starts_with_first_group:
        raise Unavailable("its grid is past the device's limit, and with push constants of its own it cannot be split")
    return launch


def _grid(rung: Rung, interface: Interface, evaluate: Scope) -> tuple[int, ...]:
    """Return the number of workgroups along each axis, from the header's `grid` or else from its `tile`."""
    if rung.header.grid:
        return tuple(map(evaluate, rung.header.grid))
    tile = list(map(evaluate, rung.header.tile))
    if interface.grid is None:
        raise BadInput(f"{rung.path}: a rung for {interface.op} needs `grid` in its header")
    if not tile:
        raise BadInput(f"{rung.path}: the header needs `tile` or `grid`")
    if min(tile) < 1:
        raise Unavailable(f"these parameters give an empty tile, {tile}")
    try:
        return interface.grid(tile)
    except BadInput as error:
        raise BadInput(f"{rung.path}: {error}") from None


def _configure_pass(
    rung: Rung,
    module: Module,
    interface: Interface,
    bits_by_id: Mapping[int, int],
    evaluate: Scope,
    subgroup_size: int,
    device: DeviceInfo,
) -> Pass:
    """Return one pass with these constants and the header's workgroup and grid, or raise if it breaks a limit."""
    header = rung.header
    workgroup = (*map(evaluate, header.workgroup), 1, 1, 1)[:3]
    if min(workgroup) < 0:
        raise Unavailable(f"its workgroup of {workgroup} has a negative size")
    sizes = {number: size for number, size in zip(module.workgroup_ids, workgroup, strict=True) if number is not None}
    if not header.workgroup and sizes.keys() - bits_by_id.keys():
        raise BadInput(f"{rung.path}: the shader uses local_size_*_id, so its header needs `workgroup`")
    constants = {**bits_by_id, **(sizes if header.workgroup else {})}
    try:
        shader = _specialize(module, tuple(constants.items()))
    except BadInput as error:
        raise Unavailable(str(error)) from None
    if header.workgroup and shader.workgroup != workgroup:
        raise BadInput(f"{rung.path}: the header's workgroup is {workgroup}, but the shader's is {shader.workgroup}")
    # A shader that is told the size counts on whole subgroups. One whose header only constrains the size may have a
    # workgroup of 8 x 8, or one that is smaller than a subgroup.
    must_fill = SUBGROUP_SIZE in module.constant_ids or bool(shader.fragments) or header.passes_on(SUBGROUP_SIZE)
    requirements.require_limits(shader, subgroup_size, must_fill, device)

    grid = _grid(rung, interface, evaluate)
    if not all(0 <= count < MAX_GROUPS for count in grid):
        raise Unavailable(f"its grid of {grid} workgroups does not fit 32 bits")
    constants = module.defaults | constants
    by_id = tuple(constants.get(number, 0) for number in range(max(constants, default=-1) + 1))
    return Pass(by_id, shader.workgroup, grid, shader.shared_bytes)
