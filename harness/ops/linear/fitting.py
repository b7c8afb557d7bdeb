"""The problems on which linear's cost model is fitted, those on which it is judged, and how it sees a problem."""

import itertools
import math
import random

from harness.arrays.precision import Precision
from harness.ops.fitting import Fitting, Workload
from harness.ops.linear.problem import Linear
from harness.ops.op import Cases, TileSizes

FIT_SEED, UNSEEN_SEED = 1, 2
BLOCK = 256  # K is a multiple of this, which every type of weights can take

# `one_token` is compiled anew for each K, so fitting uses only a few.
FITTED_KS = (512, 1024, 1536, 2048, 2816, 4096, 5632, 8192, 14336)
FITTED_TOKENS, FITTED_ROWS = (1, 2048), (256, 32768)
MAX_FITTED_WORK = 1 << 36  # M * N * K
LARGE_TOKENS, LARGE_SIZE = 128, 2048  # a large problem has at least so many tokens, and so many rows and terms
RAGGED_SHAPE = (67, 131, 2816)

UNSEEN_MATRICES, UNSEEN_COUNT = 6, 18
UNSEEN_SIZES, MAX_UNSEEN_WEIGHTS = (1024, 16384), 1 << 25  # the bounds on N and on K, and on their product
MAX_UNSEEN_TOKENS = 1024


def _log_uniform(generator: random.Random, least: float, most: float) -> int:
    size: float = least * (most / least) ** generator.random()
    return round(size)


def _drawn(precision: Precision) -> Cases:
    """Yield random problems without end. The tokens and the rows are log-uniform.

    Every third problem is large, like those of a prompt, since on such problems the variants differ by only a few
    percent. Half of the large ones have a power of two as their number of tokens, as a long prompt's passes do.
    A problem with too much work is drawn again.
    """
    generator, large_ks = random.Random(FIT_SEED), [k for k in FITTED_KS if k >= LARGE_SIZE]

    def any_shape() -> tuple[int, int, int]:
        m, n = _log_uniform(generator, *FITTED_TOKENS), _log_uniform(generator, *FITTED_ROWS)
        return m, n // 64 * 64, generator.choice(FITTED_KS)

    def large_shape() -> tuple[int, int, int]:
        m = _log_uniform(generator, LARGE_TOKENS, FITTED_TOKENS[1])
        if generator.random() < 0.5:
            m = 1 << round(math.log2(m))
        return m, _log_uniform(generator, LARGE_SIZE, FITTED_ROWS[1]) // 256 * 256, generator.choice(large_ks)

    for draw in itertools.cycle((any_shape, any_shape, large_shape)):
        shape = draw()
        while math.prod(shape) > MAX_FITTED_WORK:
            shape = draw()
        yield shape, {}


def unseen(precision: Precision, tile_sizes: TileSizes) -> Cases:
    """Yield the problems that "auto" is judged on. None of their matrices has a K that fitting uses.

    The range of tokens is cut into parts that are equal on a logarithmic scale, and one count is drawn from each. The
    problems of one matrix follow each other, so that its weights are made only once.
    """
    generator = random.Random(UNSEEN_SEED)
    matrices: list[tuple[int, int]] = []
    while len(matrices) < UNSEEN_MATRICES:
        n, k = (_log_uniform(generator, *UNSEEN_SIZES) // multiple * multiple for multiple in (64, BLOCK))
        if n * k <= MAX_UNSEEN_WEIGHTS and k not in FITTED_KS:
            matrices.append((n, k))
    bounds = [MAX_UNSEEN_TOKENS ** (part / UNSEEN_COUNT) for part in range(UNSEEN_COUNT + 1)]
    tokens = [_log_uniform(generator, *bounds[part : part + 2]) for part in range(UNSEEN_COUNT)]
    for index, matrix in enumerate(matrices):
        yield from (((m, *matrix), {}) for m in tokens[index::UNSEEN_MATRICES])


def _workload(problem: Linear) -> Workload:
    (m, n, k), (x, weights, y) = problem.shape, problem.layouts[:3]
    return Workload(
        batch=1,
        rows=m,
        cols=n,
        terms=k,
        input_bytes=x.nbytes + weights.nbytes,
        output_bytes=y.nbytes,
        packed_bytes=x.nbytes,
        sum_bytes=y.nbytes,
    )


def _as_drawn(problem: Linear) -> Linear:
    """Return the plain product, in which the weights of a gate count as further rows."""
    m, n, k = problem.shape
    return Linear((m, 2 * n if problem.gate_weights else n, k), problem.precision)


FITTING = Fitting(
    types=("q4_0", "q8_0", "q4_k", "q5_k", "q6_k"),
    drawn=_drawn,
    ragged=lambda precision: iter([(RAGGED_SHAPE, {})]),
    workload=_workload,
    as_drawn=_as_drawn,
    max_repeats=4,
    slice_counts_tried=2,
)
