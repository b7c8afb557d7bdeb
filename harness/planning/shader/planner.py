"""Chooses the settings with which a GLSL rung runs a problem on a device, or says why it cannot run."""

from collections.abc import Callable, Iterator, Sequence

from harness.errors import BadInput, Unavailable
from harness.planning.shader import requirements
from harness.planning.shader.chains import configure_chain
from harness.planning.shader.configuring import configure
from harness.planning.shader.constants import SUBGROUP_SIZE, FragmentFacts
from harness.rungs.expressions import Scope, UnmetConstraint, names_in
from harness.rungs.header import SCRATCH, Settings
from harness.rungs.rung import Rung
from harness.runtime.interface import Interface
from harness.runtime.vulkan.info import LAVAPIPE_DEPTH, DeviceInfo
from harness.runtime.vulkan.launch import Launch

MAX_PUSH_BYTES = 128  # the size of push constants that every Vulkan device supports

LAVAPIPE_LIMIT = "the software driver's loop limit (lavapipe ends a thread's loops after 65535 iterations in all)"

Launches = tuple[Launch, ...]  # one for a single shader, and one for each dispatch of a chain
# Takes a device, a launch and whether the shader is trusted, and returns the spills and the bytes of local memory.
SpillCounter = Callable[[DeviceInfo, Launch, bool], tuple[int, int]]
# Takes settings, and returns the launches of one rung for one problem and device. It may raise Unavailable.
LaunchMaker = Callable[[Settings], Launches]


def _other_subgroup_sizes(device: DeviceInfo) -> list[int]:
    """Return the subgroup sizes besides its default that the device can pin, the largest first."""
    if not device.can_pin_subgroup:
        return []
    powers_of_two = (1 << exponent for exponent in reversed(range(device.max_subgroup_size.bit_length())))
    return [size for size in powers_of_two if size >= device.min_subgroup_size and size != device.subgroup_size]


def _most_useful(refusals: Sequence[Unavailable], last_fallbacks: Unavailable, interface: Interface) -> Unavailable:
    """Return the last refusal that another problem could cure, so that `check` can adapt its suites to it.

    If there is none, return that of the last fallback, which asks the least of a device.
    """
    of_problem = {*interface.variables, *interface.further_variables}
    unmet = (refusal for refusal in (last_fallbacks, *reversed(refusals)) if isinstance(refusal, UnmetConstraint))
    return next((refusal for refusal in unmet if of_problem & set(names_in(refusal.constraint))), last_fallbacks)


def _candidates(
    rung: Rung, interface: Interface, launch_with: LaunchMaker, device: DeviceInfo
) -> Iterator[tuple[Settings, Launches]]:
    """Yield the settings that are within the device's limits, with their launches, in order of preference.

    First come the defaults, or else the first fallback that the device can run. Then come the header's `leaner`
    settings or, if it has none, the remaining fallbacks. Each is tried at every subgroup size.
    """
    other_sizes = _other_subgroup_sizes(device)
    refusals = []

    def at_each_subgroup_size(settings: Settings) -> Iterator[tuple[Settings, Launches]]:
        try:
            yield settings, launch_with(settings)
        except Unavailable as error:
            refusals.append(error)
        if SUBGROUP_SIZE in settings:
            return
        for size in other_sizes:
            resized = {SUBGROUP_SIZE: size, **settings}
            try:
                yield resized, launch_with(resized)
            except Unavailable:
                continue
            except BadInput:  # the rung has no SUBGROUP_SIZE parameter
                return

    fallbacks, has_candidate = iter(({}, *rung.header.fallbacks)), False
    for settings in fallbacks:
        for candidate in at_each_subgroup_size(settings):
            has_candidate = True
            yield candidate
        if has_candidate:
            break
    for settings in rung.header.leaner or fallbacks:
        for candidate in at_each_subgroup_size(settings):
            has_candidate = True
            yield candidate
    if not has_candidate:
        raise _most_useful(refusals, refusals[len(rung.header.fallbacks)], interface)


def _choose_launches(
    rung: Rung,
    interface: Interface,
    launch_with: LaunchMaker,
    settings: Settings,
    device: DeviceInfo,
    spills_of: SpillCounter | None,
) -> Launches:
    """Return the launches with the user's settings on top of the best candidate's.

    The best candidate is the first that spills no registers, or else the one that spills least.
    """
    best_settings: Settings = {}
    best_launches: Launches = ()
    fewest_spills = (0, 0)
    try:
        for candidate, launches in _candidates(rung, interface, launch_with, device):
            one_for_each_part = {launch.part: launch for launch in launches}.values()
            spills = max(spills_of(device, one, rung.is_shipped) if spills_of else (0, 0) for one in one_for_each_part)
            if not best_launches or spills < fewest_spills:
                best_settings, best_launches, fewest_spills = candidate, launches, spills
            if not any(spills):
                break
    except Unavailable:
        if not settings:  # a user's settings may work where no candidate does
            raise
    if best_launches and not settings:
        return best_launches
    return launch_with({**best_settings, **settings})


def _caveats(rung: Rung, interface: Interface, launch: Launch) -> Iterator[str]:
    """Yield the things that a user's op or description may have got wrong, which could explain a wrong output."""
    if not interface.push.starts_with_first_group:  # a user's op, whose reference may have an unexpected shape
        first, last = interface.operands[0], interface.operands[-1]
        if last.role == "output" and last.layout.cells != first.layout.cells:
            rows = last.layout.batch * last.layout.rows
            yield f"the reference gives {rows} x {last.layout.cols} cells, unlike {first.name}"
        return
    if launch.wiring.push.starts_with_first_group:
        return
    mentions = rung.header.mentions
    layouts = [operand.layout for operand in interface.operands]
    # Padding moves only the rows after the first, so it cannot explain a wrong output if there are none.
    is_padded = any(layout.pitch != layout.stored[1] and layout.batch * layout.stored[0] > 1 for layout in layouts)
    if is_padded and not any(name.startswith("ld") for name in mentions):
        yield "its rows are padded and it is given no pitch, so it may need dense = true"
    has_stride = any(name.startswith("stride") for name in mentions)
    for name, usual in (("alpha", 1), ("beta", 0), ("batch", 1)):
        is_told = name in mentions or (name == "batch" and has_stride)
        if interface.options.get(name, usual) != usual and not is_told:
            yield f"it is not told {name}, so it may need only = {{ {name} = {usual} }}"


def _loop_depth(rung: Rung, interface: Interface, launch: Launch) -> int:
    """Return the number of iterations of one thread's loops, from the header's `depth` or else from the op."""
    depth = rung.part(launch.part).header.depth
    return interface.depth if depth is None else Scope(rung.path, launch.names)(depth)


def plan_launches(
    rung: Rung,
    interface: Interface,
    settings: Settings,
    device: DeviceInfo,
    spills_of: SpillCounter | None,
    fragments: FragmentFacts,
) -> tuple[Launches, str]:
    """Return a rung's launches, and a caveat to add to the reason if its output turns out to be wrong."""

    def launch_with(chosen: Settings) -> Launches:
        if rung.parts:
            return configure_chain(rung, interface, chosen, device, fragments)
        return (configure(rung, interface, chosen, device, fragments),)

    launches = _choose_launches(rung, interface, launch_with, settings, device, spills_of)
    first = launches[0]
    sizes = {operand.name: operand.layout.nbytes for operand in interface.operands}
    scratch_sizes = {buffer.name: buffer.nbytes for buffer in first.buffers} | {SCRATCH: first.scratch_bytes}
    requirements.require_memory(sizes | scratch_sizes, device, scratch_sizes)
    depth = max(_loop_depth(rung, interface, launch) for launch in launches)
    if (push_bytes := max(launch.push_bytes for launch in launches)) > MAX_PUSH_BYTES:
        raise BadInput(f"{rung.path}: needs {push_bytes} bytes of push constants; the limit is {MAX_PUSH_BYTES}")
    if device.is_lavapipe and depth > LAVAPIPE_DEPTH:
        raise Unavailable(f"loops of over {LAVAPIPE_DEPTH} iterations are refused, because of {LAVAPIPE_LIMIT}")
    loop_caveats = [f"it may have hit {LAVAPIPE_LIMIT}"] if device.is_lavapipe and depth >= 1024 else []
    return launches, "; ".join([*_caveats(rung, interface, first), *loop_caveats])
