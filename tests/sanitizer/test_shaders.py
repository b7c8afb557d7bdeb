"""The sanitizer finds each kind of fault, passes the shipped shaders, and notices when one loses a barrier."""
# ruff: noqa: E501 (GLSL in tables)

import functools
import re
import shutil
from pathlib import Path

import pytest

from harness.checking.sanitizer.shaders import first_finding
from harness.checking.sanitizing import sanitize
from harness.choosing import catalog
from harness.planning.model_gpu import Described
from harness.system.current import SYSTEM
from tests.support import MACHINE, gemm_problem, lines_with, own_copy, shader

DECLARATIONS = """
#extension GL_EXT_buffer_reference : require
#extension GL_KHR_cooperative_matrix : require
#pragma use_vulkan_memory_model
layout(constant_id = 1) const uint PASS = 0;
layout(buffer_reference) buffer Floats { float at[]; };
shared float row[64], grid[8][8];
shared float16_t halves[512];
shared uint total;
#define Fragment(use) coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUse##use>
#define STORE(at) coopMatStore(Fragment(Accumulator)(1), halves, at, 16, 0)
#define LOAD(at) { Fragment(A) a; coopMatLoad(a, halves, at, 16, 0); C[t] = a[0]; }
"""
OWN = "256 * gl_SubgroupID"


def finding(body, header=""):
    """Return a shader with this body, and its first finding on 8 x 8 matrices with two subgroups of 32."""
    rung = shader(body, DECLARATIONS, f"scratch = 256\n{header}", threads=64)
    if "groups" in body:
        Path(rung.path).write_text(rung.source.replace("grid = [1,", "grid = [2,"))
        rung = catalog.find(str(rung.path))
    return rung, first_finding(rung, Described().plan(rung, gemm_problem(8, 8, 8)), 32)


# The kind, the variable, a body that has it, and the change that mends it.
FAULTS = [
    ("race", "row", "row[t] = 1; /**/ C[t] = row[63 - t];", "barrier();"),
    ("race", "row", "row[t] = 1; subgroupBarrier(); /**/ C[t] = row[63 - t];", "barrier();"),
    ("race", "row", "row[t] = 1; memoryBarrierShared(); /**/ C[t] = row[t ^ 1];", "subgroupBarrier();"),
    ("race", "row", "row[t] = 1; barrier(); C[t] = row[63 - t]; /**/ row[t] = 2;", "barrier();"),
    ("race", "total", "/**/ total = t;", "if (t == 0)"),
    ("race", "total", "if (t == 0) total = 0; barrier(); atomicAdd(total, 1); /**/ C[t] = total;", "barrier();"),
    ("race", "C", "/**/ C[t / 2] = t;", "if (t % 2 == 0)"),
    ("race", "C", "uint groups = gl_WorkGroupID.x; /**/ C[t] = groups;", "if (t % 2 == groups)"),
    ("race", "scratch", "uint groups = gl_WorkGroupID.x; if (groups == 0) scratch[t] = 1; barrier(); /**/ C[t] = scratch[t];", "if (groups == 0)"),
    ("race", "halves", f"STORE({OWN}); /**/ LOAD({OWN})", "subgroupBarrier();"),
    ("race", "halves", f"STORE({OWN}); subgroupBarrier(); /**/ LOAD(0)", "barrier();"),
    ("race", "halves", f"STORE({OWN}); /**/ C[t] = halves[8 * t];", "subgroupBarrier();"),
    ("out of bounds", "A", "/**/ { float unused = A[t + 1]; }", "if (t < 63)"),
    ("out of bounds", "A", "/**/ C[t] = A[t - 1];", "if (t > 0)"),
    ("out of bounds", "B", "/**/ C[t] = B[t].x;", "if (t < 16)"),
    ("out of bounds", "C", "/**/ C[t + 50000000 * (t / 63)] = 1;", "if (t < 63)"),
    ("out of bounds", "scratch", "/**/ scratch[t + 1] = 1;", "if (t < 63)"),
    ("out of bounds", "grid", "/**/ grid[0][t] = 1;", "if (t < 8)"),
    ("out of bounds", "own", "float own[4]; /**/ own[t] = 1;", "if (t < 4)"),
    ("out of bounds", "halves", f"/**/ STORE({OWN} + 16);", "if (t < 32)"),
    ("unset memory", "row", "/**/ if (t < 63) row[t] = 1; barrier(); C[t] = row[63 - t];", "row[t] = 0;"),
    ("unset memory", "total", "/**/ atomicAdd(total, 1); barrier(); C[t] = total;", "if (t == 0) total = 0; barrier();"),
    ("unset memory", "scratch", "/**/ scratch[t] += 1; C[t] = scratch[t];", "scratch[t] = 0;"),
    ("unset memory", "halves", f"/**/ LOAD({OWN})", f"STORE({OWN}); barrier();"),
    ("divergent barrier", "", "if (t < 40 /**/) barrier();", "|| K > 0"),
    ("divergent barrier", "", "if (t == 63 /**/) return; barrier();", "&& K == 0"),
    ("divergent barrier", "", "for (uint i = 0; i < 2 + t / 32 /**/; i++) barrier();", "* 0"),
    ("divergent matrix operation", "", "if (t < 16 /**/) STORE(0);", "* 2"),
    ("write to an input", "A", "/**/ A[t] = A[t];", "if (K == 0)"),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "variable", "body", "cure"), FAULTS)
def test_a_fault_is_found_and_its_cure_is_not(kind, variable, body, cure):
    rung, found = finding(body)
    assert (found.kind, found.variable, set(found.lines)) == (kind, variable, set(lines_with(rung, body)))
    assert re.search(r"(thread|subgroup) \d+ of workgroup \(\d, 0, 0\)", found.text)
    assert finding(body.replace("/**/", cure))[1] is None


def test_scratch_lasts_from_pass_to_pass_and_shared_memory_does_not():
    assert finding("if (PASS == 0) scratch[t] = 1; else C[t] = scratch[63 - t];", "passes = 2")[1] is None
    partly = "if (PASS == 0 && t > 0) scratch[t] = 1; if (PASS == 1) C[t] = scratch[t];"
    for body in (partly, "if (PASS == 0) row[t] = 1; else C[t] = row[t];"):
        assert finding(body, "passes = 2")[1].kind == "unset memory"


def test_workgroups_may_add_to_one_cell_atomically():
    assert finding("uint groups; if (PASS == 1) atomicAdd(scratch[0], t); else if (t + gl_WorkGroupID.x == 0) scratch[0] = 0;", "passes = 2")[1] is None  # fmt: skip


def test_a_device_address_is_held_to_its_buffer():
    for last, kind in ((63, None), (64, "out of bounds")):
        rung = shader(f"C[t] = a.at[min(2 * t, {last})];", DECLARATIONS, threads=64)
        pushed = "ldc, strideA, strideB, strideC; float alpha, beta; Floats a, b, c, bias; }"
        Path(rung.path).write_text(rung.source.replace("ldc; }", pushed))
        rung = catalog.find(str(rung.path))
        found = first_finding(rung, Described().plan(rung, gemm_problem(8, 8, 8)), 32)
        assert (found and found.kind) == kind


def test_check_names_the_kind_the_variable_the_lines_and_the_threads(cli):
    own_copy("tiled", old="barrier(); // nobody", new="// nobody")
    done = cli("check", "mine.comp", "--sample", 1)
    assert done.status == 1
    assert re.search(r"race: thread \d+ .* element \d+ of As on line \d+, and thread \d+ .* on line \d+", done.out)
    assert "As[y][x] = loadA" in done.out
    row = cli("check", "mine.comp", "--sample", 1, "--json").rows[-1]
    lines = lines_with(catalog.find("mine.comp"), "sum += As", "As[y][x] =")
    assert (row["suite"], row["status"], set(row["finding"]["lines"])) == ("sanitizer", "wrong", set(lines))
    assert cli("check", *SYSTEM.split_command(row["command"])[3:]).status == 1


def test_what_cannot_be_simulated_is_said_and_not_passed(cli):
    own_copy("naive", old="SUM sum = SUM(0);", new="SUM sum = 0 * determinant(mat2(alpha));")
    rows = cli("check", "mine.comp", "--sample", 1, "--json").rows
    assert [(row["status"], row["sanitizer"]["status"]) for row in rows] == [("ok", "skipped")] * 3
    assert "sanitizer: skipped: line" in cli("check", "mine.comp", "--sample", 1).out
    assert "Determinant" in rows[0]["sanitizer"]["reason"]


SHADERS = [rung for rung in catalog.shipped() if rung.kind == "gpu"]
# Types and parameters that lead to barriers which the defaults do not.
OTHER_PATHS = {
    "packed": [("int8", {})],
    "coopmat_split": [(None, {"SHARERS": 1})],
    # With a SPAN of 0, half of all values count as tiny, so the tiles are computed in plain f32.
    "f16x3": [(None, {"SPAN": 0}), (None, {"BY_LANES": 0, "SLAB": 32})],
    "attention/flash_coopmat": [(None, {"DIRECT": 0}), (None, {"LEAN": 1, "WD": 16, "BM": 32, "BN": 16})],
    "attention/flash_split": [(None, {"ROW_RUN": 0}), (None, {"BM": 64, "WM": 32, "BN": 16, "SHARED_STEPS": 1})],
    "linear/one_token": [(None, {"SUBGROUPS": 4, "SHARERS": 2})],
    "ceiling/exchange": [(None, {"SHUFFLE": 0})],
}
# The line before each barrier that is not needed: nothing touches shared memory after it.
NOT_NEEDED = {"coopmat_naive": "storeC(batch, row + i / CN, col + i % CN, edgeC[i]);"}
BARRIER = re.compile(r"\b(?:barrier|subgroupBarrier|controlBarrier|meetSubgroup)\(.*?\);")
BARRIERS = [
    pytest.param(rung, found, id=f"{rung.name}:{len(rung.source[: found.start()].splitlines())}")
    for rung in SHADERS
    for found in BARRIER.finditer(rung.source)
]

# The simulator's time grows with the work of one thread, which these tiles keep small on the model GPU.
_BY_THREADS = {"BM": 32, "BN": 32, "BK": 8, "TM": 4, "TN": 4}
_BY_SUBGROUPS = {**_BY_THREADS, "WM": 16, "WN": 32}
_BY_FRAGMENTS = {"BM": 64, "BN": 32, "BK": 32, "WM": 32, "WN": 32}
QUICK_TILES = {
    "register_tiled": {"BM": 16, "BN": 16, "BK": 8, "TM": 2, "TN": 2},
    **dict.fromkeys(("partially_vectorized", "vectorized", "double_buffered"), _BY_THREADS),
    **dict.fromkeys(("warp_tiled", "pipelined", "split_k"), _BY_SUBGROUPS),
    "last_wave": {**_BY_SUBGROUPS, "PLACES": 512},
    **dict.fromkeys(("coopmat", "coopmat_tiled"), _BY_FRAGMENTS),
    "subgroup_shuffle": {"TM": 2, "TN": 2},
    "gemv": {"ROWS": 2},
    "coopmat2": {"THREADS": 128, "BM": 32, "BN": 64, "UNROLL": 2},
    "coopmat_gemv": {"BK": 64, "SUBGROUPS": 2},
    "packed": {"BM": 32, "BN": 64, "WM": 32, "WN": 32, "STEPS": 2, "AHEAD": 2},
    "coopmat_split": {"BM": 32, "BN": 32, "WM": 32, "WN": 16, "STEPS": 2},
    "f16x3": {"BM": 32, "BN": 64, "WM": 32, "STEPS": 1, "STAGE_AT": 1, "FETCH_AT": 1, "PREPARERS": 64, "TOGETHER": 1},
    "attention/tiled": {"TILE": 32, "BK": 8},
    "attention/flash": {"BM": 16, "BN": 16, "BK": 16, "KEYS": 8, "TM": 2, "LANES": 8},
    "attention/flash_coopmat": {"BM": 32, "BN": 32},
    "attention/flash_split": {"BM": 32, "BN": 32},
    "attention/decode": {"TN": 2, "MOST_ROWS": 2},
    "linear/packed": {"BM": 64, "ROWS": 32, "WM": 32, "WN": 32, "BAND": 32},
    "linear/tiled": {"BM": 32, "WN": 16, "SUBGROUPS": 2},
}


def reports(rung, name, machine, settings, select=iter):
    """Yield the sanitizer's report on each path through the shipped rung with this name, or through its copy.

    `select` chooses from the list of the sanitizer's trials.
    """
    for dtype, path_settings in [(None, {}), *OTHER_PATHS.get(name, ())]:
        thoroughness = {} if machine is MACHINE else {"lanes": 32, "effort": 0}
        yield sanitize(rung, dtype, machine, settings | path_settings, watch=select, **thoroughness)


def assert_no_alarm(rung, machine, settings, select=iter):
    rows = [report.result.row for report in reports(rung, rung.name, machine, settings, select)]
    assert {(row.status, row.reason) for row in rows} == {("ok", "")}


@pytest.mark.parametrize("rung", SHADERS, ids=lambda rung: rung.name)
def test_no_false_alarm_on_a_shipped_shader(rung):
    """Give the longer shaders every second trial. The slow test below gives them all."""
    step = 2 if rung.name in QUICK_TILES else 1
    assert_no_alarm(rung, Described(), QUICK_TILES.get(rung.name, {}), lambda trials: trials[::-step])


@pytest.mark.parametrize("name", QUICK_TILES)
def test_no_false_alarm_on_one_problem_with_a_gpus_tiles(name):
    def one_ragged(trials):
        return [trials[max(2, len(trials) // 3)]]

    report = sanitize(catalog.find(name), None, Described(), {}, watch=one_ragged, lanes=32, effort=0)
    assert (report.finding, report.passed) == (None, 1)


@pytest.mark.slow
@pytest.mark.default_tiles
@pytest.mark.parametrize("rung", SHADERS, ids=lambda rung: rung.name)
def test_no_false_alarm_with_the_default_tiles_of_this_device_and_of_a_gpu(rung):
    assert_no_alarm(rung, MACHINE, {})


@pytest.fixture(scope="module")
def with_optional_barriers(tmp_path_factory):
    """Return a function that copies a rung, so that the parameter GONE switches off the barrier at that position.

    One compiled copy then serves for all of a rung's barriers.
    """

    @functools.cache
    def copy_of(rung):
        source = BARRIER.sub(lambda found: f"{{ if (GONE != {found.start()}) {found[0]} }}", rung.source)
        declaration = "layout(constant_id = 60) const uint GONE = 0;\nlayout(local_size"
        path = tmp_path_factory.mktemp("barriers") / "mine.comp"
        path.write_text(source.replace("layout(local_size", declaration, 1))
        for included in rung.path.parent.glob("*.glsl"):
            shutil.copy(included, path.parent)
        return catalog.find(str(path))

    return copy_of


def likeliest_trials(trials):
    """Return the trials that show most races: a ragged one, and the first of those with the most passes."""
    return [*trials[2:3], max(trials, key=lambda trial: len(trial.plan.launch.passes))]


@pytest.mark.parametrize(("rung", "barrier"), BARRIERS)
def test_each_barrier_is_missed_when_it_is_gone(rung, barrier, with_optional_barriers):
    settings = QUICK_TILES.get(rung.name, {}) | {"GONE": barrier.start()}
    found = (
        report
        for select in (likeliest_trials, iter)
        for report in reports(with_optional_barriers(rung), rung.name, Described(), settings, select)
    )
    kind = next((report.finding.kind for report in found if report.finding), None)
    is_needed = not rung.source[: barrier.start()].rstrip().endswith(NOT_NEEDED.get(rung.name, "\0"))
    assert kind == ("race" if is_needed else None)
