"""NumPy, and through it the BLAS that it was built with."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import threadpoolctl

from harness.backends.base import Device, Plan
from harness.backends.cpu.features import cpu_name
from harness.backends.host import Kernel, host_loader
from harness.backends.peers._peer import Host, Peer
from harness.definitions.ops.gemm import Gemm
from harness.definitions.ops.gemm.reference import activate
from harness.definitions.precision import Array
from harness.definitions.problem import Problem


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@functools.cache
def _library() -> str:
    """Names the kernels that OpenBLAS picked, since it may run older ones than the CPU could."""
    found = sorted(_blas().info(), key=lambda each: "numpy" not in each["filepath"])[:1]
    blas = (f", {x['internal_api']} {x['version']} on {x.get('architecture') or 'its default'} kernels" for x in found)
    return f"NumPy {np.__version__}{''.join(blas)}"


def _plan(problem: Problem, host: Host, compute: Callable[..., object]) -> Plan:
    @contextlib.contextmanager
    def bind(buffers: Sequence[Array]) -> Iterator[Kernel]:
        arrays = [layout.view(buffer) for layout, buffer in zip(problem.layouts, buffers, strict=True)]
        with _blas().limit(limits=host.threads):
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


PEERS = [
    Peer("gemm", "numpy", "NumPy's matmul (OpenBLAS in its wheels)", ("f32", "f64"), plan_gemm),
    Peer(
        "add",
        "numpy",
        "NumPy's add, on one thread",
        ("f32", "f64", "f16", "bf16"),
        functools.partial(_plan, compute=np.add),
    ),
]
