"""The tuner's winners: results/<device>/tunings/<rung>-<key>.json, one for each code and class of problem."""

import dataclasses
import json
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.definitions.header import parameter
from harness.definitions.problem import Problem
from harness.definitions.rungs import ROOT, Rung, digest
from harness.definitions.store import slug

FORMAT = 1
SHIPPED = ROOT / "results"

log = logging.getLogger("harness")


@dataclass(frozen=True)
class Tuning:
    rung: str
    source: str
    device: str
    driver: str
    problem_class: str
    shape: Sequence[int]  # at which it was tuned
    parameters: Mapping[str, int]
    seconds: float
    default_seconds: float | None
    candidates: int
    format: int = FORMAT


def problem_class(problem: Problem) -> str:
    """Problems share a tuning if their sizes round to the same powers of two, and their layouts agree."""

    def rounded(size: int) -> int:
        return 1 << round(math.log2(size)) if size else 0

    sizes = (f"{name}~{rounded(size)}" for name, size in problem.variables().items() if name != "INPUT_BYTES")
    return " ".join([problem.precision.name, *sizes, *problem.layout_switches()])


def _path(folder: Path, device: str, threads: int, rung: Rung, problem: Problem) -> Path:
    key = digest(rung.fingerprint, problem_class(problem), threads)[:12]
    return folder / slug(device) / "tunings" / f"{slug(rung.name)}-{key}.json"


def find(folders: Sequence[Path], device: str, threads: int, rung: Rung, problem: Problem) -> Mapping[str, int]:
    """The parameters in the first folder that has any."""
    for folder in folders:
        path = _path(folder, device, threads, rung, problem)
        if path.is_file():
            try:
                stored = json.loads(path.read_text(encoding="utf-8-sig"))
                if stored["format"] <= FORMAT:
                    return {name: parameter(value) for name, value in stored["parameters"].items()}
                log.warning("skipped %s: it is from a newer gemm-ladder", path)
            except (OSError, ValueError, TypeError, KeyError, AttributeError):
                log.warning("skipped %s: it is damaged", path)
    return {}


def save(folder: Path, threads: int, rung: Rung, problem: Problem, tuning: Tuning) -> Path:
    path = _path(folder, tuning.device, threads, rung, problem)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(dataclasses.asdict(tuning)) + "\n")
    return draft.replace(path)
