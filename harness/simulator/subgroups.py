"""Instructions in which the lanes of a subgroup see each other's values.

Each function takes the threads, and the operands after the scope.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.arrays.precision import Array
from harness.simulator.arithmetic import Operation, signed, unsigned, wide
from harness.simulator.datatypes import Value
from harness.simulator.threads import Threads, ballot_words


def _in_runs(threads: Threads, value: Array, length: int) -> Array:
    return threads.spread(value).reshape(*value.shape[:-1], -1, length)


def _from_lane(choose: Callable[..., Array]) -> Operation:
    """choose(own lane, *operands) says which lane each reads."""

    def operation(threads: Threads, value: Array, *operands: Array) -> Value:
        lane = threads.numbers % threads.lanes
        source = choose(lane, *(each.astype(np.int64) for each in operands)) % threads.lanes
        return threads.spread(value)[..., threads.numbers - lane + source]

    return operation


def _rotated(lane: Array, by: Array, cluster: Array | None = None) -> Value:
    return lane + by if cluster is None else lane - lane % cluster + (lane + by) % cluster


def _first_running(threads: Threads) -> Value:
    first = threads.running.reshape(-1, threads.lanes).argmax(axis=1).repeat(threads.lanes)
    return threads.numbers - threads.numbers % threads.lanes + first


def _combining(function: np.ufunc, neutral: Callable[[Any], Any], view: Operation = np.asarray) -> Operation:
    def operation(threads: Threads, how: str, value: Array, cluster: Array | None = None) -> Value:
        value = view(value)
        nothing = np.array(neutral(value.dtype)).astype(value.dtype)
        length = threads.lanes if cluster is None else min(cluster.item(), threads.lanes)
        runs = _in_runs(threads, np.where(threads.running, value, nothing), length)
        partial = function.accumulate(runs, axis=-1, dtype=value.dtype)
        if how == "ExclusiveScan":
            partial = np.concatenate([np.full_like(partial[..., :1], nothing), partial[..., :-1]], axis=-1)
        elif how != "InclusiveScan":
            partial = partial[..., -1:].repeat(length, axis=-1)
        return partial.reshape(*value.shape[:-1], -1)

    return operation


_all, _any = _combining(np.logical_and, lambda _: True), _combining(np.logical_or, lambda _: False)


def _all_equal(threads: Threads, value: Array) -> Value:
    same = threads.spread(value)[..., _first_running(threads)] == value
    return _all(threads, "Reduce", np.atleast_2d(same).all(axis=0))


def _ballot(threads: Threads, flag: Array) -> Value:
    return ballot_words((flag & threads.running).reshape(-1, threads.lanes)).repeat(threads.lanes, axis=1)


def _flags(threads: Threads, words: Array) -> Array:
    """Each thread's ballot, as [thread, lane]."""
    as_bytes = np.ascontiguousarray(threads.spread(words).T).view(np.uint8)
    return np.unpackbits(as_bytes, axis=1, bitorder="little")[:, : threads.lanes]


def _bit_count(threads: Threads, how: str, words: Array) -> Value:
    lane = threads.numbers[:, None] % threads.lanes
    end: Any = {"Reduce": threads.lanes, "InclusiveScan": lane + 1, "ExclusiveScan": lane}[how]
    return (_flags(threads, words) * (np.arange(threads.lanes) < end)).sum(axis=1)


def _bit(threads: Threads, words: Array, lane: Array) -> Value:
    return _flags(threads, words)[threads.numbers, lane % threads.lanes]


INTEGER_VIEWS = {"S": signed, "U": unsigned}

OPERATIONS: dict[str, Operation] = {
    "Elect": lambda threads: threads.numbers == _first_running(threads),
    "All": lambda threads, flag: _all(threads, "Reduce", flag),
    "Any": lambda threads, flag: _any(threads, "Reduce", flag),
    "AllEqual": _all_equal,
    "BroadcastFirst": lambda threads, value: threads.spread(value)[..., _first_running(threads)],
    **dict.fromkeys(("Broadcast", "Shuffle"), _from_lane(lambda lane, other: other)),
    "ShuffleXor": _from_lane(np.bitwise_xor),
    "ShuffleUp": _from_lane(np.subtract),
    "ShuffleDown": _from_lane(np.add),
    "RotateKHR": _from_lane(_rotated),
    "QuadBroadcast": _from_lane(lambda lane, index: lane - lane % 4 + index),
    "QuadSwap": _from_lane(lambda lane, direction: lane ^ (direction + 1)),
    "Ballot": _ballot,
    "InverseBallot": lambda threads, words: _bit(threads, words, threads.numbers),
    "BallotBitExtract": _bit,
    "BallotBitCount": _bit_count,
    "BallotFindLSB": lambda threads, words: _flags(threads, words).argmax(axis=1),
    "BallotFindMSB": lambda threads, words: threads.lanes - 1 - _flags(threads, words)[:, ::-1].argmax(axis=1),
    "IAdd": _combining(np.add, lambda _: 0),
    "IMul": _combining(np.multiply, lambda _: 1),
    "FAdd": _combining(np.add, lambda _: 0, wide),
    "FMul": _combining(np.multiply, lambda _: 1, wide),
    "FMin": _combining(np.fmin, lambda _: np.inf, wide),
    "FMax": _combining(np.fmax, lambda _: -np.inf, wide),
    **{f"{x}Min": _combining(np.minimum, lambda dtype: np.iinfo(dtype).max, view) for x, view in INTEGER_VIEWS.items()},
    **{f"{x}Max": _combining(np.maximum, lambda dtype: np.iinfo(dtype).min, view) for x, view in INTEGER_VIEWS.items()},
    "BitwiseAnd": _combining(np.bitwise_and, lambda _: -1),
    "BitwiseOr": _combining(np.bitwise_or, lambda _: 0),
    "BitwiseXor": _combining(np.bitwise_xor, lambda _: 0),
    "LogicalAnd": _all,
    "LogicalOr": _any,
    "LogicalXor": _combining(np.logical_xor, lambda _: False),
}
