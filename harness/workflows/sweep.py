"""Measures many rungs on many problems, through the store."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.backends.base import Plan
from harness.backends.machine import Machine
from harness.definitions.case import Case
from harness.definitions.header import Settings
from harness.definitions.ops import op_named
from harness.definitions.precision import Precision, precisions_named
from harness.definitions.probes import CEILING
from harness.definitions.problem import Problem
from harness.definitions.rows import Row
from harness.definitions.rungs import Rung
from harness.definitions.shapes import Request
from harness.definitions.store import Store, now
from harness.definitions.units import duration
from harness.errors import KernelFailure, TooLarge, Unavailable
from harness.workflows import catalog, predict
from harness.workflows.measure import INTERLEAVED_ROUNDS, Result, blank_row, failed, measure, planned_row


@dataclass(frozen=True)
class Task:
    rung: Rung
    row: Row
    plan: Plan | None = None  # without one, the row says why it is skipped
    settings: Settings = field(default_factory=dict)
    plan_for: Callable[[Problem], Plan] | None = None  # the same for a smaller problem, to predict its time from


def with_baselines(
    rungs: Sequence[Rung], dtype: str | None, machine: Machine, only: bool = False
) -> list[tuple[Rung, str | None]]:
    """The chosen rungs, then what they stand beside: CPU rungs if one is a shader, and peers in every type in use."""
    entries = [(rung, dtype) for rung in rungs if rung.kind != "peer"]
    named = {rung.name for rung in rungs}
    others = catalog.shipped(rungs[0].op) if rungs else ()
    on_gpu = any(rung.kind == "gpu" for rung in rungs)
    if on_gpu and not only:
        cpu = (each for each in others if each.kind == "cpu" and each.name not in named)
        entries += [(each, dtype) for each in cpu if not catalog.why_unavailable(each, machine, dtype)]

    for peer in (each for each in others if each.kind == "peer"):
        beside_gpu = machine.home(peer).kind != "cpu"
        alike = (rung for rung, _ in entries if rung.kind == ("gpu" if beside_gpu else "cpu"))
        in_use = {rung.header.types[0] for rung in alike} | {peer.header.types[0]}
        types = [dtype] if dtype else [each.name for each in peer.header.types if each in in_use]
        if peer.name in named:
            entries += [(peer, name) for name in types]
        elif not only and (on_gpu or not beside_gpu):
            entries += [(peer, name) for name in types if not catalog.why_unavailable(peer, machine, name)]
    return entries


@dataclass
class Sweep:
    machine: Machine
    store: Store | None = None
    force: bool = False
    cold: bool = False
    exhaustive: bool = False
    max_seconds: float | None = None
    patience: float = 10.0  # the default of max_seconds where there is no watchdog
    tunings: Sequence[Path] = ()
    interleave: bool = False
    _rates: dict[tuple[str, str], float] = field(default_factory=dict)
    _case: Case | None = None

    def task(self, rung: Rung, problem: Problem, settings: Settings) -> Task:
        plan, settings = self.machine.tuned_plan(rung, problem, settings, self.tunings)
        plan_for = functools.partial(self.machine.plan, rung, settings=settings)
        return Task(rung, planned_row(rung, plan, self.cold), plan, settings, plan_for)

    def skipped(self, rung: Rung, problem: Problem, error: Unavailable) -> Task:
        return Task(rung, blank_row(rung, problem, self.machine.home(rung), reason=str(error)))

    def task_or_reason(self, rung: Rung, problem: Problem, settings: Settings) -> Task:
        try:
            return self.task(rung, problem, settings)
        except Unavailable as error:
            return self.skipped(rung, problem, error)

    def tasks(
        self,
        entries: Sequence[tuple[Rung, str | None]],
        requests: Sequence[Request],
        settings: Settings,
        chosen: Sequence[Rung] = (),
        must_fit: bool = False,
    ) -> list[Task]:
        """Plans everything first, so that bad input stops a sweep before it starts.

        `settings` and `must_fit` apply to the `chosen` rungs, and not to their baselines.
        """
        tasks = []
        for shape, options in requests:
            for rung, dtype in entries:
                op, own = op_named(rung.op), settings if rung in chosen else {}
                precision: Precision = precisions_named(dtype)[0] if dtype else rung.header.types[0]
                try:
                    precision = rung.precision(dtype)
                    tasks.append(self.task(rung, op.create(shape, precision, options), own))
                except Unavailable as error:
                    if must_fit and rung in chosen and isinstance(error, TooLarge):
                        raise
                    tasks.append(self.skipped(rung, op(shape, precision, **options), error))
        return tasks

    def case(self, problem: Problem) -> Case:
        """The last one is kept, since neighbouring tasks share their data."""
        if self._case is None or self._case.problem != problem:
            self._case = None
            self._case = Case(problem, exhaustive=self.exhaustive)
        return self._case

    def prediction(self, task: Task, plan: Plan, stored: Row | None = None) -> Row | None:
        """The row of a skipped run, if it would take too long."""
        if task.plan_for is None:
            return None
        limit = predict.time_limit(plan.device, self.max_seconds, self.patience)
        if stored and (stored.predicted_seconds or 0) > limit:
            seconds = stored.predicted_seconds
        elif plan.problem.work <= limit * self._rates.get((task.row.rung, task.row.dtype), 0):
            return None
        else:
            seconds = predict.too_slow(plan.problem, task.plan_for, limit)
        if seconds is None:
            return None
        reason = f"one run would take about {duration(seconds)}, past the limit of {limit:g} s (--max-seconds)"
        return dataclasses.replace(task.row, reason=reason, predicted_seconds=seconds)

    def _kept(self, result: Result) -> Result:
        if self.store is None:
            return result
        row = dataclasses.replace(result.row, run=self.store.run, label=self.store.label, time=now())
        self.store.append(row)
        self.store.describe(row.device, lambda: self.machine.facts(row.device_kind))
        return Result(row, result.details)

    def _without_measuring(self, task: Task) -> Result | None:
        """The result of a task that is skipped, or stored already."""
        if task.plan is None:
            return Result(task.row)
        stored = self.store.find(task.row.device, task.row.key) if self.store and not self.force else None
        if stored and stored.ok:
            return Result(dataclasses.replace(stored, cached=True, tuned=task.row.tuned))
        try:
            skipped = self.prediction(task, task.plan, stored)
        except (KernelFailure, Unavailable) as error:
            return failed(task.row, error)
        if skipped and not (stored and skipped.predicted_seconds == stored.predicted_seconds):
            return self._kept(Result(skipped))
        return Result(skipped) if skipped else None

    def stored_ceilings(self, rows: Sequence[Row]) -> list[Row]:
        """What `gemm-ladder ceilings` has measured on the devices of these rows."""
        devices = dict.fromkeys(row.device for row in rows if row.device_kind != "cpu")
        return [row for device in devices for row in self.store.of_op(device, CEILING)] if self.store else []

    def _groups(self, tasks: Sequence[Task]) -> Iterator[list[Task]]:
        """Tasks that are timed in turn: with `interleave`, all of one shape."""
        for _, alike in itertools.groupby(tasks, lambda task: task.row.problem if self.interleave else id(task)):
            yield list(alike)

    def run(self, tasks: Sequence[Task]) -> Iterator[Result]:
        for group in self._groups(tasks):
            known = list(map(self._without_measuring, group))
            due = [(task.row, task.plan) for task, result in zip(group, known, strict=True) if task.plan and not result]
            cases = {problem: self.case(problem) for problem in dict.fromkeys(plan.problem for _, plan in due)}
            rounds = INTERLEAVED_ROUNDS if len(due) > 1 else 1
            entries = [(row, plan, cases[plan.problem]) for row, plan in due]
            measured = iter([self._kept(result) for result in measure(entries, rounds)])
            del cases, entries
            for result in known:
                result = result or next(measured)
                if result.row.gflops:
                    self._rates[result.row.rung, result.row.dtype] = result.row.gflops * 1e9
                yield result
