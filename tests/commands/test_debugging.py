import json
from pathlib import Path

from tests.support import own_copy, python

START = "SUM sum = SUM(0);"


def test_debug_printf_prints_once_under_run_and_spoils_nothing():
    path = own_copy(
        "naive", old=START, new=f'{START} if (row == 2 && col == 1) debugPrintfEXT("cell %u of %u\\n", col, N);'
    )
    Path(path).write_text(Path(path).read_text().replace("*/\n", "*/\n#extension GL_EXT_debug_printf : require\n", 1))
    for validate in "01":
        done = python("-m", "harness.run", path, 5, 7, 3, "--json", GEMM_LADDER_VALIDATE=validate)
        assert (json.loads(done.stdout)[0]["reason"], done.stderr.count("cell 1 of 7")) == ("", 1), done.stderr
    assert python("-m", "harness.check", path, "--sample", 2).returncode == 0
    refused = python("-m", "harness.run", path, 2048, "--max-seconds", 0.001)
    assert (refused.returncode, "cell 1 of 2048" in refused.stderr) == (2, False)


def test_a_file_that_does_not_compile_shows_all_its_errors(cli):
    own_copy("naive", old=START, new=f"{START}\nsum = first;\nsum = second;")
    own_copy("cpu_naive", "mine.c", "float sum = 0;", "float sum = first;\nsum = second;")
    for path in ("mine.comp", "mine.c"):
        done = cli("run", path, 8)
        assert (done.status, "first" in done.err, "second" in done.err) == (2, True, True)
        assert all(line.startswith(f"error: {path}:") for line in done.err.splitlines())
