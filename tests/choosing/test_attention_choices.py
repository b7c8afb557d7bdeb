"""What `auto` picks for attention on an H100, by the headers and by a cost model. These tests only plan."""

import itertools
import math

import pytest

from harness.arrays.precision import PRECISIONS
from harness.choosing import catalog, fits
from harness.choosing.choice import plan_for
from harness.choosing.costs import Costs
from harness.choosing.variants import screen
from harness.ops import op_named
from harness.ops.fitting import LAYOUTS
from harness.planning.model_gpu import described_by
from harness.planning.stored import SHIPPED
from harness.tuning.sampling import Sampler, rungs_with_variants

H100 = described_by(SHIPPED / "nvidia-h100-80gb-hbm3/device.json")
ATTENTION, F16 = op_named("attention"), PRECISIONS["f16"]
UNSEEN = ATTENTION.suite("unseen", F16, ())
GROUPED = {"heads": 32, "kv_heads": 8}
# These have 4 to 8 rows of 128 numbers, which is too many for `decode` and too few for any tile but the smallest.
SHAPES_WITH_ONE_VARIANT = {(2, 2875, 128), (7, 2048, 128), (1, 2048, 128)}


def picked(shape, folders=(), **options):
    return plan_for(catalog.find("auto", "attention"), ATTENTION.create(shape, F16, options), H100, folders=folders)


@pytest.fixture(scope="module")
def variants():
    return [variant for variant, _ in Sampler(H100, ATTENTION, F16, timeout=60)._plannable_variants()]


@pytest.mark.parametrize(
    ("shape", "options", "name", "workgroups"),
    [
        ((4096, 4096, 128), {"batch": 4, "heads": 16}, "flash_split", 1024),
        ((512, 16384, 128), {**GROUPED, "causal": True, "lengths": 512}, "flash_split", 128),
        ((8, 16384, 128), GROUPED, "flash_split", 528),
        ((1, 4096, 64), {**GROUPED, "lengths": 4096}, "decode", 128),
        ((1, 200, 64), GROUPED, "decode", 32),
        ((1, 4224, 128), {**GROUPED, "lengths": 4100}, "decode", 128),
        ((197, 197, 64), {"batch": 16, "heads": 12}, "flash_split", 768),
        ((2048, 2048, 64), {"heads": 33}, "flash_split", 528),
        ((1024, 2048, 256), {"heads": 33}, "flash_split", 264),
        ((1, 32768, 128), {**GROUPED, "batch": 8}, "decode", 384),
    ],
)
def test_the_headers_fill_the_card_where_there_is_enough_work(shape, options, name, workgroups):
    plan = picked(shape, **options)
    assert (plan.picked.name, math.prod(plan.launch.passes[0].grid)) == (f"attention/{name}", workgroups)


@pytest.mark.parametrize(
    ("shape", "options", "tiles"),
    [
        ((2048, 4096, 64), {"heads": 33}, (128, 32, 48, 1, 0)),
        ((2048, 2048, 96), {"heads": 33}, (128, 32, 32, 1, 0)),
        ((2048, 4096, 128), {"heads": 33}, (256, 32, 32, 0, 2)),
        ((1024, 2048, 192), {"heads": 33}, (128, 16, 32, 1, 0)),
        ((1024, 2048, 256), {"heads": 33}, (128, 16, 32, 0, 2)),
        ((512, 512, 128), {**GROUPED, "causal": True}, (64, 16, 32, 1, 0)),
        ((512, 4608, 128), {**GROUPED, "causal": True}, (128, 16, 64, 1, 0)),
        ((128, 128, 64), {"batch": 32, "heads": 12}, (64, 16, 32, 1, 0)),
    ],
)
def test_flash_split_gets_the_tiles_that_were_fastest_on_each_kind_of_problem(shape, options, tiles):
    parameters = picked(shape, **options).parameters
    assert tuple(parameters[name] for name in ("BM", "WM", "BN", "DEEP", "SHARED_STEPS")) == tiles


def test_no_shape_of_the_unseen_suite_is_fitted_on():
    fitted = {shape for shape, _ in itertools.islice(ATTENTION.fitting.drawn(F16), 2000)}
    assert len(UNSEEN) == 32
    assert not fitted & {problem.shape for problem in UNSEEN}


def test_every_unseen_shape_has_variants_whose_loads_are_those_of_their_plans(variants):
    assert len(variants) == sum(len(rung.header.variants) for rung in rungs_with_variants(ATTENTION, F16))
    for problem in UNSEEN:
        screened = [one for one in screen(problem, variants, model_cores=132, device_cores=132) if one.loads]
        if problem.shape in SHAPES_WITH_ONE_VARIANT:
            assert [variants[one.variant_index].parameters["BM"] for one in screened] == [32], problem
        else:
            assert len(screened) >= 2, problem
        for index, loads, _ in screened:
            slices, load = max(loads.items())
            launch = H100.plan(variants[index].rung, problem, variants[index].settings(slices)).launch
            assert load.workgroups == math.prod(launch.passes[0].grid)
            assert load.slice_bytes == pytest.approx(launch.scratch_bytes, rel=0.1)


def considered(variants, shape, **options):
    """Return the numbers of slices that the cost model is asked about, by the rung and the rows of its tile."""
    screened = screen(ATTENTION.create(shape, F16, options), variants, model_cores=132, device_cores=132)
    return {
        (variants[index].rung.name, variants[index].parameters.get("BM")): list(loads)
        for index, loads, _ in screened
        if loads
    }


@pytest.mark.parametrize(
    ("shape", "options", "counts"),
    [
        ((512, 16384, 128), {**GROUPED, "causal": True}, [1, 2]),  # 64 tiles in 2 slices fill 128 of the 132 slots
        ((640, 16384, 128), {**GROUPED, "causal": True}, [1, 6]),  # 80 tiles would leave 52 slots empty
        ((16384, 16384, 128), {"causal": True}, [1, 2, 8]),  # late tiles see many more keys than early ones
    ],
)
def test_several_waves_of_slices_are_considered_only_where_one_would_be_uneven(variants, shape, options, counts):
    assert considered(variants, shape, **options)["attention/flash_split", 256] == counts


@pytest.mark.parametrize(("rows", "head_size"), [(6, 64), (3, 128), (1, 256)])
def test_decode_is_considered_for_fewer_rows_the_longer_they_are(variants, rows, head_size):
    assert ("attention/decode", None) in considered(variants, (rows, 16384, head_size), heads=8)
    assert ("attention/decode", None) not in considered(variants, (rows + 1, 16384, head_size), heads=8)


def test_with_lengths_the_largest_tiles_are_considered_only_if_the_queries_fill_the_card(variants):
    largest = ("attention/flash_split", 256)
    assert largest in considered(variants, (512, 16384, 128), **GROUPED)
    assert largest not in considered(variants, (512, 16384, 128), **GROUPED, lengths=512)
    assert largest in considered(variants, (1024, 16384, 128), **GROUPED, lengths=1024)


def test_one_token_on_a_short_cache_takes_a_single_dispatch(variants):
    assert list(considered(variants, (1, 1056, 128), **GROUPED, lengths=600)) == [("attention/decode", None)]
    assert len(picked((1, 1056, 128), **GROUPED, lengths=600).launch.passes) == 1


def test_a_cost_model_steers_auto_also_with_lengths(variants, tmp_path):
    def model_of(variant):
        is_favoured = (variant.parameters.get("BM"), variant.parameters.get("BN")) == (32, 16)
        costs = Costs(launch=1 if is_favoured else 1000)
        return fits.FittedVariant(variant.rung.name, variant.parameters, costs, [1] * 3 * LAYOUTS, uses_hints=True)

    fit = fits.Fit(H100.gpu.name, "", "f16", 132, 1, 0, list(map(model_of, variants)), op="attention")
    fits.save(tmp_path, fit)
    plan = picked((4, 8192, 128), folders=[tmp_path], **GROUPED, lengths=100, causal=True)
    assert (plan.picked.name, plan.parameters["BN"]) == ("attention/flash_split", 16)
    assert plan.parameters["SLICES"] > 1
