"""How a batch of matrices lies in a buffer: pitched rows, then guard cells."""

from dataclasses import dataclass

import numpy as np

from harness.definitions.precision import Array, dtype_of, element_bytes

ROW_ALIGNMENT = 16  # bytes: one vec4
GUARD_ROWS = 2
GUARD_BYTES = (4096, 1 << 20)  # least and most
PAGE = 4096

POISON = 0xFF  # NaN in every float type, so a stray read or an unwritten cell shows in the result
OUTPUT_GUARD = 0xA5  # a tiny finite number: arithmetic on a NaN could write back the same bits


def aligned_bytes(count: int) -> Array:
    """Uninitialised bytes that start on a page."""
    raw = np.empty(count + PAGE, np.uint8)
    start = -raw.ctypes.data % PAGE
    return raw[start : start + count]


@dataclass(frozen=True)
class Layout:
    """`rows` and `cols` are the logical shape; a transposed matrix is stored as cols x rows."""

    name: str
    element: str
    batch: int
    rows: int
    cols: int
    transposed: bool = False

    @property
    def itemsize(self) -> int:
        return element_bytes(self.element)

    @property
    def stored(self) -> tuple[int, int]:
        return (self.cols, self.rows) if self.transposed else (self.rows, self.cols)

    @property
    def pitch(self) -> int:
        """Elements from one stored row to the next."""
        unit = ROW_ALIGNMENT // self.itemsize
        return -(-self.stored[1] // unit) * unit

    @property
    def stride(self) -> int:
        """Elements from one matrix to the next; 0 when a single one serves the whole batch."""
        return self.stored[0] * self.pitch if self.batch > 1 else 0

    @property
    def steps(self) -> tuple[int, int, int]:
        """Elements to the next matrix, logical row and logical column."""
        return (self.stride, 1, self.pitch) if self.transposed else (self.stride, self.pitch, 1)

    @property
    def value_bytes(self) -> int:
        return self.batch * self.rows * self.cols * self.itemsize

    @property
    def body_bytes(self) -> int:
        return self.batch * self.stored[0] * self.pitch * self.itemsize

    @property
    def nbytes(self) -> int:
        least, most = GUARD_BYTES
        return self.body_bytes + min(max(GUARD_ROWS * self.pitch * self.itemsize, least), most)

    def _pitched(self, buffer: Array) -> Array:
        body = buffer[: self.body_bytes].view(dtype_of(self.element))
        return body.reshape(self.batch, self.stored[0], self.pitch)

    def _gaps(self, buffer: Array) -> Array:
        return self._pitched(buffer).view(np.uint8)[..., self.stored[1] * self.itemsize :]

    def view(self, buffer: Array) -> Array:
        """The values in `buffer` as [batch, rows, cols], without a copy."""
        stored = self._pitched(buffer)[..., : self.stored[1]]
        return stored.swapaxes(1, 2) if self.transposed else stored

    def pack(self, values: Array | float | None, *, output: bool = False) -> Array:
        """A new buffer of `values`, rounded to the element type. None leaves every cell poisoned."""
        buffer = aligned_bytes(self.nbytes)
        if values is None:
            buffer[: self.body_bytes] = POISON
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                np.copyto(self.view(buffer), values, casting="unsafe")
        self._gaps(buffer)[...] = OUTPUT_GUARD if output else 0
        buffer[self.body_bytes :] = OUTPUT_GUARD if output else POISON
        return buffer

    def stray_write(self, buffer: Array) -> str:
        """Where an output's guard cells were overwritten, or nothing if they are whole."""
        gaps = self._gaps(buffer) != OUTPUT_GUARD
        if gaps.any():
            _, row, byte = np.unravel_index(gaps.argmax(), gaps.shape)
            return f"wrote past the end of a row, at {self.name}[{row}, {self.cols + byte // self.itemsize}]"
        tail = buffer[self.body_bytes :] != OUTPUT_GUARD
        if tail.any():
            row, col = divmod(int(tail.argmax()) // self.itemsize, max(self.pitch, 1))
            return f"wrote past the end of {self.name}, at {self.name}[{self.rows + row}, {col}]"
        return ""
