"""An open device, and the buffers and pipelines that it keeps between jobs."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Self

from harness.backends.base import FLUSH_BYTES
from harness.backends.vulkan.bridge import Buffer, LogicalDevice, Pipeline, Program
from harness.backends.vulkan.discovery import vulkan
from harness.backends.vulkan.info import DeviceInfo
from harness.backends.vulkan.launch import Launch, Pass
from harness.errors import KernelFailure

SMALLEST_BUFFER = 1 << 20  # so that small problems all fit one workspace
KEPT_BYTES = 256 << 20
KEPT_PIPELINES = 64


class Workspace:
    """Buffers with pipelines bound to them. Kompute binds once, so reusing a pipeline means reusing both."""

    def __init__(self, device: LogicalDevice, sizes: Sequence[int]) -> None:
        self._device = device
        self.buffers = [Buffer(device, max(size, SMALLEST_BUFFER)) for size in sizes]
        self.addresses = [buffer.address for buffer in self.buffers]
        self._pipelines: dict[object, Pipeline] = {}

    def holds(self, sizes: Sequence[int]) -> bool:
        return len(sizes) == len(self.buffers) and all(map(lambda b, n: b.nbytes >= n, self.buffers, sizes))

    def pipeline(self, launch: Launch, one: Pass) -> Pipeline:
        key = (launch.spirv, one.constants, launch.push_bytes, launch.subgroup_size)
        if key not in self._pipelines:
            if len(self._pipelines) >= KEPT_PIPELINES:
                del self._pipelines[next(iter(self._pipelines))]
            self._pipelines[key] = Pipeline(self._device, launch.spirv, self.buffers, *key[1:])
        return self._pipelines[key]


class Context:
    """Use it inside `held`."""

    def __init__(self, index: int) -> None:
        self.info = vulkan().devices[index]
        self.lock = threading.RLock()
        self._idle: Workspace | None = None

    @functools.cached_property
    def device(self) -> LogicalDevice:
        return LogicalDevice(vulkan().instance, self.info.index, self.info.queue.family)

    @functools.cached_property
    def ballast(self) -> tuple[Buffer, Buffer]:
        """Copying one to the other flushes the caches."""
        return Buffer(self.device, FLUSH_BYTES // 2), Buffer(self.device, FLUSH_BYTES // 2)

    @functools.cached_property
    def errand(self) -> Program:
        """Recorded anew for each run that is not timed, which is cheaper than making a program."""
        return Program(self.device)

    def borrow(self, sizes: Sequence[int]) -> Workspace:
        workspace, self._idle = self._idle, None
        if workspace and workspace.holds(sizes):
            return workspace
        del workspace  # before its successor needs the memory
        return Workspace(self.device, sizes)

    def give_back(self, workspace: Workspace) -> None:
        if sum(buffer.nbytes for buffer in workspace.buffers) <= KEPT_BYTES:
            self._idle = workspace

    def forget(self) -> None:
        """After a failure the device may be lost, so the next job opens a new one."""
        self._idle = None
        for name in ("device", "ballast", "errand"):
            self.__dict__.pop(name, None)

    def require_silence(self) -> None:
        if messages := vulkan().instance.take_messages():
            raise KernelFailure(f"the validation layer says: {' '.join(messages.split())[:600]}")

    @contextlib.contextmanager
    def held(self) -> Iterator[Self]:
        with self.lock:
            try:
                yield self
            except KernelFailure:
                self.forget()
                raise
            self.require_silence()


_contexts: dict[int, Context] = {}


def context_for(device: DeviceInfo) -> Context:
    return _contexts.get(device.index) or _contexts.setdefault(device.index, Context(device.index))
