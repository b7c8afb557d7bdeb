"""Check a language model's graph, and time a prompt and generating beside llama.cpp's Vulkan backend."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.cli import models, options, output
from harness.cli.command import Arguments, Parser, execute
from harness.errors import BadInput
from harness.models.decoder.checkpoint import Checkpoint
from harness.models.decoder.network import ModelRungs
from harness.models.decoder.sequence import PassLimit
from harness.models.files.tokens import Tokenizer
from harness.models.isolated import ModelProcess
from harness.models.measuring import ModelBench, measure_peer
from harness.models.protocol import ModelWorkload, expected_logits
from harness.planning.machine import Machine
from harness.publishing import model_tables
from harness.results.model_rows import RATE
from harness.results.rows import Row
from harness.results.store import Store
from harness.runtime.vulkan.clocks import hold_clocks
from harness.system.files import read_text
from harness.system.text import printable
from harness.system.worker import Worker

MAX_TEXT_BYTES = 1 << 20
GPU_WORKLOAD = ModelWorkload(prompt=512, tokens=128, repeats=5)
SOFTWARE_WORKLOAD = ModelWorkload(prompt=16, tokens=4, repeats=2)


def configure(parser: Parser) -> None:
    models.add_model(parser, several_linear_rungs=True)
    meanings = {"prompt": "tokens in the prompt", "tokens": "tokens to generate", "repeats": "timed runs of each phase"}
    for name, meaning in meanings.items():
        defaults = f"{getattr(GPU_WORKLOAD, name)}, or {getattr(SOFTWARE_WORKLOAD, name)} with no GPU"
        parser.add_argument(f"--{name}", type=int, metavar="N", help=f"the number of {meaning} (default: {defaults})")
    parser.add_argument(
        "--depth",
        type=int,
        nargs="+",
        metavar="N",
        help="start the prompt and generating after N tokens, as llama-bench -d does; each N is measured",
    )
    parser.add_argument(
        "--cache", type=int, default=0, metavar="N", help="give the KV cache room for at least N tokens"
    )
    parser.add_argument(
        "--only", action="store_true", help="leave out llama.cpp's Vulkan backend, which is otherwise downloaded"
    )
    parser.add_argument(
        "--perplexity", type=Path, metavar="FILE", help="give the perplexity of this text, in place of the times"
    )
    options.add_results(parser)
    parser.add_argument("--label", type=printable, default="", metavar="TEXT", help="a name for this run")


def _workloads(args: Arguments, machine: Machine) -> list[ModelWorkload]:
    """Return the device's default workload with the counts that the user gave, once for each depth."""
    asked = {name: count for name in ("prompt", "tokens", "repeats") if (count := getattr(args, name)) is not None}
    if any(count < 1 for count in asked.values()):
        raise BadInput("--prompt, --tokens and --repeats must be at least 1")
    if (args.depth or args.cache) and args.perplexity:
        raise BadInput("--depth and --cache are for the times, so they do not go with --perplexity")
    if min(args.cache, *(args.depth or [0])) < 0:
        raise BadInput("--depth and --cache take numbers from 0 up")
    usual = GPU_WORKLOAD if machine.has_real_gpu else SOFTWARE_WORKLOAD
    depths = dict.fromkeys(args.depth or [None])
    return [dataclasses.replace(usual, **asked, depth=depth, cache=args.cache) for depth in depths]


def _text_to_score(args: Arguments, checkpoint: Checkpoint) -> list[int]:
    """Return the tokens of the --perplexity file, or none if there is no such option."""
    if not args.perplexity:
        return []
    tokens = Tokenizer(checkpoint, args.tokenizer).encode(read_text(args.perplexity, MAX_TEXT_BYTES))
    if len(tokens) < 2:
        raise BadInput(f"{args.perplexity}: a perplexity needs at least two tokens")
    return tokens


def _measure(
    benches: Sequence[ModelBench], choices: Mapping[str, ModelRungs], text: Sequence[int], *, with_peer: bool
) -> Iterator[Row]:
    """Yield the rows of each choice of rungs, and then the peer's, once our worker has freed the device's memory."""
    device, runs = benches[0].device, list(itertools.product(choices.items(), benches))
    with ModelProcess(benches[0].checkpoint, str(device.index), Worker()) as process:
        process.start_loading()  # the worker loads while this process computes the references, and then it is idle
        expected = {} if text else expected_logits(process.checkpoint, [bench.workload for bench in benches])
        for done, ((name, rungs), bench) in enumerate(runs):
            models.ensure_loaded(process)  # a rung that hung or crashed took the weights with it
            with output.progress_bar(len(runs)) as show:
                show(done, name)
                if text:
                    rows = [bench.perplexity_row(process, rungs, name, text)]
                else:
                    rows = bench.timed_rows(process, rungs, name, expected[bench.workload])
            yield from rows
        if with_peer:
            hold_clocks(device)  # before the worker's own hold ends, so that the peer gets the same clocks
            process.unload()
    if with_peer:
        yield from measure_peer(benches)


def _print(rows: Sequence[Row]) -> None:
    output.say(rows[0].place)
    for table in (model_tables.speeds, model_tables.steps, model_tables.perplexities):
        columns, lines, text_columns = table(rows)
        if lines:
            output.say()
            output.print_table(columns, lines, text_columns)
    output.print_reasons(rows)


def run(args: Arguments) -> int:
    machine, checkpoint = Machine(args.device), models.checkpoint(args)
    workloads = _workloads(args, machine)
    choices = {printable(Path(name).stem): models.rungs(args, name, checkpoint) for name in args.linear}
    text, device = _text_to_score(args, checkpoint), machine.gpu
    checkpoint = checkpoint.without_metadata()
    if text:
        models.require_room(checkpoint, device, prompt=len(text), generated=0)
    else:
        if args.cache > (context := checkpoint.config.context_length):
            raise BadInput(f"--cache is {args.cache}; the context of {checkpoint.name} is {context}")
        longest = max(workloads, key=lambda workload: workload.length)
        filled = longest.prompt_start + longest.prompt
        models.require_room(checkpoint, device, prompt=filled, generated=longest.length - filled)

    store, limit = Store(args.results, args.label), PassLimit(device.device, args.timeout)
    benches = [ModelBench(checkpoint=checkpoint, device=device, workload=one, limit=limit) for one in workloads]
    rows: list[Row] = []
    for row in _measure(benches, choices, text, with_peer=not (args.only or text)):
        rows.append(dataclasses.replace(row, run=store.run, label=store.label))
        store.append(rows[-1])
    if args.json:
        output.print_json([row.as_dict() | {RATE: row.extras.get(RATE)} for row in rows])
    else:
        _print(rows)
    return output.exit_status(rows)


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    execute(__doc__, configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.model")
