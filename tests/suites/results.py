"""What each test did on one broker, kept in files so that a run can be resumed."""

import json
import shutil
from pathlib import Path
from urllib.parse import quote

from suite import PEERS, Outcome, Test


class Results:
    def __init__(self, suite: str, broker: str) -> None:
        self.directory = PEERS / "suites/results" / suite / broker
        self.directory.mkdir(parents=True, exist_ok=True)

    def file(self, test: Test, suffix: str) -> Path:
        return self.directory / (quote(test.name, safe="@") + suffix)

    def attempts(self, test: Test) -> list[dict[str, Outcome]]:
        file = self.file(test, ".jsonl")
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def outcomes(self, test: Test) -> dict[str, Outcome]:
        """Of the test and its subtests: the latest of each, but a pass stands."""
        best: dict[str, Outcome] = {}
        for attempt in self.attempts(test):
            best |= {name: outcome for name, outcome in attempt.items() if best.get(name) != "passed"}
        return best

    def record(self, test: Test, output: Path) -> Outcome:
        """A test that does not say how it ended has failed. The output of the last failure is kept apart."""
        outcomes = {test.name: "failed"} | test.judge(output.read_text(errors="replace"))
        with self.file(test, ".jsonl").open("a") as file:
            print(json.dumps(outcomes), file=file)
        if outcomes[test.name] == "failed":
            shutil.move(output, self.file(test, ".failed.log"))
        return outcomes[test.name]

    def forget(self, test: Test) -> None:
        for suffix in [".jsonl", ".log", ".failed.log"]:
            self.file(test, suffix).unlink(missing_ok=True)
