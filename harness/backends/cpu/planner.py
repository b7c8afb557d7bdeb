"""Turns a C rung and a problem into a plan, or says why not."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence

from harness.backends.base import Device, Plan, tiles_from
from harness.backends.cpu import features
from harness.backends.cpu.compiler import FLAGS, build, compiler, entry_point, ffi
from harness.backends.host import host_loader
from harness.definitions.expressions import Scope
from harness.definitions.header import Settings
from harness.definitions.precision import Array
from harness.definitions.problem import Problem
from harness.definitions.rungs import Rung, digest
from harness.errors import BadInput, KernelFailure, Unavailable, unknown

PARAMETER = re.compile(r"^#ifndef (\w+)\b.*\n#define \1 (\d+)\b", re.MULTILINE)


def default_parameters(rung: Rung) -> dict[str, int]:
    return {name: int(value) for name, value in PARAMETER.findall(rung.source)}


def _require_instructions(rung: Rung) -> None:
    for name in set(rung.header.needs) - set(features.KNOWN):
        raise BadInput(f"{rung.path}: {unknown('instruction set', name, features.KNOWN)}")
    if missing := [name for name in rung.header.needs if name not in features.instruction_sets()]:
        raise Unavailable(f"needs {', '.join(missing)}, which this CPU or its system does not offer")


def plan_kernel(rung: Rung, problem: Problem, settings: Settings, threads: int) -> Plan:
    defaults = default_parameters(rung)
    for name in settings.keys() - defaults:
        raise unknown(f"parameter of {rung.name}", name, defaults)
    _require_instructions(rung)
    if len(rung.header.types) > 1:
        raise BadInput(f"{rung.path}: a C rung takes one type")
    if option := problem.fused_option():
        raise Unavailable(f"C rungs take no {option}")
    parameters = defaults | dict(settings)
    Scope(rung.path, problem.variables() | parameters).require(rung.header.constraints)

    targets = tuple(f"-m{name}" for name in rung.header.needs if name in features.X86)
    defines = tuple(f"-D{name}={value}" for name, value in settings.items() if value != defaults[name])
    library = entry_point(build(rung.source, targets, defines, rung.path), rung.path)

    @contextlib.contextmanager
    def bind(buffers: Sequence[Array]) -> Iterator[Callable[[], None]]:
        arguments = ffi.from_buffer(bytearray(problem.c_arguments()))
        pointers = ffi.new("void *[]", [ffi.from_buffer(buffer.data) for buffer in buffers])

        def call() -> None:
            if status := library.run(arguments, pointers, threads):
                raise KernelFailure(f"run returned {status}; a shipped rung does so when it is out of memory")

        yield call

    return Plan(
        problem,
        Device(features.cpu_name(), "cpu", compiler()[1], threads),
        digest(rung.fingerprint, FLAGS, targets, defines),
        host_loader(problem, threads, bind),
        parameters,
        tiles_from(parameters, problem),
    )
