package sdk_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

var errBoom = errors.New("boom")

// panics runs fn, which must panic with errBoom.
func panics(t *testing.T, fn func() error) {
	t.Helper()
	defer func() { rig.Same(t, true, recover() == errBoom) }()
	t.Fatalf("no panic; returned %v", fn())
}

func (f *fixture) transact(p *producer, value string, then func() error) error {
	return p.Transact(f.ctx, func(tx *tx) error {
		// Flushing puts the record in the log, where only the abort can take it back.
		return errors.Join(tx.Send(f.ctx, message{Topic: f.topic, Value: value}), p.Flush(f.ctx), then())
	})
}

func succeed() error { return nil }

// settled waits for the last transaction's markers, and returns what was committed.
func (f *fixture) settled(topic string) []string {
	f.Helper()
	committed, err := sdk.NewAdmin(sdk.Brokers(broker.Addr()), sdk.Isolation(sdk.ReadCommitted))
	rig.Must(f, err)
	defer committed.Close()
	f.eventually("no transaction is open", func() bool {
		stable, err := committed.Partitions(f.ctx, topic)
		rig.Must(f, err)
		all, err := f.admin.Partitions(f.ctx, topic)
		rig.Must(f, err)
		return stable[0].End == all[0].End
	})
	return values(f.read(topic, sdk.Isolation(sdk.ReadCommitted)))
}

func TestTransactCommitsOnNilAlone(t *testing.T) {
	f := setup(t, 1)
	p := f.producer(sdk.TransactionalID(f.topic))
	rig.Must(t, f.transact(p, "first", succeed))
	is(t, f.transact(p, "failed", func() error { return errBoom }), errBoom)
	panics(t, func() error { return f.transact(p, "panicked", func() error { panic(errBoom) }) })

	var leaked *tx
	err := p.Transact(f.ctx, func(tx *tx) error {
		leaked = tx
		_ = tx.Send(f.ctx, message{Topic: f.topic, Value: "beside an ignored error"})
		_ = tx.Send(f.ctx, message{Topic: f.topic, Value: strings.Repeat("x", 2<<20)})
		return nil
	})
	is(t, err, sdk.ErrRecordTooLarge)
	rig.Must(t, f.transact(p, "last", func() error {
		is(t, leaked.Send(f.ctx, message{Topic: f.topic}), sdk.ErrClosed)
		return nil
	}))

	rig.Same(t, []string{"first", "last"}, f.settled(f.topic))
	rig.Same(t, []string{"first", "failed", "panicked"}, values(f.read(f.topic))[:3])
	_, err = p.Send(f.ctx, message{Topic: f.topic})
	is(t, err, sdk.ErrConfig)
	is(t, f.transact(f.producer(), "", succeed), sdk.ErrConfig)
}

func TestAFencedProducerStaysFenced(t *testing.T) {
	f := setup(t, 1)
	old, current := f.producer(sdk.TransactionalID(f.topic)), f.producer(sdk.TransactionalID(f.topic))
	err := f.transact(old, "zombie", func() error { return f.transact(current, "a", succeed) })
	rig.Same(t, true, errors.Is(err, sdk.ErrFenced))
	is(t, f.transact(old, "zombie again", succeed), sdk.ErrFenced)
	rig.Must(t, f.transact(current, "b", succeed))
	rig.Same(t, []string{"a", "b"}, f.settled(f.topic))
}

func TestACommitWhoseAnswerIsLostSaysSo(t *testing.T) {
	f := setup(t, 1)
	wire := failFirst(math.MaxInt32, kmsg.EndTxn, loseAnswer)
	p := f.producer(wire.option(), sdk.TransactionalID(f.topic), sdk.RequestTimeout(3*time.Second))
	is(t, f.transact(p, "landed", succeed), sdk.ErrMaybeWritten, sdk.ErrRetriable)
	rig.Same(t, []string{"landed"}, f.settled(f.topic))
}

func TestTransactionTimeout(t *testing.T) {
	f := setup(t, 1)
	p := f.producer(sdk.TransactionalID(f.topic), sdk.TransactionTimeout(2*time.Second))
	err := f.transact(p, "slow", func() error { rig.Same(t, nil, f.settled(f.topic)); return nil })
	rig.Same(t, true, errors.Is(err, sdk.ErrFenced))
	rig.Same(t, true, strings.Contains(err.Error(), "transaction.timeout.ms (2s)"))
}

func TestUntilEndStopsBeforeAnOpenTransaction(t *testing.T) {
	f := setup(t, 1)
	f.fill("plain")
	aborted, open := f.producer(sdk.TransactionalID(f.topic+"a")), f.producer(sdk.TransactionalID(f.topic+"b"))
	written, abortedNow, finished := make(chan struct{}), make(chan struct{}), make(chan error)
	// The aborted record's marker lands behind the open one, where a committed reader cannot see it.
	go func() {
		finished <- f.transact(aborted, "aborted", func() error { close(written); <-abortedNow; return errBoom })
	}()
	<-written
	rig.Must(t, f.transact(open, "open", func() error {
		close(abortedNow)
		is(t, <-finished, errBoom)
		rig.Same(t, []string{"plain"}, values(f.read(f.topic, sdk.Isolation(sdk.ReadCommitted))))

		transactions, err := f.admin.OpenTransactions(f.ctx)
		rig.Must(t, err)
		found := map[string][]sdk.TopicPartition{}
		for _, transaction := range transactions {
			found[transaction.ID] = transaction.Partitions
		}
		rig.Same(t, []sdk.TopicPartition{f.tp(0)}, found[f.topic+"b"])
		return nil
	}))
}
