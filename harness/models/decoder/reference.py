"""The same forward pass in float64 on the host, with no cache and no kernels, to check the graph against."""

from collections.abc import Sequence

import numpy as np

from harness.arrays.blocks import FORMATS
from harness.arrays.layout import ceil_div
from harness.arrays.precision import Array
from harness.models.decoder.architecture import BIAS, EMBEDDING, LAST_NORM, ModelConfig, tensor_name
from harness.models.decoder.checkpoint import Checkpoint
from harness.system.parallel import over_products, over_slices

WEIGHTS_AT_ONCE = 1 << 20
TOKENS_AT_ONCE = 128  # what one thread takes of a long sequence


def _with_bias(checkpoint: Checkpoint, product: Array, name: str) -> Array:
    """Add the named matrix's bias to a product in place, if it has one, and return the product."""
    if name + BIAS in checkpoint.tensors:
        product += checkpoint.vector(name + BIAS)[: product.shape[1]]
    return product


def _linear(checkpoint: Checkpoint, x: Array, name: str, max_rows: int | None = None) -> Array:
    """Return `x @ w.T + bias` for the named matrix, or for only its first `max_rows` rows."""
    rows, step = max_rows or checkpoint.tensors[name].shape[0], ceil_div(WEIGHTS_AT_ONCE, x.shape[1])
    result = np.empty((len(x), rows))

    def fill(index: int) -> None:
        span = slice(index * step, min((index + 1) * step, rows))
        result[:, span] = x @ checkpoint.values(name, span).astype(np.float64).T

    over_products(fill, ceil_div(rows, step))
    return _with_bias(checkpoint, result, name)


def _rms_norm(checkpoint: Checkpoint, x: Array, name: str) -> Array:
    x = np.asarray(x, np.float64)
    mean_square = (x * x).mean(axis=-1, keepdims=True)
    result: Array = x / np.sqrt(mean_square + checkpoint.config.epsilon) * checkpoint.vector(name)
    return result


def _split_heads(config: ModelConfig, x: Array) -> Array:
    """Return [key heads, heads that share each, tokens, head size]. For keys and values the second size is 1."""
    return x.reshape(len(x), config.kv_heads, -1, config.head_size).transpose(1, 2, 0, 3)


def _rope(config: ModelConfig, heads: Array, positions: Array) -> Array:
    """Rotate each pair by its token's position. The order of the result does not matter to a dot product."""
    first, second = (heads[..., ::2], heads[..., 1::2]) if config.interleaved else np.split(heads, 2, axis=-1)
    angles = np.outer(positions, config.rope_frequencies)
    pairs = config.rope_magnitude * (first + 1j * second) * np.exp(1j * angles)
    return np.concatenate([pairs.real, pairs.imag], axis=-1)


def _rotated_heads(checkpoint: Checkpoint, product: Array, positions: Array, norm: str) -> Array:
    """Return queries or keys by their heads, after the named norm, if the model has it, and after rope."""
    heads = _split_heads(checkpoint.config, product)
    if norm in checkpoint.tensors:
        heads = _rms_norm(checkpoint, heads, norm)
    return _rope(checkpoint.config, heads, positions)


def _keys_and_values(checkpoint: Checkpoint, x: Array, layer: int) -> tuple[Array, Array]:
    """Return a layer's rotated keys and its values for every token, by their heads.

    Late in a conversation this is nearly all of the work, so each thread takes a few tokens through all of its steps.
    """
    config, names = checkpoint.config, [tensor_name(layer, part) for part in ("attn_k", "attn_v")]
    weights = {name: checkpoint.values(name, slice(None)).astype(np.float64) for name in names}
    keys, values = np.empty((2, config.kv_heads, 1, len(x), config.head_size))
    positions = np.arange(len(x))

    def fill(index: int) -> None:
        span = slice(index * TOKENS_AT_ONCE, (index + 1) * TOKENS_AT_ONCE)
        rows = _rms_norm(checkpoint, x[span], tensor_name(layer, "attn_norm"))
        k, v = (_with_bias(checkpoint, rows @ weights[name].T, name) for name in names)
        keys[:, :, span] = _rotated_heads(checkpoint, k, positions[span], tensor_name(layer, "attn_k_norm"))
        values[:, :, span] = _split_heads(config, v)

    over_products(fill, ceil_div(len(x), TOKENS_AT_ONCE))
    return keys, values


def _attention(checkpoint: Checkpoint, x: Array, layer: int, queries: int) -> Array:
    """Return what a layer's attention adds to the residual stream of the last `queries` tokens."""
    config, positions = checkpoint.config, np.arange(len(x))
    rows = _rms_norm(checkpoint, x[-queries:], tensor_name(layer, "attn_norm"))
    product = _linear(checkpoint, rows, tensor_name(layer, "attn_q"))
    q = _rotated_heads(checkpoint, product, positions[-queries:], tensor_name(layer, "attn_q_norm"))
    k, v = _keys_and_values(checkpoint, x, layer)
    scores = q @ k.swapaxes(2, 3) / config.head_size**0.5
    distances = np.subtract.outer(positions[-queries:], positions)  # how far each key lies before each query
    scores = np.where((distances >= 0) & (distances < (config.window_of(layer) or len(x))), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=3, keepdims=True))
    by_head = weights / weights.sum(axis=3, keepdims=True) @ v
    return _linear(checkpoint, by_head.transpose(2, 0, 1, 3).reshape(queries, -1), tensor_name(layer, "attn_output"))


def _feed_forward(checkpoint: Checkpoint, x: Array, layer: int) -> Array:
    """Return what a layer's gated feed-forward network adds to the residual stream."""
    rows = _rms_norm(checkpoint, x, tensor_name(layer, "ffn_norm"))
    gate = _linear(checkpoint, rows, tensor_name(layer, "ffn_gate"))
    gate *= (1 + np.tanh(gate / 2)) / 2  # SiLU, in a form that cannot overflow
    gated = gate * _linear(checkpoint, rows, tensor_name(layer, "ffn_up"))
    return _linear(checkpoint, gated, tensor_name(layer, "ffn_down"))


def _embeddings(checkpoint: Checkpoint, tokens: Sequence[int]) -> Array:
    """Return each token's row of the embedding in float32, which holds the stored weights exactly."""
    blocks = np.concatenate([checkpoint.blocks(EMBEDDING.name, slice(token, token + 1)) for token in tokens])
    form = FORMATS[checkpoint.kind_of(EMBEDDING.name)]
    rows = np.empty((len(tokens), checkpoint.config.hidden_size), np.float32)
    over_slices(lambda span: np.copyto(rows[span], form.values(blocks[span])), len(tokens), TOKENS_AT_ONCE)
    return rows


def exact_logits(
    checkpoint: Checkpoint, tokens: Sequence[int], layers: Sequence[int], vocabulary_size: int, last: int | None = None
) -> Array:
    """Return the first `vocabulary_size` logits after each token, for a model that has only these layers.

    With `last`, it gives them for only that many tokens at the end. The final layer then does far less work.
    """
    x = _embeddings(checkpoint, tokens)
    for layer in layers:
        queries = last if last and layer == layers[-1] else len(x)
        x = x[-queries:] + _attention(checkpoint, x, layer, queries)
        x += _feed_forward(checkpoint, x, layer)
    return _linear(checkpoint, _rms_norm(checkpoint, x, LAST_NORM.name), checkpoint.head, vocabulary_size)
