"""Works out the launches of a chain, which is a description with several `[[dispatch]]` tables.

Each table is planned as a shader of its own. What concerns the whole chain is decided here: its constraints, its
scratch buffers, and whether its shaders together use every operand, constant and setting that they are given.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from harness.errors import BadInput, Unavailable, require_known
from harness.planning.shader.configuring import launch_of, scratch_buffers, with_scratch
from harness.planning.shader.constants import Constants, FragmentFacts, constant_id, require_switches
from harness.planning.shader.wiring import require_every_operand, require_told
from harness.rungs.expressions import Scope
from harness.rungs.header import UNUSED, Header, Settings, flattened
from harness.rungs.rung import Rung
from harness.rungs.spirv import Module
from harness.runtime.interface import Interface
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.launch import Launch

MAX_LAUNCHES = 512
REPEAT = "REPEAT"  # the name by which a table's expressions know which repetition this is, from 0


def _label(part: Rung) -> str:
    """Return the name by which messages refer to one dispatch: that of its entry point, or else of its file."""
    return part.header.entry if part.header.entry not in ("", "main") else part.source_path.name


@contextlib.contextmanager
def _naming_dispatch(rung: Rung, index: int) -> Iterator[None]:
    """Add the number and the name of a dispatch to the errors in the description that are raised inside the `with`."""
    try:
        yield
    except BadInput as error:
        file = f"{rung.path}: "
        if not str(error).startswith(file):
            raise
        where = f"dispatch {index + 1} ({_label(rung.part(index))})"
        raise BadInput(f"{file}{where}: {str(error).removeprefix(file)}") from None


def _wiring_header(header: Header, table: Mapping[str, Any], module: Module) -> Header:
    """Return a dispatch's header without those of the chain's shared bindings and blocks that its shader lacks.

    Compilers leave out whatever one entry point does not use. What the table itself gives must all be there.
    """
    changes: dict[str, Any] = {}
    if "bindings" not in table and header.bindings:
        changes["bindings"] = {UNUSED: ()} | {
            name: tuple(key for key in flattened(keys) if module.binding_of(key) is not None)
            for name, keys in header.bindings.items()
        }
    if "uniforms" not in table:
        changes["uniforms"] = {
            key: block for key, block in header.uniforms.items() if module.binding_of(key) is not None
        }
    if "push" not in table and not module.push_members:
        changes["push"] = ()
    return msgspec.structs.replace(header, **changes)


def _require_known_names(rung: Rung, interface: Interface, settings: Settings, firsts: list[Constants]) -> None:
    """Refuse a constant, a setting or an option of the problem that none of the chain's shaders takes."""
    modules = [constants.module for constants in firsts]
    for key in rung.header.constants:
        if all(constant_id(module, key) is None for module in modules):
            raise BadInput(f"{rung.path}: the header sets {key}, which is not a specialization constant")
    for index, table in enumerate(rung.header.dispatch):
        for key in table.get("constants", ()):
            if constant_id(modules[index], key) is None:
                with _naming_dispatch(rung, index):
                    raise BadInput(f"{rung.path}: it sets {key}, which is not a specialization constant")
    settable = dict.fromkeys(name for constants in firsts for name in constants.settable)
    require_known(f"parameter of {rung.name}", settings, settable)
    require_switches(rung.header, interface, {name for module in modules for name in module.constant_ids})


def _repeats(rung: Rung, firsts: list[Constants]) -> list[int]:
    """Return how many times each dispatch runs, or raise if that is negative or past the limit."""
    counts = []
    for index, (table, constants) in enumerate(zip(rung.header.dispatch, firsts, strict=True)):
        with _naming_dispatch(rung, index):
            counts.append(constants.scope()(table.get("repeat", 1)))
            if counts[-1] < 0:
                raise BadInput(f"{rung.path}: repeat is {counts[-1]}; it cannot be negative")
    if sum(counts) > MAX_LAUNCHES:
        raise Unavailable(f"needs {sum(counts)} dispatches; the limit is {MAX_LAUNCHES}")
    return counts


def _with_no_workgroups(launch: Launch) -> Launch:
    return replace(launch, passes=tuple(replace(shader_pass, grid=(0, 0, 0)) for shader_pass in launch.passes))


def configure_chain(
    rung: Rung, interface: Interface, settings: Settings, device: DeviceInfo, fragments: FragmentFacts
) -> tuple[Launch, ...]:
    """Return a launch for each repetition of each dispatch, or raise Unavailable if one breaks a constraint or a limit.

    The keys above the tables see the names of every shader, and the first shader wins where two have the same name.
    """
    header = rung.header
    require_told(header, interface)

    def at(repetition: int) -> Interface:
        return replace(interface, facts={**interface.facts, REPEAT: repetition})

    def constants_of(index: int, repetition: int) -> Constants:
        with _naming_dispatch(rung, index):
            return Constants(rung.part(index), at(repetition), settings, device, fragments)

    firsts = [constants_of(index, 0) for index in range(len(rung.parts))]
    _require_known_names(rung, interface, settings, firsts)
    names = {name: value for constants in reversed(firsts) for name, value in constants.names().items()}
    parameters = {name: value for constants in reversed(firsts) for name, value in constants.parameters().items()}
    scope = Scope(rung.path, names)
    scope.require(header.constraints)
    buffers, scratch_bytes = scratch_buffers(rung, interface, scope), scope(header.scratch)

    def launch(index: int, repetition: int, is_first: bool) -> Launch:
        part, constants = rung.part(index), constants_of(index, repetition) if repetition else firsts[index]
        with _naming_dispatch(rung, index):
            wiring_header = _wiring_header(part.header, header.dispatch[index], constants.module)
            one = launch_of(part, wiring_header, at(repetition), constants, device)
        cleared = (*part.header.clear, *(header.clear if is_first else ()))
        one = with_scratch(rung, one, buffers, scratch_bytes, cleared)
        return replace(one, part=index, name=_label(part), names={**names, **one.names}, parameters=parameters)

    counts = _repeats(rung, firsts)
    order = [(index, repetition) for index, count in enumerate(counts) for repetition in range(count)]
    if not order:  # a sort of one element, for example, has nothing to do
        return (_with_no_workgroups(launch(0, 0, is_first=True)),)
    launches = tuple(launch(*position, is_first=position == order[0]) for position in order)
    if all(counts):  # a dispatch that this problem skips may be the only one to use some operand
        try:
            require_every_operand(interface, (one.wiring for one in launches))
        except BadInput as error:
            raise BadInput(f"{rung.path}: {error}") from None
    return launches
