"""Arrays that stay on the device."""

import functools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from harness.api.choosing import DeviceName
from harness.api.printing import values_text
from harness.api.recording import THIS_THREAD, Resident
from harness.api.resident import (
    copied,
    copy_between,
    new_array,
    read,
    require_ready,
    reshaped_copy,
    submitting,
    uploaded,
    write,
)
from harness.api.weights import Weights, home_of, moved_to
from harness.arrays.dlpack import CPU, as_numpy, capsule_of_copy, require_host_copy
from harness.arrays.precision import FLOATS, Array, dtype_of, element_of
from harness.arrays.views import View, is_stored_as, layout_for, resolved_shape
from harness.errors import BadInput, LadderError
from harness.ops.problem import Shape
from harness.runtime.vulkan.context import Context, context_for
from harness.runtime.vulkan.discovery import select_device


def element_named(name: str, dtype: np.dtype[Any]) -> str:
    """Return the harness's name for the type of the argument called `name`, or raise TypeError if it has none."""
    if (element := element_of(dtype)) is None:
        raise TypeError(
            f"{name} has the type {dtype}; use float16, bfloat16, float32, float64, int32, or 8-bit integers"
        )
    return element


def _element_for(dtype: DTypeLike) -> str:
    is_bfloat = isinstance(dtype, str) and dtype == "bfloat16"  # a name that NumPy has only once ml_dtypes is imported
    return "bf16" if is_bfloat else element_named("the array", np.dtype(dtype))


class DeviceArray:
    """An array that stays in a Vulkan device's memory.

    `to_device` and `empty` make one, and so does any function that is given one. Indexing with whole numbers and
    slices, `T`, `transpose`, `reshape` and `ravel` give views of its memory wherever NumPy's do. `x @ y` is
    `gemm(x, y)`, and the other operators raise a TypeError that names the function to use. `np.asarray`,
    `np.from_dlpack` and `torch.from_dlpack` give a copy on the host.

    Examples
    --------
    >>> import harness, numpy as np
    >>> x = harness.to_device(np.float32([[1, 2], [3, 4]]))
    >>> np.from_dlpack(x @ x)
    array([[ 7., 10.],
           [15., 22.]], dtype=float32)
    """

    def __init__(self, array: Resident) -> None:
        self._array = array

    if TYPE_CHECKING:  # operators.py defines these

        def __matmul__(self, other: ArrayLike) -> "DeviceArray": ...
        def __rmatmul__(self, other: ArrayLike) -> "DeviceArray": ...
        def __imatmul__(self, other: ArrayLike) -> "DeviceArray": ...

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._array.view.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._array.view.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._array.view.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements."""
        return dtype_of(self._array.view.element)

    @property
    def device(self) -> int:
        """The index of the array's device, as `gemm-ladder devices` shows it."""
        return self._array.context.info.index

    @functools.cached_property
    def T(self) -> "DeviceArray":
        """A view with the axes in reverse order."""
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["DeviceArray"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth value of an array of {self.size} elements is ambiguous; "
                "use x.numpy().any(), x.numpy().all(), or `x is not None`"
            )
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self._as_scalar())

    def __int__(self) -> int:
        return int(self._as_scalar())

    def _as_scalar(self) -> Array:
        if self.ndim:
            raise TypeError(f"only an array with no axes is a number, and this one is {self.shape}; use x.numpy()")
        return self.numpy()

    def __repr__(self) -> str:
        prefix = "DeviceArray("
        if self._array.memory.awaits_graph:
            values = "<a result of a graph that has not run>"
        elif self._is_being_recorded():
            values = "<in a graph that is being recorded>"
        else:
            try:
                values = values_text(self._array, prefix)
            except LadderError as error:  # the device is lost, or this process is a fork
                values = f"<cannot be read: {error}>"
        return f"{prefix}{values}, shape={self.shape}, dtype={self.dtype}, device={self._array.context.info.name!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceArray cannot be pickled or deep-copied; use its numpy() or copy()")

    def __getitem__(self, index: Any) -> "DeviceArray":
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            is_basic = part is None or part is ... or isinstance(part, slice | numbers.Integral)
            if isinstance(part, bool) or not is_basic:
                raise TypeError(f"a DeviceArray is indexed by whole numbers and slices, not by {type(part).__name__}")
        with_ellipsis = parts if ... in parts else (*parts, ...)  # which makes a single element a view too
        return DeviceArray(self._array.changed(lambda cells: cells[with_ellipsis]))

    def transpose(self, *axes: Any) -> "DeviceArray":
        """Return a view with the axes in another order.

        Parameters
        ----------
        *axes : int, or one tuple of int
            The old axes in their new order. Without any, the order is reversed.

        Returns
        -------
        DeviceArray
            A view of the same memory.

        Examples
        --------
        >>> import harness
        >>> harness.empty((2, 3, 4)).transpose(1, 0, 2).shape
        (3, 2, 4)
        """
        return DeviceArray(self._array.changed(lambda cells: cells.transpose(*axes)))

    def reshape(self, *shape: Any, copy: bool | None = None) -> "DeviceArray":
        """Return the same elements in another shape.

        Parameters
        ----------
        *shape : int, or one tuple of int
            The new shape. One length may be -1, and is then worked out.
        copy : bool, optional
            True always copies, and False never does.

        Returns
        -------
        DeviceArray
            A view wherever NumPy gives one, and otherwise a copy.

        Raises
        ------
        ValueError
            If the shape has another size, or if `copy` is False and no view can have that shape.

        Examples
        --------
        >>> import harness, numpy as np
        >>> x = harness.to_device(np.zeros((2, 3), np.float32))
        >>> x.reshape(-1).write(np.arange(6))
        >>> x.numpy()
        array([[0., 1., 2.],
               [3., 4., 5.]], dtype=float32)
        """
        is_one_sequence = len(shape) == 1 and np.iterable(shape[0])
        wanted = resolved_shape(self.size, tuple(shape[0]) if is_one_sequence else shape)
        if not copy and (view := self._array.reshaped(wanted)):
            return DeviceArray(view)
        if copy is not None and not copy:
            raise ValueError(f"copy is False, but no view of this array can have the shape {wanted}")
        with submitting(self._array.context):
            return DeviceArray(reshaped_copy(self._array, wanted))

    def ravel(self) -> "DeviceArray":
        """Return the elements along one axis, row after row.

        Returns
        -------
        DeviceArray
            As in NumPy, a view if the array is C-contiguous, and otherwise a copy.

        Examples
        --------
        >>> import harness
        >>> harness.empty((2, 3)).ravel().shape
        (6,)
        """
        return self.reshape(-1, copy=not self._array.view.is_contiguous)

    def astype(self, dtype: DTypeLike) -> "DeviceArray":
        """Return a copy on the device, converted to another type.

        Parameters
        ----------
        dtype : data-type
            A float type, "bfloat16", int8, uint8 or int32.

        Returns
        -------
        DeviceArray
            A new array in C order, even if the type is the same.

        Examples
        --------
        >>> import harness, numpy as np
        >>> harness.to_device(np.float32([1, 2])).astype(np.float16).numpy()
        array([1., 2.], dtype=float16)
        """
        element = _element_for(dtype)
        _require_convertible(self, element)
        with submitting(self._array.context):
            return DeviceArray(copied(self._array, element))

    def copy(self) -> "DeviceArray":
        """Return a copy on the device.

        Returns
        -------
        DeviceArray
            A new array in C order.

        Examples
        --------
        >>> import harness, numpy as np
        >>> x = harness.to_device(np.float32([1, 2]))
        >>> kept = x.copy()
        >>> x.write([0, 0])
        >>> kept.numpy()
        array([1., 2.], dtype=float32)
        """
        return self.astype(self.dtype)

    def _is_being_recorded(self) -> bool:
        """Return whether the graph that this thread is recording uses the array's memory."""
        recording = THIS_THREAD.recording
        return recording is not None and self._array.memory.allocation in recording.buffers

    def _require_outside_recording(self, verb: str) -> None:
        if self._is_being_recorded():
            raise BadInput(
                f"cannot {verb} an array that the graph uses while it is being recorded; do it after the `with`"
            )

    def numpy(self) -> Array:
        """Wait for the calls that the values come from, and download them.

        Returns
        -------
        numpy.ndarray
            A new array of the same shape and type.

        Raises
        ------
        ValueError
            If the array is a result of a graph that has not run, or is in a graph that is being recorded.

        Examples
        --------
        >>> import harness, numpy as np
        >>> harness.to_device(np.float32([1, 2, 3]))[1:].numpy()
        array([2., 3.], dtype=float32)
        """
        self._require_outside_recording("read")
        require_ready(self._array.memory)
        with self._array.context:
            return read(self._array)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Return a DLPack capsule with a copy of the values on the host."""
        require_host_copy(stream, dl_device, copy)
        return capsule_of_copy(self.numpy(), max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Return the device of what `__dlpack__` gives, which is the host."""
        return CPU, 0

    def write(self, values: ArrayLike) -> None:
        """Replace the array's values.

        Parameters
        ----------
        values : array_like
            New values, in the array's shape. An array of floats takes any real numbers, and rounds them. An array of
            integers takes integers that are within its range. A DeviceArray is converted as `harness.copy` does it.

        Raises
        ------
        TypeError
            If the array's type cannot hold the values.
        ValueError
            If the shapes differ, or if the array is in a graph that is being recorded.

        Examples
        --------
        >>> import harness, numpy as np
        >>> x = harness.empty(3, np.int32)
        >>> x.write([4, 5, 6])
        >>> x.numpy()
        array([4, 5, 6], dtype=int32)
        """
        self._require_outside_recording("write")
        if isinstance(values, DeviceArray):
            copy(values, out=self)
            return
        checked = values_for(self, values)
        with submitting(self._array.context):
            write(self._array, checked)

    def wait(self) -> None:
        """Wait until every call made so far on the array's device has finished.

        Examples
        --------
        >>> import harness, numpy as np
        >>> x = harness.to_device(np.float32([[1, 2], [3, 4]]))
        >>> y = x @ x  # this returns as soon as the product is queued
        >>> y.wait()
        """
        with self._array.context as context:
            context.stream.wait()


def values_for(array: DeviceArray, values: ArrayLike) -> Array:
    """Return the values as a NumPy array, or raise if they cannot be written or fed to `array`."""
    source, dtype = as_numpy("values", values), array.dtype
    if source.shape != array.shape:
        raise ValueError(f"the values have the shape {source.shape}, and the array has {array.shape}")
    if source.dtype == dtype:
        return source
    if array._array.view.element in FLOATS:
        is_held = source.dtype.kind in "biuf" or element_of(source.dtype) in FLOATS or np.can_cast(source.dtype, dtype)
    elif source.dtype.kind in "iu" and dtype.kind in "iu" and not np.can_cast(source.dtype, dtype):
        limits = np.iinfo(dtype)
        for extreme in (int(source.min(initial=0)), int(source.max(initial=0))):
            if not limits.min <= extreme <= limits.max:
                raise TypeError(f"the values are {source.dtype}, and {extreme} does not fit an array of {dtype}")
        is_held = True
    else:
        is_held = np.can_cast(source.dtype, dtype)
    if not is_held:
        raise TypeError(f"the values are {source.dtype}, which does not fit an array of {dtype}")
    return source


def _require_convertible(array: DeviceArray, element: str) -> None:
    if element == "bool" and array.dtype != bool:
        raise TypeError(f"cannot convert {array.dtype} to bool on the device")


def resident_of(array: DeviceArray) -> Resident:
    """Return the memory and the view behind a DeviceArray."""
    return array._array


def bytes_of(matrix: DeviceArray) -> DeviceArray:
    """Return a matrix's padded rows as bytes. A matrix that is stored in another way is copied first."""
    view = matrix._array.view
    layout = layout_for(view.element, view.shape)
    memory, view = matrix._array if is_stored_as(view, layout) else matrix.copy()._array
    return DeviceArray(Resident(memory, View("u8", (layout.nbytes,), (1,), view.offset_bytes, layout.nbytes)))


def common_context(arrays: Iterable[object]) -> Context | None:
    """Return the device context of the DeviceArrays among these, or None if there are none."""
    found = None
    for array in arrays:
        if isinstance(array, DeviceArray):
            context = array._array.context
            if found and found is not context:
                if found.failure or context.failure:
                    return found if found.failure else context  # using the lost one reports its failure
                raise BadInput(f"the arrays are on two devices: {found.info.name} and {context.info.name}")
            found = context
    return found


def _context_named(device: DeviceName) -> Context:
    return context_for(select_device(None if device is None else str(device)).index)


@overload
def to_device(array: Weights, device: DeviceName = None) -> Weights: ...
@overload
def to_device(array: ArrayLike, device: DeviceName = None) -> DeviceArray: ...


def to_device(array: ArrayLike | Weights, device: DeviceName = None) -> DeviceArray | Weights:
    """Upload a copy of an array, or of weights, to a Vulkan device.

    Parameters
    ----------
    array : array_like or Weights
        Anything that NumPy or DLPack can read, in a float type, bfloat16, int8, uint8, int32 or bool.
    device : int or str, optional
        A Vulkan device's index, or part of its name.

    Returns
    -------
    DeviceArray or Weights
        The copy, in C order. A DeviceArray that is on the device already is returned as it is.

    Raises
    ------
    TypeError
        If no kernel takes the array's type, as with int64.
    harness.errors.TooLarge
        If the device has no room for it.

    Examples
    --------
    >>> import harness, numpy as np
    >>> x = harness.to_device(np.ones((2, 3), np.float16))
    >>> x.shape, x.dtype
    ((2, 3), dtype('float16'))
    """
    if isinstance(array, Weights):
        home = home_of(array) if device is None else None
        return moved_to(array, home or _context_named(device))
    if isinstance(array, DeviceArray) and (device is None or array._array.context is _context_named(device)):
        return array
    values = as_numpy("array", array)
    element, context = element_named("array", values.dtype), _context_named(device)
    with submitting(context):
        return DeviceArray(uploaded(context, values, element, reusable=False))


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32, device: DeviceName = None) -> DeviceArray:
    """Return a new DeviceArray with undefined values, to pass as `out` or to write to.

    Parameters
    ----------
    shape : int or sequence of int
        The length of each axis.
    dtype : data-type, default float32
        A float type, "bfloat16", int8, uint8, int32 or bool.
    device : int or str, optional
        A Vulkan device's index, or part of its name.

    Returns
    -------
    DeviceArray
        The new array, in C order.

    Raises
    ------
    harness.errors.TooLarge
        If the device has no room for it.

    Examples
    --------
    >>> import harness
    >>> harness.empty((2, 3)).shape
    (2, 3)
    """
    sizes = np.broadcast_to(np.uint8(0), shape).shape  # NumPy checks the shape
    element, context = _element_for(dtype), _context_named(device)
    with submitting(context):
        return DeviceArray(new_array(context, element, sizes))


def copy(array: DeviceArray, *, out: DeviceArray) -> DeviceArray:
    """Copy one DeviceArray into another on the device, and convert it to that one's type.

    Parameters
    ----------
    array : DeviceArray
        The array or view to read.
    out : DeviceArray
        The array or view to write, of the same shape. The two may overlap.

    Returns
    -------
    DeviceArray
        The array `out`.

    Examples
    --------
    >>> import harness, numpy as np
    >>> x = harness.to_device(np.float32([1, 2, 3]))
    >>> harness.copy(x[::-1], out=harness.empty(3)).numpy()
    array([3., 2., 1.], dtype=float32)
    """
    if not (isinstance(array, DeviceArray) and isinstance(out, DeviceArray)):
        raise TypeError("copy takes two DeviceArrays; `write` and `numpy` move values from and to the host")
    if array.shape != out.shape:
        raise ValueError(f"out has the shape {out.shape}; it must be {array.shape}")
    _require_convertible(array, out._array.view.element)
    with submitting(common_context((array, out)) or out._array.context):
        copy_between(array._array, out._array)
    return out
