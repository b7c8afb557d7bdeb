"""The [cost] table of a header, and the cost model of `linear`, which relies on it. These tests only plan."""

import dataclasses
import itertools
import math
from pathlib import Path

import pytest

from harness.arrays.precision import PRECISIONS
from harness.choosing import catalog, fits
from harness.choosing.choice import plan_for
from harness.choosing.costs import Costs
from harness.choosing.variants import Variant, screen
from harness.errors import BadInput
from harness.ops import op_named
from harness.ops.fitting import LAYOUTS
from harness.ops.linear import fitting
from harness.planning.model_gpu import described_by
from harness.planning.stored import SHIPPED
from harness.rungs.header import parse_header
from harness.tuning.sampling import Sampler, rungs_with_variants
from tests.support import gemm_problem

H100 = described_by(SHIPPED / "nvidia-h100-80gb-hbm3/device.json")
LINEAR, Q4_0 = op_named("linear"), PRECISIONS["q4_0"]


def linear_problem(*shape, **options):
    return LINEAR.create(shape, Q4_0, options)


def variant_of(name, problem):
    rung = catalog.find(name)
    parameters = H100.plan(rung, problem).parameters
    return Variant(rung, {name: value for name, value in parameters.items() if name not in rung.header.pushed})


def loads_of(variant, problem):
    (screened,) = screen(problem, [variant], model_cores=132, device_cores=132)
    return screened.loads


def linear_variants():
    return [variant for variant, _ in Sampler(H100, LINEAR, Q4_0, timeout=60)._plannable_variants()]


def test_the_model_sees_last_waves_tails_only_where_it_has_them():
    def busiest_cores_iterations(name, problem):
        (load,) = loads_of(variant_of(name, problem), problem).values()
        return math.ceil(load.workgroups / 132) * load.iterations, load.slice_bytes

    cube, short = gemm_problem(4096, 4096, 4096), gemm_problem(4096, 4096, 256)
    assert busiest_cores_iterations("pipelined", cube) == (8 * 512, 0)
    iterations, slice_bytes = busiest_cores_iterations("last_wave", cube)
    assert iterations == pytest.approx(1024 / 132 * 512, rel=0.005)
    assert slice_bytes == H100.plan(catalog.find("last_wave"), cube).launch.scratch_bytes > 0
    assert busiest_cores_iterations("last_wave", short) == busiest_cores_iterations("pipelined", short)


def test_a_variant_that_was_fitted_without_the_table_is_still_predicted_without_it():
    cube = gemm_problem(4096, 4096, 4096)
    (load,) = loads_of(dataclasses.replace(variant_of("last_wave", cube), uses_hints=False), cube).values()
    assert (load.workgroups, load.iterations, load.slice_bytes) == (1024, 512, 0)


def test_gemm_is_fitted_on_large_products_both_with_and_without_ragged_edges():
    shapes = [shape for shape, _ in itertools.islice(op_named("gemm").fitting.drawn(None), 300)]
    large = [shape for shape in shapes if min(shape) >= 1024]
    whole = [shape for shape in large if not any(size % 128 for size in shape)]
    assert len(whole) > 30 and len(large) - len(whole) > 30


@pytest.mark.parametrize("table", ['when = "M +"', "rows = 1", "slices = 2"])
def test_a_faulty_table_is_refused(table):
    with pytest.raises(BadInput, match=r"mine\.comp:1: cost"):
        parse_header(f"[cost]\n{table}", Path("mine.comp"))


def test_linears_unseen_problems_span_the_tokens_on_matrices_that_are_never_fitted_on():
    unseen = [shape for shape, _ in fitting.unseen(Q4_0, ())]
    drawn = [shape for shape, _ in itertools.islice(LINEAR.fitting.drawn(Q4_0), 5000)]
    assert not {shape[1:] for shape in unseen} & {shape[1:] for shape in drawn}
    assert {int(math.log2(m)) for m, _, _ in unseen} == set(range(10))


def test_every_variant_of_linear_suits_an_h100_and_the_model_counts_the_workgroups_that_it_launches():
    variants = linear_variants()
    assert len(variants) == sum(len(rung.header.variants) for rung in rungs_with_variants(LINEAR, Q4_0))
    considered = set()
    for problem in (linear_problem(m, n, 4096) for m in (1, 3, 12, 200, 5000) for n in (2048, 8192)):
        screened = [one for one in screen(problem, variants, model_cores=132, device_cores=132) if one.loads]
        assert screened
        for index, loads, _ in screened:
            considered.add(index)
            for slices, load in loads.items():
                launch = H100.plan(variants[index].rung, problem, variants[index].settings(slices)).launch
                assert load.workgroups == math.prod(launch.passes[-2 if slices > 1 else -1].grid)
    assert len(considered) == len(variants)


def test_linear_follows_its_model_with_any_options_and_keeps_the_fusions_of_one_token():
    def launch(variant):
        return 1 if (variant.rung.name, variant.parameters.get("BM")) == ("linear/packed", 128) else 1000

    models = [
        fits.FittedVariant(one.rung.name, one.parameters, Costs(launch=launch(one)), [1.0] * 3 * LAYOUTS, True)
        for one in linear_variants()
    ]
    path = fits.save(Path("results"), fits.Fit(H100.gpu.name, "", "q4_0", 132, 100, 0.1, models, op="linear"))
    assert path.name == "auto-linear-q4_0.json"

    def plan(*shape, **options):
        return plan_for(catalog.find("linear/auto"), linear_problem(*shape, **options), H100, folders=[Path("results")])

    for options in ({}, {"gate_weights": True, "activations": "f16"}):
        found = plan(200, 1024, 8192, **options)
        assert (found.picked.name, found.parameters["BM"]) == ("linear/packed", 128) and found.parameters["SLICES"] > 1
    assert plan(1, 4096, 4096).picked.name == plan(1, 4096, 4096, norm=True).picked.name == "linear/one_token"
