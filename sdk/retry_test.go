package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

var thrice = sdk.RetryHandler(sdk.RetryPolicy{Attempts: 3, Backoff: time.Millisecond})

func header(r record, key string) string {
	for _, h := range r.Headers {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return "missing"
}

// troubled fails twice for "2", always for "4", and permanently for "6".
func troubled(done *notes) sdk.Handler[string, string] {
	var failures atomic.Int32
	return func(ctx context.Context, r record) error {
		switch {
		case r.Value == "2" && failures.Add(1) <= 2, r.Value == "4":
			return errBoom
		case r.Value == "6":
			return fmt.Errorf("wrapped: %w", sdk.Permanent(errBoom))
		}
		return done.handle(ctx, r)
	}
}

func TestRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	for name, loop := range loops {
		for _, workers := range []int{1, 3} {
			t.Run(fmt.Sprint(name, workers), func(t *testing.T) {
				f := setup(t, 1)
				f.fillKeyed(0, 9, 3)
				dead := f.newTopic(1, nil)
				var done notes
				rig.Must(t, loop(f, f.member(thrice, sdk.DeadLetters(dead), sdk.Workers(workers, sdk.ByKey), sdk.UntilEnd()), troubled(&done)))
				rig.Same(t, strings.Fields("0 1 2 3 5 7 8"), slices.Compact(sorted(done.all())))
				rig.Same(t, 9, f.committed())
				rig.Same(t, []string{"4", "6"}, sorted(f.settled(dead)))
				for _, letter := range f.read(dead) {
					attempts := header(letter, sdk.HeaderDeadLetterAttempts)
					if name != "AtLeastOnceBatch" {
						rig.Same(t, map[string]string{"4": "3", "6": "1"}[letter.Value], attempts)
					}
					rig.Same(t, letter.Value, header(letter, sdk.HeaderDeadLetterOffset))
				}
			})
		}
	}
}

func TestADeadLetterSaysFromWhereAndWhy(t *testing.T) {
	f := setup(t, 1)
	dead, when := f.newTopic(1, nil), time.Now().Add(-time.Hour)
	p := f.producer()
	own := []sdk.Header{{Key: "own", Value: []byte("kept")}, {Key: sdk.HeaderDeadLetterError, Value: []byte("of an earlier death")}}
	p.SendAsync(f.ctx, message{Topic: f.topic, Key: "k", Value: "not JSON", Headers: own, Timestamp: when}, nil)
	p.SendAsync(f.ctx, message{Topic: f.topic, KeepEmptyKey: true, Value: "7"}, nil)
	rig.Must(t, p.Close())
	c, err := sdk.NewConsumer(sdk.String(), sdk.JSON[int](), sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.Group("g"+f.topic),
		sdk.StartAt(sdk.Earliest()), sdk.UntilEnd(), sdk.DeadLetters(dead), sdk.Acks(sdk.AckNone), sdk.TransactionalID("the application's"))
	rig.Must(t, err)
	defer c.Close()
	rig.Must(t, c.AtLeastOnce(f.ctx, func(context.Context, sdk.Record[string, int]) error {
		return errors.New("x" + strings.Repeat("é", 1<<20))
	}))

	letters := f.read(dead)
	got := []string{letters[0].Key, letters[0].Value}
	for _, h := range letters[0].Headers[:7] {
		got = append(got, h.Key+"="+string(h.Value))
	}
	rig.Same(t, []string{
		"k", "not JSON", "own=kept", "dead-letter-topic=" + f.topic, "dead-letter-partition=0", "dead-letter-offset=0",
		"dead-letter-timestamp=" + strconv.FormatInt(when.UnixMilli(), 10), "dead-letter-group=g" + f.topic, "dead-letter-attempts=1",
	}, got)

	rig.Same(t, true, strings.Contains(header(letters[0], sdk.HeaderDeadLetterError), "invalid character"))
	rig.Same(t, "x"+strings.Repeat("é", 511), header(letters[1], sdk.HeaderDeadLetterError))
	rig.Same(t, false, letters[1].NoKey)
}

func TestARecordIsNotCommittedUnlessItWasHandledOrSetAside(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 6)...)
	c := f.member(thrice)
	is(t, c.AtLeastOnce(f.ctx, troubled(new(notes))), errBoom)
	rig.Must(t, c.Close())
	rig.Same(t, 4, f.committed())

	c = f.member(sdk.DeadLetters(f.newTopic(1, map[string]string{"max.message.bytes": "100"})))
	is(t, c.AtLeastOnce(f.ctx, troubled(new(notes))), sdk.ErrRecordTooLarge)
	rig.Must(t, c.Close())
	rig.Same(t, 4, f.committed())

	// A long wait keeps the member in its group, and gives way to a stop.
	var log notes
	var wire tap
	c = f.member(log.logger(), wire.option(), sdk.MaxPollInterval(2*time.Second), sdk.RetryHandler(sdk.RetryPolicy{Attempts: 2, Backoff: time.Hour}))
	ended := background(func() error { return c.AtLeastOnce(f.ctx, troubled(new(notes))) })
	f.eventually("it has waited past max.poll.interval.ms", func() bool { return len(wire.sent(kmsg.Heartbeat)) > 25 })
	c.Stop()
	rig.Must(t, ended())
	rig.Same(t, []bool{true, false}, []bool{log.has("trying a record again"), log.has("leaving the group")})
	rig.Same(t, 4, f.committed())
}

func TestExactlyOnceCommitsNothingOfAFailedAttempt(t *testing.T) {
	t.Parallel()
	for _, workers := range []int{1, 3} {
		t.Run(fmt.Sprint(workers), func(t *testing.T) {
			f := setup(t, 1)
			f.fillKeyed(0, 9, 3)
			out, squares, dead := f.newTopic(1, nil), f.newTopic(1, nil), f.newTopic(1, nil)
			// The commit of the first dead letter is lost with the process.
			wire := &tap{}
			var buried atomic.Bool
			wire.faults = func(req kmsg.Request) fault {
				if produce, is := req.(*kmsg.ProduceRequest); is && strings.Contains(string(produce.Topics[0].Partitions[0].Records), "dead-letter") {
					buried.Store(true)
				} else if req.Key() == kmsg.EndTxn.Int16() && buried.Load() {
					wire.dead.Store(true)
					return dropRequest
				}
				return deliver
			}
			run := func(options ...sdk.Option) error {
				c, handle := f.member(thrice, sdk.DeadLetters(dead), sdk.Workers(workers, sdk.ByKey), sdk.UntilEnd()), troubled(new(notes))
				defer c.Close()
				p := f.producer(append(options, sdk.TransactionalID(f.topic))...)
				return sdk.ExactlyOnce(f.ctx, c, p, func(ctx context.Context, r record, tx *tx) error {
					if r.Value == "8" {
						r.Value = strings.Repeat("too large", 1<<20)
					}
					square := sdk.Message[string, int64]{Topic: squares, Value: r.Offset * r.Offset}
					return errors.Join(tx.Send(ctx, r.Message(out)), sdk.WithTypes(tx, sdk.String(), sdk.JSON[int64]()).Send(ctx, square), handle(ctx, r))
				})
			}
			rig.Same(t, true, run(wire.option(), sdk.RequestTimeout(2*time.Second)) != nil)
			rig.Must(t, run())
			rig.Same(t, strings.Fields("0 1 2 3 5 7"), sorted(f.settled(out)))
			rig.Same(t, strings.Fields("0 1 25 4 49 9"), sorted(f.settled(squares)))
			rig.Same(t, []string{"4", "6", "8"}, f.settled(dead))
		})
	}
}
