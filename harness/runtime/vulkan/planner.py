"""Fits a GLSL rung to a problem and a device, or says why not."""

from collections.abc import Iterator

from harness.errors import BadInput, Unavailable
from harness.rungs.expressions import Scope
from harness.rungs.header import Settings
from harness.rungs.rung import Rung
from harness.runtime.interface import Interface
from harness.runtime.vulkan import requirements
from harness.runtime.vulkan.configuring import configure
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.launch import Launch

MOST_PUSH_BYTES = 128  # what every device offers

# lavapipe silently ends a thread's loops after 65535 turns in all. Half is left for other loops.
LAVAPIPE_DEPTH = 32768
LAVAPIPE_LIMIT = "the software driver's loop limit (lavapipe ends a thread's loops after 65535 turns in all)"


def _choose_launch(rung: Rung, interface: Interface, settings: Settings, device: DeviceInfo) -> Launch:
    """The user's settings, on top of the defaults or of the first fallback that fits the device."""
    base: Settings = {}
    for candidate in (base, *rung.header.fallbacks) if rung.header.fallbacks else ():
        try:
            launch = configure(rung, interface, candidate, device)
        except Unavailable:
            continue
        if not settings:
            return launch
        base = candidate
        break
    return configure(rung, interface, {**base, **settings}, device)


def _caveats(rung: Rung, interface: Interface, launch: Launch) -> Iterator[str]:
    """What a description may have left out."""
    first, last = interface.layouts[0], interface.layouts[-1]
    if rung.op_file and last.value_bytes // last.itemsize != first.value_bytes // first.itemsize:
        yield f"the reference gives {last.batch * last.rows} x {last.cols} cells, unlike {first.name}"
    if not (launch.wiring and launch.wiring.push) or rung.op_file:
        return
    mentions = rung.header.mentions
    if any(x.pitch != x.stored[1] for x in interface.layouts) and not any(x.startswith("ld") for x in mentions):
        yield "its rows are padded and it is given no pitch, so it may need dense = true"
    for name, usual in (("alpha", 1), ("beta", 0), ("batch", 1)):
        is_unheard = name not in mentions and (name != "batch" or not any(x.startswith("stride") for x in mentions))
        if interface.options.get(name, usual) != usual and is_unheard:
            yield f"it is not told {name}, so it may need only = {{ {name} = {usual} }}"


def plan_launch(rung: Rung, interface: Interface, settings: Settings, device: DeviceInfo) -> tuple[Launch, str]:
    """Also gives a caveat, to add to a wrong verdict."""
    launch = _choose_launch(rung, interface, settings, device)
    sizes = {layout.name: layout.nbytes for layout in interface.layouts}
    requirements.require_memory(sizes | {"scratch": launch.scratch_bytes}, device)
    depth = interface.depth if rung.header.depth is None else Scope(rung.path, launch.names)(rung.header.depth)
    if launch.push_bytes > MOST_PUSH_BYTES:
        raise BadInput(
            f"{rung.path}: needs {launch.push_bytes} bytes of push constants; the limit is {MOST_PUSH_BYTES}"
        )
    if device.is_lavapipe and depth > LAVAPIPE_DEPTH:
        raise Unavailable(f"loops of over {LAVAPIPE_DEPTH} turns are refused, because of {LAVAPIPE_LIMIT}")
    hit = [f"it may have hit {LAVAPIPE_LIMIT}"] if device.is_lavapipe and depth >= 1024 else []
    return launch, "; ".join([*_caveats(rung, interface, launch), *hit])
