"""Where an array's elements lie in its buffer. Slicing and reshaping follow NumPy's rules, and move no data."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from harness.arrays.layout import Layout, pitch_of
from harness.arrays.precision import Array, element_bytes

BINDING_ALIGNMENT = 256  # bytes: the most that Vulkan lets a device ask of a binding's offset


@dataclass(frozen=True)
class View:
    element: str
    shape: tuple[int, ...]
    steps: tuple[int, ...]  # elements to the next along each axis
    start: int
    row_length: int  # of the array that the buffer was made for: the padding begins there

    @functools.cached_property
    def span(self) -> range:
        """From its first element in the buffer to past its last."""
        if 0 in self.shape:
            return range(0)
        reaches = [step * (size - 1) for size, step in zip(self.shape, self.steps, strict=True)]
        return range(self.start + sum(min(x, 0) for x in reaches), self.start + sum(max(x, 0) for x in reaches) + 1)

    @functools.cached_property
    def offset_bytes(self) -> int:
        return self.start * element_bytes(self.element)

    @functools.cached_property
    def is_transposed(self) -> bool:
        return len(self.shape) > 1 and self.steps[-2] == 1 != self.steps[-1]

    def within(self, cells: Array) -> Array:
        """The view as a NumPy array, given the elements of its span."""
        steps = [step * cells.itemsize for step in self.steps]
        return np.ndarray(
            self.shape, cells.dtype, cells.view(np.uint8), (self.start - self.span.start) * cells.itemsize, steps
        )

    def changed(self, change: Callable[[Array], Array]) -> "View":
        """NumPy does the arithmetic, on an array with no memory behind it. So `change` must only make a view."""
        before = as_strided(np.empty(0, np.uint8), self.shape, self.steps, writeable=False)
        after = change(before)
        start = self.start + after.ctypes.data - before.ctypes.data if after.size else 0
        return View(self.element, after.shape, after.strides, start, self.row_length)


@functools.lru_cache(maxsize=1024)
def layout_for(element: str, shape: tuple[int, ...]) -> Layout:
    """How a new array of this shape is stored."""
    *batch, rows, cols = (1, 1, *shape)
    return Layout("the array", element, math.prod(batch), rows, cols)


@functools.lru_cache(maxsize=1024)
def whole_view(element: str, shape: tuple[int, ...]) -> View:
    length = shape[-1] if shape else 1
    padded = (*shape[:-1], pitch_of(length, element))
    return View(element, shape, tuple(math.prod(padded[axis + 1 :]) for axis in range(len(shape))), 0, length)


@functools.lru_cache(maxsize=4096)
def fits(view: View, layout: Layout) -> bool:
    """Whether a kernel that expects `layout` can be given the view as it lies."""
    if view.element.replace("bool", "u8") != layout.element or view.offset_bytes % BINDING_ALIGNMENT:
        return False
    shape, steps = (1, 1, *view.shape), (0, 0, *view.steps)
    if (math.prod(shape[:-2]), *shape[-2:]) != (layout.batch, layout.rows, layout.cols):
        return False
    if layout.stored[1] != layout.pitch and (view.row_length != layout.stored[1] or view.start % layout.pitch):
        return False  # values would stand where the kernel expects zeros
    wanted = (*whole_view(layout.element, (*shape[:-2], *layout.stored)).steps[:-2], *layout.steps[1:])
    return all(size == 1 or step == other for size, step, other in zip(shape, steps, wanted, strict=True))


def swap_last(cells: Array) -> Array:
    """Transposes each matrix of a batch."""
    return cells.swapaxes(-1, -2)


@functools.lru_cache(maxsize=1024)
def reshaped(view: View, shape: tuple[int, ...]) -> View | None:
    """For a shape with as many elements; None if only a copy could have it."""
    try:
        return view.changed(lambda cells: cells.reshape(shape, copy=False))
    except ValueError:
        return None


@functools.lru_cache(maxsize=1024)
def resolved(size: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """With any -1 worked out. Raises ValueError if the shape does not hold `size` elements."""
    return np.broadcast_to(np.uint8(0), size).reshape(shape).shape
