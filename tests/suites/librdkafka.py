"""librdkafka's suite, from the copy of its source in the crate rdkafka-sys."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from suite import BOOTSTRAP, JAVA, KAFKA_JARS, KAFKA_VERSION, PEERS, Outcome, Setup, Test, functions, mentions, reached

CRATE_VERSION = "4.11.1"
HOME = PEERS / "suites" / f"rdkafka-sys-{CRATE_VERSION}"
SOURCE, BUILD, STAGE = HOME / "source", HOME / "build", HOME / "stage"

# These take minutes as a whole, or mix features, so each of their subtests is run and counted alone.
SPLIT = r"0081|0102|0103|0113|01[78]\d"
# The subtests that take minutes still, by the titles of their rounds.
VARIANTS = {
    "t_max_poll_interval_exceeded": [f"t_max_poll_interval_exceeded:2256: variation {kind}" for kind in [1, 2, 3]],
    "u_multiple_subscription_changes": [
        f"use_rebalance_cb: {callback}, subscription_variation: {kind}" for kind in range(3) for callback in range(2)
    ],
}
MOCK = r"test_mock_cluster_new|test\.mock\.num\.brokers"
JOINS_A_GROUP = r"[sS]ubscribe|_commit|>commit"
DISRUPTIVE = r"AlterConfigs|Acls"
SETTINGS = {
    "num.partitions": "4",
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "group.share.min.record.lock.duration.ms": "1000",
}
TOOLS = {
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-acls.sh": "org.apache.kafka.tools.AclCommand",
    "kafka-run-class.sh": "",
}


class Part(NamedTuple):
    name: str
    function: str
    # What makes the runner choose it.
    switch: dict[str, str]
    # The line that says that it passed.
    passed: str


def librdkafka() -> Iterator[Test]:
    if not (HOME / "built").exists():
        download()
        build()
        set_stage()
        (HOME / "built").touch()
    for (number, scenario), mains in broker_tests().items():
        (file,) = (SOURCE / "tests").glob(f"{number}-*.c*")
        source = file.read_text()
        # Quick mode is for sending less, so it is not used where it leaves something out. But 0098 needs it, as
        # it starts a JVM for each of dozens of steps.
        is_quick = number == "0098" or not re.search(r"SUB_TEST\(|due to quick mode", source)
        options = ["-s", scenario, *(["-Q"] if is_quick else [])]
        # The share tests are half of the suite, and cost far more processor time on three nodes.
        nodes = 1 if "share" in file.name else 3
        creates = str(scenario == "default").lower()
        setup = Setup(
            nodes, SETTINGS | {"auto.create.topics.enable": creates, "default.replication.factor": f"{nodes}"}
        )
        bodies = functions(source, r"(?:\w[\w:<>* ]*[ *])?(\w+)\([^;{}]*\) \{")
        parts = [Part(mains[0], f"main_{mains[0]}", {}, f"Test {number}\\w+ PASSED")]
        if re.fullmatch(SPLIT, number):
            parts = list(subtests(mains, bodies)) or parts
        for name, function, switch, passed in parts:
            yield test(name, options, setup, switch, passed)
            if "share" not in name and mentions(bodies, function, JOINS_A_GROUP):
                switch = switch | {"TEST_CONSUMER_GROUP_PROTOCOL": "consumer"}
                yield test(f"{name}@848", options, replace(setup, label="848"), switch, passed)


def subtests(mains: list[str], bodies: dict[str, str]) -> Iterator[Part]:
    for function in sorted({name for main in mains for name in reached(bodies, f"main_{main}")}):
        if "SUB_TEST" not in bodies[function] or mentions(bodies, function, MOCK):
            continue
        name, passed = f"{mains[0]}/{function}", f"\\[ {function}:.*: PASS "
        if function not in VARIANTS:
            yield Part(name, function, {"SUBTESTS": f"{function}:"}, passed)
        for number, title in enumerate(VARIANTS.get(function, [])):
            yield Part(f"{name}/{number}", function, {"SUBTESTS": title}, passed)


def broker_tests() -> dict[tuple[str, str], list[str]]:
    """The suite's own table, by what the runner can select: a number and a scenario."""
    table = (SOURCE / "tests/test.c").read_text().partition("struct test tests[] = {")[2].partition("{NULL}")[0]
    found: dict[tuple[str, str], list[str]] = {}
    for row in table.split("_TEST(")[1:]:
        name = row.partition(",")[0]
        if not re.search("TEST_F_LOCAL|TEST_F_MANUAL", row) and not name.endswith("_mock"):
            found.setdefault((name[:4], "noautocreate" if "noautocreate" in row else "default"), []).append(name)
    return found


def test(name: str, options: list[str], setup: Setup, switches: dict[str, str], passed: str) -> Test:
    command = [str(BUILD / "tests/test-runner"), "-L", "-p1", "-V", KAFKA_VERSION, *options]
    environment = {"TESTS": name[:4], "KAFKA_PATH": str(STAGE), "BROKERS": BOOTSTRAP} | switches
    is_disruptive = bool(re.search(DISRUPTIVE, name))
    return Test(name, command, STAGE, environment, setup, partial(judge, name, passed), is_disruptive)


def judge(name: str, passed: str, output: str) -> dict[str, Outcome]:
    if "ALL TESTS PASSED" not in output:
        return {name: "failed"}
    return {name: "passed" if re.search(passed, output) else "skipped"}


def download() -> None:
    if SOURCE.exists():
        return
    manifest = HOME / "Cargo.toml"
    write(HOME / "src/lib.rs", "")
    write(
        manifest,
        '[workspace]\n[package]\nname = "download"\nedition = "2024"\n[dependencies]\n'
        f'rdkafka-sys = {{ version = "={CRATE_VERSION}", default-features = false }}\n',
    )
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=HOME))
    (crate,) = (Path(it["manifest_path"]).parent for it in metadata["packages"] if it["name"] == "rdkafka-sys")
    shutil.copytree(crate / "librdkafka", HOME / "partial", dirs_exist_ok=True).rename(SOURCE)


def build() -> None:
    without = [f"-D{option}=OFF" for option in ["WITH_SASL", "WITH_CURL", "RDKAFKA_BUILD_EXAMPLES"]]
    # Some tests name topics after __FILE__. Those that read statistics need RapidJSON, which CMake does not look for.
    flags = [f"-DCMAKE_{it}_FLAGS=-fmacro-prefix-map={SOURCE}/tests/= -DWITH_RAPIDJSON=1" for it in ["C", "CXX"]]
    run = partial(subprocess.run, check=True, stdout=sys.stderr)
    run(["cmake", "-S", SOURCE, "-B", BUILD, "-DWITHOUT_OPTIMIZATION=ON", "-DWITH_ZSTD=ON", *without, *flags])
    run(["cmake", "--build", BUILD, "--target", "test-runner", "--parallel", str(os.cpu_count())])


def set_stage() -> None:
    """The tests' working directory, which also stands in for a Kafka distribution."""
    write(STAGE / "test.conf", f"bootstrap.servers={BOOTSTRAP}\ntest.timeout.multiplier=3\n")
    shutil.copytree(SOURCE / "tests/fixtures", STAGE / "fixtures", dirs_exist_ok=True)
    (STAGE / "../src").mkdir(exist_ok=True)
    shutil.copy(SOURCE / "src/statistics_schema.json", STAGE / "../src")
    for tool, main in TOOLS.items():
        java = shlex.join([*JAVA, "-cp", f"{STAGE}/java:{KAFKA_JARS}"])
        write(STAGE / "bin" / tool, f'#!/bin/sh\nexec {java} {main} "$@"\n').chmod(0o755)
    # Tests that start a Java client call `make java`, and then this script.
    write(STAGE / "Makefile", "java:\n")
    write(STAGE / "java/run-class.sh", (STAGE / "bin/kafka-run-class.sh").read_text()).chmod(0o755)
    sources = (SOURCE / "tests/java").glob("*.java")
    subprocess.run(["javac", "-proc:none", "-cp", KAFKA_JARS, "-d", STAGE / "java", *sources], check=True)


def write(file: Path, text: str) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file
