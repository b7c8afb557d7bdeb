"""Keeps a model's weights in a worker process, so that a shader that hangs or crashes cannot take the command along.

Only the worker opens the device and reads the weights. The command holds the tokenizer, and prints.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from harness.errors import KernelFailure
from harness.models.decoder.checkpoint import Checkpoint
from harness.models.decoder.network import Network
from harness.models.decoder.sequence import CACHE_UNIT
from harness.models.decoder.uploading import require_room, upload_layer, upload_network
from harness.planning.machine import Machine
from harness.runtime.vulkan.context import context_for
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.pipeline_store import PipelineStore
from harness.system.worker import Worker

T = TypeVar("T")
P = ParamSpec("P")

# A stream's items are gathered for this long and sent together. A message for each token would slow a fast model
# by some percent, and nobody sees so short a delay.
GATHER_SECONDS = 0.05


@dataclasses.dataclass
class _WorkerState:
    """What the worker keeps from one call to the next."""

    network: Network | None = None
    pipelines: PipelineStore | None = None
    stream: Iterator[Any] = dataclasses.field(default_factory=lambda: iter(()))


_state = _WorkerState()


def _keep_pipelines() -> None:
    if _state.pipelines:
        _state.pipelines.save()


def _describe_device(selector: str | None) -> DeviceInfo:
    return Machine(selector).gpu


def _load(checkpoint: Checkpoint, device: int, note_layers: Callable[[int | None], None]) -> None:
    """Open the device with the pipelines that earlier runs have compiled, and upload the network.

    `note_layers` is given the number of layers that are done after each one, and None at the end, even of a failure.
    """
    try:
        _state.pipelines = _state.pipelines or PipelineStore(context_for(device))
        layers = []
        for index in range(checkpoint.config.layers):
            layers.append(upload_layer(checkpoint, index, device))
            note_layers(len(layers))
        _state.network = upload_network(checkpoint, layers, device)
    finally:
        note_layers(None)


def _start_loading(checkpoint: Checkpoint, selector: str | None, if_room: bool) -> None:
    """Load in a thread, which needs no further word from the command. The stream then gives its progress."""
    counts, device = SimpleQueue[int | None](), _describe_device(selector)
    if if_room:
        require_room(checkpoint, device, capacity=CACHE_UNIT, pass_tokens=1)
    loading = ThreadPoolExecutor(1).submit(_load, checkpoint, device.index, counts.put)

    def progress() -> Iterator[int]:
        yield from iter(counts.get, None)
        loading.result()

    _state.stream = progress()


def _unload() -> None:
    _state.network, _state.stream = None, iter(())


def _with_network(function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    assert _state.network, "the model must be loaded first"
    return function(_state.network, *arguments, **keywords)


def _start_stream(function: Callable[..., Iterator[Any]], *arguments: Any, **keywords: Any) -> None:
    _state.stream = function(*arguments, **keywords)


def _next_items(seconds: float) -> list[Any]:
    """Return the items that the stream gives in about this time: at least one, unless it has ended."""
    items, deadline = [], time.monotonic() + seconds
    for item in _state.stream:
        items.append(item)
        if time.monotonic() >= deadline:
            break
    return items


class ModelProcess:
    """A worker that runs functions on one model's network. Leaving its `with` ends it, and frees the device.

    If a kernel hangs or crashes, a call raises KernelFailure, and the model must be loaded again.
    """

    def __init__(self, checkpoint: Checkpoint, selector: str | None, worker: Worker) -> None:
        """Take over a worker, which may have been started, for the device with this index or part of a name."""
        self.checkpoint, self._selector, self._worker = checkpoint, selector, worker
        self.is_loaded = self._is_loading = False

    def _call(self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        try:
            return self._worker.call(function, *arguments, **keywords)
        except KernelFailure:
            self.is_loaded = False
            raise

    def _streamed_items(self) -> Iterator[Any]:
        while items := self._call(_next_items, GATHER_SECONDS):
            yield from items

    def describe_device(self) -> DeviceInfo:
        """Return the device as it was before loading. This spares the command from opening Vulkan itself."""
        return self._call(_describe_device, self._selector)

    def start_loading(self, *, if_room: bool = False) -> None:
        """Have the worker start on the weights, and return at once. `load` waits for the end, and raises any error.

        With `if_room`, the worker first refuses a model that would not fit in the device's memory with any prompt.
        """
        if not self._is_loading:
            self._worker.send(_start_loading, self.checkpoint.without_metadata(), self._selector, if_room)
            self._is_loading = True

    def load(self) -> Iterator[int]:
        """Upload the weights, and yield the number of layers that are done as it grows."""
        self.start_loading()
        self._is_loading = False
        yield from self._streamed_items()
        self.is_loaded = True

    def unload(self) -> None:
        """Free the weights now. Ending the worker frees them too, but a driver may take a while over that."""
        if self.is_loaded:
            self._call(_unload)
            self.is_loaded = False

    def call(self, function: Callable[Concatenate[Network, P], T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Return the result of `function(network, ...)`, which runs in the worker."""
        result: T = self._call(_with_network, function, *arguments, **keywords)
        self._call(_keep_pipelines)
        return result

    def stream(
        self, function: Callable[Concatenate[Network, P], Iterator[T]], *arguments: P.args, **keywords: P.kwargs
    ) -> Iterator[T]:
        """Yield the items of `function(network, ...)` as the worker produces them."""
        self._call(_start_stream, _with_network, function, *arguments, **keywords)
        yield from self._streamed_items()
        self._call(_keep_pipelines)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()
        self.is_loaded = False
