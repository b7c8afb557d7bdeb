"""The known faults and quirks of real drivers, which tests/emulation/faulty_vulkan.c gives to the software driver."""

import dataclasses
import json
import uuid
from pathlib import Path

import pytest

from harness.errors import BadInput
from harness.planning.model_gpu import MODEL_GPU
from harness.runtime.vulkan import matrix_trust
from harness.runtime.vulkan.info import Heap
from harness.runtime.vulkan.matrix_trust import INTEL, why_not_trusted
from tests.support import faulty_driver, needs_lavapipe, python

AMD, APPLE = 0x1002, 0x106B
AMDS_DRIVER, AMDVLK, RADV, INTELS_DRIVER, ANV, MOLTENVK = 1, 2, 3, 5, 6, 14  # VkDriverId
INTEGRATED, DISCRETE = 1, 2  # VkPhysicalDeviceType
INITIALIZATION_FAILED, INCOMPATIBLE_DRIVER = -3, -9  # VkResult


def posing_as(vendor, driver_id, *, device_type=INTEGRATED, has_mixed_dot=True, **faults):
    """Return variables that make the software driver claim to be a GPU, with a name that no cache has seen."""
    claims = {"VENDOR": vendor, "DRIVER_ID": driver_id, "DEVICE_TYPE": device_type, "MIXED_DOT": int(has_mixed_dot)}
    return faulty_driver(NAME=f'"Card {uuid.uuid4().hex}"', **claims, **faults)


def printed_by(script, variables):
    done = python("-c", script, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("vendor", "driver_id", "changes", "is_trusted"),
    [
        (AMD, AMDS_DRIVER, {}, False),  # RDNA 1 and 2
        (AMD, AMDVLK, {}, False),
        (AMD, AMDS_DRIVER, {"has_mixed_dot": True}, True),  # RDNA 3 and 4
        (AMD, RADV, {}, True),
        (INTEL, INTELS_DRIVER, {"min_subgroup_size": 8}, False),  # Arc A
        (INTEL, ANV, {"min_subgroup_size": 8, "kind": "integrated GPU"}, False),
        (INTEL, INTELS_DRIVER, {"min_subgroup_size": 8, "kind": "integrated GPU"}, True),  # Arrow Lake
        (INTEL, ANV, {"min_subgroup_size": 16}, True),  # Xe2
        (0x10005, 13, {"name": "llvmpipe", "subgroup_size": 16}, False),
        (0x10DE, 4, {}, True),
    ],
)
def test_only_matrix_shapes_with_no_known_fault_are_trusted(monkeypatch, vendor, driver_id, changes, is_trusted):
    device = dataclasses.replace(MODEL_GPU, vendor=vendor, driver_id=driver_id, **changes)
    for switch, expected in (("", is_trusted), ("1", True), ("0", False)):
        monkeypatch.setenv(matrix_trust.VARIABLE, switch)
        reason = why_not_trusted(device)
        assert reason == "" if expected else matrix_trust.VARIABLE in reason


def test_a_mistyped_switch_is_refused(monkeypatch):
    monkeypatch.setenv(matrix_trust.VARIABLE, "off")
    with pytest.raises(BadInput, match="must be 1"):
        why_not_trusted(MODEL_GPU)


DESCRIBE = """
from harness import devices
from harness.choosing import availability, catalog
from harness.planning.machine import Machine
devices._print_device(Machine().gpu, cores=0)
print(availability.why_unavailable(catalog.find("coopmat_naive"), Machine()))
"""


@needs_lavapipe
def test_emulated_shapes_are_never_asked_for_and_the_listing_says_why():
    text = printed_by(DESCRIBE, posing_as(AMD, AMDS_DRIVER, has_mixed_dot=False, CRASH_ON_SHAPES=1))
    assert "matrix units    not in use: AMD's own driver only emulates them" in text
    assert text.endswith("GEMM_LADDER_MATRIX_UNITS=1 uses them anyway")


@needs_lavapipe
def test_amds_driver_cannot_end_the_process_when_it_is_asked_for_its_shapes():
    text = printed_by(DESCRIBE, posing_as(AMD, AMDS_DRIVER, CRASH_ON_SHAPES=1))
    assert "has no matrix units in use: its driver failed when it was asked for their shapes (crashed" in text


@needs_lavapipe
def test_finding_the_devices_asks_none_for_its_shapes():
    script = "from harness.runtime.vulkan.discovery import vulkan; print(len(vulkan().devices))"
    assert printed_by(script, posing_as(AMD, RADV, CRASH_ON_SHAPES=1)) == "1"


@needs_lavapipe
def test_the_switch_brings_the_shapes_back_and_planning_probes_their_length():
    script = """
from harness.choosing import catalog
from harness.planning.machine import Machine
from harness.runtime.vulkan.fragment_probe import probed_sum_cells
Machine.spill_counter = None  # lavapipe would be slow to compile the rung
rung = catalog.find("attention/flash_coopmat")
plan = Machine().plan(rung, catalog.problem_for(rung, (8, 8, 8), rung.precision("f16"), {}))
print(plan.launch.names["SUM_CELLS"], probed_sum_cells.cache_info().currsize)
"""
    variables = posing_as(AMD, AMDS_DRIVER, has_mixed_dot=False)
    assert printed_by(script, variables | {matrix_trust.VARIABLE: "1", "GEMM_LADDER_VALIDATE": "1"}) == "8 1"


@needs_lavapipe
def test_planning_probes_the_rows_of_a_fragment():
    """Expect a run of 1, since a lane of lavapipe holds one column of each fragment."""
    script = """
from harness.choosing import catalog
from harness.planning.machine import Machine
Machine.spill_counter = None
rung = catalog.find("attention/flash_split")
print(Machine().plan(rung, catalog.problem_for(rung, (8, 8, 8), rung.precision("f16"), {})).parameters["ROW_RUN"])
"""
    variables = posing_as(AMD, AMDS_DRIVER, has_mixed_dot=False)
    assert printed_by(script, variables | {matrix_trust.VARIABLE: "1", "GEMM_LADDER_VALIDATE": "1"}) == "1"


@needs_lavapipe
def test_each_timed_section_has_its_own_dispatches_when_timestamps_are_deferred():
    script = """
import harness, numpy as np
x = harness.to_device(np.ones(8, np.float32))
with harness.Graph() as graph:
    with graph.step("two"):
        y = harness.add(harness.add(x, x), x)
    harness.add(y, y)
graph.profile()
"""
    variables = posing_as(APPLE, MOLTENVK, DEFER_TIMESTAMPS=1)
    printed_by(script, variables | {"GEMM_LADDER_VALIDATE": "1", "GEMM_LADDER_SUBMIT_SECONDS": "inf"})
    assert Path("order").read_text().split() == ["TT" + "TDDT" + "TDT"]  # the first pair marks the program's start


MORE_THAN_THE_LOCAL_HEAP = """
import harness, numpy as np
arrays = [harness.to_device(np.full(size << 18, size, np.float32)) for size in (3, 3, 5)]  # sizes in MiB
print([float(harness.add(array, array).numpy().mean()) for array in arrays])
"""


@needs_lavapipe
def test_only_an_integrated_gpu_goes_beyond_its_own_heap():
    integrated = posing_as(AMD, RADV, LOCAL_BYTES=4 << 20)
    assert json.loads(printed_by(MORE_THAN_THE_LOCAL_HEAP, integrated)) == [6, 6, 10]
    discrete = posing_as(AMD, RADV, device_type=DISCRETE, LOCAL_BYTES=4 << 20)
    assert "out of device memory" in python("-c", MORE_THAN_THE_LOCAL_HEAP, **discrete).stderr


def test_an_integrated_gpu_counts_the_hosts_heap_once():
    heaps = (Heap(512, device_local=True), Heap(8000, device_local=False), Heap(256, device_local=True))
    discrete = dataclasses.replace(MODEL_GPU, heaps=heaps)
    assert (discrete.memory_bytes, dataclasses.replace(discrete, kind="integrated GPU").memory_bytes) == (512, 8512)


@needs_lavapipe
@pytest.mark.parametrize(
    ("result", "words", "warns"),
    [
        (INCOMPATIBLE_DRIVER, ("has no Vulkan driver", "ErrorIncompatibleDriver"), False),
        (INITIALIZATION_FAILED, ("failed to open Vulkan", "ErrorInitializationFailed"), True),
    ],
)
def test_a_failure_to_open_vulkan_is_told_apart_from_having_no_driver(result, words, warns):
    script = "from harness.runtime.vulkan.discovery import vulkan; print(vulkan().system_failure)"
    done = python("-c", script, **faulty_driver(FAIL_INSTANCE=result))
    assert all(word in done.stdout for word in words), done
    assert (words[1] in done.stderr) == warns
