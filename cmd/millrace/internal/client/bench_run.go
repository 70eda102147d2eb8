package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/cmd/millrace/internal/latency"
	"github.com/millrace/millrace/sdk"
)

// readBackWait is how long bench waits for the next acknowledged record before it calls the rest lost.
const readBackWait = time.Minute

type benchRun struct {
	flags    benchFlags
	options  []sdk.Option
	starts   map[sdk.TopicPartition]int64 // the topic's ends before the run
	payloads *payloads

	began          time.Time
	acked, checked atomic.Int64
	dueSoFar       atomic.Int64 // a time.Duration
	ack, endToEnd  latency.Histogram
}

func (b *benchRun) run(ctx context.Context) (report benchReport, err error) {
	producer, err := sdk.NewProducer(sdk.Bytes(), sdk.Bytes(), b.options...)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, shutDown(ctx, producer)) }()
	// Connecting and getting a producer id are not what is being measured.
	if _, err := producer.Send(ctx, rawMessage{Topic: b.flags.topic, Value: []byte(`{"millrace-bench":"warm-up"}`)}); err != nil {
		return report, err
	}
	var tail *rawConsumer
	if b.flags.read == readAtTail {
		if tail, err = b.openConsumer(ctx); err != nil {
			return report, err
		}
	}

	report = benchReport{Partitions: len(b.starts), RecordSize: b.flags.recordSize}
	group, running := errgroup.WithContext(ctx)
	written, allWritten := context.WithCancel(running)
	defer allWritten()
	b.began = time.Now()
	group.Go(func() error {
		if err := b.write(running, producer); err != nil {
			return err
		}
		report.Records = b.acked.Load()
		report.Produce, report.Ack = measure(report.Records, b.flags.recordSize, time.Since(b.began)), b.ack.Summary()
		allWritten()
		return nil
	})
	if tail != nil {
		group.Go(func() (err error) {
			report.Consume, err = b.readBack(running, written, tail, b.began)
			report.EndToEnd = b.endToEnd.Summary()
			return err
		})
	}
	if err = group.Wait(); err == nil && b.flags.read == readAfter {
		began := time.Now()
		if tail, err = b.openConsumer(ctx); err == nil {
			report.Consume, err = b.readBack(ctx, written, tail, began)
		}
	}
	report.Checked = b.checked.Load()
	return report, err
}

func (b *benchRun) write(ctx context.Context, producer *sdk.Producer[[]byte, []byte]) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	for sequence := int64(0); ctx.Err() == nil; sequence++ {
		// At a fixed rate a record's latency counts from when it was due, so a stall shows in all that it delays.
		due := time.Since(b.began)
		if b.flags.rate > 0 {
			due = time.Duration(float64(sequence) / float64(b.flags.rate) * float64(time.Second))
		}
		if limit := b.flags.records; limit > 0 && sequence == limit || limit == 0 && sequence > 0 && due >= b.flags.duration {
			break
		}
		if b.flags.rate > 0 {
			time.Sleep(due - time.Since(b.began))
		}
		b.dueSoFar.Store(int64(due))
		partition, value := int32(sequence%int64(len(b.starts))), b.payloads.make(sequence, due)
		message := rawMessage{Topic: b.flags.topic, Value: value.bytes, Partition: &partition}
		producer.SendAsync(ctx, message, func(_ sdk.Receipt, err error) {
			if err != nil {
				fail(err)
				return
			}
			value.release()
			b.ack.Add(time.Since(b.began) - due)
			b.acked.Add(1)
		})
	}
	_ = producer.Flush(ctx) // each failure has gone to its callback
	return context.Cause(ctx)
}

func (b *benchRun) openConsumer(ctx context.Context) (*rawConsumer, error) {
	var numbers []int32
	for tp := range b.starts {
		numbers = append(numbers, tp.Partition)
	}
	consumer, err := sdk.NewConsumer(sdk.Bytes(), sdk.Bytes(), append(b.options, sdk.Partitions(b.flags.topic, numbers...), sdk.StartAt(sdk.Earliest()))...)
	if err != nil {
		return nil, err
	}
	_, err = consumer.Lag(ctx) // connects
	for tp, offset := range b.starts {
		if offset > 0 && err == nil {
			err = consumer.Seek(ctx, sdk.AtOffset(offset), tp)
		}
	}
	if err != nil {
		return nil, errors.Join(err, consumer.Close())
	}
	return consumer, nil
}

// readBack checks records until written has ended and all that were acknowledged have come. It closes the consumer.
func (b *benchRun) readBack(ctx, written context.Context, consumer *rawConsumer, began time.Time) (rate *throughput, err error) {
	defer func() { err = errors.Join(err, consumer.Close()) }()
	checker := checker{payloads: b.payloads, seen: make([]int64, len(b.starts))}
	lastArrival := time.Now()
	for written.Err() == nil || b.checked.Load() < b.acked.Load() {
		waiting, cancel := written, func() {}
		if written.Err() != nil {
			waiting, cancel = context.WithTimeout(ctx, readBackWait)
		}
		records, err := consumer.Poll(waiting)
		expired := errors.Is(waiting.Err(), context.DeadlineExceeded)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil && expired:
			return nil, fmt.Errorf("check failed: %s never came back", count(b.acked.Load()-b.checked.Load(), "acknowledged record"))
		case errors.Is(err, context.Canceled): // the writer has finished
			continue
		case err != nil:
			return nil, err
		}
		lastArrival = time.Now()
		for _, r := range records {
			if due, ours, err := checker.check(r); err != nil {
				return nil, err
			} else if ours {
				b.endToEnd.Add(lastArrival.Sub(b.began) - due)
				b.checked.Add(1)
			}
		}
	}
	return new(measure(b.checked.Load(), b.flags.recordSize, lastArrival.Sub(began))), nil
}

func (b *benchRun) progressLine() string {
	acked, due := b.acked.Load(), time.Duration(b.dueSoFar.Load())
	done := float64(due) / float64(b.flags.duration)
	if b.flags.records > 0 {
		done = float64(acked) / float64(b.flags.records)
	}
	return fmt.Sprintf("%s%.0f MiB written, %.0f checked, p99 %.0f ms", bar(done),
		mebibytes(acked*int64(b.flags.recordSize)), mebibytes(b.checked.Load()*int64(b.flags.recordSize)), b.ack.Percentile(99))
}
