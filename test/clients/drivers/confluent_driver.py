"""Drives librdkafka through confluent-kafka."""

from confluent_kafka import Consumer, KafkaException, Producer, ThrottleEvent, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic
from serve import Request, record, serve


def settings(r: Request, extra: dict | None = None) -> dict:
    s = {"bootstrap.servers": ",".join(r.brokers)}
    if r.cert_file:
        s |= {"security.protocol": "SSL", "ssl.ca.location": r.ca, "ssl.certificate.location": r.cert_file, "ssl.key.location": r.cert_file}
    elif r.token_url:
        s |= {"security.protocol": "SASL_SSL", "ssl.ca.location": r.ca, "sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.method": "oidc",
              "sasl.oauthbearer.token.endpoint.url": r.token_url, "sasl.oauthbearer.client.id": r.user, "sasl.oauthbearer.client.secret": r.password}
    elif r.ca:
        s |= {"security.protocol": "SASL_SSL", "ssl.ca.location": r.ca, "sasl.mechanism": "SCRAM-SHA-512",
              "sasl.username": r.user or "admin", "sasl.password": r.password}
    return s | {name: value for name, value in (extra or {}).items() if value}


class Session:
    reader = None
    longest_wait = 0.0

    def producer(self, r: Request) -> None:
        self.writer = Producer(settings(r, {"compression.type": r.codec, "enable.idempotence": r.idempotent, "transactional.id": r.txn,
                                            "throttle_cb": self.note_wait}))
        if r.txn:
            self.writer.init_transactions()

    def send(self, r: Request) -> None:
        errors = []
        for x in r.records:
            self.writer.produce(r.topic, x["value"], x["key"], partition=x["partition"], headers={"h": "v"},
                                on_delivery=lambda error, _: errors.append(error))
        self.writer.flush()
        for error in filter(None, errors):
            raise KafkaException(error)

    def note_wait(self, event: ThrottleEvent) -> None:
        self.longest_wait = max(self.longest_wait, event.throttle_time)

    def throttled(self, r: Request) -> int:
        self.writer.poll(0)
        return int(1000 * self.longest_wait)

    def begin(self, r: Request) -> None:
        self.writer.begin_transaction()

    def commit(self, r: Request) -> None:
        self.writer.commit_transaction()

    def abort(self, r: Request) -> None:
        self.writer.abort_transaction()

    def send_offset(self, r: Request) -> None:
        reader = Consumer(settings(r, {"group.id": r.group}))
        self.writer.send_offsets_to_transaction([TopicPartition(r.topic + "-in", 0, r.number)], reader.consumer_group_metadata())
        reader.close()

    def consumer(self, r: Request) -> None:  # it reads committed by default
        self.reader = Consumer(settings(r, {"group.id": r.group, "auto.offset.reset": "earliest", "group.protocol": r.modern and "consumer"}))
        self.reader.subscribe([r.topic])

    def poll(self, r: Request) -> list:
        records = []
        while (x := self.reader.poll(0 if records else 0.2)) is not None:
            if x.error():
                raise KafkaException(x.error())
            records.append(record(x.partition(), x.offset(), x.key(), x.value(), x.headers()))
        return records

    def close(self, r: Request) -> None:
        self.writer = None
        if self.reader is not None:
            self.reader.close()

    def offset_at(self, r: Request) -> int:
        self.reader = Consumer(settings(r, {"group.id": r.group}))
        return self.reader.offsets_for_times([TopicPartition(r.topic, 0, r.number)])[0].offset

    def create(self, r: Request) -> int:
        admin, resource = AdminClient(settings(r)), ConfigResource("topic", r.topic)
        admin.create_topics([NewTopic(r.topic, 2, 3, config={"retention.ms": str(r.number)})])[r.topic].result()
        admin.create_partitions([NewPartitions(r.topic, 3)])[r.topic].result()
        return int(admin.describe_configs([resource])[resource].result()["retention.ms"].value)

    def delete(self, r: Request) -> None:
        admin = AdminClient(settings(r))
        admin.delete_topics([r.topic])[r.topic].result()


serve(Session)
