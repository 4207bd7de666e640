"""Runs tests side by side against one broker, in a network that has only loopback."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import brokers
from results import Results
from suite import Test

TEST_SECONDS = 600
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
# Tests start one by one, so that their first seconds, which are the busy ones, do not coincide.
PAUSE_SECONDS = 0.2


@dataclass(frozen=True)
class Pace:
    jobs: int
    # By `time.monotonic`. No test starts later.
    last_start: float

    def is_over(self) -> bool:
        return time.monotonic() > self.last_start


def leave_the_network() -> None:
    """For good, and for all children. Some tests dial outside hosts or made-up addresses."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        sys.exit(f"suites: cannot make a network namespace ({os.strerror(ctypes.get_errno())}); run this as root")
    if user:
        for name, text in [("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")]:
            Path("/proc/self", name).write_text(text)
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env={"PATH": path})


def run(tests: list[Test], millrace: Path | None, results: Results, pace: Pace) -> None:
    """Runs each once. Tests with the same setup share a cluster."""
    for setup in {str(test.setup): test.setup for test in tests}.values():
        if pace.is_over():
            return
        theirs = [test for test in tests if test.setup == setup]
        with brokers.running(millrace, setup, results.directory) as check:
            side_by_side([test for test in theirs if not test.is_disruptive], results, pace, check)
            side_by_side([test for test in theirs if test.is_disruptive], results, replace(pace, jobs=1), check)


def side_by_side(waiting: list[Test], results: Results, pace: Pace, check: Callable[[], None]) -> None:
    """If this is interrupted, or `check` raises, the running tests are ended and leave no result."""
    running: dict[subprocess.Popen[bytes], tuple[Test, float]] = {}
    try:
        while running or (waiting and not pace.is_over()):
            if waiting and len(running) < pace.jobs and not pace.is_over():
                test = waiting.pop(0)
                running[start(test, results.file(test, ".log"))] = test, time.monotonic()
            time.sleep(PAUSE_SECONDS)
            check()
            for process, (test, started) in list(running.items()):
                seconds = time.monotonic() - started
                if process.poll() is not None or seconds > TEST_SECONDS:
                    del running[process]
                    end(process)
                    outcome = results.record(test, results.file(test, ".log"))
                    print(f"{outcome:8}{seconds:4.0f} s  {test.name}", file=sys.stderr)
    finally:
        for process in running:
            end(process)


def start(test: Test, log: Path) -> subprocess.Popen[bytes]:
    with log.open("wb") as output:
        return subprocess.Popen(
            test.command,
            cwd=test.directory,
            # The suites take many switches from the environment, so they get none of the user's.
            env={"PATH": os.environ["PATH"], **test.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def end(process: subprocess.Popen[bytes]) -> None:
    """With the tools that it started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
