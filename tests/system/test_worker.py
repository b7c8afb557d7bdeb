"""On every system, the worker reports hangs and crashes, obeys Ctrl-C, and leaves no process behind."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import harness
from harness.errors import KernelFailure
from harness.system.worker import Hung, Worker

HANG = """
import os, pathlib, subprocess, sys, time
from harness.system.worker import watched
grandchild = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
pathlib.Path("pids").write_text(f"{{os.getpid()}} {{grandchild.pid}}")
with watched(7, {seconds}):
    time.sleep(600)
"""
# A shell turns Ctrl-C off for a job in the background, so this turns it on again.
PARENT = """
import ctypes, os, pathlib, signal, sys, threading, time
from harness.system.worker import WORKER
signal.signal(signal.SIGINT, signal.default_int_handler)
if os.name == "nt":
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
def end_during_the_hang():
    while not any(path.read_text() for path in pathlib.Path().glob("pids")):
        time.sleep(0.01)
    exec(sys.argv[2])
threading.Thread(target=end_during_the_hang, daemon=True).start()
try:
    WORKER.call(exec, sys.argv[1], {})
except KeyboardInterrupt:
    sys.exit(130)
"""
# The parent gets a console or a session of its own, so that this reaches nothing else.
PRESS_CTRL_C = "os.kill(0, signal.CTRL_C_EVENT)" if os.name == "nt" else "os.killpg(0, signal.SIGINT)"
APART = {"creationflags": subprocess.CREATE_NO_WINDOW} if os.name == "nt" else {"start_new_session": True}
QUICK_START = {"GEMM_LADDER_VALIDATE": "0", "PYTHONPATH": str(Path(harness.__file__).parents[1])}


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.pid_exists(pid) and (os.name == "nt" or psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False


def survivors():
    """Return those of the worker and its child that are still running after a generous wait."""
    pids, deadline = list(map(int, Path("pids").read_text().split())), time.monotonic() + 60
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return list(filter(is_running, pids))


def test_a_hang_is_stopped_with_all_its_processes_and_the_next_call_works():
    with Worker(variables=QUICK_START) as worker:
        with pytest.raises(Hung, match=r"no answer in 0\.05 s"):
            worker.call(exec, HANG.format(seconds=0.05), {})
        assert (worker.subject, survivors(), worker.call(abs, -3)) == (7, [], 3)


def test_a_call_waits_for_what_was_sent_before_it_and_raises_its_error():
    with Worker(variables=QUICK_START) as worker:
        worker.send(os.mkdir, "made")
        assert worker.call(os.listdir) == ["made"]
        worker.send(os.mkdir, "made")
        with pytest.raises(FileExistsError):
            worker.call(abs, -2)
        assert worker.call(abs, -3) == 3


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import cffi; cffi.FFI().cast('int *', 8)[0] = 1", "crashed: Segmentation fault"),
        ("import os; os.abort()", "crashed: Abort"),
        ("import os; os._exit(5)", "ended its process, with exit status 5"),
    ],
    ids=["fault", "abort", "exit"],
)
def test_a_death_is_reported_with_its_cause(code, words):
    with Worker(variables=QUICK_START) as worker, pytest.raises(KernelFailure, match=words):
        worker.call(exec, code, {})


@pytest.mark.parametrize(
    ("statement", "statuses"),
    [(PRESS_CTRL_C, {130}), ("os.kill(os.getpid(), 9)", {9, -9})],
    ids=["ctrl_c", "kill"],
)
def test_ending_the_parent_during_a_hang_leaves_no_process(statement, statuses):
    command = [sys.executable, "-c", PARENT, HANG.format(seconds=600), statement]
    done = subprocess.run(command, env=os.environ | QUICK_START, capture_output=True, timeout=300, **APART)
    assert (done.returncode in statuses, done.stderr, survivors()) == (True, b"", [])
