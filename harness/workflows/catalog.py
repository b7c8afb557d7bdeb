"""All rungs and peers, by name."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path

from harness.backends.base import Plan
from harness.backends.machine import Machine
from harness.backends.peers import all_peers
from harness.definitions.header import Settings
from harness.definitions.ops import DEFAULT_OP, op_named
from harness.definitions.precision import Precision
from harness.definitions.rungs import KINDS, Rung, load_rung, qualified, shipped_files
from harness.errors import Unavailable, unknown

TYPICAL_SIZE = 128


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "").removeprefix(f"{DEFAULT_OP}/")


@functools.cache
def shipped(op: str | None = None) -> tuple[Rung, ...]:
    """In ladder order, peers last."""
    files = (path for path in shipped_files().values() if op in (None, path.parent.name))
    peers = (peer.rung for peer in all_peers().values() if op in (None, peer.op))
    return (*map(load_rung, files), *peers)


def find(text: str, op: str | None = None) -> Rung:
    """By name, looked for in `op` first, or by the path of a user's file."""
    if Path(text).suffix.lower() not in KINDS:
        files, peers = shipped_files(), all_peers()
        names = {_plain(name): name for name in (*files, *peers)}
        name = names.get(_plain(qualified(op or DEFAULT_OP, text))) or names.get(_plain(text))
        if name in peers:
            return peers[name].rung
        if name is not None:
            return next(rung for rung in shipped(files[name].parent.name) if rung.name == name)
        if not Path(text).is_file():
            raise unknown("rung", text, names.values())
    return load_rung(Path(text).expanduser())


def find_all(texts: Iterable[str], op: str | None = None) -> list[Rung]:
    """Each rung once. Two files of one name are told apart by a number."""
    rungs: dict[object, Rung] = {}
    for text in texts:
        rung = find(text, op)
        identity = rung.path.resolve() if rung.path else rung.name
        if identity not in rungs:
            clash = any(other.name == rung.name for other in rungs.values())
            rungs[identity] = dataclasses.replace(rung, name=f"{rung.name}#{len(rungs) + 1}") if clash else rung
    return list(rungs.values())


def typical_plan(rung: Rung, precision: Precision, machine: Machine, settings: Settings | None = None) -> Plan:
    op = op_named(rung.op)
    return machine.plan(rung, op(op.shape_of_size(TYPICAL_SIZE), precision), settings)


def why_unavailable(rung: Rung, machine: Machine, dtype: str | None = None) -> str:
    """Empty if the rung can run here."""
    try:
        typical_plan(rung, rung.precision(dtype), machine)
    except Unavailable as error:
        return str(error)
    return ""


def listing(rungs: Iterable[Rung], machine: Machine, dtype: str | None = None) -> list[dict[str, object]]:
    return [
        {
            "rung": rung.name,
            "op": rung.op,
            "kind": rung.kind,
            "path": str(rung.path) if rung.path else None,
            "available": not (reason := why_unavailable(rung, machine, dtype)),
            "reason": reason,
            "types": [each.name for each in rung.header.types],
            "summary": rung.header.summary,
        }
        for rung in rungs
    ]
