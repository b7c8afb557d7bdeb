"""Starts a process in which one of Mesa's drivers believes that it has a chip. It compiles, and nothing executes."""

import os
import platform
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from harness.errors import Unavailable, require_known
from harness.system.files import user_path
from harness.system.worker import Worker

FOLDER = "GEMM_LADDER_MESA"


@dataclass(frozen=True)
class Chip:
    name: str
    title: str
    driver: str  # in the name of its manifest
    shim: str  # the stand-in for its kernel driver
    choice: tuple[tuple[str, str], ...] = ()  # the variable that tells the shim which chip to be


CHIPS = {
    each.name: each
    for each in (
        Chip("rdna2", "AMD RDNA2", "radeon", "amdgpu", (("AMDGPU_GPU_ID", "navi21"),)),
        Chip("rdna3", "AMD RDNA3", "radeon", "amdgpu", (("AMDGPU_GPU_ID", "navi31"),)),
        Chip("rdna4", "AMD RDNA4", "radeon", "amdgpu", (("AMDGPU_GPU_ID", "gfx1201"),)),
        Chip("dg2", "Intel Arc A", "intel", "intel", (("INTEL_STUB_GPU_PLATFORM", "dg2"),)),
        Chip("bmg", "Intel Arc B", "intel", "intel", (("INTEL_STUB_GPU_PLATFORM", "bmg"),)),
        Chip("m1", "Apple M1", "asahi", "asahi"),
        Chip("adreno740", "Adreno 740", "freedreno", "freedreno", (("FD_GPU_ID", "740"),)),
        Chip("nvk", "NVIDIA Ada under NVK", "nouveau", "nouveau", (("NOUVEAU_CHIPSET", "192"),)),
    )
}


def chip_named(text: str) -> Chip:
    name = "".join(filter(str.isalnum, text.lower()))
    require_known("chip", [name], CHIPS)
    return CHIPS[name]


def worker_for(chip: Chip) -> Worker:
    """With the system's Mesa, or with one that is unpacked in the folder that FOLDER names."""
    root = user_path(os.environ.get(FOLDER) or "/").absolute()
    folders = [root / "usr" / each for each in (f"lib/{sysconfig.get_config_var('MULTIARCH')}", "lib64", "lib")]
    manifests = (f"usr/share/vulkan/icd.d/{chip.driver}_icd{end}.json" for end in ("", f".{platform.machine()}"))
    manifest = next(filter(Path.exists, map(root.joinpath, manifests)), None)
    shim = next(filter(Path.exists, (each / f"lib{chip.shim}_noop_drm_shim.so" for each in folders)), None)
    if not (manifest and shim):
        lacking = f"{chip.shim} shim" if manifest else f"{chip.driver} driver"
        cure = (
            "build it from Mesa's source"
            if manifest and chip.shim == "intel"
            else "install mesa-vulkan-drivers and mesa-drm-shim"
        )
        raise Unavailable(f"{root} lacks Mesa's {lacking} for {chip.name}; {cure}, or see {FOLDER} in docs/chips.md")
    variables = dict(chip.choice) | {"VK_DRIVER_FILES": str(manifest), "VK_ICD_FILENAMES": str(manifest)}
    # Mesa from a newer system needs that system's C library, and so its loader too.
    if linker := next(shim.parent.glob("ld-linux*.so.?"), None):
        return Worker(
            [str(linker), "--library-path", str(shim.parent), "--preload", str(shim)], variables, is_quiet=True
        )
    return Worker((), variables | {"LD_PRELOAD": str(shim), "LD_LIBRARY_PATH": str(shim.parent)}, is_quiet=True)
