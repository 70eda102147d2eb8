"""Drives kafka-python, 2.0 or 3."""

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, KafkaAdminClient, NewPartitions, NewTopic
from kafka.structs import OffsetAndMetadata
from serve import Request, record, serve

POLL_MS = 10_000  # 3.0 can hang for good if a poll runs out while it joins its group


def settings(r: Request, **extra: object) -> dict:
    s = dict(bootstrap_servers=r.brokers)
    if r.ca:
        s |= dict(security_protocol="SASL_SSL", ssl_cafile=r.ca, sasl_mechanism="SCRAM-SHA-512",
                  sasl_plain_username="admin", sasl_plain_password=r.password)
    return s | {name: value for name, value in extra.items() if value}


class Session:
    client = None

    def producer(self, r: Request) -> None:
        self.client = KafkaProducer(**settings(r, compression_type=r.codec, enable_idempotence=r.idempotent, transactional_id=r.txn))
        if r.txn:
            self.client.init_transactions()

    def send(self, r: Request) -> None:
        for sent in [self.client.send(r.topic, x["value"].encode(), x["key"].encode(), [("h", b"v")], x["partition"]) for x in r.records]:
            sent.get()

    def begin(self, r: Request) -> None:
        self.client.begin_transaction()

    def commit(self, r: Request) -> None:
        self.client.commit_transaction()

    def abort(self, r: Request) -> None:
        self.client.abort_transaction()

    def send_offset(self, r: Request) -> None:
        self.client.send_offsets_to_transaction({TopicPartition(r.topic + "-in", 0): OffsetAndMetadata(r.number, "", -1)}, r.group)

    def consumer(self, r: Request) -> None:
        self.client = KafkaConsumer(r.topic, **settings(r, group_id=r.group, auto_offset_reset="earliest", isolation_level=r.committed and "read_committed"))

    def poll(self, r: Request) -> list:
        return [record(x.partition, x.offset, x.key, x.value, x.headers) for xs in self.client.poll(POLL_MS).values() for x in xs]

    def close(self, r: Request) -> None:
        if self.client:
            self.client.close()

    def offset_at(self, r: Request) -> int:
        self.client, partition = KafkaConsumer(**settings(r)), TopicPartition(r.topic, 0)
        return self.client.offsets_for_times({partition: r.number})[partition].offset

    def create(self, r: Request) -> int:
        self.client = KafkaAdminClient(**settings(r))
        self.client.create_topics([NewTopic(r.topic, 2, 3, topic_configs={"retention.ms": str(r.number)})])
        self.client.create_partitions({r.topic: NewPartitions(3)})
        described = self.client.describe_configs([ConfigResource("topic", r.topic, {"retention.ms": None})])
        if isinstance(described, list):  # 2.0 returns the raw responses
            return int(described[0].resources[0][4][0][1])
        return int(described["topic"][r.topic]["retention.ms"]["value"])

    def delete(self, r: Request) -> None:
        self.client.delete_topics([r.topic])


serve(Session)
