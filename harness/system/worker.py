"""Runs functions in a child process, which may crash, exit or hang without harm to its parent.

The child writes what it is busy with, and its deadline, into a few bytes of shared memory. The parent reads them
while it waits, so a kernel is watched without any message that would disturb its timing.
"""

import atexit
import contextlib
import functools
import json
import logging
import mmap
import os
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
from multiprocessing.connection import Pipe
from queue import SimpleQueue
from typing import Any, ParamSpec, Self, TypeVar

from harness.errors import KernelFailure, LadderError
from harness.system.current import PROCESSES
from harness.system.host import after_fork

T = TypeVar("T")
P = ParamSpec("P")
POLL_SECONDS = 0.1
# The shared status is three numbers: the subject that `watched` was given, its deadline (or 0), and its time limit.
STATUS = struct.Struct("3d")
SUBJECT, DEADLINE, TIME_LIMIT = range(3)
CHILD_SCRIPT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from harness.system.worker import serve; serve()"
)

_status: memoryview | None = None  # set only in the child


def _map_status(descriptor: int) -> Any:
    """Map the file that holds the shared status, and return it as a sequence of floats."""
    return memoryview(mmap.mmap(descriptor, STATUS.size)).cast("d")


@contextlib.contextmanager
def watched(subject: int, seconds: float) -> Iterator[None]:
    """Have the parent kill this worker if the `with` block takes longer than `seconds`.

    `subject` is a number of the caller's choice, such as the index of a rung. After a failure, `Worker.subject` tells
    the parent which one was running. Outside a worker, this has no effect.
    """
    status: Any = _status or [0.0] * 3
    status[SUBJECT], status[TIME_LIMIT] = subject, seconds
    status[DEADLINE] = time.monotonic() + seconds  # set last, since the parent acts on it
    try:
        yield
    finally:
        status[DEADLINE] = 0


def _exit_with_parent(lifeline: Any) -> None:
    """Wait for the parent to end, and then kill this process and all that it has started."""
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv_bytes()  # nothing is ever written to this pipe, so the read ends only when the parent is gone
    PROCESSES.kill_self()


def serve() -> None:
    """Run the child's main loop: call each function that the parent sends, and send back its result and its log."""
    global _status
    requests, lifeline, status = map(int, sys.argv[2:])
    PROCESSES.prepare_child()
    pipe, _status = PROCESSES.connection_of(requests), _map_status(PROCESSES.descriptor_of(status))
    threading.Thread(target=_exit_with_parent, args=[PROCESSES.connection_of(lifeline)], daemon=True).start()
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
            PROCESSES.flush_c_output()
            pipe.send((value, failure, [records.get() for _ in range(records.qsize())]))


class Hung(KernelFailure):
    """A kernel was stopped at its time limit. With a longer limit it might have finished."""


def is_worker() -> bool:
    """Return whether this process is the child of a `Worker`."""
    return _status is not None


class _ChildProcess:
    """One running child, with the pipe to it and the status that it shares."""

    def __init__(self, launcher: Sequence[str], variables: Mapping[str, str], is_quiet: bool) -> None:
        self.unanswered_calls = 0
        self.pipe, child_pipe = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with child_pipe, lifeline, tempfile.TemporaryFile() as file:
            file.truncate(STATUS.size)
            self.status = _map_status(file.fileno())
            handles = (child_pipe.fileno(), lifeline.fileno(), PROCESSES.handle_of(file.fileno()))
            import_path = json.dumps(list(map(os.path.abspath, sys.path)))
            self._process = PROCESSES.start_child(
                [*launcher, sys.executable, "-P", "-c", CHILD_SCRIPT, import_path, *map(str, handles)],
                handles,
                stdin=subprocess.DEVNULL,
                # A kernel's prints go to stderr, to stay out of a command's JSON. Under pythonw there is no stderr.
                stdout=2 if sys.__stderr__ else subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if is_quiet else None,
                # Without OMP_DYNAMIC=false, OpenMP may use fewer threads than a row reports.
                env={**os.environ, **variables, "OMP_DYNAMIC": "false"},
            )

    def wait_for_answer(self) -> Any:
        """Return the child's next message. Raise Hung if it misses its deadline, and EOFError if it dies."""
        while not self.pipe.poll(min(POLL_SECONDS, self.status[TIME_LIMIT] or POLL_SECONDS)):
            if 0 < self.status[DEADLINE] < time.monotonic():
                raise Hung(f"hung: no answer in {self.status[TIME_LIMIT]:.3g} s (--timeout)")
            if self._process.poll() is not None:  # it has died, but a process that it started keeps the pipe open
                raise EOFError
        return self.pipe.recv()

    def cause_of_death(self) -> str:
        """Return a phrase that says how the child ended, to follow the name of a rung."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self._process.returncode
        if status is None:
            return "crashed: it closed its connection"
        if fault := PROCESSES.crash_name(status):
            return f"crashed: {fault}"
        return f"ended its process, with exit status {status}"

    def kill(self) -> None:
        PROCESSES.kill_child(self._process)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a GPU driver may take long to release the process
            self._process.wait(1)
        self.pipe.close()
        self._lifeline.close()


class Worker:
    """Runs functions in a child process. It starts the child at the first call, and a new one after a kernel fails."""

    def __init__(
        self, launcher: Sequence[str] = (), variables: Mapping[str, str] | None = None, is_quiet: bool = False
    ) -> None:
        """Prepare a worker, without starting its child yet.

        `launcher` is a command to put in front of Python's, `variables` are added to the child's environment, and
        `is_quiet` discards what the child writes to stderr.
        """
        self._start = functools.partial(_ChildProcess, launcher, variables or {}, is_quiet)
        self._child: _ChildProcess | None = None
        self.subject = 0  # the subject that the latest call last passed to `watched`
        atexit.register(self.stop)
        after_fork(lambda: setattr(self, "_child", None))

    @contextlib.contextmanager
    def _talking_to(self, child: _ChildProcess) -> Iterator[None]:
        """Stop the child if anything inside the `with` fails, and raise KernelFailure if it has died."""
        try:
            try:
                yield
            except (EOFError, ConnectionError):
                raise KernelFailure(child.cause_of_death()) from None
        except BaseException:
            self.stop()
            raise
        finally:
            self.subject = int(child.status[SUBJECT])

    def send(self, function: Callable[P, object], *arguments: P.args, **keywords: P.kwargs) -> None:
        """Have the child call a function, without waiting. The next `call` drops its result, or raises its error."""
        child = self._child = self._child or self._start()
        child.status[SUBJECT] = 0
        with self._talking_to(child):
            child.pipe.send((function, arguments, keywords))
        child.unanswered_calls += 1

    def call(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Call a function in the child, and return its result or raise its error. A crash raises KernelFailure."""
        while self._child and self._child.unanswered_calls:
            self._next_answer()
        self.send(function, *arguments, **keywords)
        return typing.cast(T, self._next_answer())

    def _next_answer(self) -> Any:
        """Wait for the oldest call that has not been answered, and return its result or raise its error."""
        child = self._child
        if child is None:
            raise KernelFailure("its process was stopped")
        with self._talking_to(child):
            value, failure, records = child.wait_for_answer()
        child.unanswered_calls -= 1
        for record in records:
            logging.getLogger("harness").handle(record)
        if isinstance(failure, KernelFailure):  # the device may be lost, so the next call gets a new process
            self.stop()
        if failure:
            raise failure
        return value

    def stop(self) -> None:
        """Kill the child, if there is one. The next call starts another."""
        child, self._child = self._child, None
        if child:
            child.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


WORKER = Worker()
