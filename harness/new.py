"""Start a rung of your own, as a copy of another."""

import shlex
from collections.abc import Sequence

from harness.cli import options, output
from harness.cli.command import Arguments, Parser, execute
from harness.errors import BadInput
from harness.planning import catalog
from harness.rungs.rung import KINDS, standalone_source
from harness.system.files import user_path


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the new file; its ending is added if missing")
    parser.add_argument(
        "--from", dest="base", default="naive", metavar="RUNG", help=f"{options.RUNG_HELP} (default: naive)"
    )


def run(args: Arguments) -> int:
    base = catalog.find(args.base)
    if base.path is None:
        raise BadInput(f"{base.name} is not a shader or a C rung, and has no file to start from")
    path = user_path(args.name)
    if not path.name.strip(". ") or args.name.endswith("/"):
        raise BadInput(f"{args.name!r} is not a name for a file")
    if KINDS.get(path.suffix.lower()) != base.kind:
        path = path.with_name(path.name + base.path.suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(standalone_source(base))
    except FileExistsError:
        raise BadInput(f"{path} exists already; choose another name") from None
    quoted = shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
    output.say(f"Wrote {path}. Edit it, then:\n  gemm-ladder check {quoted}")
    output.say(f"  gemm-ladder bench {quoted} {shlex.quote(args.base)}")
    return 0


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.new")
