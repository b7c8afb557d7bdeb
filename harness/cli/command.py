"""Runs a command, so that every expected failure ends as one line and an exit status."""

import argparse
import itertools
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from harness.errors import BadInput, LadderError
from harness.ops import is_own, op_named
from harness.ops.op import Op
from harness.system.text import printable

Arguments = argparse.Namespace
BROKEN_PIPE = 141  # the status of a process that SIGPIPE ends


class Parser(argparse.ArgumentParser):
    own_op: Op[Any] | None = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse's own takes -1e-3 for a flag

    def take_own_op(self, argv: Sequence[str]) -> None:
        """A user's op brings flags of its own, so it is read before the others."""
        words = [word for text in argv for word in (text.split("=", 1) if text.startswith("--op=") else [text])]
        paths = [word for before, word in itertools.pairwise(words) if before == "--op"]
        self.own_op = op_named(paths[-1]) if paths and is_own(paths[-1]) else None

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see {self.prog} --help")


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)


class _Warnings(logging.Handler):
    """Says each thing once, though the worker may find it out too."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._said:
            self._said.add(record.getMessage())
            _say(f"warning: {record.getMessage()}")


def execute(
    description: str | None,
    configure: Callable[[Parser], None],
    body: Callable[[Arguments], int],
    argv: Sequence[str] | None,
    prog: str | None,
) -> NoReturn:
    log = logging.getLogger("harness")
    log.handlers, log.propagate = [_Warnings()], False
    parser = Parser(prog, description=description, allow_abbrev=False)
    try:
        parser.take_own_op(sys.argv[1:] if argv is None else argv)
        configure(parser)
        status = body(parser.parse_intermixed_args(argv))
        sys.stdout.flush()
    except LadderError as error:
        for line in (error, *getattr(error, "__notes__", ())):
            _say(f"error: {line}")
        status = error.exit_status
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = BROKEN_PIPE
    except OSError as error:
        _say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        status = BadInput.exit_status
    except MemoryError:
        _say("error: out of host memory; try a smaller size")
        status = BadInput.exit_status
    except KeyboardInterrupt:
        _say("interrupted; whatever had finished is stored")
        status = 128 + signal.SIGINT
    sys.exit(status)
