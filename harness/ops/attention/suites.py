"""Lists the attention problems that are checked and measured, as named suites."""

import dataclasses
import itertools
import math
import random

from harness.arrays.precision import Precision
from harness.ops.attention.problem import Attention
from harness.ops.op import Cases, TileSizes, with_each_kind
from harness.ops.problem import Options
from harness.ops.value_kinds import KINDS

HEAD_SIZES = (32, 40, 64, 72, 80, 96, 128, 256)
MASKINGS: list[Options] = [{}, {"causal": True}, {"mask": "bool"}, {"mask": "add"}]

UNSEEN_SEED, UNSEEN_COUNT = 3, 32  # the seed and the number of the problems on which "auto" is judged
DRAWN_HEAD_SIZES = (64, 64, 80, 96, 128, 128, 128, 192, 256)  # the usual sizes are there more than once
MOST_QUERIES, MOST_KEYS = 16384, 65536
# A drawn problem is large enough to time, and small enough that its float64 reference takes only seconds.
FEWEST_SCORES, MOST_SCORES, MOST_CELLS = 1 << 15, 1 << 29, 1 << 26


def lengths(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield each pair of query and key lengths with each head size, cycling through the masks and the heads."""
    pairs = list(itertools.product((1, 3, 32, 75), (113, 512, 1024)))
    for size_index, d in enumerate(HEAD_SIZES):
        for pair_index, (m, n) in enumerate(pairs):
            heads = {"heads": 4, "kv_heads": 1} if (pair_index + size_index // 4) % 2 else {"batch": 2}
            yield (m, n, d), {**MASKINGS[(pair_index + size_index) % 4], **heads}


def edge_cases(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield problems that kernels often get wrong: ragged tiles, extreme scores, masks and shared key heads."""
    tiles = [sorted(set(sizes)) for sizes in tile_sizes[:2]]
    for axis, sizes in enumerate(tiles):
        for size in sorted({near for tile in sizes for near in (tile - 1, tile, tile + 1, 2 * tile + 1)}):
            for other, masking in itertools.product((19, tiles[1 - axis][-1]), MASKINGS[:2]):
                yield (other, size, 64) if axis else (size, other, 64), masking

    for fill in ("fives", "opposed", "rising"):
        for masking in MASKINGS[:2]:
            yield (35, 300, 64), {"fill": fill, **masking}
    for shape in ((5, 3, 64), (300, 35, 64), (259, 259, 64)):
        yield shape, {"causal": True}
    grouped = {"batch": 2, "heads": 6, "kv_heads": 2}
    for mask, axes in itertools.product(("bool", "add"), ("n", "m", "b", "hm", "bhm")):
        yield (7, 150, 64), {"mask": mask, "mask_axes": axes, "fill": "sparse", **grouped}
    for mask in ("bool", "add"):
        yield (35, 300, 64), {"mask": mask, "causal": True, "fill": "sparse"}
    for scale, masking in itertools.product((0.0, -0.3, 1.0, 100.0), MASKINGS):
        yield (19, 150, 64), {"scale": scale, **masking}
    for masking in ({}, {"causal": True}, {"scale": -0.3}):
        yield (19, 150, 64), {"mask": "add", "fill": "lowest", **masking}
    yield (3, 21001, 32), {}
    for d in (1, 7, 33, 255):
        yield (19, 79, d), {}
    for shape in ((0, 5, 64), (5, 0, 64), (1, 1, 64)):
        yield shape, {}
    yield (5, 7, 64), {"batch": 0}
    yield (1, 8200, 64), {"heads": 9, "kv_heads": 1}
    for masking in MASKINGS:  # grouped heads fill several tiles together, while the keys are split
        yield (tiles[0][-1] // 2 + 1, 1100, 64), {"heads": 3, "kv_heads": 1, "mask_axes": "hm", **masking}
    yield (2 * tiles[0][-1] + 1, 150, 64), {"max_groups": 2, "causal": True, **grouped}
    for masking in MASKINGS:  # the sequences have 130, 86 and 43 keys
        yield (19, 150, 64), {"batch": 3, "lengths": 130, **masking}
    for length in (0, 1, 2, tiles[1][-1], tiles[1][-1] + 1, 151):  # the last is past the room for keys
        yield (19, 150, 64), {"batch": 3, "lengths": length, "causal": True}
    for length in (3, 700, 8200):  # with these the keys are split, and some slices are empty
        yield (1, 8200, 64), {"batch": 2, "heads": 4, "kv_heads": 1, "lengths": length}
    for rope, length in itertools.product(("halves", "interleaved"), (1, tiles[1][-1] + 1, 700, 1101)):
        yield (1, 1100, 64), {**grouped, "lengths": length, "rope": rope}
    yield (1, 150, 40), {"heads": 3, "lengths": 130, "rope": "halves", "mask": "bool", "causal": True}


def value_cases(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield unusual values, extreme scales and rows masked whole, in shapes that the suite "edges" has compiled."""
    shape, long = (19, 150, 64), ((1, 8200, 64), {"heads": 9, "kv_heads": 1})
    yield from with_each_kind(KINDS, (shape, {"batch": 2}), (shape, {"causal": True}))
    yield from with_each_kind(("huge", "tiny", "nan"), long)  # here the keys are split between workgroups
    # In f16 the first scale underflows and the products of Q and K overflow. With the second it is the other way round.
    yield shape, {"value_kind": "huge", "scale": 2.0**-27}
    yield shape, {"value_kind": "tiny", "scale": 2.0**17}
    yield shape, {"value_kind": "masked_rows", "mask": "bool"}
    added_masks = ((shape, {"mask": "add", "causal": causal}) for causal in (False, True))
    yield from with_each_kind(("masked_rows", "lowest_rows", "nan"), *added_masks)
    yield from with_each_kind(("huge", "nan"), (shape, {"batch": 3, "lengths": 130, "causal": True}))


def sanitizer_cases(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield a few small problems that cover several tiles, each kind of mask, and shared key heads."""
    m, n = (max(sizes) for sizes in tile_sizes[:2])
    yield (m, 3 * n, 32), {}
    yield (m + 3, 2 * n + 5, 40), {"causal": True}
    yield (3, n + 1, 7), {"mask": "bool", "batch": 2}
    yield (5, 2 * n + 1, 20), {"mask": "add", "heads": 4, "kv_heads": 2}
    yield (1, n + 3, 128), {}
    yield (2, 0, 8), {}
    yield (5, 2 * n + 1, 20), {"batch": 2, "lengths": n + 2, "causal": True}
    yield (1, 6 * n, 24), {"batch": 2, "heads": 2, "kv_heads": 1, "lengths": n + 2, "rope": "halves"}


def long_sum_cases(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield one query with few keys and then with many, so that a rung starts to split the keys."""
    return (((1, n, 40), {"heads": 2, "kv_heads": 1}) for n in (16, 1101))


def prefill(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield a language model's attention over a long prompt, without and with the causal mask."""
    return (((4096, 4096, 128), {"batch": 4, "heads": 16, **masking}) for masking in MASKINGS[:2])


def decode(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield a language model's attention for one new token, over a short and a long KV cache."""
    return (((1, n, 128), {"batch": 8, "heads": 32, "kv_heads": 8}) for n in (2048, 32768))


def drawn(seed: int) -> Cases:
    """Yield random problems like those of real networks, without end.

    Three kinds take turns: a sequence that attends to itself, up to 16 queries on a long cache, and 16 to 4096 queries
    on at least as many keys.
    """
    generator = random.Random(seed)

    def between(low: int, high: int) -> int:
        """Draw a size whose logarithm is uniform. Half of the sizes are rounded to a power of two."""
        exponent = generator.uniform(math.log2(low), math.log2(high))
        return min(max(round(2 ** (round(exponent) if generator.random() < 0.5 else exponent)), low), high)

    def lengths_of(kind: str) -> tuple[int, int]:
        if kind == "itself":
            return (length := between(64, MOST_QUERIES)), length
        queries = between(1, 16) if kind == "few queries" else between(16, 4096)
        return queries, between(max(queries, 256), MOST_KEYS)

    for kind in itertools.cycle(("itself", "few queries", "more keys")):
        while True:
            (m, n), d = lengths_of(kind), generator.choice(DRAWN_HEAD_SIZES)
            batch, kv_heads = generator.choice((1, 1, 2, 4, 8, 32)), generator.choice((1, 2, 4, 8, 8, 12, 16, 32))
            heads = kv_heads * generator.choice((1, 1, 2, 4, 4, 7, 8))
            cells = batch * max(heads * m, kv_heads * n) * d  # of the largest operand
            if heads <= 64 and FEWEST_SCORES <= batch * heads * m * n <= MOST_SCORES and cells <= MOST_CELLS:
                break
        yield (m, n, d), {"batch": batch, "heads": heads, "kv_heads": kv_heads, "causal": generator.random() < 0.5}


def unseen(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield the random problems that "auto" is judged on. No tuning and no cost model may be trained on them."""
    return itertools.islice(drawn(UNSEEN_SEED), UNSEEN_COUNT)


def ragged_neighbours(problem: Attention) -> list[Attention]:
    """Return small problems with the same head size and kind of mask, and lengths that tiles do not divide."""
    small = dataclasses.replace(problem, batch=1, heads=problem.group, kv_heads=1)
    if problem.has_rope:
        return [dataclasses.replace(small, shape=(1, n, problem.shape[2])) for n in (45, 515)]
    return [
        dataclasses.replace(small, shape=(m, n, problem.shape[2]), fill=fill)
        for m, n, fill in ((67, 45, "random"), (3, 515, "random"), (131, 257, "rising"))
    ]
