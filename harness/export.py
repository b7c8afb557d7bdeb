"""Write a shader's SPIR-V, with a JSON file of all that another engine needs to dispatch it."""

import json
from collections.abc import Sequence
from pathlib import Path

from harness.console import options, output
from harness.console.command import Arguments, Parser, execute
from harness.definitions.store import slug
from harness.errors import BadInput
from harness.workflows import catalog
from harness.workflows.manifest import verified_manifest


def configure(parser: Parser) -> None:
    options.add_one_problem(parser, default=["1024"])
    parser.add_argument("-o", "--out", type=Path, default=Path(), metavar="DIR", help="default: this folder")
    options.add_kernel(parser)
    options.add_machine(parser)
    options.add_results(parser)


def run(args: Arguments) -> int:
    rung = catalog.find(args.rung)
    if rung.kind != "gpu":
        raise BadInput(f"{rung.name} is not a shader, so it has no SPIR-V")
    problem, machine = options.one_problem(args, rung), options.machine(args)
    spirv, manifest = verified_manifest(rung, problem, options.settings(args), machine, options.tunings(args))
    args.out.mkdir(parents=True, exist_ok=True)
    code, notes = (args.out / f"{slug(rung.name).replace('-', '_')}.{ending}" for ending in ("spv", "json"))
    code.write_bytes(spirv)
    notes.write_text(json.dumps({"spirv": code.name} | manifest, indent=1) + "\n")
    if args.json:
        output.print_json([{"spirv": str(code)} | manifest])
    else:
        print(f"Wrote {code} and {notes}{', with tuned parameters' * manifest['tuned']}")
    return 0


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.export")
