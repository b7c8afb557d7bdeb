"""A GPU that exists only for the simulator, with the limits and matrix shapes of an H100."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.arrays.layout import MAX_BUFFER_BYTES
from harness.errors import BadInput
from harness.planning.machine import Machine
from harness.planning.shader.capabilities import ALL_GRANTS
from harness.planning.shader.constants import FragmentFacts, nvidia_row_run
from harness.planning.stored import SHIPPED
from harness.runtime.vulkan.info import DeviceInfo, Heap, MatrixShape, Queue, WorkgroupShape
from harness.system.files import read_text

LANES = 32
MAX_DESCRIPTION_BYTES = 1 << 20
ALL_FEATURES = (*ALL_GRANTS, "cooperativeMatrixWorkgroupScope")
FLOAT_SHAPES = [(16, 16, 16), (16, 8, 16), (16, 8, 8)]
BYTE_SHAPES = [(16, 16, 32), (16, 8, 32)]

MODEL_GPU = DeviceInfo(
    index=0,
    name="the model GPU",
    kind="discrete GPU",
    vulkan=(1, 3),
    queues=(Queue(0, 1, timestamp_bits=64),),
    heaps=(Heap(80 << 30, device_local=True),),
    max_buffer_bytes=MAX_BUFFER_BYTES,
    max_shared_bytes=48 << 10,
    max_invocations=1024,
    max_workgroup=(1024, 1024, 64),
    max_grid=(2**31 - 1, 65535, 65535),
    subgroup_size=LANES,
    min_subgroup_size=LANES,
    max_subgroup_size=LANES,
    max_subgroups=1024,
    can_pin_subgroup=True,
    features=ALL_FEATURES,
    matrix_shapes=(
        *(MatrixShape(*shape, "f16", "f16", sums) for shape in FLOAT_SHAPES for sums in ("f16", "f32")),
        *(MatrixShape(*shape, f"{sign}8", f"{sign}8", f"{sign}32") for shape in BYTE_SHAPES for sign in "us"),
        MatrixShape(16, 16, 16, "bf16", "bf16", "f32"),
    ),
    workgroup_shapes=tuple(
        WorkgroupShape(32, 16 * threads // 128, 16 if element != "s8" else 32, element, element, sums, threads)
        for threads in (128, 256)
        for element, sums in (("f16", "f16"), ("f16", "f32"), ("bf16", "f32"), ("s8", "s32"))
    ),
    max_matrix_side=1024,
    cores=132,
)


@dataclass(frozen=True)
class Described(Machine):
    """A machine whose GPU is only a description. Its plans can be simulated, but not run."""

    description: DeviceInfo = MODEL_GPU

    @property
    def reported_gpu(self) -> DeviceInfo:
        return self.description

    @property
    def spill_counter(self) -> None:
        return None

    @property
    def fragment_facts(self) -> FragmentFacts:
        is_nvidia = self.description.has_nvidias_driver or self.description.name == MODEL_GPU.name
        return FragmentFacts(row_run=nvidia_row_run) if is_nvidia else FragmentFacts()


def described_by(path: Path) -> Described:
    """Return a machine whose GPU is the one that a stored device.json describes.

    If the file has no count of cores, it comes from a cost model in the same results folder, or else a shipped one.
    """
    try:
        facts = msgspec.json.decode(read_text(path, MAX_DESCRIPTION_BYTES), type=dict)
        description = msgspec.convert(facts | {"index": 0}, DeviceInfo)
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is damaged, or does not describe a GPU: {error}") from None
    return Described(results=(path.absolute().parent.parent, SHIPPED), description=description)


def with_lanes(device: DeviceInfo, lanes: int) -> DeviceInfo:
    """Return the device with this as its only subgroup size."""
    return dataclasses.replace(device, subgroup_size=lanes, min_subgroup_size=lanes, max_subgroup_size=lanes)
