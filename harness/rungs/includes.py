"""Finds the files that a rung includes, so that editing one of them counts as editing the rung."""

import graphlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.errors import BadInput

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">].*', re.MULTILINE)
GUARD = re.compile(r"#\s*(?:ifndef\s+|if\s*!\s*defined\W*)(\w+).*?#\s*define\s+\1\b", re.DOTALL)
MAX_FILES, MAX_BYTES = 256, 16 << 20


def without_comments(source: str) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)


def _direct(includer: Path, text: str, folders: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each file that exists, with the text above the line that includes it."""
    code = without_comments(text)
    for line in INCLUDE.finditer(code):
        candidates = (folder / line[1] for folder in (includer.parent, *folders))
        if file := next((each.resolve() for each in candidates if each.is_file()), None):
            yield file, code[: line.start()]


def included(path: Path, source: str, folders: Sequence[Path]) -> dict[Path, str]:
    """Every file that might be included, whatever #if says. `folders` are searched after the includer's own."""
    found: dict[Path, str] = {}
    unread, size = [(path, source)], 0
    while unread:
        for file, _ in _direct(*unread.pop(), folders):
            if file not in found:
                size += file.stat().st_size
                if len(found) == MAX_FILES or size > MAX_BYTES:
                    raise BadInput(f"{path}: includes over {MAX_FILES} files, or over {MAX_BYTES >> 20} MiB")
                found[file] = file.read_text(encoding="utf-8-sig", errors="replace")
                unread.append((file, found[file]))
    return found


def require_no_cycle(path: Path, texts: dict[Path, str], folders: Sequence[Path]) -> None:
    """glslc follows a cycle until memory runs out. One that passes an include guard does end."""
    unguarded = {
        file: [each for each, above in _direct(file, text, folders) if not GUARD.search(above)]
        for file, text in texts.items()
    }
    try:
        graphlib.TopologicalSorter(unguarded).prepare()
    except graphlib.CycleError as error:
        names = " includes ".join(each.name for each in reversed(error.args[1]))
        raise BadInput(f"{path}: a cycle of includes, with no include guard: {names}") from None
