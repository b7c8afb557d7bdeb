"""Runs a list of steps over buffers. A graph is such a list, and a single kernel is one with a single step."""

import collections
import contextlib
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.errors import KernelFailure
from harness.runtime.vulkan.bridge import Program, Region
from harness.runtime.vulkan.clocks import hold_clocks
from harness.runtime.vulkan.context import Allocation, Context
from harness.runtime.vulkan.launch import Launch, Pass, boxes
from harness.system.text import duration
from harness.system.timing_loop import LoopRules, Timer, time_interleaved, wall_clock_timer

PROFILE_RULES = LoopRules(min_samples=3, max_samples=30, settling_seconds=0.1)
SUBMITS = ("one submit", "a submit for each step")  # the names of a profile's two wall-clock times

# Timestamps are rejected if the wall clock exceeds them by more than this factor and these allowances.
WALL_FACTOR, WALL_SLACK_SECONDS, DISPATCH_SLACK_SECONDS = 3, 0.02, 2e-5
# A run whose timestamps are rejected is repeated at least this many times, and for at least this long.
CLOCK_TRIES, CLOCK_PATIENCE_SECONDS = 6, 2.0
# This clock marks the start of a timed program. The span that is compared with the wall clock then covers all of
# the program, with the work before the first sample, such as flushing the caches.
START_CLOCK = -1
# A slice of a trial is at most this many times as large as the last, since later workgroups may have more to do.
SLICE_GROWTH = 16
SEPARATOR_BYTES = 16  # a multiple of four, or else MoltenVK would copy them with a shader
LARGEST_LENGTH = (2**31 - 1).to_bytes(4, "little")  # a kernel cuts a length to what its buffers hold
MAX_DISPATCHES_PER_TICK = 8  # even a coarse clock must advance during this many dispatches


class Binding(NamedTuple):
    """The part of one of the steps' shared buffers that runs from `offset` to its end."""

    buffer: int
    offset: int = 0


@dataclass(frozen=True)
class Step:
    """One launch of a shader, with the buffers that it is given and a name for profiles."""

    name: str
    launch: Launch
    bindings: tuple[Binding | None, ...]  # None stands for a binding that the problem does not use


def tick_seconds(start: int, end: int, valid_bits: int, period_ns: float) -> float:
    """Return the seconds between two device timestamps. Less than a tick counts as one tick."""
    return max((end - start) % (1 << valid_bits), 1) * period_ns * 1e-9


def _seconds_between(context: Context, start: int, end: int) -> float:
    return tick_seconds(start, end, context.info.queue.timestamp_bits, context.info.timestamp_period)


def _bound_regions(context: Context, launch: Launch, regions: Sequence[Region]) -> tuple[Sequence[Region], list[int]]:
    """Return the region that each of the shader's bindings sees, and the buffers' addresses if it uses any."""
    wiring = launch.wiring
    if launch.exact_sizes:
        regions = list(regions)
        for index, nbytes in launch.exact_sizes:  # Vulkan has no empty range, but one byte holds no 32-bit element
            regions[index] = Region(*regions[index][:2], max(nbytes, 1))
    addresses = [buffer.address + offset for buffer, offset, _ in regions] if wiring.uses_addresses else []
    return wiring.bound(regions, addresses, context.constant_region, context.placeholder), addresses


def _record_groups(
    context: Context, program: Program, launch: Launch, shader_pass: Pass, regions: Sequence[Region], groups: range
) -> None:
    """Record the dispatches that run this range of a pass's workgroups."""
    regions, addresses = _bound_regions(context, launch, regions)
    pipeline = context.pipeline(launch, shader_pass)
    is_whole_grid = len(groups) == math.prod(shader_pass.grid)
    for box in (None,) if is_whole_grid else boxes(shader_pass.grid, groups.start, groups.stop):
        for push, counts, base in launch.dispatches(shader_pass, addresses, box):
            program.dispatch(pipeline, regions, push, counts, base)
            program.barrier(shaders_only=True)


def _record_pass(
    context: Context, program: Program, launch: Launch, shader_pass: Pass, regions: Sequence[Region]
) -> None:
    """Record a pass, and cut the program into as many submits as it takes to keep each of them short."""
    pace, groups = context.pace, math.prod(shader_pass.grid)
    whole_seconds = pace.seconds(launch, shader_pass)
    slice_size = max(
        groups if whole_seconds <= pace.planned_seconds else pace.groups_per_submit(launch, shader_pass), 1
    )
    for start in range(0, groups, slice_size):
        group_slice = range(start, min(start + slice_size, groups))
        seconds = whole_seconds * len(group_slice) / groups
        if program.planned_seconds and program.planned_seconds + seconds > pace.planned_seconds:
            program.cut()
        program.planned_seconds += seconds
        _record_groups(context, program, launch, shader_pass, regions, group_slice)


def _record_clearing(program: Program, launch: Launch, regions: Sequence[Region]) -> None:
    """Record the commands that fill a launch's cleared buffers with zeros."""
    program.barrier()
    for cleared in launch.cleared:
        program.fill(regions[cleared.binding].buffer, cleared.nbytes, 0)
    program.barrier()


def _run_as_trial(context: Context, launch: Launch, shader_pass: Pass, regions: Sequence[Region]) -> None:
    """Run a pass for real in slices of its workgroups, and remember its time.

    The first slice is small, and the time of each slice decides the size of the next.
    """
    pace, groups, has_clock = context.pace, math.prod(shader_pass.grid), bool(context.info.queue.timestamp_bits)
    start, slice_size, total_seconds = 0, pace.groups_per_submit(launch, shader_pass), 0.0
    while start < groups:
        group_slice, program = range(start, min(start + slice_size, groups)), Program(context.device, clocks=has_clock)
        program.barrier()
        with program.timed(0) if has_clock else contextlib.nullcontext():
            _record_groups(context, program, launch, shader_pass, regions, group_slice)
        context.stream.wait()
        began = time.perf_counter()
        program.run()
        seconds = time.perf_counter() - began
        if has_clock:  # the device's own clock leaves out the delay of submitting and waiting
            seconds = min(seconds, _seconds_between(context, *program.ticks()[0][1:]))
        start, total_seconds = group_slice.stop, total_seconds + seconds
        slice_size = max(int(len(group_slice) * min(pace.planned_seconds / seconds, SLICE_GROWTH)), 1)
    pace.remember(launch, shader_pass, total_seconds)


def _time_at_full_length(context: Context, launch: Launch, regions: Sequence[Region]) -> None:
    """Run a launch as a trial with its lengths as large as they can be, so that no later run takes longer.

    What it writes is wrong for the real lengths, so the caller must run it again.
    """
    regions = list(regions)
    for binding, nbytes in launch.length_buffers:
        regions[binding] = context.constant_region(LARGEST_LENGTH * (nbytes // len(LARGEST_LENGTH)))
    if launch.cleared:
        _record_clearing(context.stream.next_command(), launch, regions)
    for shader_pass in launch.passes:
        _run_as_trial(context, launch, shader_pass, regions)


def enqueue(context: Context, launch: Launch, regions: Sequence[Region], as_trial: bool = False) -> None:
    """Queue one run of a launch after everything that is already in the stream.

    A pass that has not been timed and might be long is instead run at once as a trial, and waited for.
    """
    as_trial = as_trial or context.pace.needs_trial([launch])
    if as_trial and launch.length_buffers and any(context.pace.needs_timing(launch, one) for one in launch.passes):
        _time_at_full_length(context, launch, regions)
    if launch.cleared:
        _record_clearing(context.stream.next_command(), launch, regions)
    program = None
    for shader_pass in launch.passes:
        if as_trial and context.pace.needs_timing(launch, shader_pass):
            _run_as_trial(context, launch, shader_pass, regions)
            program = None
        else:
            program = program or context.stream.next_command()
            _record_pass(context, program, launch, shader_pass, regions)


@contextlib.contextmanager
def _timed_exactly(context: Context, program: Program, clock: int) -> Iterator[None]:
    """Time the dispatches that are recorded inside the `with`, and no others, even if the driver defers timestamps.

    MoltenVK writes a timestamp only when the current Metal encoder ends, and before macOS 15 a run of dispatches and
    fills shares one encoder. A copy needs another kind of encoder. So a tiny copy on either side, off the clock, makes
    both timestamps fall where they were recorded.
    """
    if not context.info.defers_timestamps:
        with program.timed(clock):
            yield
        return
    program.barrier()
    program.copy(*context.separator_buffers, SEPARATOR_BYTES)
    with program.timed(clock):
        yield
    program.barrier()
    program.copy(*context.separator_buffers, SEPARATOR_BYTES)


class Executor:
    """Records, runs and times a list of steps over shared buffers. Use it inside the `with` of its context."""

    def __init__(self, context: Context, steps: Sequence[Step], buffers: Sequence[Allocation]) -> None:
        self.context, self.steps, self._buffers = context, steps, buffers

    def regions(self, step: Step) -> list[Region]:
        """Return the region of each of a step's bindings, and allocate the buffers if that has not happened yet."""
        return [
            self._buffers[binding.buffer].region(binding.offset) if binding else self.context.placeholder
            for binding in step.bindings
        ]

    def record(self, program: Program, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.launch.cleared:
                _record_clearing(program, step.launch, self.regions(step))
            for shader_pass in step.launch.passes:
                _record_pass(self.context, program, step.launch, shader_pass, self.regions(step))

    def load(self) -> None:
        """Allocate the buffers and build the pipelines now, so that a failure does not wait for the first run."""
        if len(self.steps) > 1:
            self.context.compile(step.launch for step in self.steps)
        for step in self.steps:
            self.regions(step)
            for shader_pass in step.launch.passes:
                self.context.pipeline(step.launch, shader_pass)

    def compile(self) -> None:
        """Load the steps, and make the driver finish compiling their shaders without running them.

        lavapipe compiles a pipeline at its first dispatch, even an empty one, and that must not count as running.
        """
        context = self.context
        for step in self.steps:
            for shader_pass in step.launch.passes:
                pipeline = context.pipeline(step.launch, shader_pass)
                regions, _ = _bound_regions(context, step.launch, self.regions(step))
                if context.info.is_lavapipe and not pipeline.is_compiled:
                    push = bytes(step.launch.push_bytes)
                    context.stream.next_command().dispatch(pipeline, regions, push, groups=(0, 0, 0))
                    context.stream.wait()
                    pipeline.is_compiled = True

    def needs_trial(self, steps: Sequence[Step]) -> bool:
        """Return whether these steps must be run and timed once before they can be divided into submits."""
        return self.context.pace.needs_trial(step.launch for step in steps)

    def enqueue(self, steps: Sequence[Step], as_trial: bool = False) -> None:
        """Queue one run of these steps in the stream, as a trial if they need one or `as_trial` is set."""
        as_trial = as_trial or self.needs_trial(steps)
        for step in steps:
            enqueue(self.context, step.launch, self.regions(step), as_trial)

    def program(self, steps: Sequence[Step]) -> Program:
        """Return a new program that runs these steps."""
        program = Program(self.context.device)
        program.barrier()  # the steps must wait for any earlier upload
        self.record(program, steps)
        return program

    def timer(self, sections: Sequence[Sequence[Step]], before: Callable[[Program], None] | None = None) -> "Stopwatch":
        """Return a stopwatch that times each section, which is a list of steps.

        `before` records the untimed commands that precede each section. Steps whose time is unknown are run once now:
        if a cautious guess divided them into submits, they would not fill the GPU, and would seem slow.
        """
        self.context.info.require_timestamps()
        all_steps = [step for steps in sections for step in steps]
        if self.needs_trial(all_steps):
            self.enqueue(list({id(step): step for step in all_steps}.values()), as_trial=True)
        program = Program(self.context.device, len(sections) + 1)
        with program.timed(START_CLOCK):
            program.barrier()
        for index, steps in enumerate(sections):
            if before:
                before(program)
            with _timed_exactly(self.context, program, index):
                self.record(program, steps)
        passes = (shader_pass for step in all_steps for shader_pass in step.launch.passes)
        return Stopwatch(self.context, program, sum(all(shader_pass.grid) for shader_pass in passes))

    def profile(self, rules: LoopRules = PROFILE_RULES, by_wall_clock: bool = True) -> dict[str, float]:
        """Return the device's seconds for each step name, and two wall-clock times for the whole list of steps.

        The first of those runs everything in one submit, and the second has a submit for each named step. They are
        left out unless `by_wall_clock`.
        """
        groups = [(name, list(steps)) for name, steps in itertools.groupby(self.steps, lambda step: step.name)]
        stopwatch = self.timer([steps for _, steps in groups])
        readings: list[list[float]] = []  # for each run, the seconds of each group

        def device_timer(_repeats: int, _samples: int) -> list[float]:  # a profile's rules ask for one run
            readings.append(stopwatch())
            return [sum(readings[-1])]

        def timer_of(sections: Sequence[Sequence[Step]]) -> Timer:
            programs = [self.program(steps) for steps in sections]

            def run() -> None:
                for program in programs:
                    program.run()

            return wall_clock_timer(run)

        wall_timers = [timer_of([self.steps]), timer_of([steps for _, steps in groups])] if by_wall_clock else []
        wall_timings = time_interleaved([device_timer, *wall_timers], rules)[1:]
        seconds: dict[str, float] = collections.defaultdict(float)
        for (name, _), times in zip(groups, zip(*readings, strict=True), strict=True):
            seconds[name] += statistics.median(times)
        for name, timing in zip(SUBMITS, wall_timings, strict=False):
            seconds[name] += timing.median
        return dict(seconds)


@dataclass(frozen=True)
class Stopwatch:
    """A program with timed sections, whose timestamps are trusted only if the wall clock agrees with them."""

    context: Context
    program: Program
    dispatches: int

    def __call__(self) -> list[float]:
        """Run the program, and return the seconds of each timed section."""
        seconds = functools.partial(_seconds_between, self.context)
        hold_clocks(self.context.info)
        self.context.stream.wait()
        tries, deadline = 0, time.perf_counter() + CLOCK_PATIENCE_SECONDS
        while tries < CLOCK_TRIES or time.perf_counter() < deadline:  # a long wait may only mean a busy machine
            tries += 1
            start = time.perf_counter()
            self.program.submit()
            submitted = time.perf_counter()
            self.program.wait()
            end = time.perf_counter()
            (_, program_start, _), *ticks = self.program.ticks()
            span = seconds(program_start, ticks[-1][2])
            is_frozen = self.dispatches >= MAX_DISPATCHES_PER_TICK and all(first == last for _, first, last in ticks)
            longest_wait = WALL_FACTOR * span + WALL_SLACK_SECONDS + DISPATCH_SLACK_SECONDS * self.dispatches
            is_too_short, is_too_long = end - submitted > longest_wait, span > 1.1 * (end - start) + 1e-3
            if not (is_frozen or is_too_short or is_too_long):
                clocks = itertools.groupby(ticks, lambda tick: tick[0])
                return [sum(seconds(first, last) for _, first, last in parts) for _, parts in clocks]
        raise KernelFailure(
            f"the device's timestamps say {duration(span)} where the wall clock says {duration(end - start)}, "
            "so they cannot give a figure"
        )
