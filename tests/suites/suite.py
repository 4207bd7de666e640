"""What every suite is made of, and how its tests are found in its source."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

ROOT = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ["MILLRACE_PEERS_DIR"]).resolve()
KAFKA_JARS = f"{PEERS}/kafka/libs/*"
KAFKA_VERSION = "4.4.0"
JAVA = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
# The first node's. kafka-go's tests know no other.
BOOTSTRAP = "localhost:9092"
SASL_BOOTSTRAP = "localhost:9093"

Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Setup:
    """The cluster that a test expects."""

    nodes: int
    # Over those in brokers.py.
    settings: Mapping[str, str]
    # Keeps tests apart that would see each other's topics.
    label: str = ""


@dataclass(frozen=True)
class Test:
    """One process to run."""

    name: str
    command: list[str]
    directory: Path
    environment: Mapping[str, str]
    setup: Setup
    # From the output to the outcome of the test, and of any subtests that it reports.
    judge: Callable[[str], dict[str, Outcome]]
    # It changes what other tests rely on, so it runs alone, after them.
    is_disruptive: bool = False


def functions(source: str, heading: str) -> dict[str, str]:
    """The bodies of the top-level functions in formatted source. `heading` captures a name."""
    return dict(re.findall(rf"^{heading}([^\n]*\}}$|\n.*?^\}})", source, flags=re.DOTALL | re.MULTILINE))


def reached(bodies: Mapping[str, str], start: str) -> set[str]:
    """The function `start`, and those that it names, directly or through others."""
    found, waiting = {start}, [start]
    while waiting:
        named = set(re.findall(r"\w+", bodies[waiting.pop()])) & bodies.keys() - found
        found |= named
        waiting += named
    return found


def mentions(bodies: Mapping[str, str], start: str, pattern: str) -> bool:
    return any(re.search(pattern, bodies[name]) for name in reached(bodies, start))
