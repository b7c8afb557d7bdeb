"""What the counts allow on the model GPU. Its rates are an H100's measured ceilings, rounded: see docs/explain.md."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from harness.arrays.layout import ceil_div
from harness.explaining.traffic import Traffic
from harness.explaining.transactions import Counts, Model, Site
from harness.ops.problem import Problem
from harness.runtime.vulkan.launch import Pass

CYCLES_A_SECOND = 1.98e9
LANE_OPERATIONS, MATRIX_OPERATIONS = 250, 2500  # of a core in a cycle: in f32, and on 16-bit inputs
MEMORY_BYTES_A_SECOND = 3e12
DISPATCH_SECONDS = 3e-6
CORE_THREADS, CORE_REGISTERS, CORE_SHARED_BYTES, CORE_WORKGROUPS = 2048, 65536, 228 << 10, 32
REGISTER_UNIT = 8  # a thread gets whole multiples of it
WASTEFUL = 1.5  # times the fewest transactions


@dataclass(frozen=True)
class Occupancy:
    workgroups_on_a_core: int
    limited_by: str
    registers_are_known: bool  # if not, it may be lower
    workgroups: int
    waves: int
    last_wave_share: float  # of the places that it fills


def occupancy_of(one: Pass, statistics: Mapping[str, int], model: Model) -> Occupancy:
    threads = ceil_div(math.prod(one.workgroup), model.lanes) * model.lanes
    room = {"threads": CORE_THREADS // threads, "the limit on workgroups": CORE_WORKGROUPS}
    if one.shared_bytes:
        room["shared memory"] = CORE_SHARED_BYTES // one.shared_bytes
    if registers := statistics.get("registers"):
        room["registers"] = CORE_REGISTERS // (ceil_div(registers, REGISTER_UNIT) * REGISTER_UNIT * threads)
    tightest = min(room, key=room.__getitem__)
    each, groups = max(room[tightest], 1), math.prod(one.grid)
    places = each * model.cores
    return Occupancy(
        each, tightest, bool(registers), groups, ceil_div(groups, places), (groups % places or places) / places
    )


@dataclass(frozen=True)
class Limit:
    name: str  # global accesses, shared accesses, arithmetic, memory bandwidth or dispatch
    seconds: float  # if nothing else held it back
    sentence: str


def _about_accesses(site: Site, counts: Counts) -> str:
    what = f"line {site.line}'s {site.kind}s of {site.variable}"
    each, fewest = counts.transactions / counts.accesses, counts.fewest / counts.accesses
    if each < WASTEFUL * fewest:
        return f"the number of accesses to {site.memory} memory, most of all {what}: use each value more often"
    if site.memory == "shared":
        return f"{each / fewest:.3g}-way bank conflicts in {what}"
    return f"uncoalesced accesses: {what} touch {each:.3g} sectors each, where {fewest:.3g} would do"


def likely_limit(problem: Problem, traffic: Traffic, passes: int, workgroups: int, model: Model) -> Limit:
    busy = min(workgroups, model.cores)
    width = problem.precision.input_bytes
    rate = MATRIX_OPERATIONS * 2 / width if traffic.uses_matrix_units else LANE_OPERATIONS * 4 / max(width, 4)
    units = "matrix units" if traffic.uses_matrix_units else "ordinary units"
    limits = [
        (
            "arithmetic",
            problem.flops / rate / busy / CYCLES_A_SECOND,
            f"the arithmetic of the {units}, or waits that no count shows",
        ),
        (
            "memory bandwidth",
            problem.traffic / MEMORY_BYTES_A_SECOND,
            "the bandwidth of global memory, since each operand must move once",
        ),
        ("dispatch", passes * DISPATCH_SECONDS, "the fixed cost of a dispatch, since there is so little to do"),
    ]
    if traffic.sites:
        memory = max(("global", "shared"), key=lambda each: traffic.total("cycles", each))
        worst = max((x for x in traffic.sites.items() if x[0].memory == memory), key=lambda x: x[1].cycles)
        cycles = sum(counts.cycles for counts in traffic.sites.values())
        limits.append((f"{memory} accesses", cycles / busy / CYCLES_A_SECOND, _about_accesses(*worst)))
    name, seconds, text = max(limits, key=lambda limit: limit[1])
    if 2 * busy <= model.cores and name != "dispatch":
        text = f"too few workgroups, which leave {model.cores - busy} of {model.cores} cores idle; after that, {text}"
    return Limit(name, seconds, f"The likely limit is {text}.")
