"""A child process that runs functions for its parent, and may crash, exit or hang without harm to it.

The child says what it is busy with, and until when, in a little shared memory. The parent looks at that while it
waits, so a kernel is watched without a message that would disturb its timing.
"""

import atexit
import contextlib
import ctypes
import functools
import json
import logging
import mmap
import os
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any, ParamSpec, Self, TypeVar

from harness.errors import KernelFailure, LadderError
from harness.system.host import after_fork

T = TypeVar("T")
P = ParamSpec("P")
POLL_SECONDS = 0.1
STATUS = struct.Struct("3d")  # the subject, the deadline (0 for none), and the seconds that were allowed
START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from harness.system.worker import serve; serve()"

_status: memoryview | None = None  # in the child


def _shared(descriptor: int) -> Any:
    return memoryview(mmap.mmap(descriptor, STATUS.size)).cast("d")


@contextlib.contextmanager
def watched(subject: int, seconds: float) -> Iterator[None]:
    """In the child: the parent kills it if this takes over `seconds`, and blames `subject` for any failure."""
    status: Any = _status or [0.0] * 3
    status[0], status[2], status[1] = subject, seconds, time.monotonic() + seconds
    try:
        yield
    finally:
        status[1] = 0


def _exit_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # nothing is ever written: it returns when the parent is gone
    os.killpg(0, signal.SIGKILL)


def serve() -> None:
    global _status
    requests, lifeline, status = map(int, sys.argv[2:])
    pipe, _status = Connection(requests), _shared(status)
    threading.Thread(target=_exit_with_parent, args=[lifeline], daemon=True).start()
    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logging.getLogger("harness").addHandler(QueueHandler(records))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments, keywords = pipe.recv()
            value, failure = None, None
            try:
                value = function(*arguments, **keywords)
            except Exception as error:
                failure = error
                if not isinstance(error, LadderError):
                    error.add_note(f"In the worker:\n{traceback.format_exc()}")
            ctypes.CDLL(None).fflush(None)  # what a C rung printed
            pipe.send((value, failure, [records.get() for _ in range(records.qsize())]))


class Hung(KernelFailure):
    """A kernel was stopped at its time limit. With a longer one it might have finished."""


def is_worker() -> bool:
    return _status is not None


class _Child:
    def __init__(self, launcher: Sequence[str], variables: Mapping[str, str], is_quiet: bool) -> None:
        self.pipe, other = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with other, lifeline, tempfile.TemporaryFile() as file:
            file.truncate(STATUS.size)
            self.status = _shared(file.fileno())
            shared = (other.fileno(), lifeline.fileno(), file.fileno())
            self._process = subprocess.Popen(
                [
                    *launcher,
                    sys.executable,
                    "-P",
                    "-c",
                    START,
                    json.dumps(list(map(os.path.abspath, sys.path))),
                    *map(str, shared),
                ],
                stdin=subprocess.DEVNULL,
                stdout=2,  # so that a kernel's prints stay out of a command's JSON
                stderr=subprocess.DEVNULL if is_quiet else None,
                pass_fds=shared,
                start_new_session=True,  # Ctrl-C goes to the parent, which decides
                env={
                    **os.environ,
                    **variables,
                    "OMP_DYNAMIC": "false",
                },  # so that a row's thread count is the one that ran
            )

    def answer(self) -> Any:
        while not self.pipe.poll(min(POLL_SECONDS, self.status[2] or POLL_SECONDS)):
            if 0 < self.status[1] < time.monotonic():
                raise Hung(f"hung: no answer in {self.status[2]:.3g} s (--timeout)")
            if self._process.poll() is not None:  # a child of its own may be holding the pipe open
                raise EOFError
        return self.pipe.recv()

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self._process.returncode
        if status is None or status < 0:
            return f"crashed: {signal.strsignal(-status) if status else 'it closed its connection'}"
        return f"ended its process, with exit status {status}"

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a driver may take long to let go
            self._process.wait(1)
        self.pipe.close()
        self._lifeline.close()


class Worker:
    """Starts its child at the first call, and a new one after any failure."""

    def __init__(
        self, launcher: Sequence[str] = (), variables: Mapping[str, str] | None = None, is_quiet: bool = False
    ) -> None:
        """`launcher` is a command that starts Python, and `variables` are added to its environment."""
        self._start = functools.partial(_Child, launcher, variables or {}, is_quiet)
        self._child: _Child | None = None
        self.subject = 0  # of the last call's last watch
        atexit.register(self.stop)
        after_fork(lambda: setattr(self, "_child", None))

    def call(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Raises what the function raises, or KernelFailure if the child dies."""
        child = self._child = self._child or self._start()
        child.status[0] = 0
        try:
            try:
                child.pipe.send((function, arguments, keywords))
                value, failure, records = child.answer()
            except (EOFError, ConnectionError):
                raise KernelFailure(child.cause_of_death()) from None
        except BaseException:
            self.stop()
            raise
        finally:
            self.subject = int(child.status[0])
        for record in records:
            logging.getLogger("harness").handle(record)
        if isinstance(failure, KernelFailure):  # the device may be lost
            self.stop()
        if failure:
            raise failure
        return typing.cast(T, value)

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


WORKER = Worker()
