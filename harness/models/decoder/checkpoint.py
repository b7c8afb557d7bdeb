"""A model's config and tensors, whichever kind of file they come from. Tensors have the names that GGUF gives them."""

import abc
import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness import api
from harness.arrays.blocks import FORMATS, Format
from harness.arrays.precision import Array
from harness.errors import BadInput
from harness.models.decoder.architecture import EMBEDDING, HEAD, ModelConfig
from harness.ops.problem import Shape
from harness.system.parallel import over_slices

FALLBACK_TYPES = ("q8_0", "f16")  # for a matrix whose rows are not whole blocks of the wanted type
WEIGHTS_IN_A_CHUNK = 1 << 24
LARGEST_F16 = float(np.finfo(np.float16).max)
F16_MAGNITUDE = 0x7FFF  # a mask of all bits but the sign
F16_INFINITY = 0x7C00  # the bits of infinity; those of a NaN are larger
BYTES_CHECKED_AT_ONCE = 2 << 20


def _has_finite_scales(blocks: Array, form: Format) -> bool:
    """Return whether every f16 in these blocks is finite. Their bits are compared, which is many times quicker."""
    halves = blocks.view(np.uint16).reshape(-1, form.block_bytes // 2)
    bits = halves[:, form.scales_at.start // 2 : form.scales_at.stop // 2]

    def is_finite(part: slice) -> bool:
        return all((column & F16_MAGNITUDE).max() < F16_INFINITY for column in bits[part].T)

    # This is the first read of a mapped file, so the threads also share the work of bringing in its pages.
    return all(over_slices(is_finite, len(bits), BYTES_CHECKED_AT_ONCE // form.block_bytes))


@dataclass(frozen=True)
class StoredTensor(abc.ABC):
    """A description of where a tensor's values are. It holds none of them, so it is cheap to send to a worker."""

    shape: Shape
    kind: str  # the type that it is stored in

    @abc.abstractmethod
    def values(self, rows: slice) -> Array:
        """Return these rows as floats."""

    def blocks(self, rows: slice) -> Array | None:
        """Return the bytes of these rows as a GGUF file has them, or None if they are not stored that way."""
        return None

    @property
    def default_type(self) -> str:
        """The type that it runs in unless another is asked for."""
        return self.kind if self.kind in FORMATS else "f16"

    @property
    def unconverted_bytes(self) -> int | None:
        """Return the tensor's size in a GGUF file if its type has no kernel and must be converted, or else None."""
        return None


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A model whose tensors have the right names and shapes. Their values are read only on request."""

    name: str
    config: ModelConfig
    tensors: Mapping[str, StoredTensor]
    dtype: str | None = None  # the type that its matrices are converted to
    path: Path | None = None  # its folder, or its first GGUF file
    gguf_paths: tuple[Path, ...] = ()  # its GGUF file, or all the parts of a split one
    # The settings in its generation_config.json that plain greedy decoding does not follow.
    ignored_settings: tuple[str, ...] = ()
    metadata: Callable[[str], Any] | None = None  # looks up a key of a GGUF file, and gives None if it is absent
    metadata_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        wanted = dict(self.config.tensor_shapes(with_head=HEAD.name in self.tensors))
        for name, shape in wanted.items():
            if name not in self.tensors:
                raise BadInput(f"it lacks the tensor {name}")
            if self.tensors[name].shape != shape:
                raise BadInput(f"its tensor {name} has the shape {self.tensors[name].shape}, and not {shape}")
        if extra := self.tensors.keys() - wanted.keys():
            family = self.config.architecture.name.capitalize()
            raise BadInput(f"it has the tensor {min(extra):.80}, which is no part of a plain {family}")

    @property
    def head(self) -> str:
        """The name of the matrix that gives the logits."""
        return HEAD.name if HEAD.name in self.tensors else EMBEDDING.name

    @property
    def matrices(self) -> list[str]:
        """The names of all the matrices."""
        return [name for name, tensor in self.tensors.items() if len(tensor.shape) == 2]

    @property
    def multiplied(self) -> list[str]:
        """These are the names of the matrices used in products, which include the embedding only if it is the head."""
        return [name for name in self.matrices if name != EMBEDDING.name or name == self.head]

    @property
    def main_type(self) -> str:
        """The type that was asked for, or else the one that holds the most bytes of its matrices."""
        sizes = collections.Counter[str]()
        for name in self.matrices:
            sizes[self.kind_of(name)] += self.bytes_of(name)
        return self.dtype or sizes.most_common(1)[0][0]

    @property
    def type_counts(self) -> dict[str, int]:
        """The number of matrices that run in each type."""
        return dict(collections.Counter(map(self.kind_of, self.matrices)))

    def without_metadata(self) -> Self:
        """Return a copy without the GGUF file's metadata, whose vocabulary can take hundreds of megabytes."""
        return dataclasses.replace(self, metadata=None)

    def kind_of(self, name: str) -> str:
        """Return the type that a matrix runs in."""
        tensor = self.tensors[name]
        wanted = self.dtype or tensor.default_type
        return next(kind for kind in (wanted, *FALLBACK_TYPES) if tensor.shape[1] % FORMATS[kind].terms == 0)

    def bytes_of(self, name: str) -> int:
        """Return the size in bytes of a matrix, in the type that it runs in."""
        rows, length = self.tensors[name].shape
        return rows * FORMATS[self.kind_of(name)].row_bytes(length)

    def blocks(self, name: str, rows: slice) -> Array:
        """Return some rows of a matrix as a GGUF file's bytes, in the type that it runs in."""
        tensor, kind = self.tensors[name], self.kind_of(name)
        if tensor.kind == kind and (stored := tensor.blocks(rows)) is not None:
            if not _has_finite_scales(stored, FORMATS[kind]):
                raise BadInput(f"{self.name}: its tensor {name} holds a NaN or an infinity")
            return stored
        try:
            return api.quantize(tensor.values(rows), kind).blocks
        except BadInput as error:
            raise BadInput(f"{self.name}: its tensor {name} cannot be converted to {kind}: {error}") from None

    def chunks(self, *names: str) -> Iterator[Array]:
        """Yield the blocks of these matrices, some megabytes at a time.

        A matrix that can be used as it lies in a mapped file takes no memory. It comes whole, so that all the cores can
        share in reading it.
        """
        for name in names:
            rows, length = self.tensors[name].shape
            is_mapped = self.gguf_paths and self.tensors[name].kind == self.kind_of(name)
            step = rows if is_mapped else max(WEIGHTS_IN_A_CHUNK // length, 1)
            yield from (self.blocks(name, slice(row, min(row + step, rows))) for row in range(0, rows, step))

    def values(self, name: str, rows: slice) -> Array:
        """Return some rows of a matrix in float32, after rounding to the type that it runs in."""
        return FORMATS[self.kind_of(name)].values(self.blocks(name, rows))

    def vector(self, name: str) -> Array:
        """Return the whole of a tensor with one axis, in float32."""
        values = np.asarray(self.tensors[name].values(slice(None)), np.float32)
        if not np.abs(values).max() <= LARGEST_F16:
            raise BadInput(f"{self.name}: its tensor {name} holds a NaN, or a value past {LARGEST_F16:g}")
        return values
