"""A decoder's forward pass, as a graph on the public API."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from harness import api
from harness.api.attending import attention_with_rope
from harness.arrays.precision import Array
from harness.choosing import catalog
from harness.choosing.choice import is_auto
from harness.models.decoder.architecture import ModelConfig
from harness.models.decoder.compiling import PrecompiledGraph


class Projection(NamedTuple):
    """A matrix on the device, with the bias that is added to its product."""

    weights: api.Weights
    bias: api.DeviceArray | None


class DecoderLayer(NamedTuple):
    """One layer's weights on the device, under the names that the architecture's table gives them."""

    gains: Mapping[str, api.DeviceArray]
    matrices: Mapping[str, api.Weights]
    groups: Mapping[str, Sequence[Projection]]  # a group is one joined matrix, or several if their types differ
    window: int | None  # the number of keys that a token sees, or None for all that came before it


class Network(NamedTuple):
    """A whole model's weights on the device."""

    config: ModelConfig
    embedding: api.Weights
    layers: Sequence[DecoderLayer]
    last_norm: api.DeviceArray
    head: api.Weights


@dataclass(frozen=True)
class ModelRungs:
    """The rung for each op of a model: a shipped rung's name, or the path of a user's file."""

    linear: str = "auto"
    attention: str = "auto"
    rms_norm: str = "auto"
    rope: str = "auto"

    @property
    def takes_lengths(self) -> bool:
        """Whether the attention rung takes lengths. A user's rung that does not is given a mask of the whole cache."""
        return is_auto(self.attention) or "LENGTHS" in catalog.find(self.attention, "attention").header.mentions


def cache_shape(config: ModelConfig, capacity: int, max_tokens: int) -> tuple[int, int]:
    """Return the shape of a layer's KV cache: the keys and values of a whole sequence, then one pass's queries."""
    return 2 * config.kv_heads * capacity + config.heads * max_tokens, config.head_size


def new_caches(network: Network, rungs: ModelRungs, capacity: int, max_tokens: int) -> list[api.DeviceArray]:
    """Return an empty KV cache on the device for each layer.

    A rung without lengths reads the whole cache, where a NaN would spoil its sums, so its cache starts as zeros.
    """
    shape, device = cache_shape(network.config, capacity, max_tokens), network.last_norm.device
    if rungs.takes_lengths:
        return [api.empty(shape, np.float16, device) for _ in network.layers]
    zeros = np.zeros(shape, np.float16)
    return [api.to_device(zeros, device) for _ in network.layers]


@functools.lru_cache(maxsize=1)
def _cos_sin_table(config: ModelConfig, capacity: int) -> Array:
    """Return a row for each position, which holds a cosine and a sine for each pair of a head."""
    rotations: Array = config.rope_magnitude * np.exp(1j * np.outer(np.arange(capacity), config.rope_frequencies))
    return rotations.astype(np.complex64).view(np.float32)


class ForwardPass:
    """A graph that takes a fixed number of tokens, at any position in the sequence, with one submit."""

    def __init__(
        self,
        network: Network,
        caches: Sequence[api.DeviceArray],
        rungs: ModelRungs,
        *,
        capacity: int,
        tokens: int,
        all_logits: bool,
    ) -> None:
        """Record the graph. It gives the logits after each token if `all_logits`, or else only after the last."""
        config = network.config
        self._config, self._capacity, self._rungs = config, capacity, rungs
        self._linear = functools.partial(api.linear, rung=rungs.linear)
        self._all_positions = np.arange(capacity, dtype=np.int32)
        self._all_cos_sin = _cos_sin_table(config, capacity)
        empty = functools.partial(api.empty, device=network.last_norm.device)

        # These arrays are fed at each run.
        self._tokens = empty(tokens, np.int32)
        self._first_position = empty(1, np.int32)
        self._reads_first_position = False  # only a dispatch of `rope` does
        self._cos_sin = empty((tokens, config.head_size))
        windows = dict.fromkeys(layer.window for layer in network.layers)
        self._length = empty(1, np.int32) if rungs.takes_lengths else None  # the keys in the cache after this pass
        masked = (window for window in windows if self._length is None or (window and window < capacity))
        self._masks = {window: empty((tokens, capacity), bool) for window in masked}

        # These arrays lie between the steps, and every layer uses them again.
        self._normed = empty((tokens, config.hidden_size), np.float16)
        self._qkv = empty((tokens, config.query_size + 2 * config.key_size))
        self._intermediate = empty((tokens, config.intermediate_size))  # in real models it can pass f16's range

        with PrecompiledGraph() as self.graph:
            self._x = api.embed(self._tokens, network.embedding)  # the residual stream
            for layer, cache in zip(network.layers, caches, strict=True):
                self._attend(layer, cache)
                self._feed_forward(layer)
            rows, norm = self._norm(network.last_norm)
            with self.graph.step("head"):
                self._logits = self._linear(rows if all_logits else rows[-1:], network.head, **norm)

    def _norm(self, gain: api.DeviceArray) -> tuple[api.DeviceArray, dict[str, Any]]:
        """Return the input and the keyword arguments that make a product read the normed residual stream.

        For one token the product does the norm itself, which saves a dispatch.
        """
        if len(self._x) == 1 and self._rungs.rms_norm == "auto":
            return self._x, {"norm": gain, "epsilon": self._config.epsilon}
        with self.graph.step("norm"):
            api.rms_norm(self._x, gain, epsilon=self._config.epsilon, out=self._normed, rung=self._rungs.rms_norm)
        return self._normed, {}

    def _norm_heads(self, layer: DecoderLayer) -> None:
        """Record the steps that norm each head of the queries and of the keys, in place."""
        config = self._config
        heads = self._qkv.reshape(len(self._qkv), -1, config.head_size, copy=False)
        queries, keys = heads[:, : config.heads], heads[:, config.heads : config.heads + config.kv_heads]
        with self.graph.step("head norms"):
            for rows, gain in ((queries, layer.gains["attn_q_norm"]), (keys, layer.gains["attn_k_norm"])):
                api.rms_norm(rows, gain, epsilon=config.epsilon, out=rows, rung=self._rungs.rms_norm)

    def _fused_rope_and_attention(self, layer: DecoderLayer, cache: api.DeviceArray) -> api.DeviceArray | None:
        """Record rope and attention as one kernel, which saves a dispatch, and return its result.

        Return None if the pass has several tokens, or if the rung that attention gets anyway cannot also do rope.
        """
        config = self._config
        if len(self._qkv) > 1 or self._length is None or self._rungs.rope != "auto":
            return None
        keys_and_values = cache[: 2 * config.kv_heads * self._capacity].reshape(2, config.kv_heads, self._capacity, -1)
        with self.graph.step("attention"):
            return attention_with_rope(
                self._qkv,
                self._cos_sin,
                keys_and_values[:1],
                keys_and_values[1:],
                lengths=self._length,
                mask=self._masks.get(layer.window),
                interleaved=config.interleaved,
                rung=self._rungs.attention,
            )

    def _rope_then_attention(self, layer: DecoderLayer, cache: api.DeviceArray) -> api.DeviceArray:
        """Record rope and attention as two steps, and return the result as [1, heads, tokens, head size]."""
        self._reads_first_position = True
        with self.graph.step("rope"):
            q, k, v = api.rope(
                self._qkv,
                self._cos_sin,
                self._first_position,
                cache,
                heads=self._config.heads,
                kv_heads=self._config.kv_heads,
                capacity=self._capacity,
                interleaved=self._config.interleaved,
                rung=self._rungs.rope,
            )
        mask, is_causal = self._masks.get(layer.window), self._length is not None
        with self.graph.step("attention"):
            by_head: api.DeviceArray = api.attention(
                q, k, v, mask=mask, lengths=self._length, causal=is_causal, rung=self._rungs.attention
            )
        return by_head

    def _attend(self, layer: DecoderLayer, cache: api.DeviceArray) -> None:
        """Record the steps that add a layer's attention to the residual stream."""
        rows, norm = self._norm(layer.gains["attn_norm"])
        with self.graph.step("qkv"):
            column = 0
            for weights, bias in layer.groups["attn_qkv"]:
                self._linear(rows, weights, bias, out=self._qkv[:, column : column + weights.shape[0]], **norm)
                column += weights.shape[0]
        if "attn_q_norm" in layer.gains:
            self._norm_heads(layer)
        by_head = self._fused_rope_and_attention(layer, cache)
        if by_head is None:
            by_head = self._rope_then_attention(layer, cache)
        with self.graph.step("attention"):
            by_token = by_head[0].transpose(1, 0, 2).reshape(len(rows), -1)
        with self.graph.step("output"):
            self._linear(by_token, layer.matrices["attn_output"], residual=self._x, out=self._x)

    def _feed_forward(self, layer: DecoderLayer) -> None:
        """Record the steps that add a layer's gated feed-forward network to the residual stream."""
        rows, norm = self._norm(layer.gains["ffn_norm"])
        with self.graph.step("gate and up"):
            self._linear(
                rows, layer.matrices["ffn_up"], gate=layer.matrices["ffn_gate"], out=self._intermediate, **norm
            )
        with self.graph.step("down"):
            self._linear(self._intermediate, layer.matrices["ffn_down"], residual=self._x, out=self._x)

    def run(self, tokens: Sequence[int], position: int) -> Array:
        """Return the logits for these tokens, the first of which is at `position` in the sequence."""
        span = slice(position, position + len(tokens))
        positions = self._all_positions[span]
        feed: dict[api.DeviceArray, ArrayLike] = {
            self._tokens: np.array(tokens, np.int32),
            self._cos_sin: self._all_cos_sin[span],
        }
        if self._reads_first_position:
            feed[self._first_position] = positions[:1]
        if self._length is not None:
            feed[self._length] = positions[-1:] + 1
        for window, mask in self._masks.items():
            causal = self._all_positions <= positions[:, None]
            feed[mask] = causal & (self._all_positions > positions[:, None] - window) if window else causal
        return self.graph.run(feed, fetch=[self._logits])[0]
