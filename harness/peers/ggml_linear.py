"""llama.cpp's products with quantised weights, on Vulkan and on the CPU, each on its fastest path."""

import functools
from collections.abc import Sequence
from typing import Any

from harness.arrays.blocks import FORMATS
from harness.arrays.precision import Array
from harness.errors import Unavailable
from harness.ops.linear.oracle import weights_for
from harness.ops.linear.problem import Linear
from harness.peers._ggml import Form, Graph, cpu_rearrangements, fetch, ggml_offer, is_fetched
from harness.peers._peer import Host, Offer, Peer


def _product(problem: Linear, home: Any, graph: Graph, given: Sequence[Array]) -> Any:
    """It gets X as f32, which is what its kernels for few tokens are made for."""
    blocks = weights_for(problem.format, *problem.shape[1:])
    weights = graph.weights(blocks, problem.format.name, problem.shape[2], home)
    return graph.ggml.ggml_mul_mat(graph.context, weights, graph.input(given[0], "f32"))


def plan(on_gpu: bool, problem: Linear, host: Host) -> Offer:
    if problem.options.keys() - {"activations", "max_groups"}:
        raise Unavailable("is measured on plain products only")
    homes = {"as in a file": None} | (cpu_rearrangements() if is_fetched() and not on_gpu else {})
    forms = [
        Form(name, functools.partial(_product, problem, home), lambda x: x.reshape(1, *problem.shape[:2]), bool(home))
        for name, home in homes.items()
    ]
    return ggml_offer(problem, host, forms, on_gpu)


TYPES = ("q4_0", *(name for name in FORMATS if name != "q4_0"))
PEERS = [
    Peer(
        "linear", name, f"llama.cpp's {backend} backend", TYPES, functools.partial(plan, on_gpu), on_gpu, fetch, "int8"
    )
    for name, backend, on_gpu in (("ggml", "Vulkan", True), ("ggml_cpu", "CPU", False))
]
