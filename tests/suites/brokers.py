"""A cluster of either broker, from the same settings, on fixed ports of the namespace that the suites run in."""

import hashlib
import os
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from suite import JAVA, KAFKA_JARS, Setup

START_SECONDS = 180
KAFKA = [*JAVA, "-Xmx1500m", "-Dorg.apache.logging.log4j.level=WARN", "-cp", KAFKA_JARS]
# The users that kafka-go's tests expect.
SCRAM_USERS = {bits: (f"adminscram{bits}", f"admin-secret-{bits}") for bits in [256, 512]}
ADD_SCRAM = [f"--add-scram=SCRAM-SHA-{n}=[name={name},password={secret}]" for n, (name, secret) in SCRAM_USERS.items()]
LOGINS = {
    "PLAIN": 'plain.PlainLoginModule required user_adminplain="admin-secret" user_node="n" username="node" password="n"',
    "SCRAM-SHA-256": "scram.ScramLoginModule required",
    "SCRAM-SHA-512": "scram.ScramLoginModule required",
    "OAUTHBEARER": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="admin"',
}


def port(node: int) -> int:
    """For clients. The next three are for SASL, the controller and HTTP."""
    return 9082 + 10 * node


def settings_of(node: int, setup: Setup, is_kafka: bool) -> dict[str, object]:
    settings: dict[str, object] = {
        "node.id": node,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://localhost:{port(node)},CONTROLLER://localhost:{port(node) + 2}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(f"{n}@localhost:{port(n) + 2}" for n in range(1, setup.nodes + 1)),
        # Kafka's default, which the suites count on.
        "group.initial.rebalance.delay.ms": 3000,
        # A busy machine must not look like a failure.
        "broker.session.timeout.ms": 60000,
        "replica.lag.time.max.ms": 60000,
        "controller.quorum.election.timeout.ms": 3000,
        "controller.quorum.fetch.timeout.ms": 6000,
        "transaction.state.log.min.isr": 1,
        "share.coordinator.state.topic.min.isr": 1,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    for topic in ["offsets.topic", "transaction.state.log", "share.coordinator.state.topic"]:
        settings |= {f"{topic}.num.partitions": 3, f"{topic}.replication.factor": setup.nodes}
    if setup.nodes > 1:
        settings["broker.rack"] = f"RACK{node}"
    for mechanism, login in LOGINS.items():
        for listener in ["sasl_plaintext", "controller"]:
            key = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            settings[key] = f"org.apache.kafka.common.security.{login};"
    settings |= {
        "listeners": f"{settings['listeners']},SASL_PLAINTEXT://localhost:{port(node) + 1}",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    if not is_kafka:
        return settings | {"http.listener": f"127.0.0.1:{port(node) + 3}", **setup.settings}
    return settings | {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        # Millrace takes no unsigned tokens, so it keeps its default: all but OAUTHBEARER.
        "sasl.enabled.mechanisms": ",".join(LOGINS),
        # The authorizer needs the quorum, so the quorum must not need the authorizer.
        "sasl.mechanism.controller.protocol": "PLAIN",
        "super.users": "User:node",
        **setup.settings,
    }


@contextmanager
def running(millrace: Path | None, setup: Setup, logs: Path) -> Iterator[Callable[[], None]]:
    """An empty cluster that serves, of the binary `millrace` or else of Kafka, and a check that all its nodes live."""
    nodes: dict[Path, subprocess.Popen[bytes]] = {}

    def check() -> None:
        for log, process in nodes.items():
            if process.poll() is not None:
                raise SystemExit(f"suites: a node ended with status {process.returncode}; see {log}")

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="suites-")))
        for node in range(1, setup.nodes + 1):
            file, log = scratch / f"{node}.properties", logs / f"node-{node}.log"
            settings = settings_of(node, setup, not millrace) | {"log.dirs": scratch / str(node)}
            file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            output = stack.enter_context(log.open("ab"))
            if not millrace:
                storage = ["kafka.tools.StorageTool", "format", "-t", "bWlsbHJhY2Utc3VpdGVzLg", "-c", file]
                subprocess.run([*KAFKA, *storage, *ADD_SCRAM], check=True, stdout=output)
            command = [millrace, "serve", file] if millrace else [*KAFKA, "kafka.Kafka", file]
            nodes[log] = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
            stack.callback(nodes[log].kill)
        deadline = time.monotonic() + START_SECONDS
        while any(brokers_known_to(node) < setup.nodes for node in range(1, setup.nodes + 1)):
            check()
            if time.monotonic() > deadline:
                raise SystemExit(f"suites: the cluster did not start; see {logs}/node-*.log")
            time.sleep(0.2)
        if millrace:
            store_scram_users()
        yield check


def store_scram_users() -> None:
    """Does by AlterUserScramCredentials what Kafka's format step does."""

    def compact(field: bytes) -> bytes:
        return bytes([len(field) + 1]) + field

    for mechanism, (bits, (name, password)) in enumerate(SCRAM_USERS.items(), 1):
        salt, iterations = os.urandom(16), 4096
        salted = hashlib.pbkdf2_hmac(f"sha{bits}", password.encode(), salt, iterations)
        user = compact(name.encode()) + struct.pack(">bi", mechanism, iterations) + compact(salt) + compact(salted)
        # The header, no deletion and one upsertion.
        request = bytes.fromhex("0033 0000 00000000 ffff 00 01 02") + user + bytes(2)
        with socket.create_connection(("localhost", port(1)), timeout=START_SECONDS) as connection:
            connection.sendall(struct.pack(">i", len(request)) + request)
            answer = connection.recv(int.from_bytes(connection.recv(4, socket.MSG_WAITALL), "big"), socket.MSG_WAITALL)
        if name.encode() + bytes(2) not in answer:
            raise SystemExit(f"suites: the user {name} was not stored: {answer!r}")


def brokers_known_to(node: int) -> int:
    metadata_v1_for_no_topics = bytes.fromhex("0000000e 0003 0001 00000000 ffff 00000000")
    try:
        with socket.create_connection(("localhost", port(node)), timeout=5) as connection:
            connection.sendall(metadata_v1_for_no_topics)
            # After the length and the correlation id.
            return int.from_bytes(connection.recv(12, socket.MSG_WAITALL)[8:], "big")
    except OSError:
        return 0
