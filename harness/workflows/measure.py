"""Verify, time, verify again: the only way that a row gets a figure."""

import contextlib
import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from harness.backends.base import Device, Job, Plan
from harness.definitions import store, timing
from harness.definitions.case import Case, Verdict
from harness.definitions.problem import Problem
from harness.definitions.rows import Row
from harness.definitions.rungs import Rung, digest
from harness.errors import KernelFailure, Unavailable

LATENCY_SECONDS, LATENCY_RUNS = 0.1, 15
INTERLEAVED_ROUNDS = 5
IDLE_POLL_SECONDS, IDLE_POLLS = 0.01, 50
STALE = 1.0  # what an output holds before timing: finite, and not the answer


@dataclass(frozen=True)
class Result:
    row: Row
    details: str = ""  # the map of a wrong output


def blank_row(rung: Rung, problem: Problem, device: Device, reason: str = "") -> Row:
    return Row(
        rung.name,
        problem.op,
        problem.shape,
        problem.precision.name,
        device.name,
        "skipped",
        reason,
        kind=rung.kind,
        step=rung.step,
        sum_dtype=problem.precision.sum,
        options=problem.options,
        device_kind=device.kind,
        driver=device.driver,
        threads=device.threads,
        source=rung.fingerprint if rung.source else "",
        time=store.now(),
    )


def planned_row(rung: Rung, plan: Plan, cold: bool = False) -> Row:
    """All that is known before the run, with the key under which it is stored."""
    problem = plan.problem
    what = (
        rung.name,
        plan.code,
        problem.op,
        problem.shape,
        problem.precision.name,
        sorted(problem.options.items()),
    )
    key = digest(what, dataclasses.astuple(plan.device), timing.PROTOCOL, cold)
    row = blank_row(rung, problem, plan.device)
    return dataclasses.replace(row, parameters=plan.parameters, tuned=plan.tuned, cold=cold, key=key)


def judged(row: Row, verdict: Verdict, plan: Plan, when: str = "") -> Result:
    error = verdict.error if math.isfinite(verdict.error) else None
    reason = "; ".join(filter(None, (when, verdict.reason, plan.caveat))) if verdict.reason else ""
    status = "wrong" if reason else "ok"
    extras = {} if reason else row.extras
    row = dataclasses.replace(row, status=status, reason=reason, error=error, error_limit=verdict.limit, extras=extras)
    return Result(row, verdict.details)


def failed(row: Row, error: KernelFailure | Unavailable) -> Result:
    status = "error" if isinstance(error, KernelFailure) else "skipped"
    return Result(dataclasses.replace(row, status=status, reason=str(error)))


def verify_once(row: Row, plan: Plan, case: Case) -> Result:
    try:
        with plan.load(case.buffers) as job:
            job.run()
            return judged(row, case.verify(job.read), plan)
    except (KernelFailure, Unavailable) as error:
        return failed(row, error)


def _latency(job: Job, case: Case) -> float:
    """Upload, run and download, by the wall clock."""
    problem = case.problem
    seconds: list[float] = []
    while sum(seconds) < LATENCY_SECONDS and len(seconds) < LATENCY_RUNS:
        start = time.perf_counter()
        for index, buffer in enumerate(case.buffers):
            if (index != problem.output or problem.reads_output) and index not in problem.resident:
                job.write(index, buffer)
        job.run()
        job.read(problem.output)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _once_idle(timer: timing.Timer, repeats: int, samples: int) -> Sequence[float]:
    """A library's threads spin for a while after its call, and would take cores from the next kernel."""
    for _ in range(IDLE_POLLS):
        busy = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        if time.process_time() - busy < IDLE_POLL_SECONDS / 4:
            break
    return timer(repeats, samples)


def _with_figures(row: Row, problem: Problem, measured: timing.Timing, latency: float | None, job: Job) -> Row:
    return dataclasses.replace(
        row,
        seconds=measured.median,
        gflops=problem.flops / measured.median / 1e9,
        gbps=problem.traffic / measured.median / 1e9,
        spread=measured.spread,
        seconds_low=measured.low,
        seconds_high=measured.high,
        samples=measured.samples,
        latency=latency or measured.median,
        resources=dict(job.resources()),
    )


def measure(entries: Sequence[tuple[Row, Plan, Case]], rounds: int = 1) -> list[Result]:
    """Several entries of one shape are timed in turn. Each row comes from `planned_row`."""
    try:
        with contextlib.ExitStack() as stack:
            jobs = [stack.enter_context(plan.load(case.buffers)) for _, plan, case in entries]
            return _measure_loaded(entries, jobs, rounds)
    except (KernelFailure, Unavailable) as error:
        return [failed(row, error) for row, _, _ in entries]


def _measure_loaded(entries: Sequence[tuple[Row, Plan, Case]], jobs: Sequence[Job], rounds: int) -> list[Result]:
    results, latencies = [], {}
    for index, ((row, plan, case), job) in enumerate(zip(entries, jobs, strict=True)):
        job.run()
        results.append(judged(row, case.verify(job.read), plan))
        if results[-1].row.ok:
            latencies[index] = None if plan.device.kind == "cpu" else _latency(job, case)
            # A kernel that works only on a fresh output, and rests on the others, leaves this behind.
            output = plan.problem.output
            job.write(output, plan.problem.layouts[output].pack(STALE, output=True))
    if not latencies:
        return results

    cold, problem = entries[0][0].cold, entries[0][1].problem
    timers = [functools.partial(jobs[index].time, cold=cold) for index in latencies]
    if len(timers) > 1 and any(plan.device.kind == "cpu" for _, plan, _ in entries):
        timers = [functools.partial(_once_idle, timer) for timer in timers]
    timings = timing.take_turns(timers, not (cold or problem.reads_output), rounds)
    for (index, latency), measured in zip(latencies.items(), timings, strict=True):
        (row, plan, case), job = entries[index], jobs[index]
        row = dataclasses.replace(row, extras={**row.extras, **plan.profile(job)})
        results[index] = judged(row, case.verify(job.read), plan, "right at first, but wrong after timing")
        if results[index].row.ok:
            results[index] = Result(_with_figures(results[index].row, plan.problem, measured, latency, job))
    return results
