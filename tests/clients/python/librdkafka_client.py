"""Drives librdkafka, through confluent-kafka, by the contract in ../README.md."""

import threading
from concurrent.futures import Future
from typing import Any

import confluent_kafka as kafka
from confluent_kafka import admin as kafka_admin

import contract
from contract import LIBRDKAFKA_NAMES, Json
from librdkafka_login import log_in

AMID_FAULTS = {
    "socket.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 2000,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.max.ms": 1000,
}


def connection(options: Json) -> Json:
    return contract.renamed(options, LIBRDKAFKA_NAMES) | (AMID_FAULTS if options.get("faults") else {})


def produce(options: Json) -> None:
    def delivered(error: kafka.KafkaError | None, message: kafka.Message) -> None:
        if error:
            raise kafka.KafkaException(error)
        if options.get("faults"):
            offset = -1 if message.offset() is None else message.offset()
            record = {"partition": message.partition(), "offset": offset, "value": message.value()}
            contract.emit("acknowledged", record)

    producer = kafka.Producer(connection(options))
    for record in contract.input_records():
        producer.produce(options["topic"], on_delivery=delivered, **record)
        producer.poll(0)
    producer.flush()


def consume(options: Json) -> None:
    def revoked(_consumer: kafka.Consumer, partitions: list[kafka.TopicPartition]) -> None:
        contract.emit("revoked", [partition.partition for partition in partitions])

    settings = connection(options) | contract.renamed(options, {"group": "group.id", "instance": "group.instance.id"})
    settings |= {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 200}
    settings |= {"group.protocol": "consumer"} if options.get("server_assigned") else {"heartbeat.interval.ms": 200}
    if options.get("cooperative"):
        settings["partition.assignment.strategy"] = "cooperative-sticky"
    consumer = kafka.Consumer(settings)
    consumer.subscribe([options["topic"]], on_revoke=revoked)
    ended = threading.Event()
    contract.at_end_of_input(ended.set)
    while not ended.is_set():
        if (message := consumer.poll(0.1)) is not None:
            emit_message(message)
    consumer.close()


def read(options: Json) -> None:
    # The library wants a group id even from a consumer that never joins or commits.
    settings = contract.renamed(options, LIBRDKAFKA_NAMES) | {"group.id": "unused", "enable.auto.commit": False}
    consumer = kafka.Consumer(settings)
    start = [kafka.TopicPartition(options["topic"], options["partition"], options.get("offset", 0))]
    if "time" in options:
        start[0].offset = options["time"]
        start = consumer.offsets_for_times(start)
    consumer.assign(start)
    for _ in range(options["count"]):
        emit_message(consumer.poll())
    consumer.close()


def transact(options: Json) -> None:
    producer = kafka.Producer(connection(options) | {"transactional.id": options["group"]})
    consumer = kafka.Consumer(connection(options) | {"group.id": options["group"]})
    producer.init_transactions()
    for transaction in contract.input_lines():
        producer.begin_transaction()
        for record in transaction["records"]:
            producer.produce(options["topic"], **contract.arguments(record))
        offsets = [kafka.TopicPartition(options["topic"], 0, transaction["offset"])]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.flush()
        if transaction["commit"]:
            producer.commit_transaction()
        else:
            producer.abort_transaction()
        contract.emit("answer", None)
    consumer.close()


def emit_message(message: kafka.Message) -> None:
    if message.error():
        raise kafka.KafkaException(message.error())
    headers = message.headers() or []
    contract.emit_record(message.partition(), message.offset(), message.key(), message.value(), headers)


def admin(options: Json) -> None:
    client = kafka_admin.AdminClient(contract.renamed(options, LIBRDKAFKA_NAMES))
    for request in contract.input_lines():
        contract.emit("answer", call(client, options["topic"], options["group"], request))


def call(client: kafka_admin.AdminClient, topic: str, group: str, request: Json) -> object:
    resource = kafka_admin.ConfigResource("topic", topic)
    match request["call"]:
        case "create_topic":
            new = kafka_admin.NewTopic(topic, request["partitions"], config=request["config"])
            return only(client.create_topics([new]))
        case "grow_topic":
            return only(client.create_partitions([kafka_admin.NewPartitions(topic, request["partitions"])]))
        case "set_config":
            for name, value in request["config"].items():
                resource.add_incremental_config(
                    kafka_admin.ConfigEntry(name, value, incremental_operation=kafka_admin.AlterConfigOpType.SET)
                )
            return only(client.incremental_alter_configs([resource]))
        case "delete_topic":
            return only(client.delete_topics([topic]))
        case "list_topics":
            return list(client.list_topics().topics)
        case "count_partitions":
            return len(only(client.describe_topics(kafka.TopicCollection([topic]))).partitions)
        case "list_overrides":
            own = kafka_admin.ConfigSource.DYNAMIC_TOPIC_CONFIG.value
            entries = only(client.describe_configs([resource]))
            return {name: entry.value for name, entry in entries.items() if entry.source == own}
        case "list_groups":
            return [listed.group_id for listed in client.list_consumer_groups().result().valid]
        case "describe_group":
            described = only(client.describe_consumer_groups([group]))
            return {"state": described.state.name, "members": len(described.members)}
        case "list_offsets":
            offsets = only(client.list_consumer_group_offsets([kafka.ConsumerGroupTopicPartitions(group)]))
            return {partition.partition: partition.offset for partition in offsets.topic_partitions}
        case "delete_group":
            return only(client.delete_consumer_groups([group]))
    raise ValueError(f"unknown call {request}")


def only(futures: dict[Any, Future]) -> Any:
    [future] = futures.values()
    return future.result()


contract.main(log_in, produce, consume, read, transact, admin)
