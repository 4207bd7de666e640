"""Sends a message in each format with confluent-kafka's serializers, and reads it back.

serializers.py BOOTSTRAP REGISTRY_URL USER:TOKEN
"""

import json
import sys

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

bootstrap, url, credentials = sys.argv[1:]
ORDER = {"id": 7, "item": {"name": "tea"}}


def connect():
    """Each client has a cache of its own, so a reader with a new one must ask the registry."""
    return SchemaRegistryClient({"url": url, "basic.auth.user.info": credentials, "timeout": 60})


def round_trip(topic, serializer, deserializer, value):
    context = SerializationContext(topic, MessageField.VALUE)
    producer = Producer({"bootstrap.servers": bootstrap})
    producer.produce(topic, serializer(value, context), partition=0)
    assert producer.flush(60) == 0
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "g", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, 0)])
    assert deserializer(consumer.poll(60).value(), context) == value
    consumer.close()


def refusal(call, *arguments):
    try:
        call(*arguments)
    except SchemaRegistryError as error:
        return error.http_status_code, error.error_code
    raise AssertionError(f"{call.__name__} succeeded")


def record(name, /, **fields):
    fields = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": fields})


def avro():
    registry = connect()
    registry.register_schema("item-avro", Schema(record("shop.Item", name="string"), "AVRO"))
    references = [SchemaReference("shop.Item", "item-avro", 1)]
    schema = Schema(record("shop.Order", id="int", item="shop.Item"), "AVRO", references)
    round_trip("avro", AvroSerializer(registry, schema), AvroDeserializer(connect()), ORDER)

    narrower = Schema(record("shop.Order", id="boolean"), "AVRO")
    assert not registry.test_compatibility("avro-value", narrower)
    assert refusal(registry.register_schema, "avro-value", narrower) == (409, 409)
    assert refusal(registry.delete_subject, "item-avro") == (422, 42206)
    registry.set_compatibility("avro-value", "none")
    assert registry.get_compatibility("avro-value") == "NONE"
    registry.register_schema("avro-value", narrower)
    assert registry.get_versions("avro-value") == [1, 2]
    assert registry.delete_version("avro-value", 2) == 2
    assert registry.delete_version("avro-value", 2, permanent=True) == 2
    assert refusal(connect().get_version, "avro-value", 2) == (404, 40402)


def json_schema():
    registry = connect()
    item = {"type": "object", "properties": {"name": {"type": "string"}}}
    registry.register_schema("item-json", Schema(json.dumps(item), "JSON"))
    order = {"title": "Order", "properties": {"id": {"type": "integer"}, "item": {"$ref": "item.json"}}}
    schema = Schema(json.dumps(order), "JSON", [SchemaReference("item.json", "item-json", 1)])
    reader = JSONDeserializer(None, schema_registry_client=connect())
    round_trip("json", JSONSerializer(schema, registry), reader, ORDER)


def protobuf():
    pool = descriptor_pool.DescriptorPool()
    for file in [
        """name: "shop/item.proto" package: "shop" syntax: "proto3"
        message_type { name: "Item" field { name: "name" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING } }""",
        """name: "order.proto" package: "shop" syntax: "proto3" dependency: "shop/item.proto"
        message_type { name: "First" }
        message_type { name: "Order" field { name: "id" number: 1 label: LABEL_OPTIONAL type: TYPE_INT32 }
          field { name: "item" number: 2 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".shop.Item" } }""",
    ]:
        pool.AddSerializedFile(text_format.Parse(file, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    reader = ProtobufDeserializer(order, {}, connect())
    round_trip("protobuf", ProtobufSerializer(order, connect()), reader, order(**ORDER))
    for settings in [{"auto.register.schemas": False}, {"auto.register.schemas": False, "use.latest.version": True}]:
        round_trip("protobuf", ProtobufSerializer(order, connect(), settings), reader, order(**ORDER))
    assert "message Order {" in connect().get_latest_version("protobuf-value").schema.schema_str


avro()
json_schema()
protobuf()
