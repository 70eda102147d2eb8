package sdk

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// maxRemadeAborts bounds the transactions in a row that abort for an output topic that was made
// again. It can take two: one that the commit finds out, and one that tells which topic it is.
const maxRemadeAborts = 3

// ExactlyOnce runs a consume-transform-produce loop. For each batch of up to
// max.poll.records, what transform sends and the consumer's offsets are committed
// in one transaction, so readers with [ReadCommitted] see each output once.
// transform itself may see a record again, and should have no other effects.
// A slow batch is committed in parts, each within transaction.timeout.ms.
//
// The consumer needs a [Group], and reads only committed records. The producer
// needs a [TransactionalID] that no other running instance has, and also writes the
// [DeadLetters]. An error aborts the transaction, is returned, and leaves its records next in line.
func ExactlyOnce[K, V, OutK, OutV any](ctx context.Context, from *Consumer[K, V], to *Producer[OutK, OutV],
	transform func(ctx context.Context, record Record[K, V], tx *Tx[OutK, OutV]) error,
) error {
	if err := errors.Join(to.checkTransactional(), from.r.readCommitted()); err != nil {
		return err
	}
	cfg := from.r.cfg
	return from.r.loop(guarantee{anchored: true, interleaved: cfg.workers > 1}, false, func(postbox) error {
		// An empty transaction aborts what a crashed predecessor left open, which would hold up our offsets.
		if err := to.Transact(ctx, func(*Tx[OutK, OutV]) error { return nil }); err != nil {
			return unlessCancelled(ctx, err)
		}
		return from.run(ctx, cfg.maxPollRecords, nil, func(b batch[K, V]) error {
			relay := relay[K, V, OutK, OutV]{b, to, transform}
			_, err := cfg.deliver(ctx, b.raw, b.undecoded, steps{
				try:   func(from, to int) (int, error) { return relay.try(ctx, from, to) },
				bury:  func(_ int, letter *kgo.Record) error { return relay.bury(ctx, letter) },
				yield: from.r.shouldYield,
			})
			switch {
			case errors.Is(err, ErrMaybeWritten):
				// Only the group's offsets can tell whether the batch is done.
				b.session.abandon()
			case errors.Is(err, ErrRebalanced):
				b.session.abandon()
				return nil
			}
			return err
		})
	})
}

// relay takes one batch from a consumer to a producer.
type relay[K, V, OutK, OutV any] struct {
	batch[K, V]
	producer  *Producer[OutK, OutV]
	transform func(context.Context, Record[K, V], *Tx[OutK, OutV]) error
}

// try commits as many of the records from:to as there is time for.
func (r relay[K, V, OutK, OutV]) try(ctx context.Context, from, to int) (int, error) {
	for {
		n, err := r.tryInTime(ctx, from, to)
		if !errors.Is(err, errOverdue) {
			return from + n, err
		}
		if alone := to-from == 1 || n == 0 && r.session.r.cfg.workers == 1; alone {
			return from, failure(fmt.Sprintf("transform offset %d of %s", r.raw[from].Offset, partitionOf(r.raw[from]).label()), ErrFenced,
				"this one record does not finish within transaction.timeout.ms (%v): raise that", r.producer.sender.cfg.transactionTimeout)
		}
		to = from + min(max(n, 1), to-from-1)
	}
}

func (r relay[K, V, OutK, OutV]) tryInTime(ctx context.Context, from, to int) (n int, err error) {
	reader := r.session.r
	working, overdue := context.WithCancel(ctx)
	defer overdue()
	err = r.commit(ctx, overdue, func(tx *Tx[OutK, OutV]) (_ int, err error) {
		// A third of the time, since the record under way and the commit need some too.
		end := time.Now().Add(r.producer.sender.cfg.transactionTimeout / 3)
		enough := func() bool { return reader.shouldYield() || time.Now().After(end) }
		n, err = reader.cfg.spread(working, r.raw[from:to], enough, func(ctx context.Context, i int) error {
			i += from
			if err := r.transform(contextOf(ctx, r.raw[i]), r.records[i], tx); err != nil {
				return blame(i, i+1, err)
			}
			return working.Err()
		})
		if _, failedSend := tx.core.outcome(); failedSend != nil && reader.cfg.rescues() {
			return n, failedSend // which need not be the fault of the record that heard of it
		}
		return n, err
	})
	if _, blamed := err.(*setback); !blamed && isAny(err, ErrRecordTooLarge, ErrSerialization) {
		return n, blame(from, to, Permanent(err)) // a send fails later, so any of the records may have made it
	}
	return n, err
}

func (r relay[K, V, OutK, OutV]) bury(ctx context.Context, letter *kgo.Record) error {
	return r.commit(ctx, nil, func(tx *Tx[OutK, OutV]) (int, error) {
		return 1, wrap("write a dead letter", tx.core.send(ctx, letter.Topic, new(*letter), nil))
	})
}

// commit runs work in a transaction, with the offsets of as many of the next records as work says it has done.
func (r relay[K, V, OutK, OutV]) commit(ctx context.Context, overdue func(), work func(*Tx[OutK, OutV]) (int, error)) error {
	for aborts := 1; ; aborts++ {
		var n int
		err := r.producer.transact(ctx, overdue, func(tx *Tx[OutK, OutV]) (err error) {
			n, err = work(tx)
			return err
		}, func(wrote bool) error { return r.saveOffsets(ctx, r.session.after(n), wrote) })
		if err == nil {
			r.session.advance(n)
		}
		if !errors.Is(err, kerr.UnknownTopicID) || isAny(err, ErrRebalanced, ErrMaybeWritten) || aborts == maxRemadeAborts {
			return err
		}
	}
}

func (r relay[K, V, OutK, OutV]) saveOffsets(ctx context.Context, offsets map[TopicPartition]kgo.EpochOffset, wrote bool) error {
	s := r.session
	if !wrote { // the offsets alone are atomic without a transaction
		return s.commit(ctx, offsets)
	}
	if _, err := s.r.committer(); err != nil {
		return err
	}
	// No partition moves while records are pending, but under KIP-848 the epoch does, so it is read late.
	member, generation := s.client.GroupMetadata()
	if err := r.producer.sender.sendOffsets(ctx, membership{s.r.cfg.group, member, s.r.cfg.joining.instanceID, generation}, offsets); err != nil {
		return err
	}
	// The offsets went by name, and must not land on a topic that was made again meanwhile.
	return s.topics.confirm(ctx)
}
