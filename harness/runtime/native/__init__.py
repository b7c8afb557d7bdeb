"""Loads the compiled bridge."""

import functools
import importlib.metadata
import threading
from pathlib import Path
from typing import Any

import cffi

from harness.errors import Unavailable

ffi = cffi.FFI()
_loading = threading.Lock()


@functools.cache
def _load() -> Any:
    # Asked of the installed distribution, since the `harness` in use may be a checkout's, which has no build.
    for distribution in importlib.metadata.distributions(name="gemm-ladder"):
        library = Path(str(distribution.locate_file("harness/runtime/native/libbridge.so")))
        if library.exists():
            ffi.cdef(Path(__file__).with_name("bridge.h").read_text(), override=True)
            return ffi.dlopen(str(library))
    raise Unavailable("the bridge is not built; run this through ./dev, or `pip install .` first")


def bridge() -> Any:
    with _loading:
        return _load()
