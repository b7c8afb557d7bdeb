"""The machine that runs the rungs, with the user's choice of device and threads, and the plans that it can run."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import peers
from harness.arrays.layout import MAX_BUFFER_BYTES
from harness.errors import BadInput, TooLarge, Unavailable, require_known
from harness.ops import interface_of, op_for
from harness.ops.problem import Problem
from harness.ops.storage import Storage
from harness.planning.plan import Library, Plan
from harness.planning.shader.constants import DEFAULT_CORES, FragmentFacts, even_share
from harness.planning.shader.planner import SpillCounter, plan_launches
from harness.planning.stored import FOLDERS, fitted_cores
from harness.rungs.c_compiler import compiler
from harness.rungs.expressions import Scope
from harness.rungs.header import Settings
from harness.rungs.rung import Rung
from harness.runtime.cpu.features import cpu_name, instruction_sets
from harness.runtime.cpu.kernel import build_kernel
from harness.runtime.job import Device
from harness.runtime.vulkan.discovery import select_device
from harness.runtime.vulkan.fragment_probe import probed_row_run, probed_sum_cells
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.job import Schedule
from harness.runtime.vulkan.statistics import spills_of
from harness.system.files import digest, source_digest
from harness.system.host import cores, openmp_threads
from harness.system.mesa import is_compile_only
from harness.system.text import byte_size

MAX_THREADS = 1024
MAX_TILE = 4096
MAX_EMPTY_ARRAY_CELLS = 1 << 56  # NumPy refuses an empty array whose other sizes multiply to much more


@dataclass(frozen=True)
class Machine:
    """The Vulkan device and the CPU threads that a user has chosen, and the plans of concrete rungs for them."""

    selector: str | None = None  # a device's index, or part of its name
    thread_count: int | None = None
    results: tuple[Path, ...] = FOLDERS  # the folders in which a cost model may record the GPU's cores
    counted_cores: int = 0  # a count that `tune auto` has just made, which takes the place of a stored one

    def __post_init__(self) -> None:
        if self.thread_count is not None and not 1 <= self.thread_count <= MAX_THREADS:
            raise BadInput(f"--threads is {self.thread_count}; it goes from 1 to {MAX_THREADS}")
        if self.selector is not None:
            select_device(self.selector)

    @property
    def threads(self) -> int:
        """The number of threads that a C rung or a library on the CPU gets."""
        return openmp_threads(self.thread_count or cores())

    @functools.cached_property
    def reported_gpu(self) -> DeviceInfo:
        """The Vulkan device, exactly as its driver describes it."""
        return select_device(self.selector)

    @functools.cached_property
    def gpu(self) -> DeviceInfo:
        """The Vulkan device. If its driver does not report its cores, they come from its stored cost model."""
        device = self.reported_gpu
        if device.cores:
            return device
        return dataclasses.replace(device, cores=self.counted_cores or fitted_cores(self.results, device.name))

    @property
    def has_real_gpu(self) -> bool:
        """Whether there is a Vulkan device that is not a software driver."""
        try:
            return self.gpu.device.kind == "gpu"
        except Unavailable:
            return False

    @property
    def spill_counter(self) -> SpillCounter | None:
        """The function that counts a shader's spilled registers, or None where they need no counting.

        The rungs' defaults were made for NVIDIA's own compiler, and a software driver reports no spills.
        """
        return spills_of if self.has_real_gpu and not self.gpu.has_nvidias_driver else None

    @property
    def fragment_facts(self) -> FragmentFacts:
        """The functions that tell how the GPU divides a fragment among the lanes. A real GPU is probed.

        NVIDIA's driver and lavapipe share the cells evenly, as Mesa does on a chip that it only compiles for.
        """
        if not self.has_real_gpu or is_compile_only():
            return FragmentFacts()
        return FragmentFacts(even_share if self.gpu.has_nvidias_driver else probed_sum_cells, probed_row_run)

    def preferring_shaders(self) -> "Machine":
        """Return this machine with its device named, so that "auto" picks a shader even on the software driver."""
        return dataclasses.replace(self, selector=str(self.gpu.index))

    def home(self, rung: Rung) -> Device:
        """Return the device on which a rung would run. A rung that cannot run still needs one for its row."""
        if rung.kind == "cpu" or (rung.kind == "peer" and not peers.named(rung.name).on_gpu):
            return Device(cpu_name(), "cpu", "", self.threads)
        try:
            return self.gpu.device
        except Unavailable:
            return Device("no Vulkan device", "gpu", "")

    def facts(self, kind: str) -> dict[str, Any]:
        """Return what the CPU (if `kind` is "cpu") or the GPU offers, without anything that identifies the machine."""
        if kind == "cpu":
            return {"name": cpu_name(), "kind": kind, "instruction_sets": instruction_sets()}
        private = ("index", "uuid", "budget_bytes")
        facts = {name: value for name, value in dataclasses.asdict(self.reported_gpu).items() if name not in private}
        return facts | {"types": self.gpu.number_types()}

    def plan(self, rung: Rung, problem: Problem, settings: Settings | None = None) -> Plan:
        """Return the plan of a concrete rung with its defaults and these settings. No tuning is looked up.

        Raises Unavailable if the rung cannot run, or BadInput for a fault in its file or in the settings.
        """
        assert not rung.is_auto, "auto stands for other rungs: plan it with choosing.choice.plan_for"
        problem = stored_for(rung, problem)
        require_addressable(problem)
        for name, value in rung.header.only.items():
            if getattr(problem, name) != value:
                raise Unavailable(f"takes only {name} = {value}")
        if rung.kind == "gpu":
            on_device = op_for(rung).on_device
            return self._shader_plan(rung, on_device(problem, self.gpu) if on_device else problem, settings or {})
        if rung.kind == "cpu":
            return self._c_plan(rung, problem, settings or {})
        if settings:
            raise BadInput(f"{rung.name} is a library, and has no parameters to set")
        peer_plan = peers.named(rung.name).plan(problem, self)
        return Plan(
            problem,
            peer_plan.device,
            code=digest(peer_plan.kernel_name, source_digest(Path(peers.__file__).parent)),
            kernel=Library(rung.name, self),
            error_limit_factor=peer_plan.error_limit_factor,
            sum_type=peer_plan.sum_type,
        )

    def _shader_plan(self, rung: Rung, problem: Problem, settings: Settings) -> Plan:
        interface = interface_of(problem)
        launches, caveat = plan_launches(rung, interface, settings, self.gpu, self.spill_counter, self.fragment_facts)
        launch = launches[0]
        tiles = _block_sizes(launch.names, problem)
        for sizes, text in zip(tiles, rung.part(launch.part).header.tile, strict=False):
            sizes.append(Scope(rung.path, launch.names)(text))
        schedule = Schedule.of_launches(launches, problem.operands, self.gpu)
        return Plan(
            problem,
            self.gpu.device,
            code=schedule.code,
            kernel=schedule,
            settings=settings,
            parameters=launch.parameters,
            tiles=tiles,
            caveat=caveat,
        )

    def _c_plan(self, rung: Rung, problem: Problem, settings: Settings) -> Plan:
        kernel = build_kernel(rung, interface_of(problem), settings, self.threads)
        device = Device(cpu_name(), "cpu", compiler()[1], self.threads)
        return Plan(
            problem,
            device,
            code=kernel.code,
            kernel=kernel,
            settings=settings,
            parameters=kernel.parameters,
            tiles=_block_sizes(kernel.parameters, problem),
        )


def stored_for(rung: Rung, problem: Problem) -> Problem:
    """Return the problem with its operands stored as the rung's header wants them."""
    if (storage := Storage.of(rung.header, problem.operands_on_request)) == problem.storage:
        return problem
    stored = dataclasses.replace(problem, storage=storage)
    stored.validate()
    try:
        names = [operand.name for operand in stored.operands]
        named_in_header = [*rung.header.operands, *([] if isinstance(rung.header.order, str) else rung.header.order)]
        require_known("operand", named_in_header, [*names, *stored.absent_operands])
    except BadInput as error:
        raise BadInput(f"{rung.path}: {error}") from None
    return stored


def cores_of(device: DeviceInfo | None) -> int:
    """Return the number that headers see as CORES on this device: its count if that is known, or else the default."""
    return device.cores if device and device.cores else DEFAULT_CORES


def require_addressable(problem: Problem) -> None:
    """Raise TooLarge if an operand is too large for a buffer, or has a shape that NumPy refuses."""
    for operand in problem.operands:
        layout = operand.layout
        if layout.nbytes > MAX_BUFFER_BYTES:
            raise TooLarge(f"{operand.name} needs {byte_size(layout.nbytes)}; a buffer must be under 4 GiB")
        if math.prod(filter(None, (layout.batch, layout.rows, layout.cols))) > MAX_EMPTY_ARRAY_CELLS:
            raise TooLarge(f"{operand.name} is empty, but its other sizes multiply to over 2^56")


def _block_sizes(names: Mapping[str, int], problem: Problem) -> list[list[int]]:
    """Return the block sizes along each axis, which are found by their names.

    BM, WM, TM and CM are blocks along M, for example, and TILE is a block along every axis.
    """

    def sizes_along(axis: str) -> list[int]:
        block_names = [*(level + axis for level in "BWTC"), "TILE"]
        return [int(names[name]) for name in block_names if 0 < names.get(name, 0) <= MAX_TILE]

    return [sizes_along(axis) for axis in problem.axes]
