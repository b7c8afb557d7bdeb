"""What `harness` exports. docs/api.md describes it."""

from harness.api.arrays import DeviceArray, copy, empty, to_device
from harness.api.attending import attention
from harness.api.graph import Graph
from harness.api.products import choose_rung, gemm
from harness.api.rowwise import activate, add, layer_norm
from harness.api.testing import check_rung, measure_rung
from harness.results.frames import load_results

__all__ = [
    "DeviceArray",
    "Graph",
    "activate",
    "add",
    "attention",
    "check_rung",
    "choose_rung",
    "copy",
    "empty",
    "gemm",
    "layer_norm",
    "load_results",
    "measure_rung",
    "to_device",
]
