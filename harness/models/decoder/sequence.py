"""Runs one sequence of tokens through a network, with its KV cache on the device.

In a worker every pass is watched, so that a shader that hangs is stopped at a time limit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.arrays.layout import ceil_div
from harness.arrays.precision import Array
from harness.errors import KernelFailure
from harness.models.decoder.network import ForwardPass, ModelRungs, Network, new_caches
from harness.runtime.job import Device
from harness.system.worker import watched
from harness.trials import predict
from harness.trials.entries import LOAD_SECONDS

MAX_PASS_TOKENS = 512  # a longer prompt takes several passes
CACHE_UNIT = 32  # a cache holds a multiple of this many tokens
SOFTWARE_SECONDS = 10.0  # what a small pass may take on a software driver
SLOWEST_GPU_RATE, SLOWEST_SOFTWARE_RATE = 2e9, 2e7  # multiply-adds a second, of a naive rung on a weak device
PROFILE_RUNS = 12  # a profile may take as long as this many passes


def capacity_for(length: int) -> int:
    """Return the number of tokens that the cache of a sequence of this length holds."""
    return ceil_div(length, CACHE_UNIT) * CACHE_UNIT


@dataclass(frozen=True)
class PassLimit:
    """The time after which one pass through a network counts as hung."""

    device: Device
    timeout: float | None = None  # the user's own limit

    def seconds(self, multiply_adds: int) -> float:
        """Return the user's limit, or else a single kernel's limit plus the time that a slow rung would need."""
        if self.timeout:
            return self.timeout
        rate = SLOWEST_GPU_RATE if self.device.kind == "gpu" else SLOWEST_SOFTWARE_RATE
        return predict.hang_limit(predict.time_limit(self.device, None, SOFTWARE_SECONDS)) + multiply_adds / rate


class Decoder:
    """One sequence's KV cache, with a recorded pass for each number of tokens that it has been given."""

    def __init__(self, network: Network, rungs: ModelRungs, limit: PassLimit, *, length: int, pass_tokens: int) -> None:
        """Make room for a sequence of up to `length` tokens, of which a pass takes at most `pass_tokens`."""
        self._network, self._rungs, self._limit = network, rungs, limit
        self._capacity, self._pass_tokens = capacity_for(length), pass_tokens
        self._caches = new_caches(network, rungs, self._capacity, pass_tokens)
        self._passes: dict[tuple[int, bool], ForwardPass] = {}

        config = network.config
        layer_weights = sum(math.prod(config.shape_of(part)) for part in config.architecture.layer_parts)
        self._layers_work = len(network.layers) * (layer_weights + 2 * config.query_size * self._capacity)
        self._head_work = config.vocabulary_size * config.hidden_size

    def _allowed_seconds(self, tokens: int, all_logits: bool) -> float:
        return self._limit.seconds(tokens * self._layers_work + (tokens if all_logits else 1) * self._head_work)

    def _pass_for(self, tokens: int, all_logits: bool) -> ForwardPass:
        """Return the pass for this many tokens, which is recorded and compiled at its first use."""
        if (tokens, all_logits) not in self._passes:
            with watched(0, LOAD_SECONDS):
                forward = ForwardPass(
                    self._network,
                    self._caches,
                    self._rungs,
                    capacity=self._capacity,
                    tokens=tokens,
                    all_logits=all_logits,
                )
                forward.graph.compile()
            self._passes[tokens, all_logits] = forward
        return self._passes[tokens, all_logits]

    def _run_pass(self, tokens: Sequence[int], position: int, all_logits: bool) -> tuple[Array, int]:
        """Return the logits of one pass, with the flat index of the largest."""
        forward = self._pass_for(len(tokens), all_logits)
        with watched(0, self._allowed_seconds(len(tokens), all_logits)):
            logits = forward.run(tokens, position)
        largest = int(logits.argmax())  # NumPy counts a NaN as the largest
        if not math.isfinite(logits.item(largest)):
            raise KernelFailure("the logits are not finite: a rung is wrong, or this model overflows f16")
        return logits, largest

    def _passes_of(self, tokens: Sequence[int], position: int) -> list[tuple[Sequence[int], int]]:
        """Return the tokens of each pass that these tokens need, with the position of its first."""
        starts = range(0, len(tokens), self._pass_tokens)
        return [(tokens[start : start + self._pass_tokens], position + start) for start in starts]

    def predict(self, tokens: Sequence[int], position: int = 0) -> tuple[Array, int]:
        """Return the logits after the last of these tokens, with the likeliest next token.

        The first of the tokens is at `position` in the sequence.
        """
        for chunk, start in self._passes_of(tokens, position):
            logits, likeliest = self._run_pass(chunk, start, all_logits=False)
        return logits[0], likeliest

    def logits(self, tokens: Sequence[int], position: int = 0) -> Array:
        """Return the logits after the last of these tokens, the first of which is at `position` in the sequence."""
        return self.predict(tokens, position)[0]

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Yield the likeliest next token, until there are `count` of them or one is a stop token."""
        tokens, position = prompt, 0
        for _ in range(count):
            _, token = self.predict(tokens, position)
            yield token
            if token in self._network.config.stop_tokens:
                return
            tokens, position = [token], position + len(tokens)

    def perplexity(self, tokens: Sequence[int]) -> float:
        """Return the perplexity of these tokens, each of which is predicted from those before it."""
        passes = self._passes_of(tokens[:-1], 0)
        rows = (row for chunk, start in passes for row in self._run_pass(chunk, start, all_logits=True)[0])
        loss = 0.0
        for row, following in zip(rows, tokens[1:], strict=True):
            shifted = row.astype(np.float64) - row.max()
            loss += math.log(np.exp(shifted).sum()) - shifted[following]
        return math.exp(loss / (len(tokens) - 1))

    def profile(self, tokens: int) -> dict[str, float]:
        """Return the seconds of each step in the pass for this many tokens, which must have run before."""
        graph = self._pass_for(tokens, all_logits=False).graph
        with watched(0, PROFILE_RUNS * self._allowed_seconds(tokens, all_logits=False)):
            return graph.step_seconds()
