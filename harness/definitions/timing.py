"""The timing protocol, apart from any device."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

PROTOCOL = 1  # part of every row's key: raise it when a change here could move a figure

WARM_UP_SECONDS = 0.2
SAMPLE_SECONDS = 1e-3  # a shorter kernel is repeated inside one sample
MAX_REPEATS = 200
SUBMIT_SECONDS = 0.1  # of work in one go, so that neither a watchdog nor Ctrl-C waits long
MIN_SAMPLES = 10
SLOW_SECONDS, MIN_SLOW_SAMPLES = 1.0, 3
STEADY = 0.02  # the distance between the quartiles, over the median
BUDGET_SECONDS = 1.0

Timer = Callable[[int, int], Sequence[float]]  # (repeats, samples) -> seconds per run, in each sample


@dataclass(frozen=True)
class Timing:
    median: float
    low: float  # the quartiles
    high: float
    samples: int

    @property
    def spread(self) -> float:
        return (self.high - self.low) / self.median


def tick_seconds(start: int, end: int, valid_bits: int, period_ns: float) -> float:
    """The time between two device timestamps. Less than a tick counts as one."""
    return max((end - start) % (1 << valid_bits), 1) * period_ns * 1e-9


def summarise(samples: Sequence[float]) -> Timing:
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Timing(median, low, high, len(samples))


def _batch(seconds: float, repeatable: bool) -> tuple[int, int]:
    repeats = min(max(round(SAMPLE_SECONDS / seconds), 1), MAX_REPEATS) if repeatable else 1
    return repeats, min(max(int(SUBMIT_SECONDS / (seconds * repeats)), 1), MIN_SAMPLES)


def take_turns(
    timers: Sequence[Timer],
    repeatable: bool = True,
    rounds: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> list[Timing]:
    """Times one kernel, or several in turn so that drift falls on all alike.

    Each has run before. A kernel is not `repeatable` if something must be reset before every run.
    """
    estimates, samples = [], []
    for timer in timers:
        start = clock()
        estimate = timer(1, 1)[0]
        samples.append([estimate] if estimate > WARM_UP_SECONDS else [])  # its earlier runs warmed it
        while clock() - start < WARM_UP_SECONDS:
            estimate = statistics.median(timer(*_batch(estimate, repeatable)))
        estimates.append(estimate)

    least = MIN_SLOW_SAMPLES if max(estimates) > SLOW_SECONDS else MIN_SAMPLES
    start = clock()
    for turn in itertools.count(1):
        for timer, estimate, taken in zip(timers, estimates, samples, strict=True):
            taken += timer(*_batch(estimate, repeatable))
        if turn >= rounds and min(map(len, samples)) >= least:
            timings = [summarise(taken) for taken in samples]
            if all(t.spread <= STEADY for t in timings) or clock() - start > BUDGET_SECONDS * len(timers):
                break
    return timings
