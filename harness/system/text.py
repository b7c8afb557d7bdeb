"""Numbers and names as people read them."""

import re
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


def percent(share: float) -> str:
    """A whole number, unless that would make 100% of what is not quite."""
    forms = (f"{share:.{places}%}" for places in range(4))
    return next((text for text in forms if float(text[:-1]) != 100), "100%")


def short_name(rung: str) -> str:
    """A rung's name without its op: "flash" for "attention/flash"."""
    return rung.rpartition("/")[2]


def problem_label(shape: Sequence[int], options: Mapping[str, Any], without: Container[str] = ()) -> str:
    shown = sorted(item for item in options.items() if item[0] not in without)
    extras = (name if value is True else f"{name}={value}" for name, value in shown)
    return " ".join(["x".join(map(str, shape)), *extras])


def settings_label(settings: Mapping[str, float]) -> str:
    """As `--set` takes them: "BM=64 BN=32"."""
    return " ".join(f"{name}={value}" for name, value in settings.items())


def slug(name: str) -> str:
    """A name that is safe for a file or a folder."""
    return re.sub(r"[^a-z0-9]+", "-", re.sub(r"\((r|tm)\)", "", name.lower())).strip("-") or "device"


def printable(text: str) -> str:
    """Spells out control characters and bytes that are not UTF-8, so that a terminal shows them and obeys none."""
    return "".join(c if c.isprintable() else " " if c in "\t\n" else ascii(c)[1:-1] for c in text)
