import re
import shutil
from pathlib import Path

import pytest

from harness.definitions import tunings
from harness.definitions.store import read_rows
from harness.workflows import catalog
from tests.support import ROOT, gemm_problem

PUBLISHED = sorted(ROOT.glob("results/*/*.jsonl"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_published_tables_agree_with_the_stored_rows(cli):
    done = cli("report", "--check", "--results", ROOT / "results", "--docs", ROOT / "docs")
    assert (done.status, done.out, done.err) == (0, "", "")


def test_an_edited_figure_is_noticed_and_mended(cli):
    Path("docs").mkdir()
    page = Path(shutil.copy(ROOT / "README.md", "README.md"))
    page.write_text(re.sub(r"\| naive \| f32 \| \d+", "| naive | f32 | 99999", page.read_text()))
    assert cli("report", "--check", "--results", ROOT / "results").status == 1
    assert cli("report", "--results", ROOT / "results").status == 0
    assert page.read_text() == (ROOT / "README.md").read_text()
    assert Path("docs/plots/ladder.png").exists()


def test_a_mark_that_fits_no_rows_is_named(cli):
    Path("docs").mkdir()
    Path("docs/page.md").write_text('# Page\n<!-- report { table = "best", runs = ["never"] } -->\n<!-- end -->\n')
    assert cli("report", "--results", ROOT / "results").refused("page.md:2", "'never'")


def test_every_labelled_row_belongs_to_the_code_as_it_is():
    current = {rung.name: rung.fingerprint for rung in catalog.shipped() if rung.source}
    cited = "".join(page.read_text() for page in PAGES)
    rows = [row for path in PUBLISHED for row in read_rows(path) if f'"{row.label or row.run}"' in cited]
    assert len(rows) > 300
    assert {row.rung for row in rows if row.rung in current and row.source != current[row.rung]} == set()


def test_the_shipped_tunings_are_found():
    problem = gemm_problem(1000, 1024, 1100)
    found = tunings.find([tunings.SHIPPED], "NVIDIA H100 80GB HBM3", 0, catalog.find("pipelined"), problem)
    assert found.keys() == catalog.find("pipelined").header.tune.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
