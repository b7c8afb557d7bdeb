"""Fits a GLSL rung to a problem and a device, or says why not."""

from harness.errors import BadInput, Unavailable
from harness.rungs.expressions import Scope
from harness.rungs.header import Settings
from harness.rungs.rung import Rung
from harness.rungs.shaders import compile_shader
from harness.rungs.spirv import Module
from harness.runtime.interface import Interface
from harness.runtime.vulkan import requirements
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.launch import Launch, configure

MOST_PUSH_BYTES = 128  # what every device offers

# lavapipe silently ends a thread's loops after 65535 turns in all. Half is left for other loops.
LAVAPIPE_DEPTH = 32768
LAVAPIPE_LIMIT = "the software driver's loop limit (lavapipe ends a thread's loops after 65535 turns in all)"


def _require_interface(rung: Rung, module: Module, interface: Interface) -> None:
    if not module.only_storage_buffers or not module.bindings <= set(range(interface.bindings + 1)):
        raise BadInput(f"{rung.path}: a {interface.op} rung binds storage buffers 0 to {interface.bindings} of set 0")


def _choose_launch(rung: Rung, interface: Interface, settings: Settings, device: DeviceInfo) -> Launch:
    """The user's settings, on top of the defaults or of the first fallback that fits the device."""
    module = compile_shader(rung, interface.precision, interface.macros)
    _require_interface(rung, module, interface)
    requirements.require_capabilities(module, device)
    base: Settings = {}
    for candidate in (base, *rung.header.fallbacks):
        try:
            launch = configure(rung, module, interface, candidate, device)
        except Unavailable:
            continue
        if not settings:
            return launch
        base = candidate
        break
    return configure(rung, module, interface, {**base, **settings}, device)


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
    return launch, f"it may have hit {LAVAPIPE_LIMIT}" if device.is_lavapipe and depth >= 1024 else ""
