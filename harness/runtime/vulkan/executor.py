"""Runs a list of steps over buffers. A graph is such a list, and a single kernel is one with a single step."""

import collections
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.errors import KernelFailure
from harness.runtime.vulkan.bridge import Program, Region
from harness.runtime.vulkan.clocks import hold_clocks
from harness.runtime.vulkan.context import Allocation, Context
from harness.runtime.vulkan.launch import Launch
from harness.system.text import duration

PROFILE_SECONDS, PROFILE_ROUNDS = 0.3, (3, 30)
SUBMITS = ("one submit", "a submit for each step")  # in a profile, the two times by the wall clock

# By how much the wall clock may exceed the timestamps before they are disbelieved, and how often.
WALL_FACTOR, WALL_SLACK_SECONDS, DISPATCH_SLACK_SECONDS = 3, 0.02, 2e-5
CLOCK_TRIES = 6
FEWEST_TO_TICK = 8  # dispatches in which even a coarse clock must be seen to move


class Binding(NamedTuple):
    """From `offset` to the end of one of the buffers that the steps share."""

    buffer: int
    offset: int = 0


@dataclass(frozen=True)
class Step:
    name: str
    launch: Launch
    bindings: tuple[Binding | None, ...]  # None for one that is not used


def tick_seconds(start: int, end: int, valid_bits: int, period_ns: float) -> float:
    """The time between two device timestamps. Less than a tick counts as one."""
    return max((end - start) % (1 << valid_bits), 1) * period_ns * 1e-9


def bound(context: Context, launch: Launch, regions: Sequence[Region]) -> tuple[Sequence[Region], list[int]]:
    """What each of the shader's bindings sees, and the device addresses that it is told."""
    addresses = [buffer.address + offset for buffer, offset, _ in regions[: launch.addresses]]
    if launch.wiring:
        regions = launch.wiring.bound(regions, addresses, context.holding, context.placeholder)
    return regions, addresses


def record(context: Context, program: Program, launch: Launch, regions: Sequence[Region]) -> None:
    """Each dispatch of each pass, and a barrier after it."""
    regions, addresses = bound(context, launch, regions)
    for one in launch.passes:
        pipeline = context.pipeline(launch, one)
        for push, groups in launch.dispatches(one, addresses):
            program.dispatch(pipeline, regions, push, groups)
            program.barrier(shaders_only=True)


class Executor:
    """Use it inside its context."""

    def __init__(self, context: Context, steps: Sequence[Step], buffers: Sequence[Allocation]) -> None:
        self.context, self.steps, self._buffers = context, steps, buffers

    def regions(self, step: Step) -> list[Region]:
        return [self._buffers[x.buffer].region(x.offset) if x else self.context.placeholder for x in step.bindings]

    def record(self, program: Program, steps: Sequence[Step]) -> None:
        for step in steps:
            record(self.context, program, step.launch, self.regions(step))

    def program(self, steps: Sequence[Step]) -> Program:
        program = Program(self.context.device)
        program.barrier()  # after any upload
        self.record(program, steps)
        return program

    def timer(
        self, stretches: Sequence[Sequence[Step]], before: Callable[[Program], None] | None = None
    ) -> "Stopwatch":
        """Times each stretch of steps. `before` records what is to happen ahead of each, off the clock."""
        program = Program(self.context.device, 2 * len(stretches))
        program.barrier()
        for index, steps in enumerate(stretches):
            if before:
                before(program)
            program.timestamp(2 * index)
            self.record(program, steps)
            program.timestamp(2 * index + 1)
        passes = (one for steps in stretches for step in steps for one in step.launch.passes)
        return Stopwatch(self.context, program, sum(all(one.grid) for one in passes))

    def profile(self) -> dict[str, float]:
        """Each name's seconds on the device; then, by the wall clock, all in one submit and in one for each name."""
        groups = [(name, list(steps)) for name, steps in itertools.groupby(self.steps, lambda step: step.name)]
        stopwatch = self.timer([steps for _, steps in groups])
        whole, apart = self.program(self.steps), [self.program(steps) for _, steps in groups]

        def wall(programs: Sequence[Program]) -> float:
            start = time.perf_counter()
            for program in programs:
                program.run()
            return time.perf_counter() - start

        rounds: list[list[float]] = []
        fewest, most = PROFILE_ROUNDS
        while len(rounds) < fewest or (len(rounds) < most and sum(map(sum, rounds)) < PROFILE_SECONDS):
            rounds.append([*stopwatch(), wall([whole]), wall(apart)])
        seconds: dict[str, float] = collections.defaultdict(float)
        for name, times in zip((*(name for name, _ in groups), *SUBMITS), zip(*rounds, strict=True), strict=True):
            seconds[name] += statistics.median(times)
        return dict(seconds)


@dataclass(frozen=True)
class Stopwatch:
    """A program with pairs of timestamps, which it believes only if the wall clock agrees."""

    context: Context
    program: Program
    dispatches: int

    def __call__(self) -> list[float]:
        """The seconds of each pair."""
        device = self.context.info
        seconds = functools.partial(
            tick_seconds, valid_bits=device.queue.timestamp_bits, period_ns=device.timestamp_period
        )
        hold_clocks(device)
        self.context.stream.wait()
        for _ in range(CLOCK_TRIES):  # one long wait may only mean that the machine was busy
            start = time.perf_counter()
            self.program.submit()
            submitted = time.perf_counter()
            self.program.wait()
            end = time.perf_counter()
            ticks = self.program.ticks()
            pairs = list(zip(ticks[::2], ticks[1::2], strict=True))
            span = seconds(ticks[0], ticks[-1])
            frozen = self.dispatches >= FEWEST_TO_TICK and all(first == last for first, last in pairs)
            longest = WALL_FACTOR * span + WALL_SLACK_SECONDS + DISPATCH_SLACK_SECONDS * self.dispatches
            if not frozen and end - submitted <= longest and span <= 1.1 * (end - start) + 1e-3:
                return [seconds(*pair) for pair in pairs]
        raise KernelFailure(
            f"the device's timestamps say {duration(span)} where the wall clock says {duration(end - start)}, "
            "so they cannot give a figure"
        )
