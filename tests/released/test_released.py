"""Commit 6158325 is released: programs written against it keep working, and what it stored still opens.

These tests use nothing internal, so they pass on that commit too.
"""

import importlib.metadata
import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import errors
from tests.released.surface import JSON_LINES, fields
from tests.support import BROKEN, ROOT, needs_lavapipe, python

HERE = Path(__file__).parent
SURFACE = json.loads((HERE / "surface.json").read_text())
STORED = HERE / "format1"


def command(name, *arguments, **variables):
    return python("-m", f"harness.{name}", *arguments, **{"GEMM_LADDER_VALIDATE": "0"} | variables)


def rows(name, *arguments):
    done = command(name, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", SURFACE["flags"])
def test_each_command_keeps_its_flags_under_both_its_names(name):
    installed = subprocess.run([Path(sys.executable).with_name("gemm-ladder"), name, "--help"], capture_output=True)
    for text in (command(name, "--help").stdout, installed.stdout.decode()):
        assert set(SURFACE["flags"][name].split()) <= set(re.findall(r"--?[a-z][a-z-]*", text))


@needs_lavapipe
@pytest.mark.parametrize("name", JSON_LINES)
def test_each_json_field_keeps_its_name_and_type(name):
    assert set(SURFACE["fields"][name].split(", ")) - fields(rows(*f"{name} {JSON_LINES[name]}".split())) == set()


def test_each_rung_keeps_its_name_kind_and_default_type():
    listed = {entry["rung"]: entry for entry in json.loads(python(ROOT / "bench.py", "--list", "--json").stdout)}
    for name, about in SURFACE["rungs"].items():
        kind, *types = about.split()
        assert (listed[name]["kind"], listed[name]["types"][0]) == (kind, types[0])
        assert set(types) <= set(listed[name]["types"])


@pytest.mark.parametrize(
    ("status", "line"),
    [
        (0, "bench neon avx2 --sizes 4 --only --json"),
        (0, "new mine"),
        (1, "run {broken}/zeros.comp 4 4 4"),
        (1, "bench {broken}/zeros.comp --sizes 4 --only"),
        (1, "check {broken}/zeros.comp"),
        (1, "export {broken}/zeros.comp 4"),
        (1, "compare naive {broken}/zeros.comp --sizes 4"),
        (2, "run naive 100000 100000 100000"),
        (2, "run vectorized 4 4 4 --dtype f16"),
        (2, "check vectorized --dtype f16"),
        (2, "bench --nonsense"),
        (2, "report --docs nowhere"),
    ],
)
def test_exit_statuses(status, line):
    done = command(*(word.format(broken=BROKEN) for word in line.split()))
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)


@pytest.mark.parametrize(
    ("name", "positional", "keywords"),
    [
        ("gemm", "a b c=None", "alpha=1 beta=0 rung=auto bias=None activation=none device=None"),
        ("add", "a b", "rung=auto device=None"),
        ("attention", "q k v", "mask=None causal=False scale=None rung=auto device=None"),
        ("choose_rung", "a b", "device=None"),
        ("load_results", "path=results", ""),
    ],
)
def test_each_function_keeps_its_arguments(name, positional, keywords):
    parameters = inspect.signature(getattr(harness, name)).parameters.values()
    spelt = {x.name if x.default is x.empty else f"{x.name}={x.default}": x.kind for x in parameters}
    assert [text for text, kind in spelt.items() if kind.name == "POSITIONAL_OR_KEYWORD"] == positional.split()
    assert set(keywords.split()) <= spelt.keys()
    assert all("=" in text for text in spelt.keys() - set(positional.split()))


def test_each_function_keeps_its_result():
    a, q = np.arange(4, dtype=np.float32).reshape(2, 2), np.ones((1, 1, 2, 4), np.float32)
    results = harness.gemm(a, a, a, alpha=2, beta=1), harness.add(a, a), harness.attention(q, q, 3 * q)
    assert [(type(each), each.dtype) for each in results] == [(np.ndarray, np.float32)] * 3
    assert [each.tolist() for each in results] == [[[4, 7], [14, 25]], [[0, 2], [4, 6]], (3 * q).tolist()]
    assert harness.gemm([[1.0, 2.0]], [[3.0], [4.0]], rung=harness.choose_rung(a, a)).tolist() == [[11]]


def test_the_errors_keep_their_bases_and_statuses():
    for name, bases, status in (
        ("LadderError", [Exception], 2),
        ("BadInput", [errors.LadderError, ValueError], 2),
        ("Unavailable", [errors.LadderError, ValueError], 2),
        ("TooLarge", [errors.Unavailable], 2),
        ("KernelFailure", [errors.LadderError, RuntimeError], 1),
    ):
        assert all(issubclass(getattr(errors, name), base) for base in bases)
        assert getattr(errors, name).exit_status == status
    assert str(errors.unknown("rung", "tilde", ["tiled"])) == "unknown rung 'tilde'; did you mean 'tiled'?"
    with pytest.raises(errors.BadInput):
        harness.gemm([[1.0]], [[1.0]], rung="nothing")
    with pytest.raises(errors.TooLarge):
        harness.gemm(*[np.broadcast_to(np.float32(1), (10**5, 10**5))] * 2, rung="naive")


def test_extras():
    extras = importlib.metadata.metadata("gemm-ladder").get_all("Provides-Extra")
    assert {"torch", "cublas", "ncnn", "mkl", "onednn", "dev"} <= set(extras)


def test_environment_variables(tmp_path):
    assert command("run", "cpu_naive", 4, 4, 4, GEMM_LADDER_CACHE=str(tmp_path / "cache")).returncode == 0
    assert list(tmp_path.glob("cache/**/*.so"))
    assert "'no-such-cc'" in command("run", "cpu_naive", 4, 4, 4, CC="no-such-cc").stderr
    assert f"{tmp_path} holds no" in command("run", "naive", 4, 4, 4, GEMM_LADDER_TOOLCHAIN=str(tmp_path)).stderr
    layers = command("run", "naive", 4, 4, 4, GEMM_LADDER_VALIDATE="1", VK_LOADER_DEBUG="layer")
    assert (layers.returncode, 'Insert instance layer "VK_LAYER_KHRONOS_validation"' in layers.stderr) == (0, True)


def test_stored_rows_open_whole():
    stored = [json.loads(line) for path in STORED.rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert {row["status"] for row in stored} == {"ok", "wrong", "skipped"}
    assert len(harness.load_results(STORED / "results")) == len(stored)
    done = command("compare", STORED / "results", STORED / "results", "--json")
    assert done.stderr == ""
    opened = {row["key"]: row for row in json.loads(done.stdout)}
    assert [{name: opened[row["key"]][name] for name in row} for row in stored] == stored


@pytest.mark.parametrize(("rung", "name"), [(STORED / "rungs/rows.comp", "rows"), ("cpu_blocked",) * 2, ("avx2",) * 2])
def test_stored_tunings_are_used(rung, name):
    arguments = ("bench", rung, "--sizes", 16, "--only", "--threads", 1)
    if (plain := rows(*arguments)[0])["status"] == "skipped":
        pytest.skip(plain["reason"])
    (folder,) = Path("results").iterdir()  # as if they had been made on this machine
    (path,) = STORED.rglob(f"{name.replace('_', '-')}-*.json")
    (folder / "tunings").mkdir()
    shutil.copy(path, folder / "tunings")
    (row,) = rows(*arguments)
    assert (row["status"], row["tuned"]) == ("ok", True)
    assert json.loads(path.read_text())["parameters"].items() <= row["parameters"].items()


@pytest.mark.parametrize("path", sorted(STORED.glob("rungs/*")), ids=lambda path: path.name)
def test_stored_rung_files_pass_their_checks(path):
    assert {row["status"] for row in rows("check", path, "--sample", 8)} == {"ok"}
