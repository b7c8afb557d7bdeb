"""The rungs for the matrix units, simulated with the fragment layouts of real drivers."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from harness.checking.sanitizer.shaders import simulated
from harness.choosing import catalog, choice
from harness.errors import Unavailable
from harness.planning.model_gpu import MODEL_GPU, Described, with_lanes
from harness.runtime.vulkan.info import MatrixShape
from harness.simulator import layouts
from harness.simulator.layouts import ACCUMULATOR, USE_A, USE_B, FragmentLayout, FragmentShape
from harness.trials.case import Case
from tests.support import own_copy, slow


@dataclass(frozen=True)
class Chip(Described):
    """A described GPU, which answers the planner's probe from its layout."""

    layout: FragmentLayout = layouts.row_by_row

    @property
    def cell_counter(self):
        return lambda _, shape, lanes: len(self.layout(FragmentShape(lanes, shape.m, shape.n, ACCUMULATOR), 4))


def chip(layout, lanes, smallest_subgroup, *, sizes, byte_depth):
    m, n, k = sizes
    shapes = (
        MatrixShape(m, n, k, "f16", "f16", "f32"),
        MatrixShape(m, n, k, "bf16", "bf16", "f32"),
        MatrixShape(m, n, byte_depth, "s8", "s8", "s32"),
    )
    device = dataclasses.replace(
        with_lanes(MODEL_GPU, lanes),
        min_subgroup_size=smallest_subgroup,
        max_shared_bytes=32 << 10,
        matrix_shapes=shapes,
        workgroup_shapes=(),
    )
    return Chip(description=device, layout=layout)


CHIPS = {
    **{
        f"{layout.__name__}-{lanes}": chip(layout, lanes, 32, sizes=(16, 16, 16), byte_depth=16)
        for layout in (layouts.rdna2, layouts.rdna3, layouts.rdna4)
        for lanes in (32, 64)
    },
    **{f"arc_a-{lanes}": chip(layouts.intel, lanes, 8, sizes=(8, 8, 16), byte_depth=32) for lanes in (8, 16, 32)},
    **{f"xe2-{lanes}": chip(layouts.intel, lanes, 16, sizes=(8, 16, 16), byte_depth=32) for lanes in (16, 32)},
    "nvidia-32": chip(layouts.nvidia, 32, 32, sizes=(16, 16, 16), byte_depth=32),
}
SHAPES = {"gemm": (37, 41, 70), "attention": (19, 90, 40), "linear": (19, 37, 256)}
MATRIX_RUNGS = [
    rung
    for rung in catalog.shipped()
    if rung.op in SHAPES and rung.kind == "gpu" and "gl_ScopeSubgroup, CM" in rung.source
]
# These run by default. They are the rungs that index a fragment, each on a layout that takes it down another path.
QUICK = {
    ("attention/flash_coopmat", "f16", "rdna4-64"),
    ("attention/flash_split", "f16", "rdna3-32"),
    ("packed", "f16", "rdna4-32"),
    ("linear/fragments", "q4_0", "rdna3-64"),
    ("linear/tiled", "q8_0", "arc_a-8"),
}


def problem_for(rung, dtype):
    """Return a small problem that ends inside a tile along each axis, or the nearest that the rung takes."""
    m, n, k = SHAPES[rung.op]
    shape = (4, n, k) if rung.name == "coopmat_gemv" else (m, n, k)
    return catalog.problem_for(rung, shape, rung.precision(dtype), {})


def simulated_error(rung, plan, machine):
    case = Case(plan.problem)
    assert case.verify_outputs(case.buffers.__getitem__).reason  # before the run
    list(simulated(rung, plan, case, machine.gpu.subgroup_size, fragment_layout=machine.layout))
    return case.verify_outputs(case.buffers.__getitem__).reason


def sweep():
    """Yield each rung on each chip. A rung of `linear` takes two formats, which only change how it decodes."""
    for rung, name in itertools.product(MATRIX_RUNGS, CHIPS):
        for dtype in ("q4_0", "q8_0") if rung.op == "linear" else rung.header.types:
            yield (pytest.param if (rung.name, dtype, name) in QUICK else slow)(rung.name, dtype, name)


@pytest.mark.parametrize(("name", "dtype", "chip_name"), list(sweep()))
def test_a_matrix_rung_is_right_on_a_real_layout(name, dtype, chip_name):
    rung, machine = catalog.find(name), CHIPS[chip_name]
    try:
        plan = machine.plan(rung, problem_for(rung, dtype))
    except Unavailable as error:
        assert (name, dtype, chip_name) not in QUICK
        pytest.skip(str(error))
    assert simulated_error(rung, plan, machine) == ""


@pytest.mark.parametrize("machine", CHIPS.values(), ids=CHIPS)
def test_a_layout_gives_every_cell_to_equally_many_lanes(machine):
    for shape in machine.gpu.matrix_shapes:
        cell_bytes = 1 if shape.a == "s8" else 2
        parts = [(shape.m, shape.k, USE_A, cell_bytes), (shape.k, shape.n, USE_B, cell_bytes)]
        for rows, cols, use, size in [*parts, (shape.m, shape.n, ACCUMULATOR, 4)]:
            cells = machine.layout(FragmentShape(machine.gpu.subgroup_size, rows, cols, use), size)
            assert np.bincount(cells.ravel()).tolist() == [cells.size // (rows * cols)] * (rows * cols)


@pytest.mark.parametrize("columns", [8, 16])
def test_flash_split_converts_its_weights_in_place_on_nvidias_layout(columns):
    machine = chip(layouts.nvidia, 32, 32, sizes=(16, columns, 16), byte_depth=32)
    # Without its way through shared memory, the rung is right only if it finds that the layouts agree.
    rung = catalog.find(own_copy("attention/flash_split", old="else addKeys(own0, first, end, false);"))
    problem = catalog.problem_for(
        rung, (5, 330, 40), rung.precision("f16"), {"heads": 4, "kv_heads": 1, "causal": True}
    )
    plan = machine.plan(rung, problem)
    assert plan.parameters["SLICES"] > 1
    assert simulated_error(rung, plan, machine) == ""


@pytest.mark.parametrize("chip_name", ["arc_a-8", "xe2-16", slow("rdna3-32"), slow("nvidia-32")])
@pytest.mark.parametrize(
    ("dtype", "head_size", "options", "settings"),
    [
        ("f16", 70, {"causal": True, "lengths": 37, "heads": 2, "kv_heads": 1}, {"LEAN": 1, "WD": 32}),
        slow("bf16", 128, {"mask": "bool"}, {"LEAN": 1, "WD": 64}),
        slow("f16", 40, {"fill": "rising"}, {"LEAN": 1, "BN": 32, "BM": 32, "WM": 16}),
        slow("f16", 40, {"mask": "add"}, {"WD": 16, "BN": 32, "WM": 16}),
    ],
)
def test_flash_coopmat_is_right_when_it_saves_registers(chip_name, dtype, head_size, options, settings):
    rung, machine = catalog.find("attention/flash_coopmat"), CHIPS[chip_name]
    problem = catalog.problem_for(rung, (19, 45, head_size), rung.precision(dtype), options)
    tiles = {"BM": 16, "BN": 16, "WM": machine.gpu.matrix_shapes[0].m, "ROLLED": 0}
    plan = machine.plan(rung, problem, tiles | settings)
    assert simulated_error(rung, plan, machine) == ""


def test_attention_avoids_the_subgroup_size_at_which_lanes_share_cells():
    machine, rung = CHIPS["rdna2-64"], catalog.find("attention/flash_coopmat")
    problem = problem_for(rung, "f16")
    plan = choice.plan_for(catalog.find("auto", "attention"), problem, machine, folders=())
    assert (plan.picked.name, plan.parameters["SUBGROUP_SIZE"]) == ("attention/flash_coopmat", 32)
    assert simulated_error(plan.picked, plan, machine) == ""
    assert simulated_error(rung, machine.plan(rung, problem), machine) == ""
    with pytest.raises(Unavailable, match="SUM_CELLS is 8"):
        machine.plan(rung, problem, {"SUBGROUP_SIZE": 64})

    # Without its constraint, the rung is planned for 64 lanes and leaves its output unwritten.
    careless = catalog.find(own_copy(rung.name, old=', "SUM_CELLS * SUBGROUP_SIZE == CM * CN"'))
    assert simulated_error(careless, machine.plan(careless, problem), machine)


def test_auto_moves_on_if_no_subgroup_size_serves_attention():
    machine = chip(layouts.rdna2, 64, 64, sizes=(16, 16, 16), byte_depth=16)
    problem = problem_for(catalog.find("attention/flash_coopmat"), "f16")
    plan = choice.plan_for(catalog.find("auto", "attention"), problem, machine, folders=())
    assert plan.picked.name == "attention/flash"
