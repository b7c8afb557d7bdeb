"""What can be concluded from rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.definitions.block import PRODUCTS
from harness.definitions.ops import all_ops
from harness.definitions.probes import BANDWIDTHS
from harness.definitions.rows import Row
from harness.definitions.units import problem_label

UNITS = {"gflops": "GFLOP/s", "gbps": "GB/s"}


def metric_of(row: Row) -> str:
    if row.op in all_ops():
        return all_ops()[row.op].metric
    return "gbps" if row.options.get("unit") in BANDWIDTHS else "gflops"


def unit_of(row: Row) -> str:
    return UNITS[metric_of(row)].replace("FLOP", "OP" if row.sum_dtype == "s32" else "FLOP")


def speed(row: Row) -> float:
    """In its unit; 0 for a row without a figure."""
    return getattr(row, metric_of(row)) or 0.0


def product_seconds(row: Row) -> float:
    """What a block spent in its matrix products; 0 if it was not timed step by step."""
    return sum(row.extras.get(name, 0) for name in PRODUCTS)


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def common_options(rows: Sequence[Row]) -> dict[str, Any]:
    """Those that all the rows have."""
    return {k: v for row in rows[:1] for k, v in row.options.items() if all(x.options.get(k) == v for x in rows)}


def short_labels(rows: Sequence[Row]) -> list[str]:
    """Of their problems, without the options that all share; one size stands for a cube, if all are cubes."""
    common, cubes = common_options(rows), all(len(set(row.shape)) == 1 for row in rows)
    return [problem_label(row.shape[:1] if cubes else row.shape, row.options, common) for row in rows]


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

    def question(row: Row) -> tuple[object, ...]:
        return row.op, row.dtype, row.problem, row.cold

    peers = grouped((row for row in rows if row.kind == "peer" and speed(row)), question)

    def share(row: Row) -> Share | None:
        alike = peers.get(question(row), [])
        beside = [peer for peer in alike if (peer.device, peer.threads) == (row.device, row.threads)]
        beside = [peer for peer in beside if peer.run == row.run] or beside
        best = max(beside or (alike if row.kind == "gpu" else []), key=speed, default=None)
        if best is None or not speed(row):
            return None
        return Share(best.rung, speed(row) / speed(best), best.run == row.run)

    return [share(row) for row in rows]


@dataclass(frozen=True)
class Roof:
    """The most that a device's arithmetic and its global memory allow."""

    gflops: float
    gbps: float

    def share(self, row: Row) -> float:
        """Of whichever binds. It can pass 1 where the operands stay in cache."""
        return max((row.gflops or 0) / self.gflops, (row.gbps or 0) / self.gbps)


def roof(row: Row, ceilings: Sequence[Row]) -> Roof | None:
    """The matrix units' for a type that they take, and otherwise the lanes'."""
    own = [each for each in newest(ceilings) if each.ok and each.device == row.device]

    def best(unit: str, dtype: str) -> float:
        return max((speed(x) for x in own if x.options["unit"] == unit and x.dtype == dtype), default=0)

    arithmetic = best("matrix", row.dtype) or best("multiply_add", row.sum_dtype)
    memory = best("global_memory", "f32")
    return Roof(arithmetic, memory) if arithmetic and memory and row.ok and row.kind == "gpu" else None


def records(rows: Sequence[Row], ceilings: Sequence[Row] = ()) -> list[dict[str, Any]]:
    return [
        row.as_dict()
        | {"peer": share.peer if share else None, "peer_share": share.ratio if share else None}
        | {"ceiling_share": limit.share(row) if (limit := roof(row, ceilings)) else None}
        for row, share in zip(rows, shares(rows), strict=True)
    ]
