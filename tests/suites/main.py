"""Runs other projects' integration suites against Millrace and against Apache Kafka, and compares.

Results are kept for each test, so a run goes on from where the last one stopped, and repeats only failures.
The exit status is 0 if all that passes on Kafka passes on Millrace, or is an exception in docs/compatibility.md.
"""

import argparse
import json
import math
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import runner
from go_suites import franz_go, kafka_go
from librdkafka import librdkafka
from report import exceptions, matches, missed, report
from results import Results
from suite import PEERS, ROOT, Test

SUITES = {"librdkafka": librdkafka, "franz-go": franz_go, "kafka-go": kafka_go}
BROKERS = ["kafka", "millrace"]
# Many tests assume an idle broker, so a failure is tried once more in less company.
ATTEMPTS = 2
CALMER = 3


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/suites", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    add("--broker", choices=[*BROKERS, "none"], help="run on this one only; none just reports")
    add("--test", action="append", metavar="PATTERN", help="only the tests that match, such as '0103*'")
    add("--fresh", action="store_true", help="first forget the results of the chosen tests and brokers")
    add("--jobs", type=int, default=24, metavar="N", help="tests at a time (default: %(default)s)")
    add("--seconds", type=float, default=math.inf, metavar="N", help="start no test after this long")
    add(
        "--millrace",
        type=lambda it: Path(it).resolve(),
        metavar="FILE",
        help="the binary to test, instead of a debug build of this tree",
    )
    chosen = parser.parse_args()
    if unknown := set(chosen.suites) - SUITES.keys():
        parser.error(f"unknown suite {min(unknown)}; choose from {', '.join(SUITES)}")
    if chosen.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if chosen.millrace and not chosen.millrace.is_file():
        parser.error(f"{chosen.millrace} is not a file")
    return chosen


def build_millrace() -> Path:
    command = ["cargo", "build", "--locked", "--package=millrace", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def run_on(broker: str, suite: str, tests: list[Test], millrace: Path | None, pace: runner.Pace) -> None:
    kafka, results, excused = Results(suite, "kafka"), Results(suite, broker), exceptions(suite)

    def is_worth_repeating(test: Test) -> bool:
        if broker == "kafka":
            return results.outcomes(test)[test.name] == "failed" and len(results.attempts(test)) < ATTEMPTS
        return not all(matches(name, excused) for name in missed(test, kafka, results))

    print(f"{suite} on {broker}", file=sys.stderr)
    runner.run([test for test in tests if not results.attempts(test)], millrace, results, pace)
    again = [test for test in tests if results.attempts(test) and is_worth_repeating(test)]
    runner.run(again, millrace, results, replace(pace, jobs=max(1, pace.jobs // CALMER)))


def main() -> bool:
    chosen = options()
    (PEERS / "suites").mkdir(exist_ok=True)
    brokers = [broker for broker in BROKERS if chosen.broker in (None, broker)]
    suites = {
        suite: tests
        for suite in chosen.suites or SUITES
        if (tests := [test for test in SUITES[suite]() if matches(test.name, chosen.test or ["*"])])
    }
    if not suites:
        sys.exit("suites: no test matches")
    binaries = {"millrace": chosen.millrace or build_millrace()} if "millrace" in brokers else {}

    runner.leave_the_network()
    pace = runner.Pace(chosen.jobs, time.monotonic() + chosen.seconds)
    for suite, tests in suites.items():
        for broker in brokers:
            for test in tests if chosen.fresh else []:
                Results(suite, broker).forget(test)
    for suite, tests in suites.items():
        for broker in brokers:
            run_on(broker, suite, tests, binaries.get(broker), pace)
    verdicts = [report(it, tests, Results(it, "kafka"), Results(it, "millrace")) for it, tests in suites.items()]
    return all(verdicts)


def stop(number: int, _frame: object) -> None:
    """Unwinds, which ends the tests and the broker. A second signal must not cut that short."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit("suites: interrupted; run it again, without --fresh, to go on")


if __name__ == "__main__":
    for number in [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]:
        signal.signal(number, stop)
    sys.exit(0 if main() else 1)
