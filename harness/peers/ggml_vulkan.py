"""llama.cpp's Vulkan backend, for products and attention. It sums in f32 unless --f16-sums allows less."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.arrays.layout import ceil_div
from harness.arrays.precision import Array
from harness.arrays.views import swap_last
from harness.errors import Unavailable
from harness.ops.attention.problem import Attention
from harness.ops.gemm.problem import Gemm
from harness.peers._ggml import F32_SUMS, Form, Graph, fetch, ggml_offer
from harness.peers._peer import Host, Offer, Peer

ALIGNED_TERMS = 128  # its fast kernels need K in whole multiples of this
KEYS_IN_A_TILE = 64
VECTOR_LINES = 8  # up to so many activations, it has other kernels, which are made for f32


def _is_thin(problem: Gemm, lines: int) -> bool:
    return lines == 1 or (lines <= VECTOR_LINES and problem.batch == 1)


def _product(problem: Gemm, b_is_weights: bool, element: str, graph: Graph, given: Sequence[Array]) -> Any:
    """ggml multiplies "weights" by "activations" of type `element`, both with K along memory."""
    a, b = given[0], swap_last(given[1])
    weights, activations = (b, a) if b_is_weights else (a, b)
    unit = 8 if _is_thin(problem, activations.shape[1]) else ALIGNED_TERMS
    terms = ceil_div(problem.depth, unit) * unit
    node = graph.ggml.ggml_mul_mat(
        graph.context, graph.input(weights, problem.precision.a, terms), graph.input(activations, element, terms)
    )
    if not problem.f16_sums:
        graph.ggml.ggml_mul_mat_set_prec(node, F32_SUMS)
    return node


def plan_gemm(problem: Gemm, host: Host) -> Offer:
    if problem.scalars != (1, 0) or problem.epilogue not in ("", "f16 sums"):
        raise Unavailable("is measured on plain products only: alpha 1, beta 0, and no bias or activation")
    (m, n, _), batch = problem.shape, problem.batch
    sides = [("B", m, lambda x: x.reshape(batch, m, n))]
    if m != n and not problem.shared_b:
        sides.append(("A", n, lambda x: swap_last(x.reshape(batch, n, m))))
    forms = [
        Form(
            f"{weights} as weights, {element} activations",
            functools.partial(_product, problem, weights == "B", element),
            arranged,
        )
        for weights, lines, arranged in sides
        for element in (("f32",) if _is_thin(problem, lines) else (problem.precision.a, "f32"))
    ]
    return ggml_offer(problem, host, forms)


def _mask(problem: Attention, given: Sequence[Array]) -> Array | None:
    """One of floats, for both the mask and the causal edge."""
    m, n, _ = problem.shape
    mask = np.zeros((1, 1, 1, n), np.float16)
    if problem.mask == "bool":
        mask = np.where(given[4].reshape(problem.mask_shape), mask, np.float16(-np.inf))
    if problem.causal and m > 1:
        mask = np.where(np.tri(m, n, n - m, dtype=bool), mask, np.float16(-np.inf))
    elif problem.mask != "bool":
        return None
    return np.broadcast_to(mask, (*mask.shape[:2], m, n))


def _attend(problem: Attention, graph: Graph, given: Sequence[Array]) -> Any:
    q, k, v = (each.reshape(problem.batch, -1, *each.shape[1:]) for each in given[:3])
    mask = _mask(problem, given)
    tensors = graph.input(q, "f32"), graph.input(k, "f16"), graph.input(v, "f16")
    hidden = graph.nothing if mask is None else graph.input(mask, "f16")
    node = graph.ggml.ggml_flash_attn_ext(graph.context, *tensors, hidden, problem.factor, 0, 0)
    graph.ggml.ggml_flash_attn_ext_set_prec(node, F32_SUMS)
    return node


def plan_attention(problem: Attention, host: Host) -> Offer:
    if problem.mask == "add":
        raise Unavailable("would round a mask of floats to f16")
    m, n, d = problem.shape

    def by_heads(cells: Array) -> Array:
        return cells.reshape(problem.batch, m, problem.heads, d).swapaxes(1, 2).reshape(-1, m, d)

    offer = ggml_offer(problem, host, [Form("flash attention", functools.partial(_attend, problem), by_heads)])
    # It keeps its output in f16. Each tile of keys rounds that by half a unit, and those errors add as squares.
    return dataclasses.replace(offer, leeway=max(math.sqrt(n / KEYS_IN_A_TILE) / 2, 1))


SUMMARY = "llama.cpp's Vulkan backend"
PEERS = [
    Peer("gemm", "ggml", SUMMARY, ("f16", "bf16"), plan_gemm, on_gpu=True, fetch=fetch),
    Peer("attention", "ggml", SUMMARY, ("f16",), plan_attention, on_gpu=True, fetch=fetch),
]
