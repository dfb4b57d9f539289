"""Prints a stream's whole source transactions as JSON lines, in commit order, with nothing but Confluent's own client.

usage: regroup.py BROKERS REGISTRY_URL STREAM
"""

import json
import math
import sys
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

Json = dict[str, Any]
Position = tuple[int, int]


class Topics:
    """Reads each topic forwards, with a consumer of its own."""

    def __init__(self, brokers: str) -> None:
        self.config = {
            "bootstrap.servers": brokers,
            "group.id": "regroup",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
        }
        self.consumers: dict[str, Consumer] = {}

    def open(self, topic: str, offset: int) -> Consumer:
        if topic not in self.consumers:
            self.consumers[topic] = Consumer(self.config)
            self.consumers[topic].assign([TopicPartition(topic, 0, offset)])
        return self.consumers[topic]

    def read(self, topic: str, first: int, last: int | None = None) -> Iterator[tuple[Any, Any]]:
        """The keys and values from one offset to another, or to the topic's present end."""
        consumer, offset = self.open(topic, first), first - 1
        if last is None:
            last = consumer.get_watermark_offsets(TopicPartition(topic, 0), timeout=30)[1] - 1
        while offset < last:
            if (message := consumer.poll(30)) is None:
                sys.exit(f"offset {last} of {topic} has not come in 30 seconds")
            if (error := message.error()) is not None and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            at = message.offset() or 0
            offset = at - 1 if error else at
            if error is None and first <= at <= last:
                yield message.key(), message.value()


def position(at: Json) -> Position:
    return at["csn"], at["seq"]


def name(table: Json) -> str:
    return f"{table['schema']}.{table['table']}"


def image(event: Json, side: str) -> Json | None:
    """A row without the columns that the log lacks, and with text for what Avro or JSON cannot hold."""
    if event[side] is None:
        return None
    row = event[side] | event[f"{side}_special"]
    return {column: plain(value) for column, value in row.items() if column not in event[f"{side}_absent"]}


def plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def change(at: Position, table: str, op: str, before: Json | None, after: Json | None) -> tuple[Position, Json]:
    return at, {"seq": at[1], "table": table, "op": op, "before": before, "after": after}


def batch(commit: Json, topics: Topics, decode: Any, names: dict[int, str]) -> list[tuple[Position, Json]]:
    """The changes that a commit record announces, in order."""
    changes = []
    for part in commit["tables"]:
        topic, first, last = part["topic"], part["first_offset"], part["last_offset"]
        taken, count = position(commit["previous"]), 0
        for _, value in topics.read(topic, first, last):
            event = decode(value)
            if (at := position(event["source"])) > taken:  # Otherwise it is a repeat.
                taken, count = at, count + 1
                table = names.setdefault(part["table"], name(event["source"]))
                changes.append(change(at, table, event["op"], image(event, "before"), image(event, "after")))
        if (count, taken) != (part["count"], position(part["last"])):
            sys.exit(f"gap: offsets {first} to {last} of {topic} should hold {part['count']} changes, but hold {count}")
    for ddl in map(json.loads, commit["ddl"]):
        table = names.setdefault(ddl["table"], name((ddl["after"] or ddl["before"])["name"]))
        changes.append(change(position(ddl["position"]), table, "ddl", ddl["before"], ddl["after"]))
    for truncate in commit["truncates"]:
        changes.append(change(position(truncate["position"]), names[truncate["table"]], "truncate", None, None))
    return sorted(changes, key=lambda found: found[0])


def regroup(topics: Topics, decode: Any, stream: str) -> Iterator[Json]:
    state = {key.decode(): json.loads(value or "null") for key, value in topics.read(f"{stream}._state", 0)}
    tables = [record["def"] for key, record in state.items() if key.startswith("table/") and record]
    # A truncate has only its table's id, so every change goes by the table's latest name.
    names = {table["id"]: name(table["name"]) for table in tables}
    # Retention says where it has cut the stream, which is always between two transactions.
    start: Json = state["trimmed"]["start"] if "trimmed" in state else {"offset": 0, "position": {"csn": 0, "seq": 0}}
    last, load = position(start["position"]), ""
    pending: list[tuple[Position, Json]] = []
    for _, value in topics.read(f"{stream}._commits", start["offset"]):
        commit = decode(value)
        if commit["format"] > 1:
            sys.exit(f"{stream} has format {commit['format']}, and this reads format 1")
        if (previous := position(commit["previous"])) != last:
            if position(commit["last"]) <= last:  # A repeat.
                continue
            sys.exit(f"gap: {stream}._commits lacks the changes after {last}, up to {previous}")
        last = position(commit["last"])
        if commit["open_transaction"].startswith("load ") and commit["open_transaction"] != load:
            load, pending = commit["open_transaction"], []  # A load that begins again replaces the earlier try.
        pending += batch(commit, topics, decode, names)
        if commit["boundary"]:
            if load:  # It is one transaction, whatever CSNs it spans.
                pending = [(last, found[1]) for found in pending]
            for csn, changes in groupby(pending, key=lambda found: found[0][0]):
                yield {"csn": csn, "changes": [found[1] for found in changes]}
            load, pending = "", []
        for reload in commit.get("reloads", []):
            yield {"csn": reload["csn"], "table": names[reload["table"]], "reload": reload["stage"]}


def main(brokers: str, registry_url: str, stream: str) -> None:
    topics = Topics(brokers)
    try:
        for transaction in regroup(topics, AvroDeserializer(SchemaRegistryClient({"url": registry_url})), stream):
            print(json.dumps(transaction, default=str))
    except KafkaException as error:
        sys.exit(f"cannot read stream {stream}: {error.args[0].str()}")
    finally:
        for consumer in topics.consumers.values():
            consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
