"""Works out a shader's constants, workgroup and grid for one problem."""

import functools
import itertools
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.errors import BadInput, Unavailable, require_known
from harness.rungs.expressions import Scope
from harness.rungs.header import Settings
from harness.rungs.rung import Rung
from harness.rungs.spirv import Module, Specialized
from harness.runtime.interface import Interface
from harness.runtime.vulkan import requirements
from harness.runtime.vulkan.info import DeviceInfo

MAX_PASSES = 8
MAX_GROUPS = 1 << 32
FIRST_GROUP = struct.Struct("3I")
MATRIX_SHAPE = ("CM", "CN", "CK")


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
    parameters: Mapping[str, int]
    names: Mapping[str, int]
    packs_b: tuple[int, ...]  # if the first pass only rewrites B into the scratch buffer, all that decides how

    @functools.cached_property
    def packing_and_rest(self) -> tuple["Launch", "Launch"]:
        """For a B that stays the same, the first need run only once."""
        first, *others = self.passes
        return replace(self, passes=(first,), packs_b=()), replace(self, passes=tuple(others), packs_b=())

    @functools.cached_property
    def push_bytes(self) -> int:
        return len(self._pushed((0, 0, 0), [0] * self.addresses))

    def _pushed(self, first: Sequence[int], addresses: Sequence[int]) -> bytes:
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


@functools.lru_cache(maxsize=1024)
def _names(module: Module, given: tuple[tuple[int, int], ...]) -> dict[str, int]:
    return module.named_values(dict(given))


@functools.lru_cache(maxsize=1024)
def _specialize(module: Module, given: tuple[tuple[int, int], ...]) -> Specialized:
    return module.specialize(dict(given))


def parameter_names(rung: Rung, module: Module, interface: Interface) -> list[str]:
    """What a user may set."""
    fixed = {*interface.switches, *rung.header.constants, "PASS"}
    constants = sorted(module.constant_ids, key=module.constant_ids.__getitem__)
    return [*(name for name in constants if name not in fixed), *rung.header.pushed]


def _from_device(module: Module, interface: Interface, settings: Settings, device: DeviceInfo) -> dict[str, int]:
    values = {}
    if "SUBGROUP_SIZE" in module.constant_ids:
        values["SUBGROUP_SIZE"] = settings.get("SUBGROUP_SIZE", device.subgroup_size)
        requirements.require_subgroup_size(values["SUBGROUP_SIZE"], device)
    if "CooperativeMatrixKHR" in module.capabilities and set(MATRIX_SHAPE) <= module.constant_ids.keys():
        shapes = requirements.matrix_shapes(device, interface.precision)
        choices = [dict(zip(MATRIX_SHAPE, (s.m, s.n, s.k), strict=True)) for s in shapes]
        fitting = [c for c in choices if all(settings.get(name, size) == size for name, size in c.items())]
        if not fitting:
            raise Unavailable(f"CM, CN and CK must be a shape of the device: {', '.join(map(str, shapes))}")
        values |= fitting[0]
    return values


def _named(module: Module, interface: Interface, given: Mapping[int, int]) -> dict[str, int]:
    try:
        return interface.variables | _names(module, tuple(given.items()))
    except BadInput as error:
        raise Unavailable(f"these parameters are impossible: {error}") from None


def _given(rung: Rung, module: Module, interface: Interface, chosen: Settings) -> dict[int, int]:
    """The specialization constants by id: the problem's, those that were chosen, and those that follow from them."""
    ids = module.constant_ids
    if missing := rung.header.constants.keys() - ids.keys():
        raise BadInput(f"{rung.path}: the header sets {min(missing)}, which is not a specialization constant")
    for name, value in interface.switches.items():
        if value and name not in ids:
            raise Unavailable(f"has no {name} constant, so it cannot take that option")
    given = {ids[name]: int(value) for name, value in {**interface.switches, **chosen}.items() if name in ids}
    for name, text in rung.header.constants.items():
        given[ids[name]] = Scope(rung.path, _named(module, interface, given))(text)
    return given


def scope_with(rung: Rung, module: Module, interface: Interface, parameters: Settings) -> Scope:
    """For the header's expressions, with every parameter given. It is much quicker than `configure`."""
    return Scope(rung.path, _named(module, interface, _given(rung, module, interface, parameters)))


def configure(rung: Rung, module: Module, interface: Interface, settings: Settings, device: DeviceInfo) -> Launch:
    """Raises Unavailable if these settings break a constraint or a limit."""
    header, ids = rung.header, module.constant_ids
    settable = parameter_names(rung, module, interface)
    require_known(f"parameter of {rung.name}", settings, settable)
    if clash := header.pushed.keys() & {*ids, *interface.variables}:
        raise BadInput(f"{rung.path}: {min(clash)} is under [pushed], but that name is taken")
    chosen = _from_device(module, interface, settings, device) | dict(settings)
    given = _given(rung, module, interface, chosen)
    pushed: dict[str, int] = {}

    def names() -> dict[str, int]:
        return _named(module, interface, given) | pushed

    def scope() -> Scope:
        return Scope(rung.path, names())

    for name, text in header.pushed.items():
        pushed[name] = settings[name] if name in settings else scope()(text)
    scope().require(header.constraints)

    subgroup_size = chosen.get("SUBGROUP_SIZE", 0)
    count = scope()(header.passes)
    if not 1 <= count <= MAX_PASSES or (count > 1 and "PASS" not in ids):
        raise BadInput(f"{rung.path}: passes goes from 1 to {MAX_PASSES}, and past 1 needs a PASS constant")
    if header.packs_b and count < 2:
        raise BadInput(f"{rung.path}: packs_b needs a pass that packs, and one that multiplies")
    passes = []
    for index in reversed(range(count)):  # so that `given` ends as the first pass has it
        if "PASS" in ids:
            given[ids["PASS"]] = index
        passes.append(_one_pass(rung, module, interface, given, scope(), subgroup_size, device))

    values = names()
    launch = Launch(
        module.code,
        tuple(reversed(passes)),
        interface.push + struct.pack(f"{len(pushed)}I", *(value % 2**32 for value in pushed.values())),
        interface.bindings + 1,
        interface.bindings if "PhysicalStorageBufferAddresses" in module.capabilities else 0,
        subgroup_size if device.can_pin_subgroup else 0,
        scope()(header.scratch),
        tuple(min(limit, interface.max_groups or limit) for limit in device.max_grid),
        {name: values[name] if name in values else (module.defaults | given)[ids[name]] for name in settable},
        values,
        tuple(map(scope(), (*header.packs_b, "N", "K", header.scratch))) if header.packs_b else (),
    )
    if launch.scratch_bytes < 0:
        raise BadInput(f"{rung.path}: scratch is {launch.scratch_bytes} bytes; it cannot be negative")
    if module.push_bytes > launch.push_bytes:
        raise BadInput(
            f"{rung.path}: declares {module.push_bytes} bytes of push constants, but gets {launch.push_bytes}"
        )
    return launch


def _one_pass(
    rung: Rung,
    module: Module,
    interface: Interface,
    given: Mapping[int, int],
    evaluate: Scope,
    subgroup_size: int,
    device: DeviceInfo,
) -> Pass:
    header = rung.header
    wanted = (*map(evaluate, header.workgroup), 1, 1, 1)[:3]
    if min(wanted) < 0:
        raise Unavailable(f"its workgroup of {wanted} has a negative size")
    if not header.workgroup and any(number is not None for number in module.workgroup_ids):
        raise BadInput(f"{rung.path}: the shader uses local_size_*_id, so its header needs `workgroup`")
    sizes = {number: size for number, size in zip(module.workgroup_ids, wanted, strict=True) if number is not None}
    constants = {**given, **sizes}
    try:
        shader = _specialize(module, tuple(constants.items()))
    except BadInput as error:
        raise Unavailable(str(error)) from None
    if header.workgroup and shader.workgroup != wanted:
        raise BadInput(f"{rung.path}: the header's workgroup is {wanted}, but the shader's is {shader.workgroup}")
    requirements.require_limits(shader, subgroup_size, device)

    if header.grid:
        grid = tuple(map(evaluate, header.grid))
    else:
        tile = list(map(evaluate, header.tile))
        if interface.grid is None:
            raise BadInput(f"{rung.path}: a rung for {interface.op} needs `grid` in its header")
        if not tile:
            raise BadInput(f"{rung.path}: the header needs `tile` or `grid`")
        if min(tile) < 1:
            raise Unavailable(f"these parameters give an empty tile, {tile}")
        try:
            grid = interface.grid(tile)
        except BadInput as error:
            raise BadInput(f"{rung.path}: {error}") from None
    if not all(0 <= count < MAX_GROUPS for count in grid):
        raise Unavailable(f"its grid of {grid} workgroups does not fit 32 bits")
    constants = module.defaults | constants
    by_id = tuple(constants.get(number, 0) for number in range(max(constants, default=-1) + 1))
    return Pass(by_id, shader.workgroup, grid, shader.shared_bytes)
