"""This machine, with the user's choice of device and threads: the one door to all backends."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.backends import peers
from harness.backends.base import Device, Plan
from harness.backends.cpu.features import cpu_name, instruction_sets
from harness.backends.cpu.planner import plan_kernel
from harness.backends.vulkan.discovery import select_device
from harness.backends.vulkan.info import DeviceInfo
from harness.backends.vulkan.planner import plan_shader
from harness.definitions import tunings
from harness.definitions.header import Settings
from harness.definitions.problem import Problem
from harness.definitions.rungs import Rung
from harness.errors import BadInput, Unavailable

MAX_THREADS = 1024


@dataclass(frozen=True)
class Machine:
    selector: str | None = None  # a device's index, or part of its name
    thread_count: int | None = None

    def __post_init__(self) -> None:
        if self.thread_count is not None and not 1 <= self.thread_count <= MAX_THREADS:
            raise BadInput(f"--threads is {self.thread_count}; it goes from 1 to {MAX_THREADS}")
        if self.selector is not None:
            select_device(self.selector)

    @property
    def threads(self) -> int:
        return self.thread_count or len(os.sched_getaffinity(0))

    @functools.cached_property
    def gpu(self) -> DeviceInfo:
        return select_device(self.selector)

    @property
    def has_real_gpu(self) -> bool:
        try:
            return self.gpu.device.kind == "gpu"
        except Unavailable:
            return False

    def preferring_shaders(self) -> "Machine":
        """With its Vulkan device named, so that "auto" picks a shader even on the software driver."""
        return dataclasses.replace(self, selector=str(self.gpu.index))

    def home(self, rung: Rung) -> Device:
        """Where a rung would run, for the row of one that cannot."""
        if rung.kind == "cpu" or (rung.kind == "peer" and not peers.named(rung.name).on_gpu):
            return Device(cpu_name(), "cpu", "", self.threads)
        try:
            return self.gpu.device
        except Unavailable:
            return Device("no Vulkan device", "gpu", "")

    def facts(self, kind: str) -> dict[str, Any]:
        """What the CPU, or else the GPU, offers. Nothing in it tells one machine from another."""
        if kind == "cpu":
            return {"name": cpu_name(), "kind": kind, "instruction_sets": instruction_sets()}
        facts = {name: value for name, value in dataclasses.asdict(self.gpu).items() if name not in ("index", "uuid")}
        return facts | {"types": self.gpu.number_types()}

    def tuned_plan(
        self, rung: Rung, problem: Problem, settings: Settings, folders: Sequence[Path]
    ) -> tuple[Plan, Settings]:
        """With the stored winner, unless the user set parameters or it does not fit. Also gives what was set."""
        problem.require_room()  # before the lookup opens a device
        if rung.header.tune and not settings:
            home = self.home(rung)
            if winner := tunings.find(folders, home.name, home.threads, rung, problem):
                with contextlib.suppress(BadInput, Unavailable):
                    return dataclasses.replace(self.plan(rung, problem, winner), tuned=True), winner
        return self.plan(rung, problem, settings), settings

    def plan(self, rung: Rung, problem: Problem, settings: Settings | None = None) -> Plan:
        """Raises Unavailable with the reason, or BadInput for a fault in the rung's file or the settings."""
        problem.require_room()
        if rung.kind == "gpu":
            return plan_shader(rung, problem, settings or {}, self.gpu)
        if rung.kind == "cpu":
            return plan_kernel(rung, problem, settings or {}, self.threads)
        if settings:
            raise BadInput(f"{rung.name} is a library, and has no parameters to set")
        return peers.named(rung.name).plan(problem, self)
