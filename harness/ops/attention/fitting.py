"""The problems on which attention's cost model is fitted, and how that model sees a problem."""

import bisect
import dataclasses

from harness.arrays.precision import Precision
from harness.ops.attention import suites
from harness.ops.attention.problem import Attention
from harness.ops.fitting import Fitting, Workload
from harness.ops.op import Cases

FIT_SEED = 1
# `flash_split` is compiled anew for each number of query heads that share a key head. To save time, fitting uses only
# this number and 1.
FITTED_GROUP = 4
# The cost model has separate correction factors for heads of up to each of these sizes, and for larger heads.
HEAD_SIZE_CLASSES = (64, 96, 128)


def _drawn(precision: Precision) -> Cases:
    """Yield random problems without end, none of which has the shape of one in the suite "unseen"."""
    judged = {shape for shape, _ in suites.unseen(precision, ())}
    for shape, options in suites.drawn(FIT_SEED):
        group = FITTED_GROUP if options["heads"] >= FITTED_GROUP * options["kv_heads"] else 1
        if shape not in judged:
            yield shape, {**options, "heads": group * options["kv_heads"]}


def _ragged(precision: Precision) -> Cases:
    """Yield the problems on which each variant is checked: causal queries in several tiles, and then one query."""
    yield (67, 701, 64), {"heads": FITTED_GROUP, "kv_heads": 1, "causal": True}
    yield (1, 701, 64), {"batch": 2, "heads": FITTED_GROUP, "kv_heads": 1, "lengths": 650}


def _workload(problem: Attention) -> Workload:
    """Describe the problem as one product for each key head, which has a row for each query and sums over keys."""
    (m, n, d), (q, k, v, o) = problem.shape, problem.layouts[:4]
    size_class = bisect.bisect_left(HEAD_SIZE_CLASSES, d)
    return Workload(
        batch=problem.batch * problem.key_heads,
        rows=problem.group * m,
        cols=1,
        terms=n,
        input_bytes=q.nbytes + k.nbytes + v.nbytes,
        output_bytes=o.nbytes,
        packed_bytes=0,
        sum_bytes=4 * o.cells,
        layout=2 * size_class + problem.causal,
    )


def _as_drawn(problem: Attention) -> Attention:
    """Return the problem as the cost model sees it: with a full cache, no mask and no rope.

    A single query sees every key, so `causal` is dropped for it. A header can still see whether there are lengths.
    """
    is_causal = problem.causal and problem.shape[0] > 1
    lengths = None if problem.lengths is None else problem.shape[1]
    return dataclasses.replace(problem, mask="none", lengths=lengths, rope="none", causal=is_causal)


FITTING = Fitting(
    types=("f16",),
    drawn=_drawn,
    ragged=_ragged,
    workload=_workload,
    as_drawn=_as_drawn,
    max_repeats=4,
    slice_counts_tried=2,
)
