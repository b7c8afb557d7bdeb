"""Looks at PyTorch without importing it, which would take longer than a whole cached run."""

import functools
import importlib.metadata
from pathlib import Path

from harness.errors import Unavailable


@functools.cache
def torch_library(name: str, extra: str = "cublas") -> tuple[str, Path]:
    """PyTorch's version, and the path of one of its libraries."""
    try:
        torch = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        raise Unavailable(f"needs PyTorch, which the extra [{extra}] installs") from None
    path = Path(str(torch.locate_file(f"torch/lib/{name}")))
    if not path.exists():
        raise Unavailable(f"PyTorch {torch.version} was built without {name}")
    return torch.version, path
