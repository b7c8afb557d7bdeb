"""Shaders compile for other vendors' chips with their real compilers, and run on a second software driver."""

import json
import os
import struct
from pathlib import Path

import pytest
import zstandard

from harness.explaining.machine_code import programs_in
from harness.system import mesa
from tests.support import DRIVERS, command_in_new_process, needs_drivers, own_copy, slow
from tests.systems import needs_mesa_shims

PACKAGED = [name for name, chip in mesa.CHIPS.items() if chip.shim != "intel"]
MESA = os.environ.get(mesa.FOLDER, str(DRIVERS / "mesa"))
needs_intel_shim = pytest.mark.skipif(
    not any(Path(MESA).glob("usr/lib*/**/libintel_noop_drm_shim.so")),
    reason="build Intel's shim, as docs/results/chips.md describes",
)


@pytest.fixture(autouse=True)
def unpacked_mesa(monkeypatch):
    monkeypatch.setenv(mesa.FOLDER, MESA)


@needs_drivers
@pytest.mark.parametrize("chip", [name if name == "rdna3" else slow(name) for name in PACKAGED])
def test_what_auto_picks_compiles_without_spills_or_messages(cli, chip):
    (found,) = cli("chips", chip, "--json").rows
    choices = found["choices"]
    assert {(x["op"], x["dtype"]) for x in choices} >= {("gemm", "f16"), ("attention", "f32"), ("linear", "q6_k")}
    spilling = {(x["rung"], x["problem"]) for x in choices if x["spills"] or x["local_bytes"]}
    assert spilling <= ({("attention/flash_coopmat", "1024x1024x256 heads=8")} if chip == "nvk" else set())
    assert all(x["uses_matrix_units"] for x in choices if x["could_use_them"])


@needs_intel_shim
@pytest.mark.parametrize("chip", ["bmg", slow("dg2")])
@pytest.mark.parametrize(
    ("head_size", "options"),
    [
        (64, ""),
        slow(64, "--dtype bf16 --mask add"),
        slow(80, "--causal"),
        slow(96, "--mask bool"),
        slow(128, "--causal"),
        slow(128, "--dtype bf16 --causal --lengths 100"),
        slow(256, ""),
    ],
)
def test_flash_coopmat_does_not_spill_on_intel(cli, chip, head_size, options):
    arguments = ("attention/flash_coopmat", 128, 128, head_size, *options.split())
    (found,) = cli("explain", *arguments, "--chip", chip, "--json").rows
    assert (found["resources"]["spills"], found["resources"]["local_bytes"]) == (0, 0)


@needs_drivers
def test_a_users_shader_gets_the_chips_figures_and_code(cli):
    own_copy("tiled")
    (found,) = cli("explain", "mine.comp", 64, "--chip", "RDNA-3", "--code", "--json").rows
    assert ("NAVI31" in found["device"], found["model"]["lanes"], found["resources"]["spills"]) == (True, 64, 0)
    assert found["resources"]["registers"] > 0 < found["resources"]["subgroups_per_simd"]
    assert "s_endpgm" in found["code"]
    assert "says the driver" in cli("explain", "mine.comp", 64, "--chip", "m1").out


@needs_drivers
def test_explain_auto_lists_the_candidates_of_a_chip(cli):
    (found,) = cli("explain", "auto", 64, 2, 64, "--chip", "rdna3", "--json").rows
    (winner,) = (candidate for candidate in found["candidates"] if candidate["outcome"] == "chosen")
    assert (winner["rung"], winner["parameters"]) == (found["rung"], found["parameters"])
    assert found["model"]["cores"] == 96  # the compute units of Navi 31, as its driver reports them


@needs_drivers
def test_a_default_that_spills_gives_way_unless_the_user_asks_for_it(cli):
    def spills(*more):
        (found,) = cli("explain", "split_k", 512, 512, 256, "--chip", "m1", "--json", *more).rows
        return found["resources"]["spills"]

    assert spills() == 0 < spills("--set", "BN=128", "TN=8", "WN=64")


@needs_mesa_shims
def test_without_mesa_it_says_what_to_install(cli, monkeypatch, tmp_path):
    monkeypatch.setenv(mesa.FOLDER, str(tmp_path))
    assert cli("explain", "tiled", 64, "--chip", "rdna3").refused("mesa-vulkan-drivers", "mesa-drm-shim")
    assert cli("explain", "tiled", 64, "--chip", "rdna9").refused("rdna9")
    assert cli("chips", "dg2").refused("intel driver")


def test_code_is_found_among_the_other_bytes_of_nvidias_cache():
    sections = struct.pack("<3I20x", 7, 4, 96) + struct.pack("<3I20x", 1, 4, 100)
    entry = b"NVDANVVMNVuc" + struct.pack("<4xH22x", 2) + sections + b"dataCODE"
    cache = b"index" + zstandard.FRAME_HEADER + b"\xff" * 9 + zstandard.compress(entry) + b"rest"
    assert list(programs_in(cache)) == [b"CODE"]


@needs_drivers
@pytest.mark.parametrize(
    ("op", "rungs"),
    [
        ("gemm", "naive tiled subgroup_shuffle gemv"),
        slow("gemm", "vectorized pipelined"),
        ("attention", "flash"),
        slow("attention", "tiled decode"),
        ("linear", "naive"),
    ],
)
def test_a_sample_of_the_suites_passes_on_swiftshader(op, rungs):
    driver = str(DRIVERS / "swiftshader/vk_swiftshader_icd.json")
    arguments = ("--op", op, "--suite", "edges", "--sample", 3, "--json")
    done = command_in_new_process("check", *rungs.split(), *arguments, VK_DRIVER_FILES=driver)
    rows = json.loads(done.stdout)
    assert {(row["device"].split()[0], row["status"]) for row in rows} == {("SwiftShader", "ok")}, rows
