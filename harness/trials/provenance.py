"""Makes the records and digests of plans that are stored in rows. publishing/staleness.py reads them."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from harness.errors import BadInput, Unavailable
from harness.planning.plan import Plan
from harness.results.plan_records import Digests, PlanRecord, StoredProblem
from harness.rungs.c_compiler import compiler, preprocessor_flags
from harness.rungs.includes import INCLUDE
from harness.rungs.rung import Rung, qualified, standalone_source, step_files
from harness.runtime.cpu.features import X86
from harness.runtime.cpu.kernel import CKernel
from harness.runtime.vulkan.launch import Launch
from harness.system.build import run_tool

DIGEST_LENGTH = 10
# The names in a header whose values the device decides.
DEVICE_NAMES = ("SUBGROUP_SIZE", "CM", "CN", "CK", "CORES", "ROW_RUN")
NO_ADDRESSES = (0,) * 64  # stands for the buffers' device addresses, which differ from run to run


def _digest(*values: object) -> str:
    """Return a hash of plain values. Published rows hold these hashes, so what goes into them must never change."""
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:DIGEST_LENGTH]


def files_digest(rung: Rung) -> str:
    """Return a digest of a rung's code and header, which needs no compiler."""
    return _digest(rung.fingerprint, msgspec.structs.replace(rung.header, summary="", parent=""))


def _first_push(launch: Launch) -> list[bytes]:
    """Return the push constants of each pass's first dispatch. Later ones differ only in where they start."""
    dispatches = (next(launch.dispatches(shader_pass, NO_ADDRESSES), None) for shader_pass in launch.passes)
    return [dispatch[0] if dispatch else b"" for dispatch in dispatches]


def shader_digests(rung: Rung, plan: Plan) -> Digests:
    """Return the digests of a plan for one shader."""
    launch = plan.launch
    constants = [list(map(int, shader_pass.constants)) for shader_pass in launch.passes]
    workgroups = [list(map(int, shader_pass.workgroup)) for shader_pass in launch.passes]
    grids = [list(map(int, shader_pass.grid)) for shader_pass in launch.passes]
    return Digests(
        files=files_digest(rung),
        source=_digest(rung.fingerprint, launch.defines),
        spirv=_digest(launch.spirv),
        pipeline=_digest(constants, workgroups, int(plan.parameters.get("SUBGROUP_SIZE", 0))),
        launch=_digest(grids, _first_push(launch), int(launch.scratch_bytes), bool(launch.packs_b)),
    )


@functools.lru_cache(maxsize=64)
def _preprocessed_digest(rung: Rung, macros: tuple[str, ...]) -> str:
    """Return a digest of a shipped C rung's tokens after the preprocessor, or "" if there can be none here.

    The system's headers are left out, since they differ from one compiler to the next.
    """
    source = standalone_source(rung)
    if any('"' in line[0] for line in INCLUDE.finditer(source)):  # a header that another header includes
        return ""
    flags = [*(f"-m{name}" for name in rung.header.needs if name in X86), *(f"-D{macro}" for macro in macros)]
    try:
        command = [*compiler()[0], "-E", "-P", *preprocessor_flags(), *flags, "-x", "c", "-"]
        return _digest(re.findall(r"\w+|\S", run_tool(command, rung.path, INCLUDE.sub("", source))))
    except (BadInput, Unavailable):  # there is no compiler, or it is for another kind of CPU
        return ""


def c_digests(rung: Rung, dtype: str, parameters: Mapping[str, int], scratch_bytes: int) -> Digests:
    """Return the digests of a C rung with these parameters. They do not depend on this CPU."""
    macros = (f"DTYPE_{dtype}", *(f"{name}={value:d}" for name, value in parameters.items()))
    return Digests(
        files=files_digest(rung),
        source=_digest(rung.fingerprint),
        spirv="",
        pipeline=_digest(sorted(parameters.items()), sorted(rung.header.needs)),
        launch=_digest(int(scratch_bytes)),
        preprocessed=_preprocessed_digest(rung, macros),
    )


def _published_name(rung: Rung) -> str:
    """Return the name of a shipped rung or a step of the course, or "" for any other rung.

    It comes from the file, since experiments rename their rungs.
    """
    if rung.path is None:
        return ""
    if rung.is_shipped:
        return qualified(rung.op, re.sub(r"^\d+_", "", rung.path.stem))
    return rung.path.stem if step_files().get(rung.path.stem) == rung.path.resolve() else ""


def _record(rung: Rung, plan: Plan, problem: StoredProblem | None) -> PlanRecord | None:
    """Return the record of one plan, or None if its rung is neither shipped nor a step of the course."""
    may_emulate, rung = rung.is_auto and rung.header.emulated, plan.picked or rung
    if not (name := _published_name(rung)):
        return None
    if isinstance(plan.kernel, CKernel):
        digests = c_digests(rung, plan.problem.precision.name, plan.parameters, plan.kernel.scratch_bytes)
        from_device = {}
    else:
        names = plan.launch.names
        digests = shader_digests(rung, plan)
        from_device = {key: int(names[key]) for key in DEVICE_NAMES if key in names}
    return PlanRecord(
        rung=name,
        digests=digests,
        settings=dict(plan.settings),
        from_device=from_device,
        picked_by_auto=plan.picked is not None,
        problem=problem,
        may_emulate=may_emulate,
    )


def records_of(rung: Rung, plan: Plan) -> Sequence[PlanRecord]:
    """Return the record of a row's one plan. A peer or a user's own file has none, since `report` lacks its code."""
    record = _record(rung, plan, problem=None)
    return [record] if record else []


def records_of_parts(parts: Iterable[tuple[Rung, Plan]]) -> Sequence[PlanRecord]:
    """Return one record for each distinct plan that a block or a model is made of."""
    records: list[PlanRecord] = []
    for rung, plan in parts:
        problem = plan.problem
        record = _record(rung, plan, StoredProblem(problem.op, problem.shape, problem.precision.name, problem.options))
        if record and record not in records:
            records.append(record)
    return records
