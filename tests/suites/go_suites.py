"""The suites of franz-go and kafka-go, at the versions in tests/clients/go/go.mod."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from suite import BOOTSTRAP, KAFKA_VERSION, PEERS, ROOT, SASL_BOOTSTRAP, Outcome, Setup, Test, functions, mentions

OUTCOMES: dict[str, Outcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def franz_go() -> Iterator[Test]:
    environment = {
        "KGO_SEEDS": BOOTSTRAP,
        "KGO_TEST_RECORDS": "20000",
        "KGO_TEST_SCRAM_SEEDS": SASL_BOOTSTRAP,
        "KGO_TEST_OAUTH_SEEDS": SASL_BOOTSTRAP,
        "KGO_TEST_SCRAM": "adminscram256:admin-secret-256",
    }
    setup = Setup(3, {"group.share.delivery.count.limit": "10", "group.share.min.record.lock.duration.ms": "1000"})
    package = download("github.com/twmb/franz-go") / "pkg/kgo"
    return tests_in(package, "", r"getSeedBrokers\(|scramSeeds|oauthSeeds", environment, setup)


def kafka_go() -> Iterator[Test]:
    # Its README asks for the second from Kafka 2.3.1 on.
    environment = {"KAFKA_VERSION": KAFKA_VERSION, "KAFKA_SKIP_NETTEST": "1"}
    setup = Setup(1, {"message.max.bytes": "200000000"})
    module = download("github.com/segmentio/kafka-go")
    address = r'"(localhost|127\.0\.0\.1)(:909\d)?"|saslTestConnect'
    for prefix in ["", "compress/", "sasl/", "topics/"]:
        yield from tests_in(module / prefix, prefix, address, environment, setup)


def download(module: str) -> Path:
    return Path(json.loads(go(ROOT / "tests/clients/go", "mod", "download", "-json", module))["Dir"])


def go(directory: Path, *arguments: str) -> bytes:
    return subprocess.check_output(["go", *arguments], cwd=directory, env=os.environ | {"GOTOOLCHAIN": "auto"})


def build(package: Path, binary: Path) -> None:
    """With a copy of the module's files, since Go wants to update kafka-go's and its cache is read-only."""
    module = next(it for it in [package, *package.parents] if (it / "go.mod").exists())
    with tempfile.TemporaryDirectory() as scratch:
        for name in ["go.mod", "go.sum"]:
            shutil.copyfile(module / name, Path(scratch, name))
        go(package, "test", "-c", "-vet=off", "-mod=mod", f"-modfile={scratch}/go.mod", "-o", str(binary))


def tests_in(
    package: Path, prefix: str, needs_broker: str, environment: Mapping[str, str], setup: Setup
) -> Iterator[Test]:
    """Those that reach code which matches `needs_broker`. Each is a process, so that a panic ends no other."""
    binary = PEERS / "suites" / str(package).partition("github.com/")[2].replace("/", "-")
    if not binary.exists():
        build(package, binary)
    source = "".join(file.read_text() for file in sorted(package.glob("*_test.go")))
    bodies = functions(source, r"func (\w+)[^\n]*?\{(?=\n|[^\n]*\}$)")

    def judge(output: str) -> dict[str, Outcome]:
        lines = re.findall(r"--- (PASS|FAIL|SKIP): (\S+) \(", output)
        return {prefix + name: OUTCOMES[word] for word, name in lines}

    for name in bodies:
        if name.startswith("Test") and name != "TestMain" and mentions(bodies, name, needs_broker):
            command = [str(binary), "-test.v", "-test.parallel=8", f"-test.run=^{name}$"]
            yield Test(prefix + name, command, package, environment, setup, judge)
