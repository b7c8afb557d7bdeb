"""Defaults follow the device's number of cores, and the rungs are right for any such number."""

import dataclasses
import math

import pytest

from harness.arrays.precision import PRECISIONS
from harness.choosing import catalog
from harness.choosing.choice import choose
from harness.errors import BadInput
from harness.ops import op_named
from harness.planning.model_gpu import MODEL_GPU, Described
from harness.tuning.trials import Trials
from harness.tuning.tuner import Tuner
from tests.support import a_few, available, gemm_problem, machine_with, shader, unfitted_card, verdict

# For each rung: its parameter, the default for one core, and a small shape whose plan depends on it.
FOLLOWERS = {
    "split_k": ("GROUPS", 4, (9, 13, 2100)),
    "gemv": ("GROUPS", 4, (2, 21, 25000)),
    "coopmat_split": ("GROUPS", 2, (17, 21, 3100)),
    "last_wave": ("PLACES", 2, (130, 300, 530)),
    "linear/one_token": ("MOST_GROUPS", 1, (1, 2001, 64)),
    "linear/packed": ("PLACES", 1, (17, 70, 1568)),
    "attention/decode": ("GROUPS", 12, (1, 4001, 16)),
}


def card(cores):
    return Described(description=dataclasses.replace(MODEL_GPU, cores=cores))


def problem_of(rung, shape):
    return catalog.problem_for(rung, shape, rung.types[0], {})


@pytest.mark.parametrize("name", FOLLOWERS)
def test_a_default_follows_the_cores_and_can_be_set(name):
    rung, (parameter, for_one_core, shape) = catalog.find(name), FOLLOWERS[name]
    problem = problem_of(rung, shape)
    for cores in (10, 132):
        assert card(cores).plan(rung, problem).parameters[parameter] == for_one_core * cores
    assert card(10).plan(rung, problem, {parameter: 77}).parameters[parameter] == 77
    assert "CORES" not in card(10).plan(rung, problem).parameters


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("split_k", (32, 32, 1 << 20)),
        ("gemv", (1, 4, 1 << 24)),
        ("coopmat_split", (32, 32, 1 << 20)),
        ("last_wave", (128, 128, 1 << 16)),
        ("linear/one_token", (1, 32768, 4096)),
        ("attention/decode", (1, 1 << 20, 128)),
    ],
)
def test_ten_cores_are_not_given_hundreds_of_workgroups(name, shape):
    rung = catalog.find(name)
    small, large = (
        math.prod(card(cores).plan(rung, problem_of(rung, shape)).launch.passes[0].grid) for cores in (10, 132)
    )
    assert 5 <= small <= 40
    assert large >= 10 * small


@pytest.mark.parametrize(
    ("name", "cores"), a_few([pytest.param(name, cores) for name in FOLLOWERS for cores in (1, 7, 16, 60)], 3)
)
def test_a_rung_is_right_for_small_and_odd_numbers_of_cores(name, cores):
    rung, (parameter, for_one_core, shape) = available(name), FOLLOWERS[name]
    problem = problem_of(rung, shape)
    default = machine_with(cores=cores).plan(rung, problem).parameters[parameter]
    row = verdict(rung, problem, {parameter: default})
    assert (row.status, row.reason, row.parameters[parameter]) == ("ok", "", for_one_core * cores)


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "on_few_cores", "on_many_cores"),
    [
        ("gemm", "f32", (512, 512, 512), "pipelined", "split_k"),
        ("gemm", "f16", (512, 512, 512), "coopmat_tiled", "coopmat_split"),
        ("linear", "q4_0", (64, 2048, 2048), "linear/tiled", "linear/fragments"),
    ],
)
def test_a_small_gpu_turns_to_large_tiles_sooner(op, dtype, shape, on_few_cores, on_many_cores):
    problem = op_named(op).create(shape, PRECISIONS[dtype], {})
    chosen = [choose(problem, "auto", unfitted_card(cores=cores))[0].name for cores in (10, 132)]
    assert chosen == [on_few_cores, on_many_cores]


@pytest.mark.parametrize(
    ("declarations", "header"),
    [
        ("layout(constant_id = 1) const uint CORES = 3;", ""),
        ("", "[parameters]\nCORES = 3"),
        ("", "defines = { CORES = 3 }"),
    ],
)
def test_a_parameter_that_is_called_cores_stays_the_users_own(declarations, header):
    rung = shader("C[t] = 1;", declarations, f'scratch = "16 * CORES"\n{header}')
    for settings, wanted in (({}, 3), ({"CORES": 5}, 5)):
        plan = card(132).plan(rung, gemm_problem(8, 8, 8), settings)
        assert (plan.parameters["CORES"], plan.launch.scratch_bytes) == (wanted, 16 * wanted)


@pytest.mark.parametrize("declaration", ["#define CORES 3", "const uint CORES = 3;"])
def test_a_shader_may_define_cores_for_itself(declaration):
    rung = shader("", f"{declaration}\nlayout(constant_id = 1) const uint GROUPS = 2 * CORES;")
    assert card(132).plan(rung, gemm_problem(8, 8, 8)).parameters["GROUPS"] == 6


def test_the_tuner_tries_multiples_of_the_cores():
    header = '[parameters]\nGROUPS = "2 * CORES"\n[tune]\nGROUPS = ["CORES", "3 * CORES", 1000]'
    rung = shader("C[t] = 1;", header=header)
    trials = Trials(rung=rung, problem=gemm_problem(8, 8, 8), machine=card(7), timeout=60, cold=False)
    search = Tuner(trials).search
    assert [search.settings((index,))["GROUPS"] for index in range(3)] == [7, 21, 1000]


def test_a_default_may_follow_the_problem_and_the_parameters_before_it():
    rung = shader("C[t] = 1;", header='[parameters]\nROWS = "2 * M"\nGROUPS = "ROWS + CORES"')
    for settings, groups in (({}, 23), ({"ROWS": 1}, 8), ({"GROUPS": 2}, 2)):
        assert card(7).plan(rung, gemm_problem(8, 8, 8), settings).parameters["GROUPS"] == groups


@pytest.mark.parametrize("table", ['[tune]\nGROUPS = ["2 * M"]', '[tune]\nGROUPS = [1, "many"]'])
def test_a_value_to_tune_may_name_nothing_but_the_cores(table):
    with pytest.raises(BadInput, match="only name is CORES"):
        shader("", header=table)
