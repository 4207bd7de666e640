"""Drives the kcat program by the contract in ../README.md."""

import json
import subprocess
from itertools import groupby

import contract
from contract import LIBRDKAFKA_NAMES, Json


def kcat(options: Json, *arguments: str) -> list[str]:
    settings = contract.renamed(options, LIBRDKAFKA_NAMES)
    return ["kcat", *(f"-X{name}={value}" for name, value in settings.items()), *arguments]


def produce(options: Json) -> None:
    for records in contract.input_lines():
        for flags, run in groupby(records, produce_flags):
            lines = "".join(map(produce_line, run))
            subprocess.run(kcat(options, "-P", "-t", options["topic"], *flags), input=lines.encode(), check=True)


def produce_flags(record: Json) -> list[str]:
    """What kcat can only say for a whole run of records."""
    flags = [f"-p{record['partition']}", *(f"-H{name}={value}" for name, value in record["headers"])]
    if record["key"] is not None:
        flags.append("-K\t")
    if record["value"] is None:
        flags.append("-Z")
    return flags


def produce_line(record: Json) -> str:
    key = "" if record["key"] is None else record["key"] + "\t"
    return key + (record["value"] or "") + "\n"


def consume(options: Json) -> None:
    settings = ["-Xauto.offset.reset=earliest", "-Xheartbeat.interval.ms=200", "-Xauto.commit.interval.ms=200"]
    relay(kcat(options, "-uJ", *settings, "-G", options["group"], options["topic"]))


def read(options: Json) -> None:
    start = f"s@{options['time']}" if "time" in options else options["offset"]
    place = ["-t", options["topic"], f"-p{options['partition']}", f"-o{start}", f"-c{options['count']}"]
    relay(kcat(options, "-uJ", "-C", *place))


def relay(command: list[str]) -> None:
    """Prints what kcat consumes until it ends, which the end of input asks it to."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        contract.at_end_of_input(process.terminate)
        for message in map(json.loads, process.stdout):
            flat = message.get("headers", [])
            headers = zip(flat[::2], flat[1::2], strict=True)
            contract.emit_record(message["partition"], message["offset"], message["key"], message["payload"], headers)
    raise SystemExit(process.returncode)


contract.main(produce, consume, read)
