"""Predicts a run's time from smaller problems, so that a slow rung is skipped before a watchdog fires."""

from collections.abc import Callable

from harness.backends.base import Device, Plan
from harness.definitions.case import Case
from harness.definitions.problem import Problem
from harness.errors import Unavailable

GPU_SECONDS = 2.0  # when Windows resets a busy GPU
SAFE_WORK = 1 << 24  # quick on anything
GROWTH = 8  # from one probe to the next


def time_limit(device: Device, asked: float | None, without_watchdog: float) -> float:
    return asked or (GPU_SECONDS if device.kind == "gpu" else without_watchdog)


def _probes(problem: Problem) -> list[Problem]:
    """Smallest first."""
    probes = [problem]
    while probes[-1].work > SAFE_WORK:
        smaller = probes[-1]
        while smaller.work * GROWTH > probes[-1].work * 1.1:
            smaller = smaller.halved()
        probes.append(smaller)
    return probes[:0:-1]


def too_slow(problem: Problem, plan_for: Callable[[Problem], Plan], limit: float) -> float | None:
    """The predicted seconds, if they are past the limit.

    Small problems use a device poorly, so they predict too long a time. Probes therefore grow until one
    predicts a safe time, or is itself long enough to be believed.
    """
    predicted = None
    for probe in _probes(problem):
        try:
            with plan_for(probe).load(Case(probe).buffers) as job:
                job.run()
                seconds = job.time(1, 1)[0]
        except Unavailable:  # a kernel may take the problem and yet refuse a smaller one
            continue
        predicted = seconds * problem.work / probe.work
        if predicted <= limit:
            return None
        if seconds * GROWTH > min(limit, GPU_SECONDS):
            break
    return predicted
