"""Each module here defines one op, and names its Problem subclass OP."""

import functools
import importlib
import pkgutil

from harness.definitions.problem import Problem
from harness.errors import unknown

DEFAULT_OP = "gemm"


@functools.cache
def all_ops() -> dict[str, type[Problem]]:
    names = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=DEFAULT_OP.__ne__)
    return {name: importlib.import_module(f"{__name__}.{name}").OP for name in names}


def op_named(name: str) -> type[Problem]:
    if name.lower() not in all_ops():
        raise unknown("op", name, all_ops())
    return all_ops()[name.lower()]
