"""Keeps an NVIDIA GPU at the clocks that CUDA programs get.

Under Vulkan alone, the driver slows a GPU that is mostly idle, as it is between measurements, and takes
seconds to bring it back: an H100 fell from 1980 to 345 MHz. While a CUDA context is open it does not.
No setting of the card is changed, and the effect ends with the process.
"""

import ctypes
import functools
import logging
from typing import Any

from harness.runtime.vulkan.info import NVIDIA, DeviceInfo

log = logging.getLogger("harness")


def open_context(cuda: Any, uuid: str) -> bool:
    count, device, found = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return False
    for index in range(count.value):
        failed = cuda.cuDeviceGet(ctypes.byref(device), index) or cuda.cuDeviceGetUuid(found, device)
        if not failed and found.raw.hex() == uuid:
            return not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)
    return False


@functools.cache
def hold_clocks(device: DeviceInfo) -> None:
    if device.vendor != NVIDIA:
        return
    try:
        held = open_context(ctypes.CDLL("libcuda.so.1"), device.uuid)  # part of the driver, not of the toolkit
    except OSError:
        held = False
    if not held:
        log.warning("no CUDA context on %s, so its driver may lower the clocks between measurements", device.name)
