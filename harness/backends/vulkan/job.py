"""A shader with its buffers on the device."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from harness.backends.vulkan.bridge import Buffer, Pipeline, Program
from harness.backends.vulkan.clocks import hold_clocks
from harness.backends.vulkan.context import SMALLEST_BUFFER, Context, Workspace, context_for
from harness.backends.vulkan.info import DeviceInfo
from harness.backends.vulkan.launch import Launch
from harness.definitions.precision import Array
from harness.definitions.problem import Problem
from harness.definitions.timing import tick_seconds

SMALL_BYTES = 256 << 10

# The names that NVIDIA's, AMD's and Intel's drivers give their statistics.
STATISTICS = {
    "registers": ("Register Count", "VGPRs"),
    "spills": ("Spilled VGPRs", "Spill Count"),
    "local_bytes": ("Local Memory Size", "Scratch size", "Scratch Memory Size"),
    "code_bytes": ("Binary Size", "Code size"),
}


def _notable(reported: Mapping[str, int]) -> dict[str, int]:
    # NVIDIA leaves stray bits in the upper half of its local memory size.
    return {ours: reported[x] % 2**32 for ours, theirs in STATISTICS.items() for x in theirs if x in reported}


def _sizes(launch: Launch, problem: Problem) -> list[int]:
    """The bytes behind each binding."""
    unused = [0] * (problem.bindings - len(problem.layouts))
    return [*(layout.nbytes for layout in problem.layouts), *unused, launch.scratch_bytes]


def record(program: Program, launch: Launch, pipelines: Sequence[Pipeline], addresses: Sequence[int]) -> None:
    """Each pass, and a barrier after it."""
    for pipeline, one in zip(pipelines, launch.passes, strict=True):
        for push, groups in launch.dispatches(one, addresses):
            program.dispatch(pipeline, push, groups)
        program.barrier(shaders_only=True)


def seconds_between(ticks: Sequence[int], device: DeviceInfo) -> list[float]:
    """For each pair of timestamps."""
    pairs = zip(ticks[::2], ticks[1::2], strict=True)
    return [tick_seconds(start, end, device.queue.timestamp_bits, device.timestamp_period) for start, end in pairs]


class VulkanJob:
    def __init__(self, context: Context, workspace: Workspace, launch: Launch, problem: Problem, first: Array) -> None:
        self._context, self._buffers, self._launch, self._problem = (
            context,
            workspace.buffers,
            launch,
            problem,
        )
        self._first_output, self._addresses = first, workspace.addresses
        self._pipelines = [workspace.pipeline(launch, one) for one in launch.passes]
        # A small problem's transfers ride along with its run: one submit, where there would be seven.
        self._small = sum(layout.nbytes for layout in problem.layouts) <= SMALL_BYTES
        self._unsent: dict[int, Array] = {}
        self._known: dict[int, Array] = {}  # what the device's buffers hold, or will once sent
        self._timed: tuple[object, Program] | None = None

    def write(self, index: int, data: Array) -> None:
        if self._small:
            self._unsent[index] = self._known[index] = data.copy()
        else:
            self._buffers[index].write(data)

    def read(self, index: int) -> Array:
        if index in self._known:
            return self._known[index]
        data = np.empty(self._problem.layouts[index].nbytes, np.uint8)
        self._buffers[index].read_into(data)
        return data

    def _record(self, program: Program) -> None:
        record(program, self._launch, self._pipelines, self._addresses)

    def run(self) -> None:
        if self._problem.is_empty:
            return
        sizes = [layout.nbytes for layout in self._problem.layouts] if self._small else []
        starts = [0, *itertools.accumulate(sizes)]
        program, mailbox = self._context.errand, self._context.device.mailbox(starts[-1])
        try:
            program.barrier()
            for index, data in self._unsent.items():
                mailbox[starts[index] : starts[index + 1]] = data
                program.transfer(self._buffers[index], starts[index], sizes[index], upload=True)
            program.barrier()
            self._record(program)
            program.barrier()
            for index, size in enumerate(sizes):
                program.transfer(self._buffers[index], starts[index], size, upload=False)
            program.run()
        finally:
            program.clear()
        self._unsent = {}
        self._known = {index: mailbox[starts[index] : starts[index + 1]].copy() for index in range(len(sizes))}

    @functools.cached_property
    def _saved_output(self) -> Buffer:
        saved = Buffer(self._context.device, self._first_output.nbytes)
        saved.write(self._first_output)
        return saved

    def _timed_program(self, repeats: int, samples: int, cold: bool) -> Program:
        program = Program(self._context.device, 2 * samples)
        program.barrier()
        for sample in range(samples):
            if self._problem.reads_output:
                program.barrier()
                program.copy(self._saved_output, self._buffers[self._problem.output], self._saved_output.nbytes)
                program.barrier()
            if cold:
                program.barrier()
                program.copy(*self._context.ballast, self._context.ballast[0].nbytes)
                program.barrier()
            program.timestamp(2 * sample)
            for _ in range(repeats):
                self._record(program)
            program.timestamp(2 * sample + 1)
        return program

    def time(self, repeats: int, samples: int, cold: bool = False) -> Sequence[float]:
        hold_clocks(self._context.info)
        for index, data in self._unsent.items():
            self._buffers[index].write(data)
        self._unsent, self._known = {}, {}
        if self._timed is None or self._timed[0] != (repeats, samples, cold):
            self._timed = (repeats, samples, cold), self._timed_program(repeats, samples, cold)
        return [seconds / repeats for seconds in seconds_between(self._timed[1].run(), self._context.info)]

    def resources(self) -> Mapping[str, int]:
        memory = {"shared_bytes": self._launch.passes[0].shared_bytes, "scratch_bytes": self._launch.scratch_bytes}
        memory["buffer_bytes"] = sum(max(size, SMALLEST_BUFFER) for size in _sizes(self._launch, self._problem))
        return memory | _notable(self._pipelines[0].statistics())

    def close(self) -> None:
        """Frees the device's objects now, under its lock, and not whenever the job is collected."""
        self.__dict__.clear()


def precompile(device: DeviceInfo, launch: Launch, problem: Problem) -> None:
    """Builds the pipelines and drops them; the driver's own cache then has their code."""
    context = context_for(device)
    with context.lock:
        opened = context.device
    workspace = Workspace(opened, [0] * (problem.bindings + 1))
    for one in launch.passes:
        workspace.pipeline(launch, one)


@contextlib.contextmanager
def load(device: DeviceInfo, launch: Launch, problem: Problem, buffers: Sequence[Array]) -> Iterator[VulkanJob]:
    with context_for(device).held() as context:
        workspace = context.borrow(_sizes(launch, problem))
        with contextlib.closing(VulkanJob(context, workspace, launch, problem, buffers[problem.output])) as job:
            for index, buffer in enumerate(buffers):
                job.write(index, buffer)
            yield job
        context.give_back(workspace)
        del workspace
