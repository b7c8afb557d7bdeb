"""Continue a prompt with a language model, greedily."""

import argparse
import functools
import signal
import sys
import time
from collections.abc import Sequence

from harness.models.preparing import prepare
from harness.system.worker import Worker


def _start_early(worker: Worker, argv: Sequence[str] | None) -> None:
    """Have the worker get ready for the device that the arguments name. They are checked later, in full."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--device", nargs="?")
    parser.add_argument("-h", "--help", nargs="?", const="asked")
    known, others = parser.parse_known_args(argv)
    if others and not known.help:
        worker.send(prepare, known.device)


def main(argv: Sequence[str] | None = None, prog: str | None = None) -> None:
    began = time.perf_counter()
    with Worker() as worker:
        try:
            _start_early(worker, argv)
            # The worker needs as long for its own imports, so it is started before these.
            from harness.cli import command, generating
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        run = functools.partial(generating.run, worker=worker, began=began)
        command.execute(__doc__, generating.configure, run, argv, prog)


if __name__ == "__main__":
    main(prog="python -m harness.generate")
