"""What a peer is."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from harness.rungs.header import Header
from harness.rungs.rung import Rung, qualified
from harness.runtime.job import Device, Loader
from harness.runtime.vulkan.info import DeviceInfo


class Host(Protocol):
    @property
    def threads(self) -> int: ...

    @property
    def gpu(self) -> DeviceInfo: ...


@dataclass(frozen=True)
class Offer:
    """How a peer would run one problem."""

    device: Device
    code: str  # which of the library's kernels
    load: Loader
    leeway: float = 1.0  # times the op's limit, for a library that cannot be asked to be as exact as our rungs


@dataclass(frozen=True)
class Peer:
    op: str
    name: str
    summary: str
    types: tuple[str, ...]
    plan: Callable[[Any, Host], Offer]  # takes a problem of its op
    on_gpu: bool = False
    fetch: Callable[[], object] | None = None  # for a peer that is downloaded, and so runs only when it is named
    rounds: Literal["", "f16", "int8"] = ""  # as in a header

    @functools.cached_property
    def rung(self) -> Rung:
        header = Header(self.summary, self.op, self.types, rounds=self.rounds)
        return Rung(qualified(self.op, self.name), "peer", header)
