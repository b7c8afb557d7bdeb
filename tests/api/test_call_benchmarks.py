"""What a call costs, beside PyTorch on CUDA. Outside the default run: `./dev pytest --benchmark-only -n0 tests/api`."""

import numpy as np
import pytest

import harness

SMALL, CHAIN = 64, 100


def operands(size):
    return np.random.default_rng(0).standard_normal((2, size, size), np.float32)


def require_product(got, a, b):
    np.testing.assert_allclose(np.asarray(got)[::17], a[::17].astype(np.float64) @ b, atol=len(b) * 1e-6)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return torch


@pytest.mark.parametrize("size", [512, 4096])
@pytest.mark.parametrize("library", ["harness", "torch"])
def test_gemm_from_and_to_numpy(benchmark, torch, library, size):
    a, b = operands(size)
    call = {
        "harness": lambda: harness.gemm(a, b),
        "torch": lambda: (torch.from_numpy(a).cuda() @ torch.from_numpy(b).cuda()).cpu().numpy(),
    }[library]
    benchmark.group = f"NumPy arrays, {size}"
    require_product(benchmark.pedantic(call, rounds=100_000 // size, warmup_rounds=5), a, b)


@pytest.mark.parametrize("reuse", [False, True], ids=["new", "out"])
@pytest.mark.parametrize("library", ["harness", "torch"])
def test_a_repeated_call_on_device_arrays(benchmark, request, library, reuse):
    """The device keeps up with so small a product, so this is the host's time."""
    a, b = operands(SMALL)
    if library == "torch":
        torch = request.getfixturevalue("torch")
        gemm, upload, download = torch.matmul, lambda x: torch.tensor(x, device="cuda"), torch.Tensor.cpu
    else:
        gemm, upload, download = harness.gemm, harness.to_device, np.asarray
    x, w, out = upload(a), upload(b), upload(a) if reuse else None
    benchmark.group = "a repeated call"
    got = benchmark.pedantic(lambda: gemm(x, w, out=out), rounds=50, iterations=100, warmup_rounds=2)
    require_product(download(got), a, b)


@pytest.mark.parametrize("products", [1, CHAIN])
def test_a_graph_of_small_products(benchmark, products):
    a, turn = operands(SMALL)[0], np.roll(np.eye(SMALL, dtype=np.float32), 1, axis=1)
    y, w = harness.to_device(a), harness.to_device(turn)
    with harness.Graph() as graph:
        for _ in range(products):
            y = harness.gemm(y, w)
    benchmark.group = "a graph"
    benchmark.extra_info["kernel_seconds"] = graph.profile()["gemm"]
    benchmark.pedantic(graph.run, rounds=300, warmup_rounds=20)
    np.testing.assert_array_equal(y, np.roll(a, products, axis=1))
