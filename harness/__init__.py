"""gemm-ladder: learn, check and measure matrix multiplication on any GPU. docs/api.md describes this API."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.api import (
        DeviceArray,
        Graph,
        Weights,
        activate,
        add,
        attention,
        check_rung,
        choose_rung,
        copy,
        embed,
        empty,
        from_gguf,
        gemm,
        layer_norm,
        linear,
        load_results,
        measure_rung,
        quantize,
        rms_norm,
        rope,
        to_device,
    )

__all__ = [
    "DeviceArray",
    "Graph",
    "Weights",
    "activate",
    "add",
    "attention",
    "check_rung",
    "choose_rung",
    "copy",
    "embed",
    "empty",
    "from_gguf",
    "gemm",
    "layer_norm",
    "linear",
    "load_results",
    "measure_rung",
    "quantize",
    "rms_norm",
    "rope",
    "to_device",
]

if os.environ.get("GEMM_LADDER_VALIDATE", "0") not in ("", "0"):
    importlib.import_module("harness.system.toolchain").preload_validation_layer()


def __getattr__(name: str) -> Any:
    # Late, because the build imports harness.system.toolchain where NumPy is not installed.
    if name in __all__:
        globals()[name] = getattr(importlib.import_module("harness.api"), name)
        return globals()[name]
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
