"""Products with quantised weights: each rung is right, and the check rejects what unpacking gets wrong."""

import numpy as np
import pytest

from harness.arrays.blocks import FORMATS
from harness.arrays.precision import PRECISIONS
from harness.choosing import catalog
from harness.choosing.choice import choose
from harness.ops import op_named
from tests.support import MACHINE, available, in_each_type, own_copy, slow, unfitted_card, verdict

RUNGS = [rung for rung in catalog.shipped("linear") if rung.kind != "peer"]


@pytest.mark.parametrize(("name", "dtype"), in_each_type(RUNGS))
def test_a_rung_passes_a_sample_of_the_edges(cli, name, dtype):
    available(name, dtype)
    (row,) = cli("check", name, "--dtype", dtype, "--suite", "edges", "--sample", 6, "--json").rows
    assert (row["status"], row["passed"] >= 3) == ("ok", True), row["reason"]


@pytest.mark.parametrize(
    ("dtype", "old", "new"),
    [
        ("q4_0", ">> (4 * (word % 2))", ">> (4 * (1 - word % 2))"),
        ("q4_k", ">> (4 * (word % 2))", ">> (4 * (1 - word % 2))"),
        ("q6_k", ">> (2 * (word % 4))", ">> (2 * (word % 2))"),
        ("q8_0", "at / (32 / TERMS)", "at / (32 / TERMS) / 2 * 2"),
        ("q4_0", "return halfFloat(piece.scales);", "return halfFloat(piece.scales) * 1.05;"),
        ("q5_k", "4 * (word % 2) + word / 2", "4 * (word % 2) + word / 4"),
        ("q4_k", "-float(piece.parts >> 8)", "0"),
        *((dtype, "p < piecesInRow();", "p < piecesInRow() - 1;") for dtype in ("q4_0", "q8_0", "q4_k", "q6_k")),
    ],
)
def test_the_widest_limit_rejects_a_swapped_nibble_a_wrong_scale_and_a_lost_block(dtype, old, new):
    right = available("linear/integer_dot")
    problem = catalog.problem_for(right, (2, 64, 14336), right.precision(dtype), {})
    wrong = catalog.find(own_copy(right.name, "mine.comp", old, new))
    assert (verdict(right, problem).status, verdict(wrong, problem).status) == ("ok", "wrong")


def test_a_rung_that_rounds_must_say_so():
    silent = catalog.find(own_copy("linear/integer_dot", "mine.comp", 'rounds = "int8"', ""))
    assert verdict(silent, catalog.problem_for(silent, (2, 64, 512), silent.precision("q4_0"), {})).status == "wrong"


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_planes_take_at_most_a_tenth_more_than_the_file(dtype):
    blocks = FORMATS[dtype].random(64, 512, np.random.default_rng(0))
    assert blocks.nbytes <= FORMATS[dtype].arranged(blocks, 512).nbytes <= 1.1 * blocks.nbytes


def test_a_k_that_is_not_whole_blocks_is_refused(cli):
    assert cli("run", "linear/rows", 1, 8, 96, "--dtype", "q4_k").refused("96", "256")


@pytest.mark.parametrize(
    ("old", "new"),
    [("loadPiece(m == 1, at)", "loadPiece(false, at)"), ("/ K + epsilon", "/ K"), ("*= gain[quad]", "*= gain[0]")],
)
def test_the_fused_product_is_rejected_without_its_gate_its_epsilon_or_its_gains(old, new):
    right = available("linear/one_token")
    problem = catalog.problem_for(
        right, (1, 256, 512), right.types[0], {"norm": True, "gate_weights": True, "epsilon": 0.5}
    )
    wrong = catalog.find(own_copy(right.name, "mine.comp", old, new))
    assert (verdict(right, problem).status, verdict(wrong, problem).status) == ("ok", "wrong")


def test_one_token_rounds_only_to_f16_for_f16_weights():
    strict = catalog.find(own_copy("linear/one_token", "mine.comp", 'rounds = "int8"', 'rounds = "f16"'))
    assert verdict(strict, catalog.problem_for(strict, (1, 64, 515), strict.precision("f16"), {})).status == "ok"


@pytest.mark.parametrize(
    ("shape", "tokens", "rows", "team"),
    [
        ((1, 8192, 8192), 1, 1, 1),
        ((1, 2048, 8192), 1, 1, 2),
        ((1, 1024, 8192), 1, 1, 4),
        ((1, 1024, 1024), 1, 1, 1),
        ((3, 8192, 4096), 4, 2, 1),
        ((2, 1024, 8192), 2, 2, 4),
        ((2, 8192, 20480), 1, 1, 1),
    ],
)
def test_one_token_takes_the_tokens_that_fit_and_shares_only_rows_that_are_few_and_long(shape, tokens, rows, team):
    problem = op_named("linear").create(shape, PRECISIONS["q4_0"], {})
    (only_pass,) = unfitted_card().plan(catalog.find("linear/one_token"), problem).launch.passes
    assert only_pass.constants[6:9] == (tokens, rows, team)  # the ids of BM, WN and TEAM


@pytest.mark.parametrize(
    ("dtype", "tokens", "options", "settings"),
    [
        ("q4_0", 7, {"norm": True, "residual": True}, {"SHARERS": 2}),
        ("q6_k", 3, {"norm": True, "gate_weights": True}, {"SHARERS": 4, "LOADS": 1}),
        slow("q8_0", 2, {"bias": True, "gate": True}, {"SHARERS": 1, "ROWS": 3}),
    ],
)
def test_one_token_is_right_when_the_last_round_leaves_teams_without_a_row(dtype, tokens, options, settings):
    rung = available("linear/one_token", dtype)
    problem = catalog.problem_for(rung, (tokens, 53, 1280), rung.precision(dtype), options)
    assert verdict(rung, problem, {"SUBGROUPS": 8, "MOST_GROUPS": 3, **settings}).status == "ok"


@pytest.mark.parametrize(("gated", "by_lanes"), [(True, 0), slow(False, 1)])
def test_packed_adds_unequal_slices_of_a_last_wave_that_follows_whole_ones(gated, by_lanes):
    rung, settings = available("linear/packed", "q8_0"), {"PLACES": 7, "BY_LANES": by_lanes}
    options = {"gate_weights": gated, "residual": True}
    tile = MACHINE.plan(rung, catalog.problem_for(rung, (1, 1, 32), rung.precision("q8_0"), options)).parameters
    shape = (3 * tile["BM"] - 1, 3 * tile["ROWS"] // (1 + gated) - 1, 1568)
    problem = catalog.problem_for(rung, shape, rung.precision("q8_0"), options)
    planned = MACHINE.plan(rung, problem, settings).parameters
    assert (planned["WHOLE"], planned["LAST"], planned["SLICES"]) == (7, 2, 3)
    assert verdict(rung, problem, settings).status == "ok"


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 4096, 4096), "one_token"),
        ((4, 2048, 2048), "one_token"),
        ((4, 16384, 4096), "fragments"),
        ((32, 4096, 4096), "fragments"),
        ((320, 4096, 4096), "tiled"),
        ((512, 2048, 2048), "tiled"),
        ((512, 4096, 4096), "packed"),
    ],
)
def test_auto_takes_larger_tiles_only_where_they_are_full_and_long(shape, expected):
    problem = op_named("linear").create(shape, PRECISIONS["q4_0"], {})
    assert choose(problem, "auto", unfitted_card())[0].name == f"linear/{expected}"


def test_every_type_of_table_is_looked_up_right(cli):
    assert {row["status"] for row in cli("check", "embed/cells", "--all-types", "--json").rows} == {"ok"}
