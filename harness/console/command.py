"""Runs a command, so that every expected failure ends as one line and an exit status."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from harness.errors import BadInput, LadderError

Arguments = argparse.Namespace


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see {self.prog} --help")


def _say(message: str) -> None:
    print("".join(c if c.isprintable() else " " for c in message), file=sys.stderr)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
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
    configure(parser)
    try:
        status = body(parser.parse_intermixed_args(argv))
        sys.stdout.flush()
    except LadderError as error:
        _say(f"error: {error}")
        status = error.exit_status
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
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
