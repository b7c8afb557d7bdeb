"""What a driver's compiler says of a pipeline: its registers, spills and occupancy."""

import threading
from collections.abc import Mapping
from pathlib import Path

from harness.runtime.vulkan.context import context_for, pipeline_key
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.launch import Launch, Pass
from harness.system.build import cached_product
from harness.system.worker import WORKER, is_worker, watched

COMPILE_SECONDS = 300

# Each driver has names of its own: NVIDIA's, then Mesa's for AMD, Intel, Apple, NVIDIA and Adreno.
NAMES = {
    "registers": ("Register Count", "VGPRs", "Max live registers", "GPRs", "Number of GPRs", "Registers used"),
    "spills": ("Spilled VGPRs", "Spill Count", "Spills", "Spills to memory", "STP Count"),
    "local_bytes": ("Local Memory Size", "Scratch size", "Scratch Memory Size", "Scratch", "SLM size"),
    "code_bytes": ("Binary Size", "Code size"),
    "subgroups_per_simd": ("Subgroups per SIMD",),
    "subgroups_per_core": ("Max warps/SM", "Max Waves Per Core"),
    "threads_per_core": ("Threads",),
    "simd_width": ("Max dispatch width",),
}
OCCUPANCY = ("subgroups_per_simd", "subgroups_per_core", "threads_per_core", "simd_width")  # Intel gives only the last

_asking = threading.Lock()


def notable(reported: Mapping[str, int]) -> dict[str, int]:
    # NVIDIA leaves stray bits in the upper half of its local memory size.
    return {ours: reported[x] % 2**32 for ours, theirs in NAMES.items() for x in theirs if x in reported}


def driver_statistics(device: int, launch: Launch, one: Pass) -> dict[str, int]:
    with watched(0, COMPILE_SECONDS), context_for(device) as context:
        return notable(context.pipeline(launch, one).statistics())


def _spills(device: DeviceInfo, launch: Launch, one: Pass, is_trusted: bool) -> tuple[int, int]:
    def compile_into(folder: Path) -> None:
        if is_trusted or is_worker():
            found = driver_statistics(device.index, launch, one)
        else:
            with _asking:
                found = WORKER.call(driver_statistics, device.index, launch, one)
        (folder / "count").write_text(f"{found.get('spills', 0)} {found.get('local_bytes', 0)}")

    key = (device.name, device.driver, pipeline_key(launch, one), NAMES["spills"], NAMES["local_bytes"])
    spills, local_bytes = (cached_product("spills", key, compile_into) / "count").read_text().split()
    return int(spills), int(local_bytes)


def spills_of(device: DeviceInfo, launch: Launch, is_trusted: bool) -> tuple[int, int]:
    """The spills and the bytes of local memory of its worst pass, which are kept in the user's cache.

    A shader that is not trusted might crash the driver's compiler, and so is compiled in the worker.
    """
    return max(_spills(device, launch, one, is_trusted) for one in launch.passes)
