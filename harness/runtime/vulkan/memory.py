"""A device's buffers. A few that were freed are kept, since allocating one takes longer than a small product."""

from harness.arrays.layout import ceil_div
from harness.errors import TooLarge
from harness.runtime.vulkan.bridge import Buffer, LogicalDevice
from harness.runtime.vulkan.info import DeviceInfo
from harness.runtime.vulkan.stream import Stream
from harness.system.text import byte_size

KEPT_BYTES = 256 << 20
KEPT_BUFFERS = 64
SMALLEST_BUFFER = 256


def _size_class(nbytes: int) -> int:
    """Rounded up by at most an eighth, so that similar sizes can share buffers."""
    unit = max(1 << max(nbytes.bit_length() - 4, 0), SMALLEST_BUFFER)
    return max(ceil_div(nbytes, unit), 1) * unit


class Memory:
    def __init__(self, device: LogicalDevice, info: DeviceInfo, stream: Stream) -> None:
        self._device, self._info, self._stream = device, info, stream
        self._spare: list[Buffer] = []  # oldest first
        self._spare_bytes = 0
        # If only its array held a buffer, the collector would free both when they are in a cycle, spare or not.
        self._all: set[Buffer] = set()
        self.allocated_bytes = 0  # with the spare ones

    def take(self, nbytes: int, reusable: bool) -> Buffer:
        """A spare buffer may be taken while the device still works on it: new work is queued after that."""
        size = max(nbytes, SMALLEST_BUFFER)
        if reusable and nbytes <= KEPT_BYTES:
            size = max(min(_size_class(nbytes), self._info.max_buffer_bytes), nbytes)
        for buffer in reversed(self._spare):
            if buffer.nbytes == size:
                self._spare.remove(buffer)
                self._spare_bytes -= size
                return buffer
        try:
            return self._allocate(size)
        except TooLarge:
            self._trim(0)
            return self._allocate(size)

    def _allocate(self, nbytes: int) -> Buffer:
        try:
            if self.allocated_bytes + nbytes > self._info.memory_bytes:  # a driver may promise more than it has
                raise TooLarge
            buffer = Buffer(self._device, nbytes)
        except TooLarge:
            raise TooLarge(
                f"out of device memory: {self._info.name} has no room for {byte_size(nbytes)}, "
                f"with {byte_size(self.allocated_bytes)} of its {byte_size(self._info.memory_bytes)} in use here"
            ) from None
        self.allocated_bytes += nbytes
        self._all.add(buffer)
        return buffer

    def give_back(self, buffer: Buffer, reusable: bool) -> None:
        if reusable and buffer.nbytes <= KEPT_BYTES:
            self._spare.append(buffer)
            self._spare_bytes += buffer.nbytes
            self._trim(KEPT_BYTES)
        else:
            self._free(buffer)

    def _trim(self, most_bytes: int) -> None:
        while self._spare_bytes > most_bytes or len(self._spare) > KEPT_BUFFERS:
            self._spare_bytes -= self._spare[0].nbytes
            self._free(self._spare.pop(0))

    def _free(self, buffer: Buffer) -> None:
        self.allocated_bytes -= buffer.nbytes
        self._all.remove(buffer)
        self._stream.wait()  # its commands hold the buffer until they have run
