"""Tries a rung's candidates in a child process, which may crash or hang without harm."""

import contextlib
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from harness.backends.machine import Machine
from harness.definitions.case import Case
from harness.definitions.header import Settings
from harness.definitions.problem import Problem
from harness.definitions.rows import Row
from harness.definitions.rungs import Rung
from harness.errors import KernelFailure, LadderError
from harness.workflows import conformance
from harness.workflows.measure import measure, planned_row

QUICK_WARM_UP, QUICK_SAMPLE, QUICK_SAMPLES = 0.01, 5e-4, 5
FINAL_ROUNDS = 3
RAGGED_CASES = 12


@dataclass(frozen=True)
class Subject:
    rung: Rung
    problem: Problem
    machine: Machine
    cold: bool = False


class Bench:
    """The child's side. Each method raises a LadderError for a candidate that fails."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.case = subject, Case(subject.problem)

    def _plans(self, candidates: Sequence[Settings]) -> list[Any]:
        return [self.subject.machine.plan(self.subject.rung, self.subject.problem, each) for each in candidates]

    def compile(self, candidates: Sequence[Settings]) -> None:
        """Side by side, to fill the driver's cache: compiling takes longer than timing."""
        with ThreadPoolExecutor(len(candidates)) as pool:
            list(pool.map(lambda plan: plan.prepare(), self._plans(candidates)))

    def quick_time(self, settings: Settings) -> float:
        """Only to rank candidates, so it is shorter than the protocol for rows. It is still verified."""
        (plan,), cold = self._plans([settings]), self.subject.cold
        with plan.load(self.case.buffers) as job:
            job.run()
            start, once = time.perf_counter(), job.time(1, 1, cold)[0]
            repeats = 1 if cold or plan.problem.reads_output else max(1, min(100, int(QUICK_SAMPLE / once)))
            while time.perf_counter() - start < QUICK_WARM_UP:
                job.time(repeats, 1, cold)
            seconds = once if once > 0.2 else statistics.median(job.time(repeats, QUICK_SAMPLES, cold))
            if reason := self.case.verify(job.read).reason:
                raise KernelFailure(f"wrong: {reason}")
        return float(seconds)

    def finals(self, candidates: Sequence[Settings]) -> list[Row]:
        rung, cold = self.subject.rung, self.subject.cold
        entries = [(planned_row(rung, plan, cold), plan, self.case) for plan in self._plans(candidates)]
        return [result.row for result in measure(entries, FINAL_ROUNDS)]

    def check_ragged(self, settings: Settings) -> None:
        """A tuning serves a whole class of shapes, so it must be right where tiles do not fit."""
        subject, problem = self.subject, self.subject.problem
        suite = conformance.suite_for(subject.rung, "edges", problem.precision, subject.machine, settings)
        alike = [each for each in suite if each.layout_switches() == problem.layout_switches()]
        small = [each for each in alike if max(each.shape) < 1 << 14 and not each.fused_option()]
        cases = [*conformance.sampled(small, RAGGED_CASES, 0), *problem.ragged_neighbours()]
        row = conformance.check(subject.rung, cases, "edges", subject.machine, settings).result.row
        if not row.ok:
            raise KernelFailure(f"{row.status} at {row.problem}: {row.reason}")


def _serve(pipe: Connection, subject: Subject) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    os.dup2(2, 1)
    bench = Bench(subject)
    pipe.send((True, None))
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, argument = pipe.recv()
            try:
                pipe.send((True, method(bench, argument)))
            except LadderError as error:
                pipe.send((False, str(error)))


class Worker:
    """The parent's side. After a failure the next call starts a new child."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._child: tuple[Any, Connection] | None = None

    def _answer(self, pipe: Connection, timeout: float | None) -> Any:
        try:
            if not pipe.poll(timeout):
                self.close()
                raise KernelFailure(f"hung: no answer in {timeout:.0f} s")
            succeeded, value = pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise KernelFailure("crashed") from None
        if not succeeded:
            raise KernelFailure(value)
        return value

    def call(self, method: Callable[[Bench, Any], Any], argument: Any, timeout: float) -> Any:
        if self._child is None:
            context = multiprocessing.get_context("spawn")  # a driver does not survive a fork
            pipe, other = context.Pipe()
            process = context.Process(target=_serve, args=(other, self._subject), daemon=True)
            process.start()
            other.close()
            self._child = process, pipe
            self._answer(pipe, None)
        self._child[1].send((method, argument))
        return self._answer(self._child[1], timeout)

    def close(self) -> None:
        if self._child:
            self._child[0].kill()
            self._child[0].join()
            self._child[1].close()
        self._child = None
