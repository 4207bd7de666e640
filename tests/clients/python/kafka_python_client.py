"""Drives kafka-python by the contract in ../README.md."""

import signal
import threading
from contextlib import suppress
from functools import partial
from itertools import islice

import kafka
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.consumer.fetcher import ConsumerRecord
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

import contract
from contract import Json

SETTINGS = {
    "bootstrap": "bootstrap_servers",
    "codec": "compression_type",
    "acks": "acks",
    "idempotent": "enable_idempotence",
    "max_bytes": "max_request_size",
}


def produce(options: Json) -> None:
    if options.get("codec") == "none":
        options["codec"] = None
    producer = kafka.KafkaProducer(**contract.renamed(options, SETTINGS))
    sent = [producer.send(options["topic"], **record) for record in contract.input_records()]
    for acknowledgement in sent:
        acknowledgement.get()
    producer.close()


class Listener(kafka.ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: set[kafka.TopicPartition]) -> None:
        pass

    def on_partitions_revoked(self, revoked: set[kafka.TopicPartition]) -> None:
        contract.emit("revoked", [partition.partition for partition in revoked])


def consume(options: Json) -> None:
    settings = contract.renamed(options, SETTINGS | {"group": "group_id", "instance": "group_instance_id"})
    if options.get("cooperative"):
        settings["partition_assignment_strategy"] = [CooperativeStickyAssignor]
    consumer = kafka.KafkaConsumer(
        auto_offset_reset="earliest", heartbeat_interval_ms=200, auto_commit_interval_ms=200, **settings
    )
    consumer.subscribe([options["topic"]], listener=Listener())
    # A poll that times out during a rejoin can lose the new assignment for good, whatever the
    # broker. So this waits without a limit, until it is interrupted as by Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        contract.at_end_of_input(partial(signal.pthread_kill, threading.get_ident(), signal.SIGINT))
        for message in consumer:
            emit_message(message)
    consumer.close()


def read(options: Json) -> None:
    consumer = kafka.KafkaConsumer(**contract.renamed(options, SETTINGS))
    partition = kafka.TopicPartition(options["topic"], options["partition"])
    consumer.assign([partition])
    if "time" in options:
        options["offset"] = consumer.offsets_for_times({partition: options["time"]})[partition].offset
    consumer.seek(partition, options["offset"])
    for message in islice(consumer, options["count"]):
        emit_message(message)
    consumer.close()


def emit_message(message: ConsumerRecord) -> None:
    contract.emit_record(message.partition, message.offset, message.key, message.value, message.headers)


def admin(options: Json) -> None:
    client = kafka.KafkaAdminClient(**contract.renamed(options, SETTINGS))
    for request in contract.input_lines():
        contract.emit("answer", call(client, options["topic"], options["group"], request))
    client.close()


def call(client: kafka.KafkaAdminClient, topic: str, group: str, request: Json) -> object:
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, request.get("config"))
    match request["call"]:
        case "create_topic":
            client.create_topics({topic: {"num_partitions": request["partitions"], "configs": request["config"]}})
        case "grow_topic":
            client.create_partitions({topic: request["partitions"]})
        case "set_config":
            expect_ok(client.alter_configs([resource])["topic"][topic])
        case "delete_topic":
            client.delete_topics([topic])
        case "delete_group":
            expect_ok(client.delete_groups([group])[group])
        case "list_topics":
            return client.list_topics()
        case "count_partitions":
            return len(client.describe_topics([topic])[0]["partitions"])
        case "list_overrides":
            entries = client.describe_configs([resource])["topic"][topic]
            own = "DYNAMIC_TOPIC_CONFIG"
            return {name: entry["value"] for name, entry in entries.items() if entry["config_source"] == own}
        case "list_groups":
            return [listed["group_id"] for listed in client.list_groups()]
        case "describe_group":
            described = client.describe_groups([group])[group]
            return {"state": described["group_state"], "members": len(described["members"])}
        case "list_offsets":
            offsets = client.list_group_offsets(group)[group]
            return {partition.partition: committed.offset for partition, committed in offsets.items()}
        case _:
            raise ValueError(f"unknown call {request}")
    return None


def expect_ok(outcome: str) -> None:
    if outcome != "OK":
        raise RuntimeError(outcome)


contract.main(produce, consume, read, admin)
