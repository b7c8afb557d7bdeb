import pytest

from harness.measure.sanitizing import sanitize
from harness.planning import catalog
from tests.support import MACHINE, available, lines_with, own_copy

START = "const float alpha = p->alpha"


@pytest.mark.parametrize(
    ("kind", "variable", "statement"),
    [
        ("out of bounds", "C", "c[-1] = 0;"),
        ("out of bounds", "C", "c[p->m * p->c_row + 50000000] = 0;"),
        ("out of bounds", "A", "volatile float unused = a[p->m * p->a.row];"),
        ("out of bounds", "scratch", "((char *)buffers[4])[0] = 1;"),
        ("out of bounds", "", "volatile float own[4]; own[p->m] = 1;"),
        ("write to an input", "B", "*(volatile float *)b = 1;"),
        ("race", "C", '_Pragma("omp parallel num_threads(threads)") *(volatile float *)c = 0;'),
        ("undefined behaviour", "", "volatile int big = 2147483647; big += threads;"),
    ],
)
def test_a_fault_is_named_with_its_line(kind, variable, statement):
    rung = catalog.find(own_copy("cpu_naive", "mine.c", START, f"{statement}\n    {START}"))
    found = sanitize(rung, None, MACHINE, {}).finding
    assert (found.kind, found.variable, set(found.lines)) == (kind, variable, set(lines_with(rung, statement)))


def test_a_missing_barrier_in_the_shared_loops_is_a_race(cli):
    available("avx2")
    assert cli("new", "mine", "--from", "avx2").status == 0
    with open("mine.c", "r+") as file:  # noqa: PTH123
        source = file.read().replace("schedule(dynamic, 4)", "schedule(dynamic, 4) nowait")
        file.seek(0)
        file.write(source.replace("SMALL_JOB;", "1;"))
    found = sanitize(catalog.find("mine.c"), None, MACHINE, {}).finding
    assert (found.kind, found.variable) == ("race", "scratch")


@pytest.mark.parametrize("name", [rung.name for rung in catalog.shipped() if rung.kind == "cpu"])
def test_no_false_alarm_on_a_shipped_rung(name):
    report = sanitize(available(name), None, MACHINE, {})
    assert (report.result.row.reason, report.passed >= 11) == ("", True)
