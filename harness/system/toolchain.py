"""Finds the outside tools on the system, and fetches those that are missing or too old from conda-forge.

The build runs this module too: `python -m harness.system.toolchain DIR` gathers what the bridge compiles against.
"""

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import platformdirs

from harness.errors import LadderError, Unavailable
from harness.system.files import write_whole
from harness.system.host import VULKAN_LOADER

READY_FOLDER = "GEMM_LADDER_TOOLCHAIN"
VALIDATE = "GEMM_LADDER_VALIDATE"
CACHE_FOLDER = "GEMM_LADDER_CACHE"

GGML_BUILD = 9222

# Each group is fetched on its own, so a machine with a GPU never downloads the software driver.
PACKAGES = {
    "headers": ["libvulkan-headers >=1.4.321", "fmt >=10"],
    "shader-tools": ["shaderc >=2025.3", "spirv-tools"],
    "loader": ["libvulkan-loader"],
    "lavapipe": ["mesa-lavapipe 26.2.*"],
    "validation": ["vulkan-validation-layers"],
    "simde": ["simde"],
    "ggml": [f"llama.cpp =={GGML_BUILD} cpu*"],  # this build has the Vulkan backend too
    "llama": [f"llama.cpp =={GGML_BUILD} cpu*", "mkl"],  # its programs, which do load MKL
}
UNUSED = ("mkl", "tbb", "llvm-openmp")  # large, and needed only by parts of llama.cpp that are never loaded
OLDEST_SHADER_TOOLS = (2025, 3)  # bfloat16 and float8
OLDEST_HEADERS = 321
SYSTEM_INCLUDES = (Path("/usr/local/include"), Path("/usr/include"))

KOMPUTE = "kp-0.9.0"
KOMPUTE_SHA256 = "98e583dc6e9731ff6d7a3e3317817e4d93f7b2945929619e29a56325db279949"


def cache(name: str) -> Path:
    """A folder for one kind of build product in the user's cache."""
    folder = Path(os.environ.get(CACHE_FOLDER) or platformdirs.user_cache_dir("gemm-ladder")).absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def provide(group: str, pattern: str) -> Path:
    """The file matching `pattern` in the ready folder, or else in a group of packages, fetched once."""
    ready = os.environ.get(READY_FOLDER)
    prefix = Path(ready).absolute() if ready else _fetched(group)
    found = next(prefix.glob(pattern), None)
    if found is None:
        raise Unavailable(f"{prefix} holds no {pattern}; it comes with {', '.join(PACKAGES[group])}")
    return found


def is_provided(group: str, pattern: str) -> bool:
    """Whether `provide` would find it without fetching."""
    ready = os.environ.get(READY_FOLDER)
    return any(Path(ready).glob(pattern)) if ready else (cache("toolchain") / group / ".complete").exists()


def _fetched(group: str) -> Path:
    prefix = cache("toolchain") / group
    done = prefix / ".complete"
    if not done.exists():
        from filelock import FileLock

        with FileLock(prefix.with_suffix(".lock")):
            if not done.exists():
                _install(PACKAGES[group], prefix)
                done.touch()
    return prefix


def _install(packages: list[str], prefix: Path) -> None:
    # A child process does the work: rattler's threads and TLS library stay out of the one that measures.
    print(f"Fetching {', '.join(packages)} from conda-forge into {prefix}", file=sys.stderr)
    command = [sys.executable, "-B", "-m", "harness.system.toolchain", "--install", str(prefix), *packages]
    plain = {name: value for name, value in os.environ.items() if name != VALIDATE}
    child = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True, env=plain)
    if child.returncode:
        raise Unavailable(
            f"cannot fetch {', '.join(packages)}: {' '.join(child.stdout.split())}; "
            f"on an offline machine, point {READY_FOLDER} at a folder that has them"
        )


async def _solve_and_link(packages: list[str], prefix: Path) -> None:
    import rattler

    downloads = cache("downloads")
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    records = [each for each in records if each.name.normalized not in UNUSED or "mkl" in packages]
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)


@functools.cache
def shader_tool(name: str) -> Path:
    """glslc, spirv-val or spirv-dis."""
    system = shutil.which(name)
    if system and not os.environ.get(READY_FOLDER):
        banner = subprocess.run([system, "--version"], capture_output=True, text=True).stdout
        version = re.search(r"(20\d\d)\.(\d+)", banner)
        if version and (int(version[1]), int(version[2])) >= OLDEST_SHADER_TOOLS:
            return Path(system)
    return provide("shader-tools", f"bin/{name}")


def vulkan_loader() -> str:
    """What to give dlopen for the Vulkan loader."""
    try:
        ctypes.CDLL(VULKAN_LOADER)
    except OSError:
        return str(provide("loader", f"lib/{VULKAN_LOADER}"))
    return VULKAN_LOADER


def validation_layer() -> Path:
    """A folder with its manifest. The packaged one names the library without a folder, which no loader finds."""
    library = provide("validation", "lib/libVkLayer_khronos_validation.so")
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise Unavailable(f"cannot load the validation layer (import harness before NumPy): {error}") from None
    manifest = json.loads(provide("validation", "share/vulkan/explicit_layer.d/*validation.json").read_text())
    manifest["layer"]["library_path"] = str(library)
    return write_whole(cache("layers") / "validation.json", json.dumps(manifest)).parent


def preload_validation_layer() -> None:
    """The layer brings a newer C++ runtime, which must be loaded before NumPy loads the system's."""
    with contextlib.suppress(LadderError, OSError):  # opening Vulkan reports it
        validation_layer()


def lavapipe_manifest() -> Path:
    try:
        ctypes.CDLL(str(provide("lavapipe", "lib/libvulkan_lvp.so")))  # the loader would hide the cause
    except OSError as error:
        raise Unavailable(f"cannot load the software driver: {error}") from None
    return provide("lavapipe", "share/vulkan/icd.d/lvp_icd*.json")


def _header_folder() -> Path:
    for folder in SYSTEM_INCLUDES:
        core = folder / "vulkan/vulkan_core.h"
        if all(path.exists() for path in (core, folder / "vulkan/vulkan.hpp", folder / "fmt/format.h")):
            version = re.search(r"#define VK_HEADER_VERSION (\d+)", core.read_text())
            if version and int(version[1]) >= OLDEST_HEADERS:
                return folder
    return provide("headers", "include/vulkan").parent


def _kompute_archive() -> Path:
    ready = os.environ.get(READY_FOLDER)
    archive = (Path(ready) if ready else cache("downloads")) / f"{KOMPUTE}.tar.gz"
    if not archive.exists():
        with tempfile.TemporaryDirectory() as scratch:
            # With the hash in a requirements file, pip checks it before it runs the archive's setup.py.
            requirement = Path(scratch, "requirements.txt")
            requirement.write_text(f"{KOMPUTE.replace('-', '==')} --hash=sha256:{KOMPUTE_SHA256}\n")
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", "kp"]
            if subprocess.run([*pip, "-r", requirement, "-d", archive.parent]).returncode:
                raise Unavailable(f"cannot download Kompute's source; put it at {archive}")
    if hashlib.sha256(archive.read_bytes()).hexdigest() != KOMPUTE_SHA256:
        raise Unavailable(f"{archive} does not match its pinned hash; delete it and build again")
    return archive


def gather_build_inputs(target: Path) -> None:
    """Fills `target` with kompute/ and include/."""
    shutil.rmtree(target, ignore_errors=True)
    (target / "include").mkdir(parents=True)
    headers = _header_folder()
    for name in ("vulkan", "vk_video", "fmt"):
        (target / "include" / name).symlink_to(headers / name)
    with tarfile.open(_kompute_archive()) as archive:
        archive.extraction_filter = lambda member, _: member  # trusted: its hash is pinned
        archive.extractall(target)
    (target / KOMPUTE).rename(target / "kompute")


def _main(arguments: list[str]) -> None:
    if arguments[0] == "--install":
        import asyncio

        try:
            asyncio.run(_solve_and_link(arguments[2:], Path(arguments[1])))
        except Exception as error:  # rattler's errors share no base class
            print(error, flush=True)
            os._exit(1)
        os._exit(0)  # rattler's worker threads can outlive the interpreter's shutdown
    try:
        gather_build_inputs(Path(arguments[0]))
    except LadderError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main(sys.argv[1:])
