"""Reading models and their tokenizers, and refusing those that cannot run. Nothing here runs a shader."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from harness.models.files import gguf_files, hub_config
from harness.models.files.opening import open_checkpoint
from tests.models.tiny_models import write_folder
from tests.support import MACHINE

CONFIG = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}
CONFIG |= {"num_attention_heads": 1, "vocab_size": 8}


def test_a_gguf_without_a_tokenizer_asks_for_one(cli, mixed_gguf):
    assert cli("generate", mixed_gguf, "Hello").refused("has none", "--tokenizer")


def test_llama_3_slows_only_the_long_waves():
    scaling = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 8192}
    Path("config.json").write_text(json.dumps(CONFIG | {"rope_theta": 500000, "rope_scaling": scaling}))
    factors = hub_config.read_config(Path()).model.rope_factors
    assert (factors[:15], factors[18:]) == ((1,) * 15, (8,) * 14)
    assert 1 < factors[15] < factors[16] < factors[17] < 8


@pytest.mark.parametrize("kind", ["gguf", "folder", "random"])
def test_a_worker_is_sent_no_weights_and_reads_the_same_ones(mixed_gguf, kind):
    checkpoint = open_checkpoint(
        str({"gguf": mixed_gguf, "folder": write_folder("folder"), "random": "random-tiny"}[kind])
    )
    values = [checkpoint.values(name, slice(None)) for name in checkpoint.matrices]
    message = pickle.dumps(checkpoint.without_metadata())
    assert len(message) < 8192
    received = pickle.loads(message)
    for name, wanted in zip(received.matrices, values, strict=True):
        np.testing.assert_array_equal(received.values(name, slice(None)), wanted)


@pytest.mark.parametrize(("part_bytes", "is_split"), [(100_000, True), (1 << 30, False)])
def test_a_model_that_is_written_in_parts_reads_back_the_same(part_bytes, is_split, caplog):
    original = open_checkpoint("random-tiny", "q6_k")
    copy = open_checkpoint(str(gguf_files.write(original, Path("tiny.gguf"), part_bytes=part_bytes)))
    assert (len(copy.gguf_paths) > 1, copy.tensors.keys(), caplog.text) == (is_split, original.tensors.keys(), "")
    for name, tensor in original.tensors.items():
        np.testing.assert_array_equal(copy.tensors[name].values(slice(None)), tensor.values(slice(None)))


def test_bad_models_get_one_line(cli):
    assert cli("generate", "absent.gguf", "Hello").refused("no such file")
    assert cli("model", "random-tiny", "--prompt", 9000).refused("9000", "context")
    assert cli("model", "random-tiny", "--dtype", "q5_1").refused("q5_1")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("--device absent", "no device 'absent'"), ("--device", "expected one argument"), ("--tokens 9000", "context")],
)
def test_generate_refuses_bad_arguments_although_its_worker_has_started(cli, arguments, words):
    done = cli("generate", "random-tiny", "Hello", *arguments.split())
    assert (done.status, words in done.err.splitlines()[-1]) == (2, True)


@pytest.mark.skipif(MACHINE.has_real_gpu, reason="a GPU may hold it")
def test_a_model_past_the_devices_memory_gets_one_line(cli):
    assert cli("model", "random-8b", "--dtype", "f16").refused("random-8b", "needs")
    done = cli("generate", "random-8b", "Hello", "--dtype", "f16")  # this also warns that it has no vocabulary
    assert (done.status, "needs" in done.err.splitlines()[-1]) == (2, True)
