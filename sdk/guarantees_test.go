package sdk_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

// doomed is a group member whose tap can cut it off, so that it cleans nothing up.
func (f *fixture) doomed(wire *tap, options ...sdk.Option) *consumer {
	return f.member(append(options, wire.option(), sdk.SessionTimeout(6*time.Second), sdk.RequestTimeout(3*time.Second))...)
}

func collect(seen *[]string, failAt string, fail func() error) sdk.Handler[string, string] {
	return func(_ context.Context, r record) error {
		*seen = append(*seen, r.Value)
		if r.Value == failAt {
			return fail()
		}
		return nil
	}
}

func TestAtLeastOnceRepeatsWhatDidNotFinish(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 6)...)
	var seen []string

	failing := f.member()
	is(t, failing.AtLeastOnce(f.ctx, collect(&seen, "1", func() error { return errBoom })), errBoom)
	rig.Same(t, 1, f.committed())
	panics(t, func() error { return failing.AtLeastOnce(f.ctx, collect(&seen, "2", func() error { panic(errBoom) })) })
	rig.Must(t, failing.Close()) // as a deferred call would

	// It is killed within a handler, while committing as eagerly as it can.
	var wire tap
	killed := f.doomed(&wire, sdk.AutoCommitInterval(0))
	panics(t, func() error {
		return killed.AtLeastOnce(f.ctx, collect(&seen, "2", func() error { wire.dead.Store(true); panic(errBoom) }))
	})

	rig.Must(t, f.member(sdk.UntilEnd()).AtLeastOnce(f.ctx, collect(&seen, "", nil)))
	rig.Same(t, []string{"0", "1", "1", "2", "2", "2", "3", "4", "5"}, seen)
	rig.Same(t, 6, f.committed())
}

func TestAtLeastOnceFromLatestKeepsItsStart(t *testing.T) {
	f := setup(t, 1)
	f.fill("before")
	var wire tap
	c := f.doomed(&wire, sdk.AutoOffsetReset(sdk.ResetLatest), sdk.AutoCommitInterval(time.Hour))
	ctx, cancel := context.WithCancel(f.ctx)
	outcome := make(chan error)
	go func() { outcome <- c.AtLeastOnce(ctx, collect(new([]string), "", nil)) }()
	f.eventually("the start is committed", func() bool { return f.committed() == 1 })
	cancel()
	rig.Must(t, <-outcome)
}

func TestAtMostOnceNeverRepeats(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 9)...)
	var seen []string

	failing := f.member(sdk.MaxPollRecords(4))
	is(t, failing.AtMostOnce(f.ctx, collect(&seen, "1", func() error { return errBoom })), errBoom)
	rig.Must(t, failing.Close())
	rig.Same(t, 2, f.committed()) // the untouched rest of the batch is given back

	var wire tap
	killed := f.doomed(&wire, sdk.MaxPollRecords(4))
	panics(t, func() error {
		return killed.AtMostOnce(f.ctx, collect(&seen, "2", func() error { wire.dead.Store(true); panic(errBoom) }))
	})

	rig.Must(t, f.member(sdk.UntilEnd()).AtMostOnce(f.ctx, collect(&seen, "", nil)))
	rig.Same(t, []string{"0", "1", "2", "6", "7", "8"}, seen)
}

func copyTo(topic string, after func(record)) func(context.Context, record, *tx) error {
	return func(ctx context.Context, r record, tx *tx) error {
		err := tx.Send(ctx, message{Topic: topic, Value: r.Value})
		after(r)
		return err
	}
}

func TestExactlyOnceSurvivesACrashAtEachStep(t *testing.T) {
	for name, crash := range map[string]struct {
		at  kmsg.Key
		how fault
	}{
		"output written":    {kmsg.AddOffsetsToTxn, dropRequest},
		"offsets sent":      {kmsg.EndTxn, dropRequest},
		"commit unanswered": {kmsg.EndTxn, loseAnswer},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, 1)
			f.fill(numbers(0, 9)...)
			out := f.newTopic(1, nil)

			var armed atomic.Bool
			wire := &tap{}
			wire.faults = func(req kmsg.Request) fault {
				if !armed.Load() || req.Key() != crash.at.Int16() {
					return deliver
				}
				wire.dead.Store(true)
				return crash.how
			}
			err := sdk.ExactlyOnce(f.ctx, f.doomed(wire, sdk.MaxPollRecords(3)),
				f.producer(wire.option(), sdk.TransactionalID(f.topic), sdk.RequestTimeout(3*time.Second)),
				copyTo(out, func(r record) { armed.Store(r.Offset >= 3) }))
			rig.Same(t, true, err != nil)

			rig.Must(t, sdk.ExactlyOnce(f.ctx, f.member(sdk.UntilEnd()), f.producer(sdk.TransactionalID(f.topic)), copyTo(out, func(record) {})))
			rig.Same(t, numbers(0, 9), f.settled(out))
		})
	}
}

func TestExactlyOnceAfterAPanicAndWithNothingToSend(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 4)...)
	out := f.newTopic(1, nil)
	c, p := f.member(sdk.UntilEnd(), sdk.MaxPollRecords(2)), f.producer(sdk.TransactionalID(f.topic))
	panics(t, func() error {
		return sdk.ExactlyOnce(f.ctx, c, p, copyTo(out, func(record) { rig.Must(t, p.Flush(f.ctx)); panic(errBoom) }))
	})
	rig.Must(t, sdk.ExactlyOnce(f.ctx, c, p, func(ctx context.Context, r record, tx *tx) error {
		if r.Offset >= 2 {
			return nil
		}
		return tx.Send(ctx, message{Topic: out, Value: r.Value})
	}))
	rig.Same(t, numbers(0, 2), f.settled(out))
	rig.Same(t, 4, f.committed())

	is(t, sdk.ExactlyOnce(f.ctx, f.member(sdk.Isolation(sdk.ReadUncommitted)), p, copyTo(out, nil)), sdk.ErrConfig)
}

func TestExactlyOnceDiscardsTheWorkOfAMemberThatWasReplaced(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 3)...)
	out := f.newTopic(1, nil)
	var wire tap
	stall := true
	err := sdk.ExactlyOnce(f.ctx, f.doomed(&wire, sdk.UntilEnd()), f.producer(sdk.TransactionalID(f.topic+"slow")), copyTo(out, func(record) {
		if stall {
			stall = false
			wire.dead.Store(true)
			successor := f.member(sdk.UntilEnd())
			rig.Must(t, sdk.ExactlyOnce(f.ctx, successor, f.producer(sdk.TransactionalID(f.topic)), copyTo(out, func(record) {})))
			rig.Must(t, successor.Close())
			wire.dead.Store(false)
		}
	}))
	rig.Must(t, err)
	rig.Same(t, numbers(0, 3), f.settled(out))
}

// ledger is a real SQLite database with one row for each record that was handled.
type ledger struct {
	*fixture
	db    *sql.DB
	store *sdk.OffsetStore
}

func (f *fixture) ledger() ledger {
	db, err := sql.Open("sqlite", filepath.Join(f.TempDir(), "ledger.db")+"?_pragma=busy_timeout(60000)")
	rig.Must(f, err)
	f.Cleanup(func() { rig.Must(f, db.Close()) })
	_, err = db.Exec("CREATE TABLE entries (value TEXT)")
	rig.Must(f, err)
	store, err := sdk.NewOffsetStore(f.ctx, db, "ledger")
	rig.Must(f, err)
	return ledger{f, db, store}
}

func (l ledger) run(c *consumer, failAt string, fail func() error) error {
	return c.ExactlyOnceSQL(l.ctx, l.store, func(ctx context.Context, tx *sql.Tx, r record) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO entries VALUES (?)", r.Value); err != nil || r.Value != failAt {
			return err
		}
		return fail()
	})
}

func (l ledger) entries() (all string) {
	rig.Must(l, l.db.QueryRow("SELECT COALESCE(GROUP_CONCAT(value, ''), '') FROM entries").Scan(&all))
	return all
}

func TestExactlyOnceSQLSurvivesACrash(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 9)...)
	l := f.ledger()

	// The work is done and not committed. The group has heard of none of it.
	var wire tap
	killed := f.doomed(&wire, sdk.MaxPollRecords(3), sdk.AutoCommitInterval(time.Hour))
	panics(t, func() error { return l.run(killed, "5", func() error { wire.dead.Store(true); panic(errBoom) }) })
	rig.Same(t, "012", l.entries())
	rig.Same(t, -1, f.committed())

	c := f.member(sdk.MaxPollRecords(3), sdk.UntilEnd())
	is(t, l.run(c, "7", func() error { return errBoom }), errBoom)
	rig.Same(t, "012345", l.entries())
	rig.Must(t, c.Seek(f.ctx, sdk.Earliest())) // records that come again are dropped
	rig.Must(t, l.run(c, "", nil))
	rig.Must(t, c.Close())
	rig.Same(t, "012345678", l.entries())
	rig.Same(t, 9, f.committed())
}

func TestExactlyOnceSQLWithTwoOwnersOfOnePartition(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 10)...)
	l := f.ledger()
	outcomes := make(chan error)
	for _, batch := range []int{1, 3} {
		c := f.consumer(sdk.Topics(f.topic), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd(), sdk.MaxPollRecords(batch))
		go func() { outcomes <- l.run(c, "", nil) }()
	}
	rig.Must(t, <-outcomes)
	rig.Must(t, <-outcomes)
	rig.Same(t, "0123456789", l.entries())

	_, err := sdk.NewOffsetStore(f.ctx, l.db, "x'; DROP TABLE entries; --")
	is(t, err, sdk.ErrConfig)
}

func TestExactlyOnceSQLFromLatestKeepsItsStart(t *testing.T) {
	f := setup(t, 1)
	f.fill("0")
	l := f.ledger()
	rig.Must(t, l.run(f.consumer(sdk.Topics(f.topic), sdk.UntilEnd()), "", nil))
	f.fill("1")
	rig.Must(t, l.run(f.consumer(sdk.Topics(f.topic), sdk.UntilEnd()), "", nil))
	rig.Same(t, "1", l.entries())
}
