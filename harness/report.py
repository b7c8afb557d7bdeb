"""Regenerate the tables and plots of the docs and the README from stored results. It needs no GPU."""

from collections.abc import Sequence
from pathlib import Path

from harness.cli import options, output
from harness.cli.command import Arguments, Parser, execute
from harness.errors import BadInput
from harness.explaining import survey
from harness.publishing.pages import regenerated
from harness.publishing.staleness import stale_chips
from harness.results.store import read_facts, read_rows
from harness.results.summary import grouped
from harness.system.files import write_whole


def configure(parser: Parser) -> None:
    options.add_results(parser)
    parser.add_argument("--docs", type=Path, default=Path("docs"), metavar="DIR", help="default: docs")
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if a table is out of date")
    parser.add_argument("--strict", action="store_true", help="exit 1 if a published row is older than its kernel")
    parser.add_argument("--stale", action="store_true", help="write nothing; list the runs that hold such rows")


def run(args: Arguments) -> int:
    if not args.docs.is_dir():
        raise BadInput(f"{args.docs}: no such folder")
    rows, devices, surveys = read_rows(args.results), read_facts(args.results), survey.stored(args.results)
    paths = [*args.docs.parent.glob("README.md"), *sorted(args.docs.glob("*.md"))]
    pages = [regenerated(path, rows, devices, surveys, draw=not (args.check or args.stale)) for path in paths]
    stale = grouped((row for page in pages for row in page.stale), lambda row: row.label or row.run)
    if args.stale:
        for label in stale:
            output.say(label)
        return int(args.strict and bool(stale))
    for page in pages:
        if args.check and page.figures_differ:
            output.say(f"{page.path} is out of date")
        elif not args.check and page.text != page.stored:
            output.say(f"Rewrote {write_whole(page.path, page.text)}")
    for label, old in stale.items() if args.strict or not args.check else ():
        output.say(f"The run {label} is older than the code of {', '.join(dict.fromkeys(row.rung for row in old))}")
    if (old_chips := stale_chips(surveys)) and (args.strict or not args.check):
        output.say(f"The surveys of {', '.join(old_chips)} are older than the code; run `gemm-ladder chips`")
    return int(
        (args.check and any(page.figures_differ for page in pages)) or (args.strict and bool(stale or old_chips))
    )


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.report")
