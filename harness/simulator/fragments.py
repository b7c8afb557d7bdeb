"""Cooperative matrices. The threads that share one, its *team*, hold its cells in turn, row by row."""

import functools
from typing import NamedTuple

import numpy as np

from harness.arrays.precision import Array
from harness.simulator.arithmetic import Operation, signed, unsigned, wide
from harness.simulator.datatypes import Type, Value
from harness.simulator.listing import CannotSimulate
from harness.simulator.memory import MemoryPointer, touch
from harness.simulator.threads import Threads
from harness.simulator.trace import READ, WRITE, Fault

PIECE_BYTES = 16  # a fragment moves in pieces of a stored row,
ROWS_AT_ONCE = 8  # of so many rows together, as on NVIDIA's GPUs
COLUMN_MAJOR = 1
UNCLAMPED, CLAMPED_TO_CONSTANT = 0, 1


def _matrices(kind: Type, value: Array, threads: Threads) -> Array:
    """As [team, row, column]."""
    return threads.spread(value).T.reshape(-1, *kind.details[1:3])


def _shared_out(kind: Type, matrices: Array) -> Array:
    return matrices.reshape(-1, kind.count).T


def leaders(kind: Type, line: int, threads: Threads) -> Value:
    """The first thread of each running team."""
    team = kind.details[0]
    running = threads.running.reshape(-1, team)
    some = np.asarray(running.any(axis=1))
    if threads.running is not threads.real and (absent := some[:, None] & ~running).any():
        text = f"line {line} works on a fragment without {threads.name(int(absent.argmax()))}, which shares it"
        raise Fault("divergent matrix operation", "", line, text)
    return np.flatnonzero(some) * team


def multiply_add(kinds: list[Type], values: list[Array], flags: str, threads: Threads) -> Array:
    def numbers(name: str, kind: Type, value: Array) -> Array:
        if value.dtype.kind not in "iu":
            return wide(_matrices(kind, value, threads))
        view = signed if f"Matrix{name}SignedComponents" in flags else unsigned
        return view(_matrices(kind, value, threads)).astype(np.float64)  # exact, and far quicker than integers

    a, b, c = map(numbers, "ABC", kinds, values)
    total = a @ b + c
    return _shared_out(kinds[2], total.astype(np.int64) if kinds[2].dtype.kind in "iu" else total)


def transposed(old: Type, new: Type, value: Array, threads: Threads) -> Array:
    return _shared_out(new, _matrices(old, value, threads).swapaxes(1, 2))


@functools.lru_cache(maxsize=64)
def _piece_order(rows: int, pieces: int) -> Array:
    """The pieces of a stored matrix by number, in the order in which they are taken."""
    together = ROWS_AT_ONCE if rows % ROWS_AT_ONCE == 0 else rows
    return np.arange(rows * pieces).reshape(-1, together, pieces).swapaxes(1, 2).ravel()


class Places(NamedTuple):
    """Where the running teams' fragments lie in memory."""

    teams: Array  # their first threads
    offsets: Array  # in bytes, as [team, stored row, column]
    is_transposed: bool
    inside: Array | None = None  # the cells that exist, if a tensor's edge cuts some off


def _of_teams(value: Array, teams: Array, threads: Threads) -> Array:
    return threads.spread(value)[teams].astype(np.int64)[:, None, None]


def strided(kind: Type, pointer: MemoryPointer, order: Array, stride: Array, line: int, threads: Threads) -> Places:
    teams, is_transposed = leaders(kind, line, threads), order.item() == COLUMN_MAJOR
    rows, cols = np.ogrid[: kind.details[1 + is_transposed], : kind.details[2 - is_transposed]]
    start, pitch = _of_teams(pointer.offset, teams, threads), _of_teams(stride, teams, threads) * pointer.type.size
    return Places(teams, start + rows * pitch + cols * kind.stride, is_transposed)


class Tensor(NamedTuple):
    """A tensor layout of two axes. Each field but `mode` holds a value for each axis."""

    mode: int
    sizes: tuple[Array, ...] = ()
    strides: tuple[Array, ...] = ()
    starts: tuple[Array, ...] = ()


def _new_tensor(kind: Type) -> Tensor:
    if kind.details not in ((2, UNCLAMPED), (2, CLAMPED_TO_CONSTANT)):
        raise CannotSimulate("it has a tensor layout with other than two axes, or that repeats its edge")
    return Tensor(kind.details[1])


def _new_view(kind: Type) -> bool:
    """Whether it transposes."""
    if kind.details not in ((2, False, 0, 1), (2, False, 1, 0)):
        raise CannotSimulate("it has a tensor view that does more than transpose")
    return bool(kind.details[2])


def _sliced(kind: Type, tensor: Tensor, *ranges: Array) -> Tensor:
    return tensor._replace(starts=tuple(old + signed(new) for old, new in zip(tensor.starts, ranges[::2], strict=True)))


ZERO, ONE = np.zeros(1, np.int64), np.ones(1, np.int64)
TENSOR_OPERATIONS: dict[str, Operation] = {
    "CreateTensorLayoutNV": _new_tensor,
    "CreateTensorViewNV": _new_view,
    "TensorLayoutSetDimensionNV": lambda kind, tensor, *sizes: Tensor(
        tensor.mode, sizes, (sizes[1], ONE), (ZERO, ZERO)
    ),
    "TensorLayoutSetStrideNV": lambda kind, tensor, *strides: tensor._replace(strides=strides),
    "TensorLayoutSliceNV": _sliced,
}


def in_tensor(kind: Type, pointer: MemoryPointer, tensor: Tensor, turned: bool, line: int, threads: Threads) -> Places:
    teams = leaders(kind, line, threads)
    sizes, strides, starts = ([_of_teams(each, teams, threads) for each in field] for field in tensor[1:])
    rows, cols = np.ogrid[: kind.details[1 + turned], : kind.details[2 - turned]]
    rows, cols = starts[0] + rows, starts[1] + cols
    inside = (rows >= 0) & (rows < sizes[0]) & (cols >= 0) & (cols < sizes[1])
    offsets = _of_teams(pointer.offset, teams, threads) + (rows * strides[0] + cols * strides[1]) * kind.stride
    return Places(teams, offsets, turned, None if tensor.mode == UNCLAMPED or inside.all() else inside)


def _touched(kind: Type, pointer: MemoryPointer, places: Places, how: str, line: int) -> Array:
    """Records the access, and gives the index of each cell among the region's numbers."""
    assert pointer.trace
    teams, offsets, _, inside = places
    row_bytes = offsets.shape[2] * kind.stride
    is_whole = inside is None and (offsets[..., -1] - offsets[..., 0] == row_bytes - kind.stride).all()
    size = int(np.gcd(PIECE_BYTES, row_bytes)) if is_whole else kind.stride
    order = _piece_order(offsets.shape[1], row_bytes // size)
    starts = offsets[..., :: size // kind.stride].reshape(len(teams), -1)[:, order]
    who = teams[:, None] + np.arange(len(order)) * kind.details[0] // len(order)
    kept = np.ones(starts.shape, bool) if inside is None else inside.reshape(len(teams), -1)[:, order]
    if kept.any():
        touch(pointer.trace, line, how, pointer.region, starts[kept], size, who[kept], fragment_use=kind.details[3])
    if pointer.region.is_shared:
        offsets = offsets + (pointer.trace.threads.group[teams] * pointer.region.size)[:, None, None]
    return offsets // kind.stride


def load(kind: Type, pointer: MemoryPointer, places: Places, line: int, threads: Threads) -> Value:
    cells, numbers = _touched(kind, pointer, places, READ, line), pointer.region.data.view(kind.dtype)
    stored = np.zeros((threads.count // kind.details[0], *cells.shape[1:]), kind.dtype)
    found = numbers[cells] if places.inside is None else np.where(places.inside, numbers[cells * places.inside], 0)
    stored[places.teams // kind.details[0]] = found
    return _shared_out(kind, stored.swapaxes(1, 2) if places.is_transposed else stored)


def store(kind: Type, pointer: MemoryPointer, places: Places, value: Array, line: int, threads: Threads) -> None:
    cells, numbers = _touched(kind, pointer, places, WRITE, line), pointer.region.data.view(kind.dtype)
    matrices = _matrices(kind, value, threads)[places.teams // kind.details[0]]
    stored = matrices.swapaxes(1, 2) if places.is_transposed else matrices
    kept = ... if places.inside is None else places.inside
    numbers[cells[kept]] = stored[kept]
