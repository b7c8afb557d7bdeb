import dataclasses

from harness.errors import Unavailable
from harness.workflows import catalog, predict
from tests.support import MACHINE, gemm_problem


def test_a_kernel_that_refuses_the_small_probes_is_not_skipped_for_that():
    def refuse(buffers):
        raise Unavailable("too small to time")

    def plan_for(probe):
        return dataclasses.replace(MACHINE.plan(catalog.find("numpy"), probe), load=refuse)

    assert predict.too_slow(gemm_problem(512, 512, 512), plan_for, limit=1e-9) is None
