"""GGUF's block formats, and the planes that their fields are sorted into for the kernels.

In a file, a block's scales and codes lie together, so nothing is aligned. On upload each kind of field gets a plane of
its own. Every bit keeps its meaning; docs/linear.md draws the result.
"""

import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.arrays.layout import ceil_div, whole_chunks
from harness.arrays.precision import Array
from harness.system.parallel import over_slices

TERMS_AT_ONCE = 1 << 20
NIBBLE_TERMS = (0, 2, 4, 6, 1, 3, 5, 7)  # in a word of codes, the even terms come first


class Planes(NamedTuple):
    """Each is an array of bytes, or 0 if the format has no such plane."""

    codes: Array | int
    high: Array | int = 0
    parts: Array | int = 0
    scales: Array | int = 0


def _nibbles(codes: Array) -> Array:
    terms = codes.reshape(-1, 8)
    words = np.empty((len(terms), 4), np.uint8)
    for byte in range(4):
        words[:, byte] = terms[:, NIBBLE_TERMS[2 * byte]] | terms[:, NIBBLE_TERMS[2 * byte + 1]] << 4
    return words


def _split(packed: Array, run: int) -> Array:
    """In each `run` of a file's bytes, the lower nibbles are the first terms and the upper ones the rest."""
    runs = packed.reshape(len(packed), -1, 1, run)
    return np.concatenate([runs & 15, runs >> 4], axis=2)


def _q4_0(blocks: Array) -> Planes:
    return Planes(_nibbles(_split(blocks[:, 2:], 16)), scales=blocks[:, :2])


def _q8_0(blocks: Array) -> Planes:
    given = np.ascontiguousarray(blocks[:, 2:]).reshape(-1, 4)
    codes = given.copy()
    codes[:, 1], codes[:, 2] = given[:, 2], given[:, 1]
    return Planes(codes, scales=blocks[:, :2])


def _q4_k(blocks: Array) -> Planes:
    parts = np.stack(importlib.import_module("gguf.quants").Q4_K.get_scale_min(blocks[:, 4:16]), axis=-1)
    return Planes(_nibbles(_split(blocks[:, 16:], 32)), parts=parts, scales=blocks[:, :4])


def _q6_k(blocks: Array) -> Planes:
    given = blocks[:, 128:192].reshape(-1, 2, 1, 32)
    upper = np.concatenate([given >> shift & 3 for shift in (0, 2, 4, 6)], axis=2).reshape(-1, 2, 8)
    high = np.zeros((len(upper), 4), np.uint8)  # a byte serves the same byte of two words of codes
    for word, place in itertools.product(range(2), range(8)):
        high[:, place // 2] |= upper[:, word, NIBBLE_TERMS[place]] << 4 * word + 2 * (place % 2)
    return Planes(_nibbles(_split(blocks[:, :128], 64)), high, blocks[:, 192:208], blocks[:, 208:])


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    terms: int  # in a block
    block_bytes: int  # in a file
    plane_bytes: tuple[int, ...]  # that a block takes in each plane
    sort: Callable[[Array], Planes]  # takes [blocks, bytes]
    scales_at: slice  # the bytes of a block that are f16 scales

    def row_bytes(self, length: int) -> int:
        return length // self.terms * self.block_bytes

    def _plane_rows(self, length: int) -> list[int]:
        """The bytes of a row in each plane. Rows of codes are padded to 16."""
        codes, *others = (length // self.terms * size for size in self.plane_bytes)
        return [whole_chunks(codes), *others]

    def offsets(self, rows: int, length: int) -> list[int]:
        """Of each plane, in bytes, and then of the end."""
        return [0, *itertools.accumulate(whole_chunks(rows * size) for size in self._plane_rows(length))]

    def planes(self, blocks: Array, length: int) -> list[Array]:
        """For some rows of a file, as [rows, bytes]: their bytes in each plane."""
        sizes = self._plane_rows(length)
        if self.terms == 1 and sizes[0] == blocks.shape[1]:  # there is nothing to sort
            return [blocks.reshape(-1)]
        found = [np.zeros((len(blocks), size), np.uint8) for size in sizes]

        def fill(rows: slice) -> None:
            for plane, values in zip(found, self.sort(blocks[rows].reshape(-1, self.block_bytes)), strict=True):
                if isinstance(values, np.ndarray):
                    by_rows = values.reshape(len(plane[rows]), -1)
                    plane[rows, : by_rows.shape[1]] = by_rows

        if blocks.size:
            over_slices(fill, len(blocks), ceil_div(TERMS_AT_ONCE, length))
        return [plane.reshape(-1) for plane in found]

    def pieces(self, chunks: Iterable[Array], rows: int, length: int) -> Iterator[tuple[int, Array]]:
        """The sorted bytes of a matrix whose rows come in chunks, some megabytes at a time, each with its offset."""
        starts, sizes, row = self.offsets(rows, length), self._plane_rows(length), 0
        step = ceil_div(16 * TERMS_AT_ONCE, max(length, 1))
        for blocks in (chunk[first : first + step] for chunk in chunks for first in range(0, len(chunk), step)):
            for start, size, plane in zip(starts, sizes, self.planes(blocks, length), strict=False):
                yield start + row * size, plane
            row += len(blocks)

    def arranged(self, blocks: Array, length: int) -> Array:
        whole = np.zeros(self.offsets(len(blocks), length)[-1], np.uint8)
        for start, piece in self.pieces([blocks], len(blocks), length):
            whole[start : start + len(piece)] = piece
        return whole

    def values(self, blocks: Array) -> Array:
        """As the `gguf` package reads [rows, bytes], in float32."""
        if not blocks.size:
            return np.zeros((len(blocks), blocks.shape[1] // self.block_bytes * self.terms), np.float32)
        gguf = importlib.import_module("gguf")
        values: Array = gguf.dequantize(np.ascontiguousarray(blocks), gguf.GGMLQuantizationType[self.name.upper()])
        return values

    def random(self, rows: int, length: int, random: np.random.Generator, size: float = 1.0) -> Array:
        """Any codes, under scales of either sign that vary fourfold and keep weights within about `size`."""
        count = rows * (length // self.terms)
        blocks, seed = np.empty((count, self.block_bytes), np.uint8), int(random.integers(1 << 62))

        def fill(part: slice) -> None:
            source, some = np.random.default_rng([seed, part.start]), blocks[part]
            some[...] = (
                source.integers(1 << 64, size=ceil_div(some.size, 8), dtype=np.uint64)
                .view(np.uint8)[: some.size]
                .reshape(some.shape)
            )
            draws = source.random((len(some), 1), np.float32) * 1.5 - 0.75
            scales = (
                (draws + np.copysign(np.float32(0.25), draws)) * size * np.array(LARGEST_SCALES[self.name], np.float32)
            )
            some[:, self.scales_at] = scales.astype(np.float16).view(np.uint8)

        over_slices(fill, count, TERMS_AT_ONCE // self.terms)
        return blocks.reshape(rows, self.row_bytes(length))


LARGEST_SCALES = {"f16": [1], "q8_0": [1 / 128], "q4_0": [1 / 8], "q4_k": [1 / 512, 7.5 / 512], "q6_k": [1 / 4096]}
FORMATS = {
    each.name: each
    for each in (
        Format("f16", 1, 2, (2, 0, 0, 0), Planes, slice(0, 2)),
        Format("q8_0", 32, 34, (32, 0, 0, 2), _q8_0, slice(0, 2)),
        Format("q4_0", 32, 18, (16, 0, 0, 2), _q4_0, slice(0, 2)),
        Format("q4_k", 256, 144, (128, 0, 16, 4), _q4_k, slice(0, 4)),
        Format("q6_k", 256, 210, (128, 64, 16, 2), _q6_k, slice(208, 210)),
    )
}
