"""Sends a record in each format with confluent-kafka's serializers at their defaults, and prints what its deserializers read.

Arguments: brokers, the registry's URL. Each format has a topic, and each schema a reference.
"""
import json
import sys
from typing import Any, Callable

from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format, timestamp_pb2

brokers, url = sys.argv[1:]


def registry() -> SchemaRegistryClient:
    """A new client knows nothing that another has cached."""
    return SchemaRegistryClient({"url": url})


def round_trip(topic: str, value: Any, serialize: Callable, deserialize: Callable) -> Any:
    context, failures = SerializationContext(topic, MessageField.VALUE), []
    producer = Producer({"bootstrap.servers": brokers})
    producer.produce(topic, serialize(value, context), on_delivery=lambda error, _: failures.append(error))
    producer.flush()
    assert failures == [None], failures
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    message = consumer.poll(100)
    consumer.close()
    return deserialize(message.value(), context)


def building_on(kind: str, name: str, referred: dict, schema: dict) -> Schema:
    registry().register_schema(kind + "/money", Schema(json.dumps(referred), kind))
    return Schema(json.dumps(schema), kind, [SchemaReference(name, kind + "/money", 1)])


def order_class() -> type:
    pool = descriptor_pool.Default()
    for text in [
        'name: "shop/money.proto" package: "shop" syntax: "proto3" message_type { name: "Money" field { name: "cents" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL } }',
        f"""name: "order.proto" package: "shop" syntax: "proto3" dependency: ["shop/money.proto", "{timestamp_pb2.DESCRIPTOR.name}"]
        message_type {{ name: "Other" field {{ name: "made_at" number: 1 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }} }}
        message_type {{ name: "Order" field {{ name: "item" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }}
                        field {{ name: "price" number: 2 type: TYPE_MESSAGE type_name: ".shop.Money" label: LABEL_OPTIONAL }} }}""",
    ]:
        pool.AddSerializedFile(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


order = {"item": "tea", "price": {"cents": 350}}

avro = building_on(
    "AVRO", "shop.Money", {"type": "record", "name": "shop.Money", "fields": [{"name": "cents", "type": "int"}]},
    {"type": "record", "name": "Order", "namespace": "shop", "fields": [{"name": "item", "type": "string"}, {"name": "price", "type": "shop.Money"}]})
print(json.dumps(round_trip("py-avro", order, AvroSerializer(registry(), avro), AvroDeserializer(registry()))))

Order = order_class()
read = round_trip("py-protobuf", json_format.ParseDict(order, Order()), ProtobufSerializer(Order, registry()), ProtobufDeserializer(Order, schema_registry_client=registry()))
print(json.dumps(json_format.MessageToDict(read)))

schema = building_on(
    "JSON", "money.json", {"type": "object", "properties": {"cents": {"type": "integer"}}},
    {"title": "Order", "type": "object", "properties": {"item": {"type": "string"}, "price": {"$ref": "money.json"}}})
print(json.dumps(round_trip("py-json", order, JSONSerializer(schema, registry()), JSONDeserializer(None, schema_registry_client=registry()))))

try:
    registry().register_schema("py-avro-value", Schema('"string"', "AVRO"))
except SchemaRegistryError as error:
    print(error.http_status_code, error.error_code)
