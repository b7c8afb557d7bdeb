"""A model late in a conversation: the cache's unused part, and `model --depth`."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.models import llama_cpp, protocol
from harness.models.decoder import reference, sequence
from harness.models.decoder.network import cache_shape
from harness.models.decoder.reference import exact_logits
from harness.models.files.opening import open_checkpoint
from harness.models.protocol import ModelWorkload
from harness.publishing import model_tables
from harness.publishing.depth_plot import depth_plot
from harness.results.store import read_rows
from tests.models.test_decoder import worst_error
from tests.support import MACHINE, available

OLDER_RUNG = Path(__file__).parents[1] / "released/from_8de1740/copies/my_attention.comp"


def test_nan_in_the_unused_part_of_the_cache_has_no_effect(monkeypatch):
    def spoiled_caches(network, rungs, capacity, max_tokens):
        nans = np.full(cache_shape(network.config, capacity, max_tokens), np.nan, np.float16)
        return [harness.to_device(nans) for _ in network.layers]

    monkeypatch.setattr(sequence, "new_caches", spoiled_caches)
    assert worst_error(open_checkpoint("random-tiny"), list(range(7, 13)), pass_tokens=2) < 0.02


def test_an_attention_rung_without_lengths_still_runs_the_model(cli):
    rows = cli("model", "random-tiny", "--attention", OLDER_RUNG, "--only", "--prompt", 2, "--json").rows
    assert [row["status"] for row in rows] == ["ok", "ok"]


@pytest.mark.parametrize(("rope", "is_fused"), [("auto", True), ("pairs", False)])
def test_rope_is_fused_into_one_tokens_attention_unless_its_rung_is_named(cli, rope, is_fused):
    available("attention/flash_split")
    rungs = "--attention", "flash_split", "--rope", rope
    prompt, token = cli("model", "random-tiny", *rungs, "--only", "--prompt", 2, "--depth", 60, "--json").rows
    assert (token["status"], "rope" in prompt["extras"], "rope" in token["extras"]) == ("ok", True, not is_fused)
    assert token["error"] < 0.01


def test_the_reference_gives_the_same_logits_for_the_last_tokens_alone():
    arguments = open_checkpoint("random-tiny"), list(range(9)), [0, 1], 64
    np.testing.assert_allclose(exact_logits(*arguments, last=2), exact_logits(*arguments)[-2:], rtol=1e-9)


def test_the_reference_does_not_depend_on_how_its_threads_share_the_tokens(monkeypatch):
    arguments = open_checkpoint("random-tiny"), list(range(9)), [0, 1], 64
    whole = exact_logits(*arguments)
    monkeypatch.setattr(reference, "TOKENS_AT_ONCE", 2)
    np.testing.assert_allclose(exact_logits(*arguments), whole, rtol=1e-9)


def test_both_phases_start_at_the_depth_and_the_check_goes_as_deep():
    workload = ModelWorkload(prompt=4, tokens=9, repeats=1, depth=20)
    assert (workload.prompt_start, workload.generating_start, workload.length) == (20, 20, 29)
    assert ModelWorkload(prompt=4, tokens=9, repeats=1, cache=64).length == 64
    references = protocol.expected_logits(open_checkpoint("random-tiny"), [workload])[workload]
    assert [len(expected.tokens) for expected in references] == [5, 25]


def test_each_depth_gets_its_rows_a_line_of_the_table_and_a_point_of_the_plot(cli):
    done = cli("model", "random-tiny", "--only", "--prompt", 2, "--tokens", 2, "--depth", 0, 6, "--results", "r")
    rows = read_rows(Path("r"))
    assert [(row.status, row.options["depth"]) for row in rows] == [("ok", 0), ("ok", 0), ("ok", 6), ("ok", 6)]
    assert [line.split()[2] for line in done.out.splitlines() if line.startswith("q4_0")] == ["0", "6"]
    (line,) = depth_plot(rows).axes[1].lines
    assert line.get_xydata().tolist() == [[row.options["depth"], row.extras["tokens_per_second"]] for row in rows[1::2]]


def test_runs_with_other_prompts_or_caches_get_lines_of_their_own(cli):
    for prompt, cache in ((2, 64), (3, 96)):
        cli("model", "random-tiny", "--only", "--prompt", prompt, "--tokens", 1, "--cache", cache, "--results", "r")
    table = model_tables.speeds(read_rows(Path("r")))
    assert list(table.columns[2:4]) == ["cache", "prompt"]
    assert sorted(line[2:4] for line in table.lines) == [["64", "2"], ["96", "3"]]


def test_llama_bench_is_given_the_depths_and_each_gets_its_own_timing(monkeypatch):
    def llama_bench(command, **_):
        results = [
            {
                "n_prompt": prompt,
                "n_gen": 1 - prompt,
                "n_depth": int(depth),
                "samples_ns": [1e9 * (int(depth) + prompt)],
            }
            for depth in command[command.index("-d") + 1].split(",")
            for prompt in (0, 1)
        ]
        return subprocess.CompletedProcess(command, 0, json.dumps(results))

    device = MACHINE.gpu
    monkeypatch.setattr(llama_cpp.SYSTEM, "HAS_GGML_VULKAN", True)
    monkeypatch.setattr(llama_cpp.toolchain, "provide", lambda *_: "llama-bench")
    monkeypatch.setattr(llama_cpp.subprocess, "run", llama_bench)
    workloads = [ModelWorkload(prompt=1, tokens=1, repeats=1, depth=depth) for depth in (10, 20)]
    timings = llama_cpp.time_phases(open_checkpoint("random-tiny"), device, workloads)
    assert [[timing.median for timing in phases.values()] for phases in timings] == [[11, 10], [21, 20]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--depth -1", "from 0 up"),
        ("--cache 9000", "--cache is 9000"),
        ("--depth 0 8190", "context"),
        ("--depth 1 --perplexity x.txt", "--perplexity"),
    ],
)
def test_a_bad_depth_is_refused(cli, arguments, words):
    assert cli("model", "random-tiny", *arguments.split()).refused(words)
