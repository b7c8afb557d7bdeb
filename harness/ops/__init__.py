"""Each folder here holds one op, and names it OP."""

import functools
import importlib
import pkgutil
from pathlib import Path
from typing import Any

from harness.errors import unknown
from harness.ops.op import Op
from harness.ops.oracle import Oracle
from harness.ops.problem import Problem
from harness.rungs.header import DEFAULT_OP
from harness.runtime.interface import Interface
from harness.system.files import source_digest


@functools.cache
def all_ops() -> dict[str, Op[Any]]:
    """The default first."""
    names = sorted((each.name for each in pkgutil.iter_modules(__path__) if each.ispkg), key=DEFAULT_OP.__ne__)
    return {name: importlib.import_module(f"{__name__}.{name}").OP for name in names}


def op_named(name: str) -> Op[Any]:
    if name.lower() not in all_ops():
        raise unknown("op", name, all_ops())
    return all_ops()[name.lower()]


def interface_of(problem: Problem) -> Interface:
    return all_ops()[problem.op].interface(problem)


def oracle_of(problem: Problem) -> Oracle[Any]:
    return all_ops()[problem.op].oracle(problem)


def definition_digest(name: str) -> str:
    """Changes with the code that says what the op's right result is."""
    here = Path(__file__).parent
    return source_digest(here / name, here / "oracle.py")
