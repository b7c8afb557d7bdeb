"""NumPy, and through it the BLAS that it was built with."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from harness.backends.base import Device, Plan
from harness.backends.cpu.features import cpu_name
from harness.backends.host import Kernel, host_loader
from harness.backends.peers._peer import Host, Peer
from harness.definitions.ops.attention import Attention
from harness.definitions.ops.attention.reference import attend
from harness.definitions.ops.gemm import Gemm
from harness.definitions.ops.gemm.reference import activate
from harness.definitions.parallel import blas
from harness.definitions.precision import Array
from harness.definitions.problem import Problem


@functools.cache
def _library() -> str:
    """Names the kernels that OpenBLAS picked, since it may run older ones than the CPU could."""
    found = sorted(blas().info(), key=lambda each: "numpy" not in each["filepath"])[:1]
    names = (f", {x['internal_api']} {x['version']} on {x.get('architecture') or 'its default'} kernels" for x in found)
    return f"NumPy {np.__version__}{''.join(names)}"


def _plan(problem: Problem, host: Host, compute: Callable[..., object]) -> Plan:
    @contextlib.contextmanager
    def bind(buffers: Sequence[Array]) -> Iterator[Kernel]:
        arrays = [layout.view(buffer) for layout, buffer in zip(problem.layouts, buffers, strict=True)]
        with blas().limit(limits=host.threads):
            yield Kernel(functools.partial(compute, *arrays))

    device = Device(cpu_name(), "cpu", _library(), host.threads)
    return Plan(problem, device, "numpy", host_loader(problem, host.threads, bind))


def plan_gemm(problem: Gemm, host: Host) -> Plan:
    (alpha, beta), k = problem.scalars, problem.depth

    def compute(a: Array, b: Array, c: Array, bias: Array | None = None) -> None:
        product = np.matmul(a[:, :, :k], b[:, :k], out=None if beta else c)
        if alpha != 1:
            product *= alpha
        if beta:
            c *= beta
            c += product
        if bias is not None:
            c += bias
        if problem.activation != "none":
            c[...] = activate(c, problem.activation)

    return _plan(problem, host, compute)


def plan_attention(problem: Attention, host: Host) -> Plan:
    sums = np.float64 if problem.precision.sum == "f64" else np.float32
    return _plan(problem, host, lambda *arrays: attend(problem.operands(arrays), arrays[3], sums, host.threads))


PEERS = [
    Peer("gemm", "numpy", "NumPy's matmul (OpenBLAS in its wheels)", ("f32", "f64"), plan_gemm),
    Peer(
        "add",
        "numpy",
        "NumPy's add, on one thread",
        ("f32", "f64", "f16", "bf16"),
        functools.partial(_plan, compute=np.add),
    ),
    Peer("attention", "numpy", "NumPy's matmul and exp, on blocks of queries", ("f32", "f64"), plan_attention),
]
