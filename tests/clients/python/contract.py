"""What the Python programs share of the contract in ../README.md."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Json = dict[str, Any]

LIBRDKAFKA_NAMES = {
    "bootstrap": "bootstrap.servers",
    "codec": "compression.type",
    "acks": "acks",
    "idempotent": "enable.idempotence",
    "max_bytes": "message.max.bytes",
    "isolation": "isolation.level",
}


def main(*commands: Callable[[Json], None]) -> None:
    _, name, options = sys.argv
    {command.__name__: command for command in commands}[name](json.loads(options))


def renamed(options: Json, names: dict[str, str]) -> Json:
    """Those of the options that are in `names`, under the library's names for them."""
    return {theirs: options[ours] for ours, theirs in names.items() if ours in options}


def input_lines() -> Iterator[Any]:
    return map(json.loads, sys.stdin.buffer)


def input_records() -> Iterator[Json]:
    for records in input_lines():
        yield from map(arguments, records)


def arguments(record: Json) -> Json:
    """A record as the keyword arguments that both libraries send with."""
    return {
        "partition": record["partition"],
        "key": _encode(record["key"]),
        "value": _encode(record["value"]),
        "headers": [(name, _encode(value)) for name, value in record["headers"]],
    }


def at_end_of_input(action: Callable[[], None]) -> None:
    def watch() -> None:
        # Not through sys.stdin, whose lock this thread would hold when the program ends first.
        os.read(sys.stdin.fileno(), 1)
        action()

    threading.Thread(target=watch, daemon=True).start()


def emit(event: str, value: object) -> None:
    # In one write, since several programs may share an output.
    print(json.dumps({event: value}, default=bytes.decode) + "\n", end="", flush=True)


def emit_record(
    partition: int,
    offset: int,
    key: bytes | str | None,
    value: bytes | str | None,
    headers: Iterable[tuple[str, bytes | str]],
) -> None:
    record = {"partition": partition, "offset": offset, "key": key, "value": value, "headers": list(headers)}
    emit("record", record)


def _encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()
