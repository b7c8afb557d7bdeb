"""What can be concluded from rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.definitions.ops import all_ops
from harness.definitions.rows import Row

UNITS = {"gflops": "GFLOP/s", "gbps": "GB/s"}


def metric_of(op: str) -> str:
    return all_ops()[op].metric if op in all_ops() else "gflops"


def speed(row: Row) -> float:
    """In its op's unit; 0 for a row without a figure."""
    return getattr(row, metric_of(row.op)) or 0.0


def identity(row: Row) -> tuple[object, ...]:
    """What was measured, wherever that was."""
    return row.op, row.rung, row.dtype, row.problem, row.cold


def newest(rows: Iterable[Row]) -> list[Row]:
    """The last word on each measurement, from rows that come oldest first."""
    return list({(row.device, row.threads, identity(row)): row for row in rows}.values())


@dataclass(frozen=True)
class Share:
    peer: str
    ratio: float
    same_run: bool


def shares(rows: Sequence[Row]) -> list[Share | None]:
    """Each row against the fastest peer of its precision: on its own device if there is one."""
    peers: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        if row.kind == "peer" and speed(row):
            peers.setdefault((row.op, row.dtype, row.problem, row.cold), []).append(row)

    def share(row: Row) -> Share | None:
        alike = peers.get((row.op, row.dtype, row.problem, row.cold), [])
        beside = [peer for peer in alike if (peer.device, peer.threads) == (row.device, row.threads)]
        best = max(beside or (alike if row.kind == "gpu" else []), key=speed, default=None)
        if best is None or not speed(row):
            return None
        return Share(best.rung, speed(row) / speed(best), best.run == row.run)

    return [share(row) for row in rows]


def records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    return [
        row.as_dict() | {"peer": share.peer if share else None, "peer_share": share.ratio if share else None}
        for row, share in zip(rows, shares(rows), strict=True)
    ]
