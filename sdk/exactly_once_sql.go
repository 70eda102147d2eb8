package sdk

import (
	"context"
	"database/sql"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ExactlyOnceSQL hands each record to handle within a database transaction, which
// also saves the offset in store. So the work of each record is committed once,
// provided that handle does it all through tx. A transaction covers up to
// max.poll.records; an error rolls it back, is returned, and leaves its records next in line.
// After a deadlock, a serialization failure or a lost connection it is tried again.
//
// The consumer resumes from the store alone, and reads only committed records. A
// group is optional: it shares the partitions out, and gets a copy of the offsets to show lag.
func (c *Consumer[K, V]) ExactlyOnceSQL(ctx context.Context, store *OffsetStore,
	handle func(ctx context.Context, tx *sql.Tx, record Record[K, V]) error,
) error {
	return c.exactlyOnceSQL(ctx, store, func(ctx context.Context, tx *sql.Tx, b batch[K, V], fresh []int) error {
		for _, i := range fresh {
			if err := handle(contextOf(ctx, b.raw[i]), tx, b.records[i]); err != nil {
				return blame(i, i+1, err)
			}
		}
		return nil
	})
}

// ExactlyOnceSQLBatch is [Consumer.ExactlyOnceSQL] with one call for all of a transaction's
// records, for bulk inserts. It finds dead letters as [Consumer.AtLeastOnceBatch] does.
func (c *Consumer[K, V]) ExactlyOnceSQLBatch(ctx context.Context, store *OffsetStore,
	handle func(ctx context.Context, tx *sql.Tx, records []Record[K, V]) error,
) error {
	return c.exactlyOnceSQL(ctx, store, func(ctx context.Context, tx *sql.Tx, b batch[K, V], fresh []int) error {
		records := make([]Record[K, V], len(fresh))
		for n, i := range fresh {
			records[n] = b.records[i]
		}
		return blame(fresh[0], fresh[len(fresh)-1]+1, handle(ctx, tx, records))
	})
}

// exactlyOnceSQL gives handle the indexes of the records that the store does not have yet, if there are any.
func (c *Consumer[K, V]) exactlyOnceSQL(ctx context.Context, store *OffsetStore,
	handle func(ctx context.Context, tx *sql.Tx, b batch[K, V], fresh []int) error,
) error {
	if err := c.r.readCommitted(); err != nil {
		return err
	}
	return c.r.loop(guarantee{anchored: true, store: store}, true, func(box postbox) error {
		return c.dispatch(ctx, manyRecordsByPartition, func(ctx context.Context, b batch[K, V], yield func() bool) (int, error) {
			transact := func(from, to int, work func(tx *sql.Tx, fresh []int) error) error {
				return b.session.rows(store).transact(ctx, positionsAfter(b.raw[from:to]), func(tx *sql.Tx, done map[TopicPartition]int64) error {
					var fresh []int
					for i := from; i < to; i++ {
						if b.raw[i].Offset > done[partitionOf(b.raw[i])] {
							fresh = append(fresh, i)
						}
					}
					if len(fresh) == 0 {
						return nil
					}
					return work(tx, fresh)
				})
			}
			return c.r.cfg.deliver(ctx, b.raw, b.undecoded, steps{
				try: func(from, to int) (int, error) {
					err := transact(from, to, func(tx *sql.Tx, fresh []int) error { return handle(ctx, tx, b, fresh) })
					if errors.Is(err, errCommitRefused) { // by a deferred constraint, for one
						err = blame(from, to, err)
					}
					return to, err
				},
				bury: func(i int, letter *kgo.Record) error {
					return transact(i, i+1, func(*sql.Tx, []int) error { return box.post(ctx, new(*letter)) })
				},
				yield: yield,
			})
		})
	})
}

func (s *session) rows(store *OffsetStore) offsetRows {
	return offsetRows{store, s.r.cfg.logger, s.topics.ids()}
}
