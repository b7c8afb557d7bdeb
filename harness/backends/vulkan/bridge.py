"""The bridge's objects, as Python objects that free themselves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.backends.native import bridge, ffi
from harness.definitions.precision import Array
from harness.errors import KernelFailure, LadderError, TooLarge


def _failure() -> LadderError:
    message = _text(bridge().gl_error())
    if "OutOfDeviceMemory" in message or "OutOfHostMemory" in message:
        return TooLarge(f"out of memory: {message}")
    return KernelFailure(message)


def _text(pointer: Any) -> str:
    if pointer == ffi.NULL:
        raise _failure()
    return str(bytes(ffi.string(pointer)), "utf-8", "replace")  # type: ignore[arg-type]


def _owned(pointer: Any) -> Any:
    if pointer == ffi.NULL:
        raise _failure()
    return ffi.gc(pointer, bridge().gl_free)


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

    def mailbox(self, nbytes: int) -> Array:
        """Host memory that a program can copy from and to. The next transfer of any kind overwrites it."""
        memory: Any = ffi.buffer(bridge().gl_mailbox(self.handle), nbytes)
        return np.frombuffer(memory, np.uint8)


class Buffer:
    def __init__(self, device: LogicalDevice, nbytes: int) -> None:
        self.nbytes = nbytes
        self.handle = _owned(bridge().gl_buffer_new(device.handle, nbytes))

    @property
    def address(self) -> int:
        return int(bridge().gl_buffer_address(self.handle))

    def write(self, data: Array) -> None:
        _done(bridge().gl_write(self.handle, ffi.from_buffer(data.data), data.nbytes))

    def read_into(self, data: Array) -> None:
        _done(bridge().gl_read(self.handle, ffi.from_buffer(data.data), data.nbytes))


class Pipeline:
    def __init__(
        self,
        device: LogicalDevice,
        spirv: bytes,
        buffers: Sequence[Buffer],
        constants: Sequence[int],
        push_bytes: int,
        subgroup_size: int,
    ) -> None:
        handles, words = [buffer.handle for buffer in buffers], [value % 2**32 for value in constants]
        self.handle = _owned(
            bridge().gl_pipeline_new(
                device.handle,
                spirv,
                len(spirv),
                handles,
                len(handles),
                words,
                len(words),
                push_bytes,
                subgroup_size,
            )
        )

    def statistics(self) -> dict[str, int]:
        lines = _text(bridge().gl_pipeline_statistics(self.handle)).splitlines()
        return {name: int(value) for name, _, value in (line.rpartition("=") for line in lines)}


class Program:
    """A command buffer: record it, then run it any number of times."""

    def __init__(self, device: LogicalDevice, timestamps: int = 0) -> None:
        self._library = bridge()
        self._handle = _owned(self._library.gl_program_new(device.handle, timestamps))
        self._ticks = ffi.new("uint64_t[]", timestamps)

    def dispatch(self, pipeline: Pipeline, push: bytes, groups: Sequence[int]) -> None:
        _done(self._library.gl_record_dispatch(self._handle, pipeline.handle, push, len(push), *groups))

    def copy(self, source: Buffer, target: Buffer, nbytes: int) -> None:
        _done(self._library.gl_record_copy(self._handle, source.handle, target.handle, nbytes))

    def transfer(self, buffer: Buffer, offset: int, nbytes: int, upload: bool) -> None:
        """From or to the device's mailbox."""
        _done(self._library.gl_record_transfer(self._handle, buffer.handle, offset, nbytes, upload))

    def clear(self) -> None:
        _done(self._library.gl_program_clear(self._handle))

    def barrier(self, shaders_only: bool = False) -> None:
        _done(self._library.gl_record_barrier(self._handle, shaders_only))

    def timestamp(self, index: int) -> None:
        _done(self._library.gl_record_timestamp(self._handle, index))

    def run(self) -> list[int]:
        """Waits for the end, and returns the raw timestamps."""
        _done(self._library.gl_program_run(self._handle, self._ticks))
        return [self._ticks[index] for index in range(len(self._ticks))]
