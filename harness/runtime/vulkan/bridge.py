"""The bridge's objects, as Python objects that free themselves."""

import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.arrays.precision import Array
from harness.errors import KernelFailure, LadderError, TooLarge
from harness.runtime.native import bridge, ffi


def _failure() -> LadderError:
    message = _text(bridge().gl_error())
    if any(words in message for words in ("OutOfDeviceMemory", "OutOfHostMemory", "TooManyObjects")):
        return TooLarge(f"out of memory: {message}")
    return KernelFailure(message)


def _text(pointer: Any) -> str:
    if pointer == ffi.NULL:
        raise _failure()
    return str(bytes(ffi.string(pointer)), "utf-8", "replace")  # type: ignore[arg-type]


def _owned(pointer: Any) -> Any:
    if pointer == ffi.NULL:
        raise _failure()
    free, owner = bridge().gl_free, os.getpid()
    process = os.getpid  # still there while the interpreter shuts down
    # A forked process must leave its parent's objects alone.
    return ffi.gc(pointer, lambda pointer: free(pointer) if process() == owner else None)


def _done(status: int) -> None:
    if status:
        raise _failure()


class Instance:
    def __init__(self, loader: str, validate: bool) -> None:
        self.handle = _owned(bridge().gl_instance_new(loader.encode(), validate))

    def describe(self) -> str:
        return _text(bridge().gl_describe(self.handle))

    def take_messages(self) -> str:
        return _text(bridge().gl_take_messages(self.handle))


class LogicalDevice:
    def __init__(self, instance: Instance, index: int, queue_family: int) -> None:
        self.handle = _owned(bridge().gl_device_new(instance.handle, index, queue_family))


class Buffer:
    def __init__(self, device: LogicalDevice, nbytes: int) -> None:
        self.nbytes = nbytes
        self.handle = _owned(bridge().gl_buffer_new(device.handle, nbytes))

    @functools.cached_property
    def address(self) -> int:
        return int(bridge().gl_buffer_address(self.handle))


class Staging:
    """Host memory that a program can copy from and to. `data` is valid while this object lives."""

    def __init__(self, device: LogicalDevice, nbytes: int) -> None:
        self.handle = _owned(bridge().gl_staging_new(device.handle, nbytes))
        memory: Any = ffi.buffer(bridge().gl_staging_data(self.handle), nbytes)
        self.data: Array = np.frombuffer(memory, np.uint8)


class Region(NamedTuple):
    """What a binding sees."""

    buffer: Buffer
    offset: int
    nbytes: int


class Pipeline:
    def __init__(
        self,
        device: LogicalDevice,
        spirv: bytes,
        bindings: int,
        uniforms: int,
        constants: Sequence[int],
        push_bytes: int,
        subgroup_size: int,
    ) -> None:
        self.is_compiled = False  # known to be, on a driver that puts it off
        words = [value % 2**32 for value in constants]
        self.handle = _owned(
            bridge().gl_pipeline_new(
                device.handle, spirv, len(spirv), bindings, uniforms, words, len(words), push_bytes, subgroup_size
            )
        )

    def statistics(self) -> dict[str, int]:
        lines = _text(bridge().gl_pipeline_statistics(self.handle)).splitlines()
        return {name: int(value) for name, _, value in (line.rpartition("=") for line in lines)}


class Program:
    """A command buffer: record it, then submit it any number of times."""

    def __init__(self, device: LogicalDevice, timestamps: int = 0) -> None:
        self._library = bridge()
        self._handle = _owned(self._library.gl_program_new(device.handle, timestamps))
        self._timestamps = timestamps

    def dispatch(self, pipeline: Pipeline, regions: Sequence[Region], push: bytes, groups: Sequence[int]) -> None:
        bound = [(buffer.handle, offset, nbytes) for buffer, offset, nbytes in regions]
        _done(
            self._library.gl_record_dispatch(self._handle, pipeline.handle, bound, len(bound), push, len(push), *groups)
        )

    def copy(
        self, source: Buffer | Staging, target: Buffer | Staging, nbytes: int, source_at: int = 0, target_at: int = 0
    ) -> None:
        _done(self._library.gl_record_copy(self._handle, source.handle, source_at, target.handle, target_at, nbytes))

    def fill(self, buffer: Buffer, nbytes: int, byte: int) -> None:
        """Only whole words of four bytes are filled."""
        if nbytes >= 4:
            _done(self._library.gl_record_fill(self._handle, buffer.handle, nbytes // 4 * 4, byte * 0x01010101))

    def barrier(self, shaders_only: bool = False) -> None:
        _done(self._library.gl_record_barrier(self._handle, shaders_only))

    def timestamp(self, index: int) -> None:
        _done(self._library.gl_record_timestamp(self._handle, index))

    def submit(self) -> None:
        _done(self._library.gl_program_submit(self._handle))

    def wait(self) -> None:
        _done(self._library.gl_program_wait(self._handle))

    def run(self) -> None:
        self.submit()
        self.wait()

    def ticks(self) -> list[int]:
        """The raw timestamps of a run that has finished."""
        ticks = ffi.new("uint64_t[]", self._timestamps)
        _done(self._library.gl_program_ticks(self._handle, ticks))
        return [ticks[index] for index in range(self._timestamps)]

    def clear(self) -> None:
        """Waits for the program if it is running, and drops what was recorded."""
        _done(self._library.gl_program_clear(self._handle))
