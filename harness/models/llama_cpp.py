"""Times a model on the Vulkan backend of llama.cpp, through its own program `llama-bench`."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.errors import Unavailable
from harness.models.decoder.checkpoint import Checkpoint
from harness.models.files import gguf_files
from harness.models.protocol import ModelWorkload
from harness.results.model_rows import GENERATING, PROMPT
from harness.runtime.vulkan.clocks import hold_clocks
from harness.runtime.vulkan.discovery import vulkan
from harness.runtime.vulkan.info import DeviceInfo
from harness.system import toolchain
from harness.system.current import SYSTEM
from harness.system.files import link_or_copy
from harness.system.timing_loop import Timing, summarise

TIMEOUT_SECONDS = 1800
PART_BYTES = 256 << 20  # a model is written in parts, which takes less time and changes nothing on the device
TOKEN_FIELDS = {PROMPT: "n_prompt", GENERATING: "n_gen"}  # in each of its results, only one of these is not zero


def run_llama_bench(path: Path, device: DeviceInfo, arguments: Sequence[object]) -> list[dict[str, Any]]:
    """Run llama-bench on this file and device with some further arguments, and return its results."""
    command = [
        toolchain.provide("llama", f"{SYSTEM.CONDA_PROGRAMS}/llama-bench{SYSTEM.PROGRAM_SUFFIX}"),
        *("-m", path, "-o", "json", *arguments),
        *("-dev", "Vulkan0", "-ngl", 9999),  # every layer on the one device that it can see
    ]
    variables = os.environ | vulkan().variables | {"GGML_VK_VISIBLE_DEVICES": str(device.index)}
    hold_clocks(device)
    try:
        done = subprocess.run(
            list(map(str, command)),
            env=variables,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"llama-bench (llama.cpp's Vulkan backend) did not finish in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise Unavailable(f"llama-bench failed on the Vulkan backend: {last_line}")
    results: list[dict[str, Any]] = json.loads(done.stdout)
    return results


def time_phases(
    checkpoint: Checkpoint, device: DeviceInfo, workloads: Sequence[ModelWorkload]
) -> list[dict[str, Timing]]:
    """Return the timings of the prompt and of generating, for workloads that differ only in their depth.

    Each is with or without flash attention, whichever is faster.
    """
    if not SYSTEM.HAS_GGML_VULKAN:
        raise Unavailable(f"conda-forge's llama.cpp has no Vulkan backend on {SYSTEM.NAME}")
    with tempfile.TemporaryDirectory(dir=toolchain.cache("models")) as folder:
        path = Path(folder, "model.gguf")
        if checkpoint.gguf_paths and not checkpoint.dtype:
            links = list(gguf_files.part_paths(path, len(checkpoint.gguf_paths)))
            for part, link in zip(checkpoint.gguf_paths, links, strict=True):
                link_or_copy(part, link)  # llama-bench would split the file's real name at a comma
            path = links[0]
        else:
            path = gguf_files.write(checkpoint, path, part_bytes=PART_BYTES)
        first, depths = workloads[0], ",".join(str(one.prompt_start) for one in workloads)
        arguments = ("-p", first.prompt, "-n", first.tokens, "-r", first.repeats, "-d", depths, "-fa", "0,1")
        results = run_llama_bench(path, device, arguments)

    def fastest(field: str, depth: int) -> Timing:
        matching = (result for result in results if result[field] and result["n_depth"] == depth)
        timings = (summarise([1e-9 * ns for ns in result["samples_ns"]]) for result in matching)
        return min(timings, key=lambda timing: timing.median)

    return [{phase: fastest(field, one.prompt_start) for phase, field in TOKEN_FIELDS.items()} for one in workloads]
