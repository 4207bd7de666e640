"""Compares the two brokers' results, and holds them against the exceptions in docs/compatibility.md."""

import re
from fnmatch import fnmatchcase

from results import Results
from suite import ROOT, Outcome, Test

PAGE = "docs/compatibility.md"


def exceptions(suite: str) -> list[str]:
    """The patterns in the rows `| SUITE | PATTERNS | REASON |` under the page's heading "Exceptions"."""
    section = (ROOT / PAGE).read_text().partition("\n### Exceptions\n")[2].partition("\n#")[0]
    cells = re.findall(rf"^\| {suite} \|([^|]*)\|", section, flags=re.MULTILINE)
    return re.findall(r"`([^`]+)`", "".join(cells))


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def passed(outcomes: dict[str, Outcome]) -> set[str]:
    return {name for name, outcome in outcomes.items() if outcome == "passed"}


def missed(test: Test, kafka: Results, millrace: Results) -> set[str]:
    """What passes on Kafka and not on Millrace."""
    return passed(kafka.outcomes(test)) - passed(millrace.outcomes(test))


def report(suite: str, tests: list[Test], kafka: Results, millrace: Results) -> bool:
    """Prints the comparison, and returns whether it is complete and as documented."""
    theirs, ours = ({k: v for test in tests for k, v in it.outcomes(test).items()} for it in [kafka, millrace])
    counts = f"{len(passed(theirs))} pass on Kafka, {len(passed(ours))} on Millrace"
    print(f"{suite}: of {len(theirs | ours)} tests, {counts}, {len(passed(theirs) & passed(ours))} on both")

    excused, faults = exceptions(suite), []
    for test in tests:
        if not (kafka.attempts(test) and millrace.attempts(test)):
            continue
        for name in sorted(missed(test, kafka, millrace)):
            if matches(name, excused):
                print(f"  only on Kafka, a listed exception: {name}")
            else:
                faults.append(f"ONLY ON KAFKA: {name}; see {millrace.file(test, '*.log')}")
        for name in sorted(passed(millrace.outcomes(test)) & passed(theirs) - passed(millrace.attempts(test)[0])):
            print(f"  on Millrace only when repeated: {name}")
    for pattern in excused:
        listed = {name for name in passed(theirs) if fnmatchcase(name, pattern)}
        if listed and listed <= passed(ours):
            faults.append(f"NO LONGER AN EXCEPTION: {pattern}; remove it from {PAGE}")
    for broker, results in [("Kafka", kafka), ("Millrace", millrace)]:
        if unrun := sum(not results.attempts(test) for test in tests):
            faults.append(f"NOT RUN YET on {broker}: {unrun}")
    for fault in faults:
        print(f"  {fault}")
    return not faults
