package sdk_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestRecordsComeBackAsSent(t *testing.T) {
	f := setup(t, 1)
	p, when := f.producer(), time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	headers := []sdk.Header{{Key: "a", Value: []byte("1")}, {Key: "a"}, {Key: "b", Value: []byte{}}}
	receipt, err := p.Send(f.ctx, message{Topic: f.topic, Key: "k", Value: "v", Headers: headers, Timestamp: when})
	rig.Must(t, err)
	rig.Same(t, sdk.Receipt{Topic: f.topic, Timestamp: when}, receipt)
	p.SendAsync(f.ctx, message{Topic: f.topic, Timestamp: when}, nil)
	p.SendAsync(f.ctx, message{Topic: f.topic, Key: "k", Value: "ignored", Tombstone: true, Timestamp: when}, nil)
	rig.Must(t, p.Flush(f.ctx))

	rig.Same(t, []record{
		{Topic: f.topic, Key: "k", Value: "v", Headers: headers, Timestamp: when},
		{Topic: f.topic, Offset: 1, NoKey: true, Timestamp: when},
		{Topic: f.topic, Offset: 2, Key: "k", Tombstone: true, Timestamp: when},
	}, f.read(f.topic))

}

func TestPartitioning(t *testing.T) {
	f := setup(t, 7)
	place := func(p *producer, messages ...message) []int32 {
		partitions := make([]int32, len(messages))
		for i, m := range messages {
			m.Topic = f.topic
			p.SendAsync(f.ctx, m, func(receipt sdk.Receipt, _ error) { partitions[i] = receipt.Partition })
		}
		rig.Must(t, p.Flush(f.ctx))
		return partitions
	}
	roundRobin, sticky := f.producer(), f.producer(sdk.StickyPartitioning(), sdk.Linger(time.Minute))

	for _, p := range []*producer{roundRobin, sticky} {
		// Java's murmur2 gives -973932308, -790332482 and 479470107 for these keys.
		rig.Same(t, []int32{(-973932308 & math.MaxInt32) % 7, (-790332482 & math.MaxInt32) % 7, 479470107 % 7}, place(p, message{Key: "21"}, message{Key: "foobar"}, message{Key: "abc"}))

		rig.Same(t, []int32{0, 6}, place(p, message{Key: "21", Partition: new(int32(0))}, message{Partition: new(int32(6))}))
		_, err := p.Send(f.ctx, message{Topic: f.topic, Partition: new(int32(7))})
		is(t, err, sdk.ErrNotFound)
	}
	rig.Same(t, []int32{0, 1, 2, 3, 4, 5, 6}, slices.Sorted(slices.Values(place(roundRobin, make([]message, 7)...))))
	rig.Same(t, 1, len(slices.Compact(place(sticky, make([]message, 7)...))))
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
	rig.Must(t, p.Close())
	byKey := map[string][]string{}
	for _, r := range f.read(f.topic) {
		byKey[r.Key] = append(byKey[r.Key], r.Value)
	}
	for _, key := range numbers(0, 8) {
		rig.Same(t, numbers(0, 100), byKey[key])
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
	rig.Must(t, p.Close())
	rig.Same(t, []string{"queued", "lingering"}, values(f.read(f.topic)))
}

func TestSerializers(t *testing.T) {
	f := setup(t, 1)
	keys, vals := sdk.JSON[float64](), sdk.Protobuf[*wrapperspb.StringValue]()
	type typed = sdk.Message[float64, *wrapperspb.StringValue]
	p, err := sdk.NewProducer(keys, vals, sdk.Brokers(broker.Addr()))
	rig.Must(t, err)
	p.SendAsync(f.ctx, typed{Topic: f.topic, Key: 0, Value: wrapperspb.String("hello")}, nil)
	p.SendAsync(f.ctx, typed{Topic: f.topic, NoKey: true, Value: wrapperspb.String("")}, nil)
	p.SendAsync(f.ctx, typed{Topic: f.topic, Key: math.NaN()}, nil)
	is(t, p.Flush(f.ctx), sdk.ErrSerialization) // it had no callback, and is not lost in silence
	rig.Must(t, p.Close())

	c, err := sdk.NewConsumer(keys, vals, sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())
	rig.Must(t, err)
	var got []any
	for r, err := range c.Records(f.ctx) {
		rig.Must(t, err)
		got = append(got, r.NoKey, r.Tombstone, r.Value.GetValue())
	}
	rig.Must(t, c.Close())
	rig.Same(t, []any{false, false, "hello", true, false, ""}, got)
}

func TestAcks(t *testing.T) {
	f := setup(t, 1)
	for i, level := range []sdk.AckLevel{sdk.AckAll, sdk.AckLeader, sdk.AckNone} {
		var wire tap
		receipt, err := f.producer(wire.option(), sdk.Acks(level)).Send(f.ctx, message{Topic: f.topic})
		rig.Must(t, err)
		rig.Same(t, []int64{0, 1, -1}[i], receipt.Offset)
		rig.Same(t, []int16{-1, 1, 0}[i], wire.sent(kmsg.Produce)[0].Request.(*kmsg.ProduceRequest).Acks)
	}
	f.eventually("the unacknowledged record is there", func() bool { return len(f.read(f.topic)) == 3 })
}

func TestCompressionType(t *testing.T) {
	f := setup(t, 1)
	value := strings.Repeat("millrace ", 500)
	for id, codec := range []sdk.Codec{sdk.Uncompressed, sdk.Gzip, sdk.Snappy, sdk.LZ4, sdk.Zstd} {
		var wire tap
		_, err := f.producer(wire.option(), sdk.Compression(codec)).Send(f.ctx, message{Topic: f.topic, Value: value})
		rig.Must(t, err)
		rig.Same(t, id, int(wire.batches()[0].Attributes&7))
	}
	rig.Same(t, slices.Repeat([]string{value}, 5), values(f.read(f.topic)))
}

func TestLingerGathersABatch(t *testing.T) {
	f := setup(t, 1)
	var wire tap
	p, began := f.producer(wire.option(), sdk.Linger(2*time.Second)), time.Now()
	p.SendAsync(f.ctx, message{Topic: f.topic}, nil)
	_, err := p.Send(f.ctx, message{Topic: f.topic})
	rig.Must(t, err)
	rig.Same(t, true, time.Since(began) >= 2*time.Second)
	rig.Same(t, 2, wire.batches()[0].NumRecords)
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
		rig.Same(t, true, batch.Length <= 1000)
	}

	want = append(want, strings.Repeat("large", 10_000), "small")
	for _, value := range want[10:] {
		p.SendAsync(f.ctx, message{Topic: f.topic, Value: value}, nil)
	}
	rig.Must(t, p.Flush(f.ctx))
	rig.Same(t, want, values(f.read(f.topic)))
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
	rig.Must(t, p.Flush(f.ctx))
	rig.Same(t, 20, len(f.read(topic)))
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
	rig.Must(t, p.Flush(f.ctx))
	rig.Same(t, true, len(wire.sent(kmsg.Produce)) >= 4)
	for _, req := range wire.sent(kmsg.Produce) {
		rig.Same(t, true, req.bytes <= 3000)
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

	rig.Same(t, true, p.Shutdown(ctx) != nil)
	rig.Same(t, true, errors.Is(<-stuck, sdk.ErrClosed))
}

func TestIdempotenceDropsTheDuplicateOfALostAnswer(t *testing.T) {
	f := setup(t, 1)
	for _, idempotent := range []bool{true, false} {
		p := f.producer(failFirst(1, kmsg.Produce, loseAnswer).option(), sdk.Idempotence(idempotent))
		_, err := p.Send(f.ctx, message{Topic: f.topic, Value: map[bool]string{true: "once", false: "twice"}[idempotent]})
		rig.Must(t, err)
	}
	rig.Same(t, []string{"once", "twice", "twice"}, values(f.read(f.topic)))
}

func TestRetries(t *testing.T) {
	f := setup(t, 1)
	_, err := f.producer(failFirst(2, kmsg.Produce, loseAnswer).option(), sdk.Retries(2)).Send(f.ctx, message{Topic: f.topic, Value: "a"})
	rig.Must(t, err)

	wire := failFirst(2, kmsg.Produce, loseAnswer)
	p := f.producer(wire.option(), sdk.Retries(1))
	_, err = p.Send(f.ctx, message{Topic: f.topic, Value: "b"})
	is(t, err, sdk.ErrNetwork, sdk.ErrRetriable, sdk.ErrMaybeWritten)
	rig.Same(t, 2, len(wire.sent(kmsg.Produce)))

	// The next record must not be taken for a duplicate of the one in doubt.
	_, err = p.Send(f.ctx, message{Topic: f.topic, Value: "c"})
	rig.Must(t, err)
	rig.Same(t, []string{"a", "b", "c"}, values(f.read(f.topic)))
}

func TestRequestAndDeliveryTimeouts(t *testing.T) {
	f := setup(t, 1)
	wire := failFirst(1, kmsg.Produce, swallow)
	_, err := f.producer(wire.option(), sdk.RequestTimeout(time.Second)).Send(f.ctx, message{Topic: f.topic})
	rig.Must(t, err)
	rig.Same(t, 1000, wire.sent(kmsg.Produce)[1].Request.(*kmsg.ProduceRequest).TimeoutMillis)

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
		rig.Must(t, err)
		f.eventually("idle connections are closed", func() bool { return wire.open.Load() == 0 })
	}
	rig.Same(t, "billing,az=eu-1a", wire.sent(kmsg.Produce)[0].clientID)
}

func TestAnEmptyKeySurvivesACopy(t *testing.T) {
	f := setup(t, 1)
	compacted, p := f.newTopic(1, map[string]string{"cleanup.policy": "compact"}), f.producer()
	p.SendAsync(f.ctx, message{Topic: f.topic, KeepEmptyKey: true}, nil)
	p.SendAsync(f.ctx, message{Topic: f.topic, Tombstone: true}, nil)
	rig.Must(t, p.Flush(f.ctx))
	originals := f.read(f.topic)
	rig.Same(t, []bool{false, true}, []bool{originals[0].NoKey, originals[1].NoKey})

	_, err := p.Send(f.ctx, originals[0].Message(compacted))
	rig.Must(t, err)
	_, err = p.Send(f.ctx, originals[1].Message(f.topic))
	rig.Must(t, err)
	originals[0].Topic, originals[1].Offset = compacted, 2
	rig.Same(t, originals, []record{f.read(compacted)[0], f.read(f.topic)[2]})
}

func TestHonouredSettingsReachTheWire(t *testing.T) {
	f := setup(t, 1)
	var text strings.Builder
	for i := range 20_000 {
		text.WriteString(strconv.Itoa(i * i % 1009))
	}
	for codec, level := range map[string]string{"gzip": "1", "lz4": "17", "zstd": "19"} {
		var wire tap
		for _, settings := range []map[string]string{nil, {"compression." + codec + ".level": level}} {
			p := f.producer(wire.option(), sdk.Compression(sdk.Codec(codec)), sdk.Settings(settings))
			_, err := p.Send(f.ctx, message{Topic: f.topic, Value: text.String()})
			rig.Must(t, err)
		}
		if wire.batches()[0].Length == wire.batches()[1].Length {
			t.Errorf("%s: the level makes no difference", codec)
		}
	}

	var wire tap
	f.take(f.member(wire.option(), sdk.Settings(map[string]string{"fetch.min.bytes": "77", "fetch.wait.max.ms": "123"})), 1)
	fetch := wire.sent(kmsg.Fetch)[0].Request.(*kmsg.FetchRequest)
	rig.Same(t, []int32{77, 123}, []int32{fetch.MinBytes, fetch.MaxWaitMillis})

	_, err := f.producer(sdk.Settings(map[string]string{"allow.auto.create.topics": "false", "retry.backoff.max.ms": "1"})).Send(f.ctx, message{Topic: f.topic + "-new"})
	is(t, err, sdk.ErrNotFound)
	_, err = f.consumer(sdk.Topics(f.topic+"-new"), sdk.Settings(map[string]string{"allow.auto.create.topics": "true"})).Lag(f.ctx)
	rig.Must(t, err)
	_, err = f.admin.Partitions(f.ctx, f.topic+"-new")
	rig.Must(t, err)
}
