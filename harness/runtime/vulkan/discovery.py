"""Finds the Vulkan devices. With no usable GPU, it brings in the software driver."""

import contextlib
import functools
import json
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import BadInput, KernelFailure, Unavailable
from harness.runtime.native import bridge
from harness.runtime.vulkan.bridge import Instance
from harness.runtime.vulkan.info import DeviceInfo
from harness.system import toolchain
from harness.system.host import after_fork, gpu_nodes

DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
PREFERENCE = ("discrete GPU", "integrated GPU", "virtual GPU", "other", "software driver")

log = logging.getLogger("harness")
_opening = threading.Lock()
_forked = False  # from a process that had opened Vulkan


@dataclass(frozen=True)
class Vulkan:
    instance: Instance
    devices: tuple[DeviceInfo, ...]
    validates: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)  # with which the loader found these devices


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """The loader takes its settings from the environment; child processes should not inherit ours."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _open(drivers: dict[str, str]) -> Vulkan:
    validate = os.environ.get(toolchain.VALIDATE, "0") not in ("", "0")
    variables = drivers
    if validate:
        variables = drivers | {
            "VK_LAYER_PATH": str(toolchain.validation_layer()),
            "VK_LAYER_VALIDATE_SYNC": "1",
            "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",
            "VK_LAYER_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_IGNORE",
        }
    with environment(variables):
        instance = Instance(toolchain.vulkan_loader(), validate)
        reports = json.loads(instance.describe())
    return Vulkan(instance, tuple(DeviceInfo.from_report(*each) for each in enumerate(reports)), validate, drivers)


def missing_driver_hint(dev: Path = Path("/dev")) -> str:
    nodes = gpu_nodes(dev)
    if not nodes:
        return ""
    return (
        f"{nodes[0]} suggests a GPU, but no Vulkan driver loaded for it. Install the vendor's Vulkan driver "
        "(a container also needs libegl1 and the 'graphics' capability); VK_LOADER_DEBUG=error shows the cause"
    )


def _system_devices() -> Vulkan | None:
    """The system's drivers, if they hold a usable GPU or the user picked them."""
    try:
        found = _open({})
    except KernelFailure:  # no driver at all
        return None
    for device in found.devices:
        if device.unusable and device.device.kind == "gpu":
            log.warning("%s", device.unusable)
    picked = any(os.environ.get(name) for name in DRIVER_VARIABLES)
    wanted = any(not each.unusable and (picked or each.device.kind == "gpu") for each in found.devices)
    return found if wanted else None


@functools.cache
def _discover() -> Vulkan | str:
    """The devices, or why there are none: a failure is remembered too."""
    try:
        bridge()
        if found := _system_devices():
            return found
        if hint := missing_driver_hint():
            log.warning("%s", hint)
        lavapipe = str(toolchain.lavapipe_manifest())
        return _open(dict.fromkeys(DRIVER_VARIABLES, lavapipe))
    except (Unavailable, KernelFailure) as error:
        return f"no Vulkan device: {error}"


def vulkan() -> Vulkan:
    with _opening:
        found = _discover()
    if isinstance(found, str):
        raise Unavailable(found)
    return found


def _after_fork() -> None:
    global _forked
    _forked = _discover.cache_info().currsize > 0


after_fork(_after_fork)


def is_forked() -> bool:
    return _forked


def require_same_process() -> None:
    if _forked:
        raise KernelFailure(
            "a Vulkan driver does not survive a fork; spawn the processes, as with multiprocessing.get_context('spawn')"
        )


def raise_validation_messages() -> None:
    found = vulkan()
    if found.validates and (messages := found.instance.take_messages()):
        raise KernelFailure(f"the validation layer says: {' '.join(messages.split())[:600]}")


def select_device(selector: str | None) -> DeviceInfo:
    """By index or by part of the name; without either, the most capable kind."""
    devices = vulkan().devices
    matches = list(devices)
    if selector is not None:
        text = selector.strip().lower().replace("lavapipe", "llvmpipe")
        by_index = text.isdigit() and len(text) < 3
        matches = [d for d in devices if (str(d.index) == text if by_index else text in d.name.lower())]
        if not matches:
            listing = ", ".join(f"{each.index} ({each.name})" for each in devices)
            raise BadInput(f"no device {selector!r}; this machine has {listing}")
    chosen = min(matches, key=lambda each: (bool(each.unusable), PREFERENCE.index(each.kind)))
    if chosen.unusable:
        raise Unavailable(chosen.unusable)
    return chosen
