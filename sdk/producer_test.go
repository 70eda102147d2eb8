package sdk_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/millrace/millrace/sdk"
)

func TestRecordsComeBackAsSent(t *testing.T) {
	f := setup(t, 1)
	p, when := f.producer(), time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	headers := []sdk.Header{{Key: "a", Value: []byte("1")}, {Key: "a"}, {Key: "b", Value: []byte{}}}
	receipt, err := p.Send(f.ctx, message{Topic: f.topic, Key: "k", Value: "v", Headers: headers, Timestamp: when})
	ok(t, err)
	equal(t, receipt, sdk.Receipt{Topic: f.topic, Timestamp: when})
	p.SendAsync(f.ctx, message{Topic: f.topic, Timestamp: when}, nil)
	p.SendAsync(f.ctx, message{Topic: f.topic, Key: "k", Value: "ignored", Tombstone: true, Timestamp: when}, nil)
	ok(t, p.Flush(f.ctx))

	equal(t, f.read(f.topic), []record{
		{Topic: f.topic, Key: "k", Value: "v", Headers: headers, Timestamp: when},
		{Topic: f.topic, Offset: 1, NoKey: true, Timestamp: when},
		{Topic: f.topic, Offset: 2, Key: "k", Tombstone: true, Timestamp: when},
	})
}

func TestPartitioning(t *testing.T) {
	f := setup(t, 7)
	place := func(p *producer, messages ...message) []int32 {
		partitions := make([]int32, len(messages))
		for i, m := range messages {
			m.Topic = f.topic
			p.SendAsync(f.ctx, m, func(receipt sdk.Receipt, _ error) { partitions[i] = receipt.Partition })
		}
		ok(t, p.Flush(f.ctx))
		return partitions
	}
	roundRobin, sticky := f.producer(), f.producer(sdk.StickyPartitioning(), sdk.Linger(time.Minute))

	for _, p := range []*producer{roundRobin, sticky} {
		// Java's murmur2 gives -973932308, -790332482 and 479470107 for these keys.
		equal(t, place(p, message{Key: "21"}, message{Key: "foobar"}, message{Key: "abc"}),
			[]int32{(-973932308 & math.MaxInt32) % 7, (-790332482 & math.MaxInt32) % 7, 479470107 % 7})
		equal(t, place(p, message{Key: "21", Partition: new(int32(0))}, message{Partition: new(int32(6))}), []int32{0, 6})
		_, err := p.Send(f.ctx, message{Topic: f.topic, Partition: new(int32(7))})
		is(t, err, sdk.ErrNotFound)
	}
	equal(t, slices.Sorted(slices.Values(place(roundRobin, make([]message, 7)...))), []int32{0, 1, 2, 3, 4, 5, 6})
	equal(t, len(slices.Compact(place(sticky, make([]message, 7)...))), 1)
}

func TestManyGoroutinesKeepTheirOrder(t *testing.T) {
	f := setup(t, 3)
	p := f.producer(sdk.BatchSize(1000), sdk.BufferMemory(50_000))
	var wg sync.WaitGroup
	for _, key := range numbers(0, 8) {
		wg.Go(func() {
			for i, value := range numbers(0, 100) {
				// Growing records make the producer raise its batch limit under way.
				padding := []sdk.Header{{Value: make([]byte, i*100)}}
				p.SendAsync(f.ctx, message{Topic: f.topic, Key: key, Value: value, Headers: padding}, nil)
			}
		})
	}
	wg.Wait()
	ok(t, p.Close())
	byKey := map[string][]string{}
	for _, r := range f.read(f.topic) {
		byKey[r.Key] = append(byKey[r.Key], r.Value)
	}
	for _, key := range numbers(0, 8) {
		equal(t, byKey[key], numbers(0, 100))
	}
	_, err := p.Send(f.ctx, message{Topic: f.topic})
	is(t, err, sdk.ErrClosed)
}

func TestAnEndedContextDoesNotDropQueuedRecords(t *testing.T) {
	f := setup(t, 1)
	p := f.producer(sdk.Linger(time.Minute))
	ctx, cancel := context.WithCancel(f.ctx)
	p.SendAsync(ctx, message{Topic: f.topic, Value: "queued"}, nil)
	cancel()
	_, err := p.Send(ctx, message{Topic: f.topic, Value: "too late"})
	is(t, err, context.Canceled)

	ctx, cancel = context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	_, err = p.Send(ctx, message{Topic: f.topic, Value: "lingering"})
	is(t, err, sdk.ErrTimeout, sdk.ErrRetriable, sdk.ErrMaybeWritten)
	ok(t, p.Close())
	equal(t, values(f.read(f.topic)), []string{"queued", "lingering"})
}

func TestSerializers(t *testing.T) {
	f := setup(t, 1)
	keys, vals := sdk.JSON[float64](), sdk.Protobuf[*wrapperspb.StringValue]()
	type typed = sdk.Message[float64, *wrapperspb.StringValue]
	p, err := sdk.NewProducer(keys, vals, sdk.Brokers(broker.Addr()))
	ok(t, err)
	p.SendAsync(f.ctx, typed{Topic: f.topic, Key: 0, Value: wrapperspb.String("hello")}, nil)
	p.SendAsync(f.ctx, typed{Topic: f.topic, NoKey: true, Value: wrapperspb.String("")}, nil)
	p.SendAsync(f.ctx, typed{Topic: f.topic, Key: math.NaN()}, nil)
	is(t, p.Flush(f.ctx), sdk.ErrSerialization) // it had no callback, and is not lost in silence
	ok(t, p.Close())

	c, err := sdk.NewConsumer(keys, vals, sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())
	ok(t, err)
	var got []any
	for r, err := range c.Records(f.ctx) {
		ok(t, err)
		got = append(got, r.NoKey, r.Tombstone, r.Value.GetValue())
	}
	ok(t, c.Close())
	equal(t, got, []any{false, false, "hello", true, false, ""})
}

func TestAcks(t *testing.T) {
	f := setup(t, 1)
	for i, level := range []sdk.AckLevel{sdk.AckAll, sdk.AckLeader, sdk.AckNone} {
		var wire tap
		receipt, err := f.producer(wire.option(), sdk.Acks(level)).Send(f.ctx, message{Topic: f.topic})
		ok(t, err)
		equal(t, receipt.Offset, []int64{0, 1, -1}[i])
		equal(t, wire.sent(kmsg.Produce)[0].Request.(*kmsg.ProduceRequest).Acks, []int16{-1, 1, 0}[i])
	}
	f.eventually("the unacknowledged record is there", func() bool { return len(f.read(f.topic)) == 3 })
}

func TestCompressionType(t *testing.T) {
	f := setup(t, 1)
	value := strings.Repeat("millrace ", 500)
	for id, codec := range []sdk.Codec{sdk.Uncompressed, sdk.Gzip, sdk.Snappy, sdk.LZ4, sdk.Zstd} {
		var wire tap
		_, err := f.producer(wire.option(), sdk.Compression(codec)).Send(f.ctx, message{Topic: f.topic, Value: value})
		ok(t, err)
		equal(t, int(wire.batches()[0].Attributes&7), id)
	}
	equal(t, values(f.read(f.topic)), slices.Repeat([]string{value}, 5))
}

func TestLingerGathersABatch(t *testing.T) {
	f := setup(t, 1)
	var wire tap
	p, began := f.producer(wire.option(), sdk.Linger(2*time.Second)), time.Now()
	p.SendAsync(f.ctx, message{Topic: f.topic}, nil)
	_, err := p.Send(f.ctx, message{Topic: f.topic})
	ok(t, err)
	equal(t, time.Since(began) >= 2*time.Second, true)
	equal(t, wire.batches()[0].NumRecords, 2)
}

func TestBatchSize(t *testing.T) {
	f := setup(t, 1)
	var wire tap
	p := f.producer(wire.option(), sdk.BatchSize(1000), sdk.Linger(time.Minute))
	want := slices.Repeat([]string{strings.Repeat("x", 300)}, 10)
	for _, value := range want {
		p.SendAsync(f.ctx, message{Topic: f.topic, Value: value}, nil)
	}
	f.eventually("full batches leave without lingering", func() bool { return len(wire.batches()) >= 3 })
	for _, batch := range wire.batches() {
		equal(t, batch.Length <= 1000, true)
	}

	want = append(want, strings.Repeat("large", 10_000), "small")
	for _, value := range want[10:] {
		p.SendAsync(f.ctx, message{Topic: f.topic, Value: value}, nil)
	}
	ok(t, p.Flush(f.ctx))
	equal(t, values(f.read(f.topic)), want)
}

func TestARefusedRecordDoesNotSpoilLaterBatches(t *testing.T) {
	f := setup(t, 1)
	topic := f.newTopic(1, map[string]string{"max.message.bytes": "2000"})
	p := f.producer(sdk.BatchSize(1000))
	_, err := p.Send(f.ctx, message{Topic: topic, Value: strings.Repeat("x", 50_000)})
	is(t, err, sdk.ErrRecordTooLarge)
	for range 20 {
		p.SendAsync(f.ctx, message{Topic: topic, Value: strings.Repeat("x", 300)}, nil)
	}
	ok(t, p.Flush(f.ctx))
	equal(t, len(f.read(topic)), 20)
}

func TestMaxRequestSize(t *testing.T) {
	f := setup(t, 8)
	var wire tap
	p := f.producer(wire.option(), sdk.MaxRequestSize(3000), sdk.Linger(time.Minute))
	_, err := p.Send(f.ctx, message{Topic: f.topic, Value: strings.Repeat("x", 3000)})
	is(t, err, sdk.ErrRecordTooLarge)
	for range 8 {
		p.SendAsync(f.ctx, message{Topic: f.topic, Value: strings.Repeat("x", 1000)}, nil)
	}
	ok(t, p.Flush(f.ctx))
	equal(t, len(wire.sent(kmsg.Produce)) >= 4, true)
	for _, req := range wire.sent(kmsg.Produce) {
		equal(t, req.bytes <= 3000, true)
	}
}

func TestBufferMemory(t *testing.T) {
	f := setup(t, 1)
	p := f.producer(failFirst(math.MaxInt32, kmsg.Produce, swallow).option(), sdk.BufferMemory(2000))
	_, err := p.Send(f.ctx, message{Topic: f.topic, Value: strings.Repeat("x", 2000)})
	is(t, err, sdk.ErrRecordTooLarge)

	stuck := make(chan error, 1)
	p.SendAsync(f.ctx, message{Topic: f.topic, Value: strings.Repeat("x", 1500)}, func(_ sdk.Receipt, err error) { stuck <- err })
	ctx, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	_, err = p.Send(ctx, message{Topic: f.topic, Value: strings.Repeat("x", 1500)})
	is(t, err, sdk.ErrTimeout, sdk.ErrRetriable) // it never got in, so it was not written

	equal(t, p.Shutdown(ctx) != nil, true)
	equal(t, errors.Is(<-stuck, sdk.ErrClosed), true)
}

func TestIdempotenceDropsTheDuplicateOfALostAnswer(t *testing.T) {
	f := setup(t, 1)
	for _, idempotent := range []bool{true, false} {
		p := f.producer(failFirst(1, kmsg.Produce, loseAnswer).option(), sdk.Idempotence(idempotent))
		_, err := p.Send(f.ctx, message{Topic: f.topic, Value: map[bool]string{true: "once", false: "twice"}[idempotent]})
		ok(t, err)
	}
	equal(t, values(f.read(f.topic)), []string{"once", "twice", "twice"})
}

func TestRetries(t *testing.T) {
	f := setup(t, 1)
	_, err := f.producer(failFirst(2, kmsg.Produce, loseAnswer).option(), sdk.Retries(2)).Send(f.ctx, message{Topic: f.topic, Value: "a"})
	ok(t, err)

	wire := failFirst(2, kmsg.Produce, loseAnswer)
	p := f.producer(wire.option(), sdk.Retries(1))
	_, err = p.Send(f.ctx, message{Topic: f.topic, Value: "b"})
	is(t, err, sdk.ErrNetwork, sdk.ErrRetriable, sdk.ErrMaybeWritten)
	equal(t, len(wire.sent(kmsg.Produce)), 2)

	// The next record must not be taken for a duplicate of the one in doubt.
	_, err = p.Send(f.ctx, message{Topic: f.topic, Value: "c"})
	ok(t, err)
	equal(t, values(f.read(f.topic)), []string{"a", "b", "c"})
}

func TestRequestAndDeliveryTimeouts(t *testing.T) {
	f := setup(t, 1)
	wire := failFirst(1, kmsg.Produce, swallow)
	_, err := f.producer(wire.option(), sdk.RequestTimeout(time.Second)).Send(f.ctx, message{Topic: f.topic})
	ok(t, err)
	equal(t, wire.sent(kmsg.Produce)[1].Request.(*kmsg.ProduceRequest).TimeoutMillis, 1000)

	never := failFirst(math.MaxInt32, kmsg.Metadata, swallow)
	_, err = f.producer(never.option(), sdk.RequestTimeout(200*time.Millisecond), sdk.DeliveryTimeout(time.Second)).Send(f.ctx, message{Topic: f.topic})
	is(t, err, sdk.ErrTimeout, sdk.ErrRetriable)
}

func TestClientIDZoneAndIdleConnections(t *testing.T) {
	f := setup(t, 1)
	var wire tap
	p := f.producer(wire.option(), sdk.ClientID("billing"), sdk.Zone("eu-1a"), sdk.ConnectionsMaxIdle(500*time.Millisecond))
	for range 2 {
		_, err := p.Send(f.ctx, message{Topic: f.topic})
		ok(t, err)
		f.eventually("idle connections are closed", func() bool { return wire.open.Load() == 0 })
	}
	equal(t, wire.sent(kmsg.Produce)[0].clientID, "billing,az=eu-1a")
}
