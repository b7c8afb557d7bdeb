"""Reads a GGUF file, and tests every count, size and offset against the file's length before using it.

The `gguf` package's own reader trusts a file: a damaged count makes it allocate without end, and it accepts any offset
for a tensor. It also makes several objects for each item of an array, which costs seconds and much memory for a real
vocabulary. The subclass here adds the tests, and keeps an array as one view of the file until its values are asked for.

Importing `gguf` is slow, so import this module late.
"""

import contextlib
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFValueType

from harness.arrays.layout import ceil_div
from harness.arrays.precision import Array
from harness.errors import BadInput
from harness.models.files.extras import one_line

MAX_HEADER_BYTES = 1 << 27  # the keys and the list of tensors; the largest vocabularies take about a tenth of this
MAX_ARRAY_ITEMS = 1 << 22
MAX_KEYS = MAX_TENSORS = 1 << 15
MAX_AXES = 4

STRING_LENGTH = struct.Struct("<Q")  # this comes before the bytes of each string
ARRAY_HEAD_BYTES = 12  # the type of an array's items, and their number
SMALLEST_KEY_BYTES, SMALLEST_TENSOR_ENTRY_BYTES = 13, 24
OTHER_FILES = {b"version https://git-lfs": "a pointer of Git LFS, whose model was not downloaded"}


def _damaged(detail: str) -> BadInput:
    return BadInput(f"it is cut short or damaged: {detail}")


def _text(stored: bytes, what: str) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        raise BadInput(f"{what} is not UTF-8") from None


def _string_ends(data: Array, count: int) -> Sequence[int]:
    """Return the offset at which each of the `count` strings at the start of `data` ends."""
    # A vocabulary and its merges have some 400,000 strings, so the loop does as little as it can.
    view, length_at, length_bytes, end = data.data, STRING_LENGTH.unpack_from, STRING_LENGTH.size, 0
    with contextlib.suppress(struct.error, OverflowError):  # a length lies past the end
        ends = [end := end + length_bytes + length_at(view, end)[0] for _ in range(count)]
        if end <= len(view):
            return ends
    raise _damaged("an array of strings goes past the end of its header")


class CheckedReader(gguf.GGUFReader):
    """A reader of one GGUF file, which has accounted for every byte of it. Use `open_reader` to make one."""

    _is_in_header = True

    def _require_room(self, offset: int, size: int, what: str) -> None:
        if offset + size > len(self.data):
            raise _damaged(f"{what} would end at byte {offset + size}, and the file has {len(self.data)}")
        if self._is_in_header and offset + size > MAX_HEADER_BYTES:
            raise _damaged(f"{what} would make its header longer than the limit of {MAX_HEADER_BYTES >> 20} MiB")

    def _require_count(self, offset: int, count: int, what: str, *, item_bytes: int, limit: int) -> None:
        self._require_room(offset, count * item_bytes, f"{count} {what}")
        if count > limit:
            raise _damaged(f"it has {count} {what}, and the limit is {limit}")

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        self._require_room(int(offset), int(count) * np.dtype(dtype).itemsize, "a value")
        return super()._get(offset, dtype, count, override_order)

    def _build_fields(self, offs: int, count: int) -> int:
        if self.endianess != gguf.GGUFEndian.LITTLE:
            raise BadInput("its byte order is big-endian; only little-endian files are read")
        self._require_count(offs, int(count), "keys", item_bytes=SMALLEST_KEY_BYTES, limit=MAX_KEYS)
        return super()._build_fields(offs, count)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Array], list[int], list[Any]]:
        """Return a value's size, parts, index of its data among those parts, and types. An array's data is one part."""
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        stored_type, stored_count = self._get(orig_offs, np.uint32), self._get(orig_offs + 4, np.uint64)
        item_type, count, start = GGUFValueType(stored_type[0]), int(stored_count[0]), orig_offs + ARRAY_HEAD_BYTES
        if item_type == GGUFValueType.ARRAY:
            raise BadInput("it has an array of arrays, which llama.cpp does not read either")
        dtype = np.dtype(self.gguf_scalar_to_np.get(item_type, np.uint64))  # a string takes at least its length's bytes
        self._require_count(start, count, "items in an array", item_bytes=dtype.itemsize, limit=MAX_ARRAY_ITEMS)
        if item_type == GGUFValueType.STRING:
            ends = _string_ends(self.data[start:MAX_HEADER_BYTES], count)
            items = self._get(start, np.uint8, ends[-1] if ends else 0)
        else:
            items = self._get(start, dtype, count)
        return (
            ARRAY_HEAD_BYTES + items.nbytes,
            [stored_type, stored_count, items],
            [2],
            [GGUFValueType.ARRAY, item_type],
        )

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[gguf.ReaderField]]:
        self._require_count(offs, int(count), "tensors", item_bytes=SMALLEST_TENSOR_ENTRY_BYTES, limit=MAX_TENSORS)
        return super()._build_tensor_info(offs, count)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """Make the tensors, which must follow each other in order, as llama.cpp demands, and fill the file."""
        self._is_in_header, start, end = False, int(start_offs), 0
        for field in fields:
            size, offset = _size_of_tensor(field), int(field.parts[-1][0])
            if offset != end:
                raise _damaged(f"its tensor {field.name:.80} starts at offset {offset}, and belongs at {end}")
            self._require_room(start + offset, size, f"its tensor {field.name:.80}")
            end += ceil_div(size, int(self.alignment)) * int(self.alignment)
        if len(self.data) > start + end:
            raise _damaged(f"its last {len(self.data) - start - end} bytes belong to no tensor")
        super()._build_tensors(start, fields)

    def value(self, key: str) -> Any:
        """Return the value of a key in the metadata as a plain string, number or list, or None if it is absent."""
        if (field := self.get_field(key)) is None:
            return None
        what, items = f"the value of its key {key:.80}", field.parts[-1]
        if field.types == [GGUFValueType.STRING]:
            return _text(items.tobytes(), what)
        if field.types == [GGUFValueType.ARRAY, GGUFValueType.STRING]:
            stored, ends = items.tobytes(), _string_ends(items, int(field.parts[-2][0]))
            spans = zip([0, *ends], ends, strict=False)
            return [_text(stored[start + STRING_LENGTH.size : end], what) for start, end in spans]
        return field.contents()


def _size_of_tensor(field: gguf.ReaderField) -> int:
    """Return the size in bytes of the tensor that an entry of the header describes, or refuse its type or shape."""
    *_, stored_shape, stored_type, _ = field.parts
    name, number = f"its tensor {field.name:.80}", int(stored_type[0])
    if number not in gguf.GGML_QUANT_SIZES:
        raise BadInput(f"{name} has the unknown type {number}")
    if not 0 < len(stored_shape) <= MAX_AXES:
        raise _damaged(f"{name} has {len(stored_shape)} axes")
    shape, kind = stored_shape.tolist(), gguf.GGMLQuantizationType(number)
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    if 0 in shape or shape[0] % block_weights:
        raise _damaged(
            f"{name} has the shape {tuple(reversed(shape))}, whose rows are not blocks of {kind.name.lower()}"
        )
    return int(math.prod(shape) // block_weights * block_bytes)


def open_reader(path: Path) -> CheckedReader:
    """Return the reader of a GGUF file, or refuse a file that is damaged or of another kind."""
    with path.open("rb") as file:
        start = file.read(max(map(len, OTHER_FILES)))
    if not start.startswith(b"GGUF"):
        raise BadInput(f"it is {OTHER_FILES.get(start, 'not a GGUF file') if start else 'empty'}")
    try:
        return CheckedReader(path)
    except UnicodeDecodeError:
        raise _damaged("the name of a key or of a tensor is not UTF-8") from None
    except (ValueError, KeyError, OverflowError) as error:
        raise (error if isinstance(error, BadInput) else _damaged(one_line(error))) from None
