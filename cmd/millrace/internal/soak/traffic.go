package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/cmd/millrace/internal/latency"
)

const (
	topic       = "soak"
	partitions  = 16
	recordBytes = 1 << 10
	// stallLimit is how long a record may wait to be acknowledged, or a reader for one that has been.
	stallLimit = time.Minute
	// pollWait is how often a reader that gets nothing looks whether the writer is done.
	pollWait = 100 * time.Millisecond
)

// traffic is records whose bytes follow from their partition and offset, so that any number can be checked in fixed memory.
type traffic struct {
	acked   atomic.Int64
	written atomic.Bool
	acks    latency.Histogram
}

func (t *traffic) total() int64 { return t.acked.Load() }

// valueAt does not compress.
func valueAt(partition int32, offset int64) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(offset*partitions+int64(partition)))
	value := make([]byte, recordBytes)
	_, _ = rand.NewChaCha8(seed).Read(value)
	return value
}

// createTopic has segments sealed within minutes, and not after the usual six hours.
func createTopic(ctx context.Context, client *kgo.Client) error {
	_, err := kadm.NewClient(client).CreateTopic(ctx, partitions, 1, map[string]*string{"retention.ms": new("-1"), "segment.ms": new("120000")}, topic)
	return err
}

func (t *traffic) write(ctx context.Context, client *kgo.Client, load Load) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	perSecond := load.BytesPerSecond / recordBytes
	pace := rate.NewLimiter(rate.Limit(perSecond), int(perSecond/100+1))
	for serial, began := int64(0), time.Now(); time.Since(began) < load.Length && pace.Wait(ctx) == nil; serial++ {
		partition, offset, sent := int32(serial%partitions), serial/partitions, time.Now()
		client.Produce(ctx, &kgo.Record{Partition: partition, Value: valueAt(partition, offset)}, func(r *kgo.Record, err error) {
			switch {
			case err != nil:
				fail(fmt.Errorf("writing a record: %w", err))
			case r.Offset != offset:
				fail(fmt.Errorf("record %d of partition %d was given offset %d", offset, partition, r.Offset))
			default:
				t.acks.Add(time.Since(sent))
				t.acked.Add(1)
			}
		})
	}
	_ = client.Flush(ctx) // it fails only with the context
	t.written.Store(ctx.Err() == nil)
	return context.Cause(ctx)
}

// read returns once it has seen every record of a writer that is done.
func (t *traffic) read(ctx context.Context, client *kgo.Client) error {
	client.AddConsumeTopics(topic)
	var next [partitions]int64
	var last error
	for seen, progressed := int64(0), time.Now(); !t.written.Load() || seen < t.total(); {
		poll, cancel := context.WithTimeout(ctx, pollWait)
		fetches := client.PollFetches(poll)
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		}
		if err := fetches.Err(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			last = err
		}
		for r := range fetches.RecordsAll() {
			if want := next[r.Partition]; r.Offset != want || !bytes.Equal(r.Value, valueAt(r.Partition, want)) {
				return fmt.Errorf("partition %d lacks the record that was written at offset %d", r.Partition, want)
			}
			next[r.Partition]++
			seen, progressed = seen+1, time.Now()
		}
		if seen < t.total() && time.Since(progressed) > stallLimit {
			return errors.Join(fmt.Errorf("only %d of %d acknowledged records can be read", seen, t.total()), last)
		}
	}
	return nil
}
