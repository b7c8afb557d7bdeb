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
from harness.planning.shader.constants import FragmentFacts, nvidia_row_run, unknown_row_run
from harness.runtime.vulkan.fragment_probe import ROW_SHADER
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
    def fragment_facts(self):
        def cells(_, shape, lanes):
            return len(self.layout(FragmentShape(lanes, shape.m, shape.n, ACCUMULATOR), 4))

        return FragmentFacts(cells, nvidia_row_run if self.layout is layouts.nvidia else unknown_row_run)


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


@pytest.mark.parametrize(
    "settings", [{"BM": 64, "WM": 32, "SHARED_STEPS": 2, "DEEP": 0, "SLICES": 1}, {"BM": 32, "WM": 16, "SLICES": 3}]
)
def test_flash_split_is_right_with_the_row_run_of_nvidias_layout_and_of_no_other(settings):
    nvidia, rung = CHIPS["nvidia-32"], catalog.find("attention/flash_split")
    options = {"heads": 4, "kv_heads": 1, "causal": True, "fill": "rising"}
    plan = nvidia.plan(rung, catalog.problem_for(rung, (13, 200, 40), rung.precision("f16"), options), settings)
    assert plan.parameters["ROW_RUN"] == 4
    assert simulated_error(rung, plan, nvidia) == ""
    assert simulated_error(rung, plan, CHIPS["rdna4-32"])


def test_a_row_run_that_the_device_does_not_have_is_refused():
    rung = catalog.find("attention/flash_split")
    with pytest.raises(Unavailable, match="ROW_RUN must be 0 or the device's own value, which is 0"):
        CHIPS["rdna4-32"].plan(rung, problem_for(rung, "f16"), {"ROW_RUN": 4})
    assert CHIPS["nvidia-32"].plan(rung, problem_for(rung, "f16"), {"ROW_RUN": 0}).parameters["ROW_RUN"] == 0


@pytest.mark.parametrize(
    ("layout", "run"), [(layouts.nvidia, 4), (layouts.row_by_row, 8), (layouts.rdna3, 0), (layouts.rdna4, 0)]
)
def test_the_probe_finds_the_row_run_of_a_layout(tmp_path, layout, run):
    """Simulate the probe as the shader of a user's op, whose one output must be the run."""
    op, shader = tmp_path / "probe.py", tmp_path / "probe.comp"
    op.write_text(
        "import numpy as np\naxes = ('N',)\ndef inputs(N, random): return {'X': np.zeros(N, np.uint32)}\n"
        f"def reference(X): return np.full(1, {run}, np.uint32)\n"
    )
    source = ROW_SHADER.read_text().replace("local_size_x_id = 0", "local_size_x = 32")
    source = source.replace("layout(binding = 0)", "layout(binding = 0) buffer Unused { uint X; }; layout(binding = 1)")
    header = 'op = "probe"\ngrid = [1, 1, 1]\ndefines = { INPUT = "float16_t", SUM = "float" }\nsummary'
    shader.write_text(source.replace("summary", header).replace("result = shortest[0]", "result = shortest[0] + X"))
    machine = chip(layout, 32, 32, sizes=(16, 16, 16), byte_depth=16)
    (rung,) = catalog.find_all([str(shader)], str(op))
    assert simulated_error(rung, machine.plan(rung, catalog.problem_for(rung, (1,), rung.types[0], {})), machine) == ""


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
    assert (plan.picked.name, plan.parameters["SUBGROUP_SIZE"]) == ("attention/flash_split", 32)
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
