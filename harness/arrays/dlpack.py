"""Takes arrays from other libraries, through DLPack or NumPy's own protocols."""

import ctypes
from typing import Any

import numpy as np

from harness.arrays.precision import Array, dtype_of

CPU = 1  # DLDeviceType
UNSIGNED, BFLOAT = 1, 4  # DLDataTypeCode
TYPE_CODE_OFFSET = {b"dltensor": 20, b"dltensor_versioned": 52}  # of dl_tensor.dtype.code, by dlpack.h

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsBits:
    """NumPy refuses bfloat16 from DLPack, so this relabels it as uint16 on the way."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.was_bfloat = tensor, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + TYPE_CODE_OFFSET[name])
        if code.value == BFLOAT:
            code.value, self.was_bfloat = UNSIGNED, True
        return capsule


def as_numpy(name: str, values: Any) -> Array:
    """Without a copy, unless the values are on another device or are not an array."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, and its mask would be lost; pass {name}.filled(0)")
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__"):
        return np.asarray(values)
    tensor = values.detach() if getattr(values, "requires_grad", False) else values  # a model's weights
    source: Any = _AsBits(tensor)
    try:
        array = np.from_dlpack(source, device=None if tensor.__dlpack_device__()[0] == CPU else "cpu")
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read through DLPack: {error}") from None
    return array.view(dtype_of("bf16")) if source.was_bfloat else array
