"""Runs a list of steps over named buffers, from one command buffer that is recorded once."""

import contextlib
import functools
import hashlib
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.backends.base import Plan
from harness.backends.vulkan import requirements
from harness.backends.vulkan.bridge import Buffer, Pipeline, Program
from harness.backends.vulkan.clocks import hold_clocks
from harness.backends.vulkan.context import Context, context_for
from harness.backends.vulkan.info import DeviceInfo
from harness.backends.vulkan.job import record, seconds_between
from harness.backends.vulkan.launch import Launch
from harness.definitions.block import SUBMITS
from harness.definitions.precision import Array
from harness.definitions.problem import Problem
from harness.definitions.rungs import digest

PROFILE_SECONDS, PROFILE_ROUNDS = 0.3, (3, 30)


@dataclass(frozen=True)
class Step:
    name: str
    launch: Launch
    buffers: Sequence[str]  # one for each binding


class NetworkJob:
    def __init__(self, context: Context, problem: Problem, steps: Sequence[Step], sizes: Mapping[str, int]) -> None:
        self._context, self._problem, self._steps = context, problem, steps
        self._buffers = {name: Buffer(context.device, size) for name, size in sizes.items()}
        # A pipeline is tied to its buffers, so two steps with one shader still have a pipeline each.
        self._pipelines = {step.name: self._pipelines_of(step) for step in steps}
        self._whole = self._program(steps)
        self._timed: tuple[object, Program] | None = None

    def _pipelines_of(self, step: Step) -> list[Pipeline]:
        launch, bound = step.launch, [self._buffers[name] for name in step.buffers]
        return [
            Pipeline(self._context.device, launch.spirv, bound, one.constants, launch.push_bytes, launch.subgroup_size)
            for one in launch.passes
        ]

    def _record(self, program: Program, step: Step) -> None:
        record(program, step.launch, self._pipelines[step.name], [self._buffers[x].address for x in step.buffers])

    def _program(self, steps: Sequence[Step]) -> Program:
        program = Program(self._context.device)
        program.barrier()  # after any upload
        for step in steps:
            self._record(program, step)
        return program

    def _with_timestamps(self, stretches: Sequence[Sequence[Step]]) -> Program:
        program = Program(self._context.device, 2 * len(stretches))
        program.barrier()
        for index, steps in enumerate(stretches):
            program.timestamp(2 * index)
            for step in steps:
                self._record(program, step)
            program.timestamp(2 * index + 1)
        return program

    def write(self, index: int, data: Array) -> None:
        self._buffers[self._problem.layouts[index].name].write(data)

    def read(self, index: int) -> Array:
        layout = self._problem.layouts[index]
        data = np.empty(layout.nbytes, np.uint8)
        self._buffers[layout.name].read_into(data)
        return data

    def run(self) -> None:
        self._whole.run()

    def time(self, repeats: int, samples: int, cold: bool = False) -> Sequence[float]:
        hold_clocks(self._context.info)
        if self._timed is None or self._timed[0] != (repeats, samples):
            self._timed = (repeats, samples), self._with_timestamps([[*self._steps] * repeats] * samples)
        return [seconds / repeats for seconds in seconds_between(self._timed[1].run(), self._context.info)]

    def profile(self) -> Mapping[str, float]:
        """Each step's seconds on the device; then, by the wall clock, all in one submit and in one for each."""
        stamped = self._with_timestamps([[step] for step in self._steps])
        apart = [self._program([step]) for step in self._steps]

        def wall(programs: Sequence[Program]) -> float:
            start = time.perf_counter()
            for program in programs:
                program.run()
            return time.perf_counter() - start

        rounds: list[list[float]] = []
        fewest, most = PROFILE_ROUNDS
        while len(rounds) < fewest or (len(rounds) < most and sum(map(sum, rounds)) < PROFILE_SECONDS):
            rounds.append([*seconds_between(stamped.run(), self._context.info), wall([self._whole]), wall(apart)])
        names = [*(step.name for step in self._steps), *SUBMITS]
        return dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    def resources(self) -> Mapping[str, int]:
        return {"buffer_bytes": sum(buffer.nbytes for buffer in self._buffers.values())}

    def close(self) -> None:
        """Frees the device's objects now, under its lock."""
        self.__dict__.clear()


@contextlib.contextmanager
def _load(
    device: DeviceInfo, problem: Problem, steps: Sequence[Step], sizes: Mapping[str, int], buffers: Sequence[Array]
) -> Iterator[NetworkJob]:
    with context_for(device).held() as context, contextlib.closing(NetworkJob(context, problem, steps, sizes)) as job:
        for index, buffer in enumerate(buffers):
            job.write(index, buffer)
        yield job


def plan_network(problem: Problem, steps: Sequence[Step], between: Mapping[str, int], device: DeviceInfo) -> Plan:
    """Steps name the problem's buffers, and those `between` them, whose sizes are given."""
    sizes = {**between, **{layout.name: layout.nbytes for layout in problem.layouts}}
    requirements.require_memory(sizes, device)
    code = digest([(hashlib.sha256(x.launch.spirv).hexdigest(), x.launch.passes, x.buffers) for x in steps])
    load = functools.partial(_load, device, problem, steps, sizes)
    return Plan(problem, device.device, code, load, profile=NetworkJob.profile)
