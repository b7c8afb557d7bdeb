"""The options and the body of the command `generate`. This is imported only after the worker has been started."""

import dataclasses
import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator

from harness.choosing.choice import is_auto
from harness.cli import models, output
from harness.cli.command import STANDARD_OUTPUT, Arguments, Parser
from harness.errors import BadInput, KernelFailure, LadderError
from harness.models import protocol
from harness.models.decoder.checkpoint import Checkpoint
from harness.models.decoder.network import ModelRungs
from harness.models.decoder.sequence import PassLimit
from harness.models.files.tokens import Tokenizer
from harness.models.isolated import ModelProcess
from harness.system.files import errors_naming
from harness.system.text import duration, printable, rate
from harness.system.worker import Worker

DEFAULT_TOKENS = 128


def configure(parser: Parser) -> None:
    models.add_model(parser, several_linear_rungs=False)
    parser.add_argument("prompt", metavar="PROMPT", help="the text to continue")
    parser.add_argument(
        "--tokens", type=int, metavar="N", help=f"the most tokens to generate (default: {DEFAULT_TOKENS})"
    )
    parser.add_argument(
        "--chat", action="store_true", help="make the prompt a user's message, with the model's chat template"
    )


def _escape_control_characters(text: str) -> str:
    """Return a text in which the characters that a terminal would obey are escaped, apart from line ends and tabs.

    Invisible characters such as a no-break space or a zero-width joiner are a part of the text, and stay.
    """
    return "".join(
        printable(character) if unicodedata.category(character) == "Cc" and character not in "\n\t" else character
        for character in text
    )


def _print_as_they_come(pieces: Iterable[str]) -> None:
    """Print each piece of text at once. A failure ends the line too, so that its message starts a new one."""

    def show(text: str) -> None:
        with errors_naming(STANDARD_OUTPUT):
            print(text, end="", flush=True)

    has_text = False
    try:
        for piece in pieces:
            show(_escape_control_characters(piece))
            has_text = has_text or bool(piece)
    except LadderError:
        if has_text:
            show("\n")
        raise
    show("\n")


def _with_rung_names(error: KernelFailure, rungs: ModelRungs) -> KernelFailure:
    """Return the error with the rungs that the user chose in front, since one of them is the likely cause."""
    chosen = [name for name in dataclasses.astuple(rungs) if not is_auto(name)]
    return KernelFailure(f"{' or '.join(chosen)}: {error}") if chosen else error


class _Progress:
    """The tokens of a run as they arrive, with the times that its last line gives."""

    def __init__(self, began: float) -> None:
        self._began = began
        self.tokens: list[int] = []
        self.first_token_seconds: float | None = None  # from the start of the command, so loading is included
        self._made_at: list[float] = []  # by the worker's clock, since tokens reach this process in batches

    def noting(self, stream: Iterable[tuple[int, float]]) -> Iterator[int]:
        """Yield the tokens of a stream of tokens and their times, and note both."""
        for token, made_at in stream:
            self.first_token_seconds = self.first_token_seconds or time.perf_counter() - self._began
            self.tokens.append(token)
            self._made_at.append(made_at)
            yield token

    @property
    def tokens_per_second(self) -> float | None:
        """The speed from the second token on, since the wait for that one includes compiling its pass."""
        elapsed = self._made_at[-1] - self._made_at[1] if len(self._made_at) > 2 else 0
        return (len(self._made_at) - 2) / elapsed if elapsed else None

    def print_summary(self) -> None:
        if self.first_token_seconds:
            speed = f", then {rate(self.tokens_per_second)} tokens/s" if self.tokens_per_second else ""
            print(f"first token after {duration(self.first_token_seconds)}{speed}", file=sys.stderr)


def _prompt_and_count(args: Arguments, tokenizer: Tokenizer, checkpoint: Checkpoint) -> tuple[list[int], int]:
    """Return the prompt's tokens, and the most tokens to generate after them."""
    prompt = tokenizer.encode(args.prompt, args.chat)
    if not prompt:
        raise BadInput("the prompt is empty")
    room = max(checkpoint.config.context_length - len(prompt), 1)
    return prompt, min(DEFAULT_TOKENS, room) if args.tokens is None else args.tokens


def run(args: Arguments, *, worker: Worker, began: float) -> int:
    """Generate in this worker. `began` is the time at which the command started, by `time.perf_counter`."""
    progress = _Progress(began)
    if args.tokens is not None and args.tokens < 0:
        raise BadInput("--tokens takes a number from 0 up")
    checkpoint = models.checkpoint(args)
    rungs = models.rungs(args, args.linear, checkpoint)

    with ModelProcess(checkpoint.without_metadata(), args.device, worker) as process:
        process.start_loading(if_room=True)
        tokenizer = Tokenizer(checkpoint, args.tokenizer)
        checkpoint, device = process.checkpoint, process.describe_device()
        prompt, count = _prompt_and_count(args, tokenizer, checkpoint)
        models.require_room(checkpoint, device, prompt=len(prompt), generated=count)
        models.ensure_loaded(process)
        start, limit = time.perf_counter(), PassLimit(device.device, args.timeout)
        stream = process.stream(protocol.generate, rungs, limit, prompt, count, tokenizer.stop_tokens)
        pieces = tokenizer.pieces(progress.noting(stream))
        try:
            if not args.json:
                _print_as_they_come(pieces)
                progress.print_summary()
                return 0
            text = "".join(pieces)
        except KernelFailure as error:
            raise _with_rung_names(error, rungs) from None
        result = {
            "model": checkpoint.name,
            "dtype": checkpoint.main_type,
            "matrices": checkpoint.type_counts,
            "device": device.name,
            "prompt_tokens": prompt,
            "tokens": progress.tokens,
            "text": text,
            "seconds": time.perf_counter() - start,
            "first_token_seconds": progress.first_token_seconds,
            "tokens_per_second": progress.tokens_per_second,
        }
    output.print_json([result])
    return 0
