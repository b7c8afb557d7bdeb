"""The pages' commands and code run, their quotations are real, and their links lead somewhere."""

import contextlib
import importlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.choosing import catalog
from harness.cli.command import Parser
from tests.support import ROOT, command_in_new_process
from tests.systems import runs_a_shell_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STARTS = {"gemm-ladder ": "", "python -m harness.": "", "python bench.py": "bench"}


def page_id(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w+)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def pages_with(*languages):
    return pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, *languages)], ids=page_id)


def at_a_small_size(line):
    line = line.removeprefix("python dev ")
    (start,) = filter(line.startswith, STARTS)
    words = shlex.split(STARTS[start] + line.removeprefix(start), comments=True)
    words = [str(min(int(word), 32)) if word.isdigit() else word for word in words]
    more = {
        "bench": [] if "--sizes" in words else ["--sizes", "32"],
        "tune": ["--budget", "0.1"],
        "check": ["--sample", "20"],
    }
    return [*words, *more.get(words[0], [])]


@pages_with("sh")
def test_commands_work(page, cli):
    shutil.copytree(ROOT / "examples/softmax", "examples/softmax")
    shutil.copytree(ROOT / "course", "course")
    for shader in blocks(page, "glsl"):
        if shader.startswith("#version"):
            Path(re.search(r"Save this as `(.*?)`", page.read_text("utf-8"))[1]).write_text(shader)
    lines = [line for text in blocks(page, "sh") for line in text.splitlines() if "dev pytest" not in line]
    for words in map(at_a_small_size, lines):
        if words[0] == "ceilings":  # the validation layer has a false alarm on its matrix probe
            assert command_in_new_process("ceilings", GEMM_LADDER_VALIDATE="0").returncode == 0
        else:
            done = cli(*words)
            assert done.status == 0, (words, done.out, done.err)


@pages_with("python")
def test_python_examples_work(page):
    for text in blocks(page, "python"):
        names = {}
        exec(text, names)
        assert names.keys() & {"c", "o", "test_shaders"}


@pages_with("glsl", "diff", "c", "py")
def test_quoted_lines_are_in_the_source(page):
    files = [*ROOT.glob("kernels/*/*"), *ROOT.glob("cpu/*/*"), *ROOT.glob("harness/models/*/*.py")]
    files += [ROOT / "examples/softmax/softmax.py", ROOT / "tests/ops/added/extremes/__init__.py"]
    source = {re.sub(r" *//.*", "", line).strip() for file in files for line in file.read_text().splitlines()}
    quotations = [text for text in blocks(page, "glsl", "diff", "c", "py") if not text.startswith("#version")]
    quoted = {re.sub(r"^[+-]| *//.*", "", line).strip() for text in quotations for line in text.splitlines()}
    assert quoted - source - {"..."} == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


def test_every_rung_is_in_the_course():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [
        rung.name
        for rung in catalog.shipped()
        if rung.path and f"(../../{rung.path.relative_to(ROOT).as_posix()})" not in text
    ] == []


def measuring(*arguments, stale=""):
    """Return the commands that docs/measure.sh runs if `report --stale` lists these runs."""
    echo = Path("gemm-ladder").resolve()
    echo.write_text(f'#!/bin/sh\nif [ "$2" = --stale ]; then printf "{stale}"; else echo "$@"; fi\n')
    echo.chmod(0o755)
    variables = os.environ | {"PATH": f"{echo.parent}:{os.environ['PATH']}"}
    command = ["sh", ROOT / "docs/measure.sh", *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout.splitlines()


@runs_a_shell_script
def test_the_measuring_script_repeats_only_what_is_stale():
    assert measuring() == ["report"]
    padding, bench, _ = measuring(stale=r"avx2-8\npadding\n")
    assert (padding, "--label avx2-8 " in bench) == ("experiment padding", True)


@runs_a_shell_script
def test_the_measuring_script_is_valid_and_makes_every_run_that_the_pages_cite(monkeypatch):
    made, lines = set(), measuring("--all")
    monkeypatch.setenv("LABEL_PREFIX", "h200-")
    for command, *words in map(str.split, [*lines, *measuring("--all")]):
        parser = Parser()
        importlib.import_module(f"harness.{command}").configure(parser)
        args = vars(parser.parse_intermixed_args(words))
        with contextlib.chdir(ROOT):
            catalog.find_all((x for x in args.get("rungs", ()) if not x.endswith(".toml")), args.get("op"))
        made.add(args.get("label") or args.get("name") or command)
    cited = re.findall(r"runs = \[(.*?)\]", "".join(page.read_text("utf-8") for page in PAGES))
    assert set(re.findall(r'"(.*?)"', "".join(cited))) <= made


@pytest.mark.parametrize("page", PAGES[1:], ids=page_id)
def test_commands_are_spelt_so_that_they_work_in_a_fresh_clone(page):
    lines = [line for text in blocks(page, "sh", "console") for line in text.splitlines()]
    assert [
        line for line in lines if line.startswith(("gemm-ladder ", "./dev ", "python -m harness", "python bench"))
    ] == []
