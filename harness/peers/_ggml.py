"""ggml's Vulkan and CPU backends, through its C interface.

It has no timestamps. So a run is timed by the wall clock, as the difference between a graph that holds the node many
times and one that holds it once: ggml is not charged for the submit.
"""

import contextlib
import ctypes
import functools
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cffi
import numpy as np

from harness.arrays.precision import Array, dtype_of
from harness.errors import KernelFailure, TooLarge, Unavailable
from harness.ops.problem import Problem
from harness.peers._peer import Host, Offer
from harness.runtime.cpu.features import cpu_name
from harness.runtime.job import Device, Job
from harness.runtime.vulkan.clocks import hold_clocks
from harness.runtime.vulkan.discovery import environment, vulkan
from harness.runtime.vulkan.info import DeviceInfo
from harness.system import toolchain
from harness.system.parallel import copy_into

DECLARATIONS = """
struct ggml_init_params { size_t mem_size; void *mem_buffer; bool no_alloc; };
void ggml_log_set(void (*)(int, const char *, void *), void *);
void *ggml_init(struct ggml_init_params);
void ggml_free(void *);
void *ggml_new_tensor_4d(void *, int type, int64_t, int64_t, int64_t, int64_t);
void *ggml_mul_mat(void *, void *, void *);
void *ggml_flash_attn_ext(void *, void *q, void *k, void *v, void *mask, float scale, float, float);
void ggml_mul_mat_set_prec(void *, int), ggml_flash_attn_ext_set_prec(void *, int);
void *ggml_new_graph_custom(void *, size_t, bool);
void ggml_graph_clear(void *), ggml_build_forward_expand(void *, void *), ggml_graph_add_node(void *, void *);
bool ggml_backend_supports_op(void *, void *);
void *ggml_backend_alloc_ctx_tensors(void *, void *);
void ggml_backend_buffer_free(void *);
void ggml_backend_tensor_set(void *, void *, size_t, size_t), ggml_backend_tensor_get(void *, void *, size_t, size_t);
int ggml_backend_graph_compute(void *, void *);
void *ggml_backend_vk_init(size_t), *ggml_backend_cpu_init(void);
void *ggml_backend_cpu_reg(void), *ggml_backend_reg_dev_get(void *, size_t);
void *ggml_backend_reg_get_proc_address(void *, const char *);
const char *ggml_backend_buft_name(void *);
size_t ggml_backend_buft_get_alloc_size(void *, void *);
void *ggml_backend_buft_alloc_buffer(void *, size_t), *ggml_backend_buffer_get_base(void *);
int ggml_backend_tensor_alloc(void *buffer, void *tensor, void *address);
void ggml_backend_cpu_set_n_threads(void *, int);
int ggml_cpu_has_sse3(void), ggml_cpu_has_ssse3(void), ggml_cpu_has_avx(void), ggml_cpu_has_avx2(void),
    ggml_cpu_has_avx512(void), ggml_cpu_has_avx512_vnni(void), ggml_cpu_has_amx_int8(void), ggml_cpu_has_neon(void);
size_t ggml_quantize_chunk(int type, void *from, void *to, int64_t start, int64_t rows, int64_t length, void *);
"""
TYPES = {"f32": 0, "f16": 1, "bf16": 30, "q4_0": 2, "q8_0": 8, "q4_k": 12, "q6_k": 14}
INSTRUCTIONS = ("sse3", "ssse3", "avx", "avx2", "avx512", "avx512_vnni", "amx_int8", "neon")
F32_SUMS = 10  # GGML_PREC_F32
LIBRARY, CPU_LIBRARY, BASE_LIBRARY = (f"lib/libggml-{name}.so.0" for name in ("vulkan", "cpu", "base"))
CONTEXT_BYTES, MOST_NODES, FEWEST_NODES = 1 << 20, 256, 4
TRIAL_SECONDS = 0.02

_ffi = cffi.FFI()
_ffi.cdef(DECLARATIONS)
_silent = _ffi.callback("void(int, const char *, void *)", lambda *_: None)


def _address(values: Array) -> Any:
    return _ffi.cast("void *", values.ctypes.data)


def is_fetched() -> bool:
    return toolchain.is_provided("ggml", LIBRARY)


def fetch() -> None:
    try:
        toolchain.provide("ggml", LIBRARY)
    except Unavailable as error:  # its rows are then skipped
        logging.getLogger("harness").warning("%s", error)


@functools.cache
def _library(name: str) -> Any:
    try:
        library: Any = _ffi.dlopen(str(toolchain.provide("ggml", name)))
    except OSError as error:
        raise Unavailable(f"cannot load ggml: {error}") from None
    library.ggml_log_set(_silent, _ffi.NULL)
    return library


def quantized(values: Array, kind: str, row_bytes: int) -> Array:
    """Rows of float32, as the bytes that a file would have."""
    library, blocks = _library(BASE_LIBRARY), np.empty((len(values), row_bytes), np.uint8)
    library.ggml_quantize_chunk(TYPES[kind], _address(values), _address(blocks), 0, *values.shape, _ffi.NULL)
    return blocks


@functools.cache
def _open_cpu(threads: int) -> tuple[Any, Any]:
    library = _library(CPU_LIBRARY)
    backend = library.ggml_backend_cpu_init()
    library.ggml_backend_cpu_set_n_threads(backend, threads)
    return library, backend


@functools.cache
def cpu_rearrangements() -> dict[str, Any]:
    """The kinds of buffer in which this build sorts weights for its fastest CPU kernels, as llama.cpp has it do."""
    library = _library(CPU_LIBRARY)
    registry = library.ggml_backend_cpu_reg()
    listing = library.ggml_backend_reg_get_proc_address(registry, b"ggml_backend_dev_get_extra_bufts")
    kinds = _ffi.cast("void **(*)(void *)", listing)(library.ggml_backend_reg_dev_get(registry, 0))
    found = itertools.takewhile(bool, (kinds[index] for index in itertools.count()))
    return {os.fsdecode(_ffi.string(library.ggml_backend_buft_name(kind))): kind for kind in found}


@functools.cache
def _open(device: int) -> tuple[Any, Any]:
    """The library, and its backend on that device. It looks for devices once, so a process gets only one."""
    ctypes.CDLL(toolchain.vulkan_loader())
    library = _library(LIBRARY)
    with environment({**vulkan().variables, "GGML_VK_VISIBLE_DEVICES": str(device)}):
        return library, library.ggml_backend_vk_init(0)


class Graph:
    """One node, with its inputs on the device."""

    def __init__(self, ggml: Any, backend: Any) -> None:
        self.ggml, self._backend = ggml, backend
        self.context = self.ggml.ggml_init((CONTEXT_BYTES, _ffi.NULL, True))
        self._graph = self.ggml.ggml_new_graph_custom(self.context, 2 * MOST_NODES, False)
        self._inputs: list[tuple[Any, Array]] = []
        self._weights: list[tuple[Any, Array]] = []
        self._buffer = self._weights_buffer = self._node = _ffi.NULL
        self.nothing = _ffi.NULL

    def input(self, values: Array, element: str, length: int | None = None) -> Any:
        """A tensor of up to four axes. With `length`, zeros extend the last."""
        dense = np.zeros((*values.shape[:-1], length or values.shape[-1]), dtype_of(element))
        copy_into(dense[..., : values.shape[-1]], values)
        tensor = self.ggml.ggml_new_tensor_4d(self.context, TYPES[element], *(*dense.shape[::-1], 1, 1, 1)[:4])
        self._inputs.append((tensor, dense))
        return tensor

    def weights(self, blocks: Array, kind: str, length: int, home: Any = None) -> Any:
        """From a file's bytes, as [rows, bytes]. They are uploaded only once; `home` is a kind of buffer for them."""
        tensor = self.ggml.ggml_new_tensor_4d(self.context, TYPES[kind], length, len(blocks), 1, 1)
        self._weights.append((tensor, blocks))
        if home:
            size = self.ggml.ggml_backend_buft_get_alloc_size(home, tensor)
            self._weights_buffer = buffer = self.ggml.ggml_backend_buft_alloc_buffer(home, size)
            self.ggml.ggml_backend_tensor_alloc(buffer, tensor, self.ggml.ggml_backend_buffer_get_base(buffer))
        return tensor

    def finish(self, node: Any) -> None:
        if not self.ggml.ggml_backend_supports_op(self._backend, node):
            raise Unavailable("ggml has no kernel for this on this device")
        self._node, self._buffer = node, self.ggml.ggml_backend_alloc_ctx_tensors(self.context, self._backend)
        if not self._buffer:
            raise TooLarge("ggml is out of device memory")
        self.upload(self._weights)
        self.upload()

    def upload(self, tensors: Sequence[tuple[Any, Array]] | None = None) -> None:
        for tensor, values in self._inputs if tensors is None else tensors:
            self.ggml.ggml_backend_tensor_set(tensor, _address(values), 0, values.nbytes)

    def fill_result(self, cells: int, value: float) -> None:
        values = np.full(cells, value, np.float32)
        self.ggml.ggml_backend_tensor_set(self._node, _address(values), 0, values.nbytes)

    def result(self, cells: int) -> Array:
        values = np.empty(cells, np.float32)
        self.ggml.ggml_backend_tensor_get(self._node, _address(values), 0, values.nbytes)
        return values

    def run(self, nodes: int = 1) -> float:
        """Its wall time."""
        self.ggml.ggml_graph_clear(self._graph)
        self.ggml.ggml_build_forward_expand(self._graph, self._node)
        for _ in range(nodes - 1):
            self.ggml.ggml_graph_add_node(self._graph, self._node)
        start = time.perf_counter()
        if status := self.ggml.ggml_backend_graph_compute(self._backend, self._graph):
            raise KernelFailure(f"ggml returned status {status}")
        return time.perf_counter() - start

    def seconds(self, repeats: int) -> float:
        extra = min(max(repeats, FEWEST_NODES), MOST_NODES)
        short, long = self.run(), self.run(1 + extra)
        return (long - short) / extra if long > 1.5 * short else long / (1 + extra)  # or else noise hid it

    def close(self) -> None:
        self.ggml.ggml_backend_buffer_free(self._buffer)
        self.ggml.ggml_backend_buffer_free(self._weights_buffer)
        self.ggml.ggml_free(self.context)


@dataclass(frozen=True)
class Form:
    """One way to put a problem to ggml."""

    name: str
    build: Callable[[Graph, Sequence[Array]], Any]  # takes the values of each buffer, and gives the node
    arranged: Callable[[Array], Array]  # the node's cells, in the output's shape
    is_optional: bool = False  # ggml may have no kernel for it


class GgmlJob:
    """Operands are put into ggml's layout before the clock starts."""

    def __init__(self, problem: Problem, buffers: Sequence[Array], form: Form, graph: Graph) -> None:
        self._layout, self._output = problem.layouts[problem.output], problem.output
        self._buffers, self._form, self._graph = list(buffers), form, graph
        self._cells = self._layout.value_bytes // self._layout.itemsize

    def write(self, index: int, data: Array) -> None:
        if index == self._output:
            self._graph.fill_result(self._cells, float(self._layout.view(data)[0, 0, 0]))
        elif index == 0:  # all at once
            self._graph.upload()

    def read(self, index: int) -> Array:
        if index != self._output:
            return self._buffers[index]
        data = self._buffers[index].copy()
        copy_into(self._layout.view(data), self._form.arranged(self._graph.result(self._cells)))
        return data

    def run(self) -> None:
        self._graph.run()

    def time(self, repeats: int, samples: int, cold: bool = False) -> Sequence[float]:
        if cold:
            raise Unavailable("cannot flush the caches between ggml's nodes")
        return [self._graph.seconds(repeats) for _ in range(samples)]

    def resources(self) -> Mapping[str, int | str]:
        return {"form": self._form.name}

    def profile(self) -> Mapping[str, float]:
        return {}


def _trial(graph: Graph) -> float:
    graph.run()  # which compiles
    repeats = round(TRIAL_SECONDS / 4 / graph.run())
    return sorted(graph.seconds(repeats) for _ in range(3))[1]


@contextlib.contextmanager
def _fastest(
    problem: Problem, gpu: DeviceInfo | None, threads: int, forms: Sequence[Form], buffers: Sequence[Array]
) -> Iterator[Job]:
    if gpu:
        hold_clocks(gpu)
    backend = _open(gpu.index) if gpu else _open_cpu(threads)
    given = [layout.view(buffer) for layout, buffer in zip(problem.layouts, buffers, strict=True)]
    with contextlib.ExitStack() as stack:
        built = []
        for form in forms:
            graph = stack.enter_context(contextlib.closing(Graph(*backend)))
            try:
                graph.finish(form.build(graph, given))
            except Unavailable:
                if not form.is_optional:
                    raise
            else:
                built.append((form, graph))
        yield GgmlJob(problem, buffers, *(min(built, key=lambda pair: _trial(pair[1])) if built[1:] else built[0]))


def ggml_offer(problem: Problem, host: Host, forms: Sequence[Form], on_gpu: bool = True) -> Offer:
    """It runs the form that is fastest in a short trial."""
    gpu, build = host.gpu if on_gpu else None, f"llama.cpp {toolchain.GGML_BUILD}"
    if not is_fetched():
        raise Unavailable("is fetched from conda-forge when it is named, as in `bench ggml`")
    if not problem.flops:
        raise Unavailable("takes no empty problem")
    if gpu:
        device = Device(gpu.name, gpu.device.kind, f"{gpu.driver}, {build}")
    else:
        used = [name for name in INSTRUCTIONS if getattr(_library(CPU_LIBRARY), f"ggml_cpu_has_{name}")()]
        device = Device(cpu_name(), "cpu", f"{build}, built for {', '.join(used) or 'no extensions'}", host.threads)
    return Offer(device, "ggml", functools.partial(_fastest, problem, gpu, host.threads, forms))
