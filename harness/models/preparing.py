"""Gets a new worker ready to run a model, while the command is still importing its own modules.

This module imports little, and its functions import what they need, so that the worker can be started at once.
"""

import contextlib
import gc
import importlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness.errors import LadderError

MODEL_OPS = ("linear", "attention", "rms_norm", "rope", "embed", "copy")


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Keep the garbage collector from searching what is made inside the `with`, which would find next to nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_without_garbage_collection()
def prepare(selector: str | None) -> None:
    """Open the chosen device, and meanwhile import the model's code and read the headers of its rungs."""
    from harness.runtime.vulkan.context import context_for
    from harness.runtime.vulkan.discovery import select_device

    # A bad choice of device fails again when it is used, and is reported then.
    with contextlib.suppress(LadderError), ThreadPoolExecutor(1) as pool:
        opening = pool.submit(lambda: context_for(select_device(selector).index).device)
        for name in ("harness.models.isolated", "harness.models.protocol", "harness.models.files.opening", "gguf"):
            importlib.import_module(name)
        from harness.choosing import catalog

        for op in MODEL_OPS:
            catalog.shipped(op)
        opening.result()
