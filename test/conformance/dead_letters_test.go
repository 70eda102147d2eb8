package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Kafka has dead letters from 4.4. These expectations are from its source, and are not run against it.

func startDeadLetters(t *testing.T, settings ...string) (w *worker, letters string) {
	if !onMillrace {
		t.Skip("Kafka 4.3 has no dead letters")
	}
	c, letters := start(t), "dlq."+unique()
	return c.worker(c.groupWith(append(settings, "errors.deadletterqueue.topic.name="+letters)...), c.topic(4).sibling(3)), letters
}

func (c conn) deadLetters(p partition) []string {
	return each(c.consume(p, 0, readCommitted), func(r *kgo.Record) string {
		return fmt.Sprintf("%s=%s %s", r.Key, r.Value, strings.Join(each(r.Headers, func(h kgo.RecordHeader) string {
			return strings.TrimPrefix(h.Key, "__dlq.errors.") + ":" + string(h.Value)
		}), " "))
	})
}

func (w *worker) letter(record string, offset, deliveries int, message string) string {
	return fmt.Sprintf("%s topic:%s partition:3 offset:%d group:%s delivery.count:%d message:%s", record, w.p.topic, offset, w.group, deliveries, message)
}

const rejected, exhausted = "Offset rejected by client.", "Offset delivery count exceeded the threshold."

func TestDeadLettersSayWhichRecordAndWhy(t *testing.T) {
	w, name := startDeadLetters(t, "share.delivery.count.limit=2")
	w.expect("create", w.create(createRequest(name, 2, "errors.deadletterqueue.group.enable=true")).ErrorCode, nil)
	w.write(w.p, keyed(0, "a=1", "b=2", "c=3"))
	w.gets("0-2#1", 10)
	w.ack(verdict(0, 2, reject, accept, release))
	w.gets("2-2#2", 10)
	w.ack(verdict(2, 2, release))
	w.lags(0)
	equal(w.conn, "dead letters", w.deadLetters(w.led(name, 2).sibling(1)), []string{w.letter("=", 0, 1, rejected), w.letter("=", 2, 2, exhausted)})
	for _, bad := range []string{"orders", "__dlq", "dlq.a/b"} {
		w.expect(bad, w.alter(groupResource(w.group), false, "SET errors.deadletterqueue.topic.name="+bad).ErrorCode, kerr.InvalidConfig)
	}
}

func TestDeadLettersWaitUntilTheirTopicOptsIn(t *testing.T) {
	w, name := startDeadLetters(t, "errors.deadletterqueue.copy.record.enable=true")
	w.expect("create", w.create(createRequest(name, 1, "max.message.bytes=600")).ErrorCode, nil)
	letters := w.led(name, 1)
	w.write(w.p, keyed(0, "a=1", "large="+strings.Repeat("x", 600), "c=3").compressed("gzip"))
	w.gets("0-2#1", 10)
	w.ack(verdict(0, 2, reject))
	for range 5 {
		w.getsNothing()
	}
	w.lags(3)
	equal(w.conn, "dead letters", w.deadLetters(letters), nil)
	w.expect("opt in", w.alter(letters.resource(), false, "SET errors.deadletterqueue.group.enable=true").ErrorCode, nil)
	w.lags(0)
	equal(w.conn, "dead letters", w.deadLetters(letters), []string{w.letter("a=1", 0, 1, rejected), w.letter("=", 1, 1, rejected), w.letter("c=3", 2, 1, rejected)})
}

func TestDeadLettersAreDroppedOrTheirTopicMadeIfTheOperatorSaysSo(t *testing.T) {
	w, name := startDeadLetters(t)
	w.write(w.p, numbered(2))
	w.gets("0-1#1", 10)
	w.ack(verdict(0, 0, reject))
	w.expect("unset", w.alter(groupResource(w.group), false, "DELETE errors.deadletterqueue.topic.name").ErrorCode, nil)
	w.lags(1)
	w.expect("set", w.alter(groupResource(w.group), false, "SET errors.deadletterqueue.topic.name="+name).ErrorCode, nil)
	w.expect("allow", w.alter(clusterDefaults, false, "SET errors.deadletterqueue.auto.create.topics.enable=true").ErrorCode, nil)
	defer w.alter(clusterDefaults, false, "DELETE errors.deadletterqueue.auto.create.topics.enable")
	w.ack(verdict(1, 1, reject))
	w.lags(0)
	equal(w.conn, "dead letters", w.deadLetters(w.led(name, 1)), []string{w.letter("=", 1, 1, rejected)})
}
