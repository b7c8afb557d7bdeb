"""Search, then finals, then a check on ragged shapes: how a tuning is made."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import toolchain
from harness.backends.base import Plan
from harness.definitions import tunings
from harness.definitions.header import Settings
from harness.definitions.rows import Row
from harness.definitions.rungs import digest
from harness.errors import BadInput, KernelFailure, Unavailable, unknown
from harness.workflows.search import Point, Search
from harness.workflows.trials import Bench, Subject, Worker

FINALISTS = 3
MOST_AT_ONCE = 12


@dataclass(frozen=True)
class Attempt:
    settings: Settings
    seconds: float  # infinite if it failed
    reason: str = ""


@dataclass(frozen=True)
class Outcome:
    finalists: list[Row]  # the winner first
    default: Row | None
    path: Path


class Tuner:
    def __init__(self, subject: Subject, timeout: float, restart: bool = False) -> None:
        rung, space = subject.rung, subject.rung.header.tune
        if not space:
            raise BadInput(f"{rung.name} has no [tune] table in its header, so there is nothing to search")
        if subject.problem.is_empty:
            raise BadInput("an empty problem cannot be tuned")
        self.subject, self._timeout = subject, timeout
        self.default: Plan = subject.machine.plan(rung, subject.problem)
        for name in space.keys() - self.default.parameters.keys():
            raise BadInput(f"{rung.path}: [tune]: {unknown('parameter', name, self.default.parameters)}")
        journal = toolchain.cache("searches") / digest(
            self.default.code, self.default.device, subject.problem, subject.cold, rung.header.constraints, space
        )
        if restart:
            journal.unlink(missing_ok=True)
        self.search = Search(space, self._allowed, journal)
        self._worker = Worker(subject)

    def _allowed(self, settings: Settings) -> bool:
        try:
            self.subject.machine.plan(self.subject.rung, self.subject.problem, settings)
        except Unavailable:
            return False
        return True

    def _batch(self, size: int) -> list[Point]:
        """Half from Optuna, and half beside the best so far, which at first is the default."""
        best = self.search.ranking()[:1] or [self.search.nearest(self.default.parameters)]
        start = len(self.search.seconds)
        points = (self.search.propose(None if (start + index) % 2 else best[0]) for index in range(size))
        return [point for point in points if point] or list(filter(None, [self.search.propose()]))

    def explore(self, budget: float) -> Iterator[Attempt]:
        """Until the time is up or the space is spent; a search that has nothing yet tries at least one."""
        deadline = time.monotonic() + budget
        size = min(max(len(os.sched_getaffinity(0)) - 2, 1), MOST_AT_ONCE)
        while (time.monotonic() < deadline or not self.search.seconds) and (points := self._batch(size)):
            candidates = list(map(self.search.settings, points))
            if len(points) > 1:
                with contextlib.suppress(KernelFailure):  # whichever is at fault fails again below, alone
                    self._worker.call(Bench.compile, candidates, self._timeout)
            for point, settings in zip(points, candidates, strict=True):
                try:
                    attempt = Attempt(settings, self._worker.call(Bench.quick_time, settings, self._timeout))
                except KernelFailure as error:
                    attempt = Attempt(settings, math.inf, str(error))
                self.search.record(point, attempt.seconds)
                yield attempt
                if time.monotonic() > deadline:
                    return

    def _finals(self, candidates: list[Settings]) -> list[tuple[Settings, Row]]:
        rows = self._worker.call(Bench.finals, candidates, self._timeout * (1 + len(candidates)))
        passed = [(settings, row) for settings, row in zip(candidates, rows, strict=True) if row.ok]
        return sorted(passed, key=lambda pair: pair[1].seconds)

    def conclude(self, results: Path, rejected: Callable[[Attempt], None]) -> Outcome:
        """Measures the best few and the default again, in turn, and saves the fastest that is right."""
        default = {name: self.default.parameters[name] for name in self.subject.rung.header.tune}
        ranking = self.search.ranking()
        failed = {point for point, seconds in self.search.seconds.items() if seconds == math.inf}
        default_failed = any(self.search.settings(point) == default for point in failed)
        for start in range(0, len(ranking), FINALISTS):
            candidates: list[Settings] = list(map(self.search.settings, ranking[start : start + FINALISTS]))
            finals = self._finals(candidates + [default] * (default not in candidates and not default_failed))
            before = next((row for settings, row in finals if settings == default), None)
            for place, (settings, row) in enumerate(finals):
                try:
                    self._worker.call(Bench.check_ragged, settings, 4 * self._timeout)
                except KernelFailure as error:
                    rejected(Attempt(settings, math.inf, str(error)))
                    default_failed |= settings == default
                    continue
                return Outcome([each for _, each in finals[place:]], before, self._save(results, settings, row, before))
        raise KernelFailure(f"none of the {len(self.search.seconds)} candidates tried was right; nothing was saved")

    def _save(self, results: Path, settings: Settings, row: Row, before: Row | None) -> Path:
        rung, problem = self.subject.rung, self.subject.problem
        tuning = tunings.Tuning(
            rung.name,
            rung.fingerprint,
            row.device,
            row.driver,
            tunings.problem_class(problem),
            problem.shape,
            settings,
            row.seconds or 0,
            before.seconds if before else None,
            len(self.search.seconds),
        )
        return tunings.save(results, row.threads, rung, problem, tuning)

    def close(self) -> None:
        self._worker.close()
