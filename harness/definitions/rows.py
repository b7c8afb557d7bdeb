"""One result. docs/results.md explains each field."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from harness.definitions.timing import STEADY
from harness.definitions.units import problem_label

FORMAT = 1


@dataclass(frozen=True)
class Row:
    rung: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    device: str
    status: str  # ok, skipped, wrong or error
    reason: str = ""
    seconds: float | None = None
    gflops: float | None = None
    cached: bool = False
    gbps: float | None = None
    spread: float | None = None
    seconds_low: float | None = None
    seconds_high: float | None = None
    samples: int = 0
    latency: float | None = None
    error: float | None = None
    error_limit: float | None = None
    predicted_seconds: float | None = None
    kind: str = "gpu"
    step: int = 0
    sum_dtype: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, int] = field(default_factory=dict)
    tuned: bool = False
    resources: Mapping[str, int | str] = field(default_factory=dict)
    extras: Mapping[str, float] = field(default_factory=dict)
    device_kind: str = ""  # gpu, software or cpu
    driver: str = ""
    threads: int = 0
    cold: bool = False
    source: str = ""
    key: str = ""
    run: str = ""
    label: str = ""
    time: str = ""
    format: int = FORMAT

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def noisy(self) -> bool:
        return (self.spread or 0) > STEADY

    @property
    def problem(self) -> str:
        return problem_label(self.shape, self.options)

    @property
    def place(self) -> str:
        note = {
            "software": ": a software driver, not a GPU",
            "cpu": f", {self.threads} thread{'s' * (self.threads != 1)}",
        }
        return self.device + note.get(self.device_kind, "")

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"shape": list(self.shape), "noisy": self.noisy}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Raises TypeError or ValueError for a damaged row."""
        known: dict[str, Any] = {name: value for name, value in stored.items() if name in _KINDS}
        known["shape"] = tuple(map(int, stored.get("shape", ())))
        row = cls(**known)
        for name, kind in _KINDS.items():
            if not isinstance(getattr(row, name), kind):
                raise TypeError(f"{name} has the wrong type")
        if row.ok and not (row.seconds and 0 < row.seconds < math.inf and row.gflops is not None and row.shape):
            raise ValueError("an ok row without a time")
        return row


def _kind_of(each: dataclasses.Field[Any]) -> Any:
    if each.default is None:
        return int | float | None
    return {"shape": tuple}.get(each.name, each.type if isinstance(each.type, type) else dict)


_KINDS = {each.name: _kind_of(each) for each in dataclasses.fields(Row)}
