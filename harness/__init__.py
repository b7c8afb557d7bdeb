"""gemm-ladder: learn, check and measure matrix multiplication on any GPU. docs/api.md describes this API."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.workflows.api import add, attention, choose_rung, gemm, load_results

__all__ = ["add", "attention", "choose_rung", "gemm", "load_results"]

if os.environ.get("GEMM_LADDER_VALIDATE", "0") not in ("", "0"):
    importlib.import_module("harness.toolchain").preload_validation_layer()


def __getattr__(name: str) -> Any:
    # Late, because the build imports harness.toolchain where NumPy is not installed.
    if name in __all__:
        return getattr(importlib.import_module("harness.workflows.api"), name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
