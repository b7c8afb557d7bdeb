"""Sets two measurements side by side, and says whether they really differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import BadInput
from harness.results.rows import STEADY, Row
from harness.results.store import read_rows
from harness.results.summary import grouped, identity, newest
from harness.system.text import slug

CLEAR_NOISE = 0.1  # with more, a difference inside the noise may still be one that matters


@dataclass(frozen=True)
class Pair:
    old: Row
    new: Row

    @property
    def slowdown(self) -> float | None:
        """The new time over the old, less one."""
        if self.old.ok and self.new.ok and self.old.seconds and self.new.seconds:
            return self.new.seconds / self.old.seconds - 1
        return None

    @property
    def noise(self) -> float:
        """Both spreads together; never under what the timing protocol accepts as steady."""
        return max(STEADY, (self.old.spread or 0) + (self.new.spread or 0))

    @property
    def verdict(self) -> str:
        if self.slowdown is None:
            return self.old.status if self.new.ok else self.new.status
        if max(1 + self.slowdown, 1 / (1 + self.slowdown)) <= 1 + self.noise:
            return "tie" if self.noise <= CLEAR_NOISE else "inconclusive"
        return "slower" if self.slowdown > 0 else "faster"

    def regressed(self, allowed: float) -> bool:
        """Slower by more than both the noise and `allowed`, or without the figure that it used to have."""
        if self.slowdown is None:
            return self.old.ok
        return self.verdict == "slower" and self.slowdown > allowed


def stored_side(text: str, results: Path) -> list[Row] | None:
    """The rows of a folder, a file, or a run or device in `results`. None if `text` names none of these."""
    path = Path(text)
    if path.is_dir() or path.suffix.lower() == ".jsonl":
        return read_rows(path)
    files = sorted(results.glob("*/*.jsonl"))
    if run := [file for file in files if file.stem == text]:
        return [row for file in run for row in read_rows(file)]
    if labelled := [row for row in (read_rows(results) if files else ()) if row.label == text]:
        return [row for row in labelled if row.run == labelled[-1].run]
    folders = sorted({file.parent for file in files if slug(text) in file.parent.name})
    if len(folders) > 1:
        raise BadInput(f"{text!r} could be {' or '.join(folder.name for folder in folders)}")
    return read_rows(folders[0]) if folders else None


def stored_pairs(old: Sequence[Row], new: Sequence[Row]) -> tuple[list[Pair], list[Row]]:
    """Rows that measure the same thing, and the old ones that have no partner."""
    latest = newest(old)
    before = grouped(latest, identity)
    pairs = []
    for row in newest(new):
        alike = before.get(identity(row), [])
        same_place = [each for each in alike if (each.device, each.threads) == (row.device, row.threads)]
        pairs += [Pair(each, row) for each in same_place or alike]
    if not pairs:
        raise BadInput("the two sides share no rung, type and problem")
    matched = {id(pair.old) for pair in pairs}
    return pairs, [row for row in latest if id(row) not in matched]
