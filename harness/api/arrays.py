"""Arrays that stay on the device."""

import functools
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from harness.api.choosing import DeviceName
from harness.api.recording import THIS_THREAD, Resident
from harness.api.resident import copied, copy_between, flattened, new_array, read, require_ready, turn, uploaded, write
from harness.api.weights import Weights, home_of, moved_to
from harness.arrays.dlpack import as_numpy
from harness.arrays.precision import FLOATS, Array, dtype_of, element_of
from harness.arrays.views import View, fits, layout_for, resolved
from harness.errors import BadInput
from harness.ops.problem import Shape
from harness.runtime.vulkan.context import Context, context_for
from harness.runtime.vulkan.discovery import select_device


def element_named(name: str, dtype: np.dtype[Any]) -> str:
    if (element := element_of(dtype)) is None:
        raise TypeError(f"{name} has the type {dtype}; use float16, bfloat16, float32, float64, or 8-bit integers")
    return element


def _element_for(dtype: DTypeLike) -> str:
    is_bfloat = isinstance(dtype, str) and dtype == "bfloat16"  # a name that NumPy has only once ml_dtypes is imported
    return "bf16" if is_bfloat else element_named("the array", np.dtype(dtype))


class DeviceArray:
    """Made by `to_device` or `empty`, or as a result. Indexing, `T`, `transpose` and `reshape` share its memory."""

    def __init__(self, array: Resident) -> None:
        self._array = array

    @property
    def shape(self) -> Shape:
        return self._array.view.shape

    @property
    def ndim(self) -> int:
        return len(self._array.view.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._array.view.element)

    @property
    def device(self) -> int:
        """The index that `gemm-ladder devices` shows."""
        return self._array.context.info.index

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["DeviceArray"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self._array.context.info.name!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceArray cannot be pickled or deep-copied; use its numpy() or copy()")

    @functools.cached_property
    def T(self) -> "DeviceArray":
        return self.transpose()

    def transpose(self, *axes: Any) -> "DeviceArray":
        return DeviceArray(self._array.changed(lambda cells: cells.transpose(*axes)))

    def __getitem__(self, index: Any) -> "DeviceArray":
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            if isinstance(part, bool) or not (
                part is None or part is ... or isinstance(part, slice | numbers.Integral)
            ):
                raise TypeError(f"a DeviceArray is indexed by whole numbers and slices, not by {type(part).__name__}")
        whole = parts if ... in parts else (*parts, ...)  # so that one cell is a view too
        return DeviceArray(self._array.changed(lambda cells: cells[whole]))

    def reshape(self, *shape: Any) -> "DeviceArray":
        """As in NumPy, it is a copy if no view can have that shape."""
        wanted = resolved(self.size, tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
        if view := self._array.reshaped(wanted):
            return DeviceArray(view)
        with turn(self._array.context):
            return DeviceArray(flattened(self._array)).reshape(wanted)

    def astype(self, dtype: DTypeLike) -> "DeviceArray":
        """A copy, with its rows one after another."""
        element = _element_for(dtype)
        _require_convertible(self, element)
        with turn(self._array.context):
            return DeviceArray(copied(self._array, element))

    def copy(self) -> "DeviceArray":
        return self.astype(self.dtype)

    def _require_outside_recording(self, verb: str) -> None:
        recording = THIS_THREAD.recording
        if recording and self._array.memory.allocation in recording.buffers:
            raise BadInput(
                f"cannot {verb} an array that the graph uses while it is being recorded; do it after the `with`"
            )

    def numpy(self) -> Array:
        """A new array of its values. It waits for the calls that they come from."""
        self._require_outside_recording("read")
        require_ready(self._array.memory)
        with self._array.context:
            return read(self._array)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def write(self, values: ArrayLike) -> None:
        """Replaces its values by those of an array of its shape. Floats are rounded to its type."""
        self._require_outside_recording("write")
        if isinstance(values, DeviceArray):
            copy(values, out=self)
            return
        given = as_numpy("values", values)
        if given.shape != self.shape:
            raise ValueError(f"the values have the shape {given.shape}, and the array has {self.shape}")
        rounds = self._array.view.element in FLOATS and (element_of(given.dtype) or given.dtype.kind in "iu")
        if not (rounds or np.can_cast(given.dtype, self.dtype)):
            raise TypeError(f"the values are {given.dtype}, which does not fit an array of {self.dtype}")
        with turn(self._array.context):
            write(self._array, given)

    def wait(self) -> None:
        """Returns when every call made so far on its device has finished."""
        with self._array.context as context:
            context.stream.wait()


def _require_convertible(array: DeviceArray, element: str) -> None:
    if element == "bool" != array._array.view.element:
        raise TypeError(f"cannot convert {array.dtype} to bool on the device")


def resident_of(array: DeviceArray) -> Resident:
    return array._array


def bytes_of(matrix: DeviceArray) -> DeviceArray:
    """The memory of a matrix that lies as plain rows, or else of a copy that does."""
    view = matrix._array.view
    layout = layout_for(view.element, view.shape)
    memory, view = matrix._array if fits(view, layout) else matrix.copy()._array
    return DeviceArray(Resident(memory, View("u8", (layout.nbytes,), (1,), view.offset_bytes, layout.nbytes)))


def common_context(arrays: Iterable[object]) -> Context | None:
    """That of the DeviceArrays among these, if there are any."""
    found = None
    for array in arrays:
        if isinstance(array, DeviceArray):
            context = array._array.context
            if found and found is not context:
                if found.failure or context.failure:
                    return found if found.failure else context  # which says so when it is used
                raise BadInput(f"the arrays are on two devices: {found.info.name} and {context.info.name}")
            found = context
    return found


def _context(device: DeviceName) -> Context:
    return context_for(select_device(None if device is None else str(device)).index)


@overload
def to_device(array: Weights, device: DeviceName = None) -> Weights: ...
@overload
def to_device(array: ArrayLike, device: DeviceName = None) -> DeviceArray: ...


def to_device(array: ArrayLike | Weights, device: DeviceName = None) -> DeviceArray | Weights:
    """Uploads a copy of anything that NumPy or DLPack can read. A DeviceArray that is there already is returned."""
    if isinstance(array, Weights):
        return moved_to(array, (device is None and home_of(array)) or _context(device))
    if isinstance(array, DeviceArray) and (device is None or array._array.context is _context(device)):
        return array
    values = as_numpy("array", array)
    element, context = element_named("array", values.dtype), _context(device)
    with turn(context):
        return DeviceArray(uploaded(context, values, element, reusable=False))


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32, device: DeviceName = None) -> DeviceArray:
    """An array with undefined values, to pass as `out`."""
    sizes = np.broadcast_to(np.uint8(0), shape).shape
    element, context = _element_for(dtype), _context(device)
    with turn(context):
        return DeviceArray(new_array(context, element, sizes))


def copy(array: DeviceArray, *, out: DeviceArray) -> DeviceArray:
    """Copies one array or view into another of its shape on the device, converting its type."""
    if not (isinstance(array, DeviceArray) and isinstance(out, DeviceArray)):
        raise TypeError("copy takes two DeviceArrays; `write` and `numpy` move values from and to the host")
    if array.shape != out.shape:
        raise ValueError(f"out has the shape {out.shape}; it must be {array.shape}")
    _require_convertible(array, out._array.view.element)
    with turn(common_context((array, out)) or out._array.context):
        copy_between(array._array, out._array)
    return out
