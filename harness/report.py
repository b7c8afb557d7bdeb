"""Regenerate the tables and plots of the docs and the README from stored results. It needs no GPU."""

from collections.abc import Sequence
from pathlib import Path

from harness.console import options
from harness.console.command import Arguments, Parser, execute
from harness.definitions.store import read_facts, read_rows
from harness.errors import BadInput
from harness.workflows.pages import regenerated


def configure(parser: Parser) -> None:
    options.add_results(parser)
    parser.add_argument("--docs", type=Path, default=Path("docs"), metavar="DIR", help="default: docs")
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if a table is out of date")


def run(args: Arguments) -> int:
    if not args.docs.is_dir():
        raise BadInput(f"{args.docs}: no such folder")
    rows, devices = read_rows(args.results), read_facts(args.results)
    pages = [*args.docs.parent.glob("README.md"), *sorted(args.docs.glob("*.md"))]
    texts = {page: regenerated(page, rows, devices, draw=not args.check) for page in pages}
    changed = [page for page, text in texts.items() if text != page.read_text(encoding="utf-8-sig")]
    for page in changed:
        print(f"{page} is out of date" if args.check else f"Rewrote {page}")
        if not args.check:
            page.write_text(texts[page], encoding="utf-8")
    return int(args.check and bool(changed))


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.report")
