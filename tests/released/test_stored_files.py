"""What the released commits stored still opens whole, and what their users wrote still runs."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

import harness
from tests.released import surface
from tests.released.surface import FIRST, SECOND, recorded, words_of
from tests.support import needs_lavapipe, slow

RELEASED = recorded(SECOND)
ROW_SUMS = "--op {second}/row_sums.py"

# Each file that a user wrote, with a small problem for it.
USERS_RUNGS = {
    "{first}/rows.comp": "5 6 7",
    "{first}/sum.comp": "70",
    "{first}/blocked.c": "5 6 7",
    "{second}/packs.comp": "5 6 7",
    "{second}/engine.toml": "5 6 7 --alpha 2 --beta 0.5",
    "{second}/halves.toml": "5 6 7",
    "{second}/rounded.comp": "2 3 5",
    f"{{second}}/by_thread.comp {ROW_SUMS}": "5 6 --factor 3 --negated",
    f"{{second}}/by_loop.c {ROW_SUMS}": "5 6 --factor 3 --negated",
    "{second}/output_first.comp --op {second}/doubled.py": "70",
}


def rows_of(cli, line):
    """Return the JSON of a command that must succeed, or skip the test if the processor cannot run its rung."""
    done = cli(*words_of(line), "--json")
    if done.status == 2 and "avx2" in done.err.lower() + done.out.lower():
        pytest.skip(done.err.strip())
    assert done.status == 0, done.err
    return done.rows


def file_name(line):
    return Path(line.split()[0]).name


def reduced_to(released, today):
    """Return today's JSON value without the keys that the released value lacks, at any depth."""
    if isinstance(released, dict) and isinstance(today, dict):
        return {key: reduced_to(released[key], today[key]) for key in released if key in today}
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        return list(map(reduced_to, released, today))
    return today


def figures_in_tables(page):
    """Return, for each row of each table in a Markdown page, the set of its cells that hold a digit."""
    bodies = re.findall(r"^\|[-:|]+\|\n((?:\|.*\n)+)", page.read_text(), re.MULTILINE)
    return [
        [{cell.strip() for cell in line.split("|") if re.search(r"\d", cell)} for line in body.splitlines()]
        for body in bodies
    ]


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda release: release.name)
def test_stored_rows_open_whole(cli, release):
    folder = release / "results"
    stored = [json.loads(line) for path in folder.rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert {row["status"] for row in stored} >= {"ok", "wrong", "skipped"}
    assert len(harness.load_results(folder)) == len(stored)
    done = cli("compare", folder, folder, "--json")
    assert done.err == ""
    opened = {(row["key"], row["time"]): row for row in done.rows}
    assert [{name: opened[row["key"], row["time"]][name] for name in row} for row in stored] == stored


def test_the_table_of_loaded_rows_keeps_its_columns():
    table = harness.load_results(SECOND / "results")
    assert {"gemm", "attention", "linear", "block", "model", "ceiling", "row_sums"} <= set(table["op"])
    assert set(RELEASED["columns"]["load_results"]) <= set(table.columns)


def test_stored_chip_and_device_files_give_the_same_figures_in_a_report(cli):
    Path("docs").mkdir()
    page = Path(shutil.copy(SECOND / "page.txt", "docs/page.md"))
    released = figures_in_tables(page)
    page.write_text(re.sub(r"^\|.*\n", "", page.read_text(), flags=re.MULTILINE))
    assert cli("report", "--results", SECOND / "results", "--check").status == 1
    done = cli("report", "--results", SECOND / "results")
    assert (done.status, done.err, len(released)) == (0, "", 5)
    for old_rows, new_rows in zip(released, figures_in_tables(page), strict=True):
        assert [old for old in old_rows if not any(old <= new for new in new_rows)] == []


@pytest.mark.parametrize(
    ("release", "name", "rung"),
    [
        (FIRST, "rows", "{first}/rows.comp"),
        (FIRST, "cpu-blocked", "cpu_blocked"),
        (FIRST, "avx2", "avx2"),
        *((SECOND, name, rung) for name, rung in RELEASED["tuned"].items()),
    ],
    ids=lambda value: Path(value).name,
)
def test_stored_tunings_are_used(cli, release, name, rung):
    line = f"bench {rung} --sizes 16 --only --threads 1"
    (untuned,) = rows_of(cli, line)
    if untuned["status"] == "skipped":
        pytest.skip(untuned["reason"])
    (path,) = release.glob(f"results/*/tunings/{name}-*.json")
    surface.install(path)
    (row,) = rows_of(cli, line)
    assert (untuned["tuned"], row["status"], row["tuned"]) == (False, "ok", True)
    assert json.loads(path.read_text())["parameters"].items() <= row["parameters"].items()


@needs_lavapipe
def test_a_stored_cost_model_still_steers_auto(cli):
    line, released = RELEASED["fitted"]["line"], RELEASED["fitted"]["with the model"]
    (unfitted,) = rows_of(cli, line)
    (path,) = SECOND.glob("results/*/tunings/auto-f32.json")
    surface.install(path)
    (row,) = rows_of(cli, line)
    assert reduced_to(released, row) == released != reduced_to(released, unfitted)


@needs_lavapipe
@pytest.mark.parametrize("name", RELEASED["exported"])
def test_export_gives_each_field_of_a_stored_manifest_the_same_value(cli, name):
    released = json.loads((SECOND / f"manifests/{name}.json").read_text())
    rows_of(cli, f"export {RELEASED['exported'][name]} -o out")
    spirv = Path("out", released["spirv"])
    today = json.loads(spirv.with_suffix(".json").read_text())
    assert spirv.read_bytes().startswith(b"\x03\x02\x23\x07")
    assert today["device"].startswith("llvmpipe")  # the rest of the name is the driver's version
    assert reduced_to(released, today) == released | {"device": today["device"]}


def test_each_header_key_is_still_known_and_a_stored_rung_uses_it(cli):
    used = set()
    for line in USERS_RUNGS:
        path = Path(words_of(line)[0])
        text = path.read_text()
        used |= tomllib.loads(text if path.suffix == ".toml" else text.split("/* toml")[1].split("*/")[0]).keys()
    assert used == set(RELEASED["package"]["header keys"]) <= set(surface.header_keys(cli))


@pytest.mark.parametrize("rung", USERS_RUNGS, ids=file_name)
def test_a_users_rung_still_gives_the_right_result(cli, rung):
    (row,) = rows_of(cli, f"run {rung} {USERS_RUNGS[rung]}")
    assert row["status"] == "ok"


OVERFLOWS = "rounded.comp"  # it rounds f32 inputs to f16 without a scale, which the released checks did not notice


@pytest.mark.parametrize(
    "rung", [slow(rung, id=file_name(rung)) for rung in USERS_RUNGS if file_name(rung) != OVERFLOWS]
)
def test_a_users_rung_still_passes_its_checks(cli, rung):
    assert {row["status"] for row in rows_of(cli, f"check {rung} --sample 8")} == {"ok"}


def test_a_users_rung_that_overflows_fails_only_on_unusual_values(cli):
    (rung,) = (rung for rung in USERS_RUNGS if file_name(rung) == OVERFLOWS)
    assert {row["status"] for row in rows_of(cli, f"check {rung} --suite edges --sample 8")} == {"ok"}
    finished = cli("check", *words_of(rung), "--suite", "values")
    assert (finished.status, "something overflowed" in finished.out) == (1, True)


def test_a_users_op_keeps_its_suites_sizes_and_count_of_operations(cli):
    line = f"bench {{second}}/by_thread.comp {ROW_SUMS} --only"
    rows = rows_of(cli, line) + rows_of(cli, f"{line} --suite long")
    assert [row["shape"] for row in rows] == [[8, 8], [4, 16], [1, 200], [2, 64]]
    assert (rows[-1]["options"], rows[-1]["axes"]) == ({"factor": 0.5, "negated": True}, ["M", "N"])
    assert (rows[-1]["metric"], rows[-1]["gflops"]) == ("gflops", pytest.approx(256e-9 / rows[-1]["seconds"]))


@pytest.mark.parametrize(
    "line",
    [
        "my_activate.comp 3 5 --activation gelu",
        "my_attention.comp 2 3 4 --heads 2 --mask bool",
        "my_copy.comp 1 2 3 4",
        "my_embed.comp 2 3 32",
        "my_linear.comp 2 3 32 --bias",
        "my_norm.comp 3 5",
        "my_rms_norm.comp 3 5",
        "my_rope.comp 2 5 4 --heads 2 --kv-heads 1",
    ],
    ids=file_name,
)
def test_a_users_copy_of_a_released_rung_still_gives_the_right_result(cli, line):
    (row,) = rows_of(cli, f"run {{copies}}/{line}")
    assert row["status"] == "ok"


@pytest.mark.parametrize("path", [slow(path, id=path.name) for path in sorted(SECOND.glob("copies/*"))])
def test_a_users_copy_of_a_released_rung_still_passes_its_checks_in_every_type(cli, path):
    done = cli("check", path, "--all-types", "--suite", "edges", "--sample", 4, "--json")
    assert (done.status, done.rows[0]["status"]) == (0, "ok")


def test_no_stored_file_holds_the_path_of_a_machine():
    files = [path for release in (FIRST, SECOND) for path in release.rglob("*") if path.is_file()]
    texts = {path.name: path.read_text() for path in files if path.suffix != ".pyc"}
    assert [name for name, text in texts.items() if re.search(r"""["'\s]/\w+/\w""", text)] == []
