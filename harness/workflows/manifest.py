"""Describes a shader's dispatch for another engine. docs/tuning.md explains each field."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.backends.machine import Machine
from harness.backends.vulkan.launch import FIRST_GROUP
from harness.backends.vulkan.planner import choose_launch
from harness.definitions.case import Case
from harness.definitions.header import Settings
from harness.definitions.problem import Problem
from harness.definitions.rungs import Rung
from harness.definitions.shaders import TARGET, compile_shader
from harness.errors import KernelFailure, Unavailable
from harness.workflows.measure import verify_once
from harness.workflows.sweep import Sweep

FORMAT = 1


def verified_manifest(
    rung: Rung, problem: Problem, settings: Settings, machine: Machine, tunings: Sequence[Path]
) -> tuple[bytes, dict[str, Any]]:
    """Runs the dispatch once first: nothing is exported unchecked."""
    sweep = Sweep(machine, tunings=tunings, patience=60)
    task = sweep.task(rung, problem, settings)
    assert task.plan is not None
    row = sweep.prediction(task, task.plan) or verify_once(task.row, task.plan, Case(problem)).row
    if not row.ok:
        raise (Unavailable if row.status == "skipped" else KernelFailure)(f"{rung.name}: {row.status}: {row.reason}")

    module, launch = compile_shader(rung, problem.precision), choose_launch(rung, problem, task.settings, machine.gpu)
    names = {number: name for name, number in module.constant_ids.items()}
    buffers = [
        {"binding": index, "bytes": x.body_bytes, "pitch": x.pitch, "stride": x.stride, **dataclasses.asdict(x)}
        for index, x in enumerate(problem.layouts)
    ]
    unused = sorted(module.bindings - set(range(len(buffers))))
    buffers += [
        {"binding": x, "name": "scratch", "bytes": max(launch.scratch_bytes, 16)}
        if x == problem.bindings
        else {"binding": x, "name": "unused", "bytes": 16}
        for x in unused
    ]
    passes = [
        {
            "constants": [{"id": n, "name": names.get(n), "value": one.constants[n]} for n in sorted(module.defaults)],
            "workgroup": list(one.workgroup),
            "grid": list(one.grid),
            "shared_bytes": one.shared_bytes,
        }
        for one in launch.passes
    ]
    return launch.spirv, {
        "format": FORMAT,
        **{name: getattr(row, name) for name in ("rung", "op", "shape", "dtype", "options", "device", "tuned")},
        "entry_point": "main",
        "target": TARGET,
        "capabilities": module.capabilities,
        "subgroup_size": launch.names.get("SUBGROUP_SIZE"),
        "bindings": buffers,
        "push_constants": (FIRST_GROUP.pack(0, 0, 0) + launch.push).hex(),
        "pushed_addresses": launch.addresses,
        "passes": passes,
    }
