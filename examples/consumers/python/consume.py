"""Prints a Spoke topic's events as JSON lines, reading Avro through a schema registry.

pip install -r requirements.txt
python consume.py localhost:9092 http://localhost:8081 hubspot.deals
"""

import argparse
import contextlib
import json
import uuid
from pathlib import Path

from confluent_kafka import Consumer, KafkaException
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a Spoke topic's events.")
    parser.add_argument("brokers")
    parser.add_argument("registry")
    parser.add_argument("topic")
    parser.add_argument("schema", nargs="?", type=Path, help="read every event as this Avro schema, however old")
    args = parser.parse_args()

    registry = SchemaRegistryClient({"url": args.registry})
    decode = AvroDeserializer(registry, args.schema.read_text() if args.schema else None)
    context = SerializationContext(args.topic, MessageField.VALUE)
    consumer = Consumer(
        {
            "bootstrap.servers": args.brokers,
            # A new group each time, so it starts from the beginning. A service keeps one name.
            "group.id": f"example-{uuid.uuid4()}",
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
        }
    )
    consumer.subscribe([args.topic])
    with contextlib.closing(consumer), contextlib.suppress(KeyboardInterrupt):
        while True:
            message = consumer.poll(1)
            if message is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            # A tombstone decodes to None. Numbers arrive as Decimal, and times as datetime.
            event = decode(message.value(), context)
            key = (message.key() or b"").decode()
            print(json.dumps({"key": key, "event": event}, default=str), flush=True)


if __name__ == "__main__":
    main()
