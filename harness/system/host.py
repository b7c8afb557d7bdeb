"""What the operating system grants this process."""

import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
VULKAN_LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(sys.platform, "libvulkan.so.1")
GPU_NODES = ("nvidia[0-9]*", "dri/renderD*", "dxg")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def memory_bytes() -> int:
    import psutil  # late, since the build imports this module

    return int(psutil.virtual_memory().total)


def after_fork(action: Callable[[], object]) -> None:
    """In the child, on a system that forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def gpu_nodes(dev: Path = Path("/dev")) -> list[Path]:
    return [node for pattern in GPU_NODES for node in dev.glob(pattern)]


def arm_cores(listing: Path = Path("/proc/cpuinfo")) -> list[str]:
    """Each kind of core as its maker's number and its own, such as 0x41:0xd0c. Only Linux lists them."""
    text = listing.read_text() if listing.exists() else ""
    return sorted({":".join(x) for x in re.findall(r"CPU implementer\s*: (\w+).*?CPU part\s*: (\w+)", text, re.DOTALL)})


def openmp_threads(wanted: int) -> int:
    """How many threads OpenMP will give a kernel that asks for `wanted`."""
    if os.environ.get("OMP_MAX_ACTIVE_LEVELS", "").strip() == "0":
        return 1
    limit = os.environ.get("OMP_THREAD_LIMIT", "").strip()
    return min(wanted, int(limit) or wanted) if limit.isdecimal() else wanted


def variables_starting(prefixes: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted((name, os.environ[name]) for name in os.environ if name.startswith(prefixes))
