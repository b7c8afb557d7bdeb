import json
import re
import shutil
from pathlib import Path

from harness.backends.cpu.features import cpu_name
from harness.definitions import tunings
from harness.definitions.rungs import load_rung, shipped_files
from harness.definitions.store import read_rows
from harness.workflows import catalog
from harness.workflows.blocks import composed
from harness.workflows.capabilities import CAPABILITIES
from harness.workflows.ceilings import PROBES
from tests.support import MACHINE, ROOT, gemm_problem, own_copy

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_published_tables_agree_with_the_stored_rows(cli):
    # Not those of this machine, which the README's first command leaves in a checkout.
    for facts in ROOT.glob("results/*/device.json"):
        if json.loads(facts.read_text())["name"] in (ROOT / "docs/devices.md").read_text():
            shutil.copytree(facts.parent, Path("results", facts.parent.name))
    done = cli("report", "--check", "--docs", ROOT / "docs")
    assert (done.status, done.out, done.err) == (0, "", "")


def test_an_edited_figure_is_noticed_and_mended(cli):
    Path("docs").mkdir()
    page = Path(shutil.copy(ROOT / "README.md", "README.md"))
    page.write_text(re.sub(r"\| pipelined \| \d+", "| pipelined | 99", page.read_text()))
    assert cli("report", "--check", "--results", ROOT / "results").status == 1
    assert cli("report", "--results", ROOT / "results").status == 0
    assert page.read_text() == (ROOT / "README.md").read_text()
    assert Path("docs/plots/ladder.png").exists()


def test_a_mark_that_fits_no_rows_is_named(cli):
    Path("docs").mkdir()
    Path("docs/page.md").write_text('# Page\n<!-- report { table = "best", runs = ["never"] } -->\n<!-- end -->\n')
    assert cli("report", "--results", ROOT / "results").refused("page.md:2", "'never'")


def todays_code(row):
    name = row.rung.split()[0]  # an experiment adds its settings
    if row.op == "block":
        gemm, attention = name.removeprefix("block/").split("+")
        return composed(catalog.find(gemm), catalog.find(attention, "attention"))
    return load_rung(PROBES / f"{row.options['unit']}.comp") if row.op == "ceiling" else catalog.find(name)


def test_every_published_row_belongs_to_the_code_as_it_is():
    cited = "".join(page.read_text() for page in PAGES)
    rows = [row for row in read_rows(ROOT / "results") if f'"{row.label or row.run}"' in cited and row.device in cited]
    assert len(rows) > 300
    assert {row.rung for row in rows if row.kind != "peer" and row.source != todays_code(row).fingerprint} == set()


def test_every_shipped_tuning_belongs_to_the_code_as_it_is():
    stored = [json.loads(path.read_text()) for path in ROOT.glob("results/*/tunings/*.json")]
    stored = [each for each in stored if each["rung"] in shipped_files() and "H100" in each["device"]]
    assert stored
    assert [each["rung"] for each in stored if each["source"] != catalog.find(each["rung"]).fingerprint] == []


def test_a_comment_is_no_change_of_code_but_a_constant_is():
    published = catalog.find("tiled").fingerprint
    assert catalog.find(own_copy("tiled", old="// the tiles are whole", new="/* done */")).fingerprint == published
    assert catalog.find(own_copy("tiled", old="TILE = 16", new="TILE = 8")).fingerprint != published


def test_a_new_devices_results_reach_the_capability_tables(cli):
    assert cli("bench", "naive", "cpu_naive", "--sizes", 8, "--only").status == 0
    Path("docs").mkdir()
    page = Path("docs/devices.md")
    page.write_text("".join(f'<!-- report {{ devices = "{x}" }} -->\n<!-- end -->\n' for x in CAPABILITIES))
    assert cli("report").status == 0
    assert f"| {MACHINE.gpu.name} | fp4 |" in page.read_text()
    assert f"| {cpu_name()} |" in page.read_text()
    assert all(MACHINE.gpu.uuid not in path.read_text() for path in Path("results").glob("*/device.json"))
    Path("results/other").mkdir()
    Path("results/other/device.json").write_text('{"kind": "gpu"}')
    assert cli("report").refused("device.json is damaged")


def test_the_shipped_tunings_are_found():
    problem = gemm_problem(1000, 1024, 1100)
    found = tunings.find([tunings.SHIPPED], "NVIDIA H100 80GB HBM3", 0, catalog.find("pipelined"), problem)
    assert found.keys() == catalog.find("pipelined").header.tune.keys()
