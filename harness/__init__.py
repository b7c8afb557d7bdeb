"""gemm-ladder: learn, check and measure matrix multiplication on any GPU. docs/api.md describes this API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.workflows.api import choose_rung, gemm, load_results

__all__ = ["choose_rung", "gemm", "load_results"]


def __getattr__(name: str) -> Any:
    # Late, because the build imports harness.toolchain where NumPy is not installed.
    if name in __all__:
        return getattr(importlib.import_module("harness.workflows.api"), name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
