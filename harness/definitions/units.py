"""Numbers as people read them."""

from collections.abc import Container, Mapping, Sequence
from typing import Any


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} PiB"


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{rate(seconds / scale)} {unit}"
    return f"{rate(seconds * 1e6)} us"


def rate(value: float) -> str:
    """At least three figures, and no exponent."""
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:#.3g}" if value >= 1e-4 else f"{value:.7f}"


def short_name(rung: str) -> str:
    """Without its op."""
    return rung.rpartition("/")[2]


def problem_label(shape: Sequence[int], options: Mapping[str, Any], without: Container[str] = ()) -> str:
    shown = sorted(item for item in options.items() if item[0] not in without)
    extras = (name if value is True else f"{name}={value}" for name, value in shown)
    return " ".join(["x".join(map(str, shape)), *extras])
