"""Reads a checkpoint from a GGUF file or from the parts of a split one, and writes one for llama.cpp to time."""

import importlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.arrays.blocks import FORMATS
from harness.arrays.precision import FLOATS, Array
from harness.errors import BadInput
from harness.models.decoder.architecture import EMBEDDING, LLAMA, ModelConfig, full_name
from harness.models.decoder.checkpoint import Checkpoint, StoredTensor
from harness.models.files import gguf_config
from harness.models.files.gguf_config import single_value
from harness.models.files.lazy import LazyFile
from harness.ops.attention.problem import MAX_HEAD_SIZE
from harness.system.host import cores

if TYPE_CHECKING:
    from harness.models.files.gguf_reader import CheckedReader

ROPE_FACTORS = "rope_freqs"  # the name of the tensor that holds the divisor of each rope frequency
MAX_WRITING_THREADS = 8  # each may be converting a chunk of weights, which takes memory
PART_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.I | re.DOTALL)


def _map_file(path: Path) -> Array:
    return np.asarray(np.memmap(path, mode="r"))


def _dequantized(stored: Array, kind: str) -> Array:
    gguf = importlib.import_module("gguf")
    with np.errstate(all="ignore"):  # whoever uses the values refuses a NaN
        return np.asarray(gguf.dequantize(stored, gguf.GGMLQuantizationType[kind.upper()]))


@dataclass(frozen=True, kw_only=True)
class GgufTensor(StoredTensor):
    """A tensor in a GGUF file, which is mapped into memory."""

    file: LazyFile
    offset: int  # in bytes, from the start of the file
    row_bytes: int

    def _array(self) -> Array:
        return np.ndarray((*self.shape[:-1], self.row_bytes), np.uint8, self.file.opened, self.offset)

    def values(self, rows: slice) -> Array:
        if len(self.shape) == 1:
            return _dequantized(self._array(), self.kind)[rows]
        return _dequantized(self._array()[rows], self.kind)

    def blocks(self, rows: slice) -> Array | None:
        return self._array()[rows] if self.kind in FORMATS else None

    @property
    def default_type(self) -> str:
        """The tensor runs in its stored type by default, if that type has kernels.

        Any other float type runs as f16. Any other quantised type runs as q8_0, which adds little rounding error.
        """
        if self.kind in FORMATS:
            return self.kind
        return "f16" if self.kind in FLOATS else "q8_0"

    @property
    def unconverted_bytes(self) -> int | None:
        return None if self.kind in FORMATS else math.prod(self.shape[:-1]) * self.row_bytes


def _require_readable(name: str, tensor_type: Any) -> None:
    """Refuse a tensor whose type the `gguf` package cannot turn into floats."""
    _, block_bytes = importlib.import_module("gguf").GGML_QUANT_SIZES[tensor_type]
    try:
        _dequantized(np.zeros((1, block_bytes), np.uint8), tensor_type.name)
    except NotImplementedError:
        raise BadInput(f"its tensor {name:.80} is {tensor_type.name.lower()}, which cannot be dequantised") from None


def _describe_tensors(readers: dict[Path, "CheckedReader"]) -> dict[str, StoredTensor]:
    """Return the tensors of all the parts by their names, without the ending ".weight"."""
    tensors, readable_types = dict[str, StoredTensor](), set()
    for path, reader in readers.items():
        file = LazyFile(path, _map_file)
        for stored in reader.tensors:
            name, shape = stored.name.removesuffix(".weight"), tuple(map(int, reversed(stored.shape)))
            if name in tensors:
                raise BadInput(f"it has the tensor {name:.80} twice")
            if stored.tensor_type not in readable_types:
                _require_readable(name, stored.tensor_type)
                readable_types.add(stored.tensor_type)
            tensors[name] = GgufTensor(
                shape=shape,
                kind=stored.tensor_type.name.lower(),
                file=file,
                offset=stored.data_offset,
                row_bytes=stored.n_bytes // math.prod(shape[:-1]),
            )
    return tensors


def part_paths(whole: Path, count: int) -> Iterator[Path]:
    """Yield the paths that llama.cpp gives to the parts of a file, or its own path if it has only one part."""
    for number in range(1, count + 1):
        yield whole.with_stem(f"{whole.stem}-{number:05d}-of-{count:05d}") if count > 1 else whole


def _open_parts(path: Path) -> dict[Path, "CheckedReader"]:
    """Return a reader for each part of a model in order, given the path of any of them."""
    from harness.models.files.gguf_reader import open_reader  # the `gguf` package is slow to import

    given = open_reader(path)
    count, match = single_value(given.value, "split.count", int, 0), PART_NAME.fullmatch(path.name)
    if count in (0, 1):
        return {path: given}
    if not (match and match["stem"] and 0 < int(match["number"]) <= count == int(match["count"])):
        raise BadInput(f"it is one of {count} parts, so its name must be like model-00001-of-{count:05d}.gguf")
    readers = {}
    for index, part in enumerate(part_paths(path.with_name(match["stem"] + match["suffix"]), count)):
        if not part.is_file():
            raise BadInput(f"it is one of {count} parts, and {part.name} is missing")
        try:
            readers[part] = reader = given if part == path else open_reader(part)
            if [single_value(reader.value, key, int) for key in ("split.no", "split.count")] != [index, count]:
                raise BadInput(f"its keys split.no and split.count do not say that it is part {index + 1} of {count}")
        except BadInput as error:
            raise BadInput(f"the part {part.name}: {error}") from None
    return readers


def _take_rope_factors(tensors: dict[str, StoredTensor]) -> tuple[float, ...]:
    """Remove the tensor in which a Llama 3 keeps its rope scaling, if there is one, and return its values."""
    if (factors := tensors.pop(ROPE_FACTORS, None)) is None:
        return ()
    if len(factors.shape) != 1 or factors.shape[0] > MAX_HEAD_SIZE:
        raise BadInput(f"its tensor {ROPE_FACTORS} has the shape {factors.shape}, and not one factor for each pair")
    return tuple(map(float, factors.values(slice(None))))


def read(path: Path, name: str, dtype: str | None) -> Checkpoint:
    """Return the checkpoint in a GGUF file. `dtype` is the type to convert its matrices to, if any."""
    readers = _open_parts(path)
    first, *_ = readers.values()  # the first part has the metadata
    architecture, tensors = gguf_config.read_architecture(first.value), _describe_tensors(readers)
    for reader in readers.values():
        if (count := single_value(reader.value, "split.tensors.count", int, len(tensors))) != len(tensors):
            raise BadInput(f"its parts should have {count} tensors in all, and have {len(tensors)}")
    if EMBEDDING.name not in tensors:
        raise BadInput(f"it lacks the tensor {EMBEDDING.name}")
    config = gguf_config.read_config(
        first.value,
        first.fields,
        architecture,
        vocabulary_size=tensors[EMBEDDING.name].shape[0],
        rope_factors=_take_rope_factors(tensors),
    )
    return Checkpoint(
        name=name,
        config=config,
        tensors=tensors,
        dtype=dtype,
        path=next(iter(readers)),
        gguf_paths=tuple(readers),
        metadata=first.value,
        metadata_keys=tuple(first.fields),
    )


def _add_config(writer: Any, config: ModelConfig) -> None:
    for field, key in gguf_config.KEYS.items():
        add = writer.add_float32 if field in gguf_config.FLOAT_FIELDS else writer.add_uint32
        add(f"{config.architecture.gguf_name}.{key}", getattr(config, field))
    writer.add_value_length(config.head_size)
    writer.add_vocab_size(config.vocabulary_size)


def write(
    checkpoint: Checkpoint, path: Path, add_tokenizer: Callable[[Any], None] | None = None, part_bytes: int = 0
) -> Path:
    """Write a GGUF file in which each matrix has the type that it runs in, and return its path.

    It has no tokenizer, unless `add_tokenizer` adds one to the `GGUFWriter` that it is given. With `part_bytes`, it is
    split into parts of about that size, and the first part's path is returned. They are written in parallel, which
    most file systems do not allow within one file.

    The rows of queries and keys are not reordered, and a sliding window and YaRN's magnitude are left out. So llama.cpp
    takes as long on this file as on the real model, but may generate different text.
    """
    gguf, config, matrices = importlib.import_module("gguf"), checkpoint.config, checkpoint.matrices
    if sum(map(checkpoint.bytes_of, matrices)) <= part_bytes:
        part_bytes = 0  # or else the writer would warn that it has nothing to split
    writer = gguf.GGUFWriter(path, config.architecture.gguf_name, split_max_size=part_bytes)
    _add_config(writer, config)
    if add_tokenizer:
        add_tokenizer(writer)
    else:
        writer.add_tokenizer_model("none")
    vectors = {name: checkpoint.vector(name) for name in checkpoint.tensors if name not in matrices}
    if config.rope_factors and config.architecture.gguf_name == LLAMA.gguf_name:  # llama.cpp takes them in no other
        vectors[ROPE_FACTORS] = np.array(config.rope_factors, np.float32)
    for name, values in vectors.items():
        writer.add_tensor_info(full_name(name), values.shape, values.dtype, values.nbytes)
    for name in matrices:
        size, rows = checkpoint.bytes_of(name), checkpoint.tensors[name].shape[0]
        kind = gguf.GGMLQuantizationType[checkpoint.kind_of(name).upper()]
        writer.add_tensor_info(full_name(name), (rows, size // rows), np.dtype(np.uint8), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    def append_tensors(part: Path, stored_names: Iterable[str]) -> None:
        with part.open("ab") as file:
            writer.write_padding(file, file.tell())
            for name in (stored.removesuffix(".weight") for stored in stored_names):
                for chunk in [vectors[name]] if name in vectors else checkpoint.chunks(name):
                    file.write(np.ascontiguousarray(chunk).data)
                writer.write_padding(file, file.tell())

    parts = list(part_paths(path, len(writer.tensors)))
    with ThreadPoolExecutor(min(cores(), MAX_WRITING_THREADS)) as pool:
        list(pool.map(append_tensors, parts, writer.tensors))
    return parts[0]
