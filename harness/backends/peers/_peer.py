"""What a peer is."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from harness.backends.base import Plan
from harness.backends.vulkan.info import DeviceInfo
from harness.definitions.header import Header
from harness.definitions.precision import PRECISIONS
from harness.definitions.rungs import Rung, qualified


class Host(Protocol):
    @property
    def threads(self) -> int: ...

    @property
    def gpu(self) -> DeviceInfo: ...


@dataclass(frozen=True)
class Peer:
    op: str
    name: str
    summary: str
    types: tuple[str, ...]
    plan: Callable[[Any, Host], Plan]  # takes a problem of its op
    on_gpu: bool = False

    @functools.cached_property
    def rung(self) -> Rung:
        header = Header(self.summary, self.op, tuple(PRECISIONS[name] for name in self.types))
        return Rung(qualified(self.op, self.name), "peer", header)
