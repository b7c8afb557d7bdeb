"""Turns a C rung and a problem into a plan, or says why not."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from harness.backends.base import Device, Plan, tiles_from
from harness.backends.cpu import features
from harness.backends.cpu.compiler import FLAGS, build, compiler, entry_point, ffi
from harness.backends.host import Kernel, host_loader
from harness.definitions.expressions import Scope
from harness.definitions.header import Settings
from harness.definitions.layout import aligned_bytes
from harness.definitions.precision import Array
from harness.definitions.problem import MAX_BUFFER_BYTES, Problem
from harness.definitions.rungs import Rung, digest
from harness.definitions.units import byte_size
from harness.errors import BadInput, KernelFailure, TooLarge, Unavailable, unknown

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
    scope = Scope(rung.path, problem.variables() | parameters | {"THREADS": threads})
    scope.require(rung.header.constraints)
    scratch_bytes = scope(rung.header.scratch)
    if not 0 <= scratch_bytes <= MAX_BUFFER_BYTES:
        raise TooLarge(f"needs {byte_size(scratch_bytes)} of scratch memory; a buffer must be under 4 GiB")

    targets = tuple(f"-m{name}" for name in rung.header.needs if name in features.X86)
    defines = tuple(f"-D{name}={value}" for name, value in settings.items() if value != defaults[name])
    library = entry_point(build(rung.source, targets, defines, rung.path), rung.path)

    @contextlib.contextmanager
    def bind(buffers: Sequence[Array]) -> Iterator[Kernel]:
        arguments = ffi.from_buffer(bytearray(problem.c_arguments()))
        scratch = aligned_bytes(scratch_bytes)
        starts = [ffi.cast("void *", buffer.ctypes.data) for buffer in (*buffers, scratch)]
        pointers = ffi.new("void *[]", [*starts[:-1], *[ffi.NULL] * (problem.bindings - len(buffers)), starts[-1]])

        def call() -> None:
            if status := library.run(arguments, pointers, threads):
                raise KernelFailure(f"run returned {status}, not 0")

        yield Kernel(call)

    return Plan(
        problem,
        Device(features.cpu_name(), "cpu", compiler()[1], threads),
        digest(rung.fingerprint, FLAGS, targets, defines, scratch_bytes),
        host_loader(problem, threads, bind),
        parameters,
        tiles_from(parameters, problem),
    )
