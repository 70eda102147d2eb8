package sdk

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kgo"
)

// offsetRows is a store as one session uses it.
type offsetRows struct {
	*OffsetStore
	logger *slog.Logger
	ids    map[string]topicID
}

type offsetRow struct {
	last int64
	id   topicID
}

// belongsTo also holds where the row or the broker knows no id.
func (r offsetRow) belongsTo(id topicID) bool { return r.id == id || r.id == "" || id == "" }

func (o offsetRows) ofTopic(topic string) string {
	return fmt.Sprintf("consumer = '%s' AND topic = '%s'", o.name, topic)
}

func (o offsetRows) ofPartition(tp TopicPartition) string {
	return fmt.Sprintf("%s AND partition_id = %d", o.ofTopic(tp.Topic), tp.Partition)
}

// idOf is the topic's id in SQL.
func (o offsetRows) idOf(topic string) string { return fmt.Sprintf("NULLIF('%s', '')", o.ids[topic]) }

func update(ctx context.Context, tx *sql.Tx, set, where string) error {
	if _, err := tx.ExecContext(ctx, "UPDATE millrace_offsets SET "+set+" WHERE "+where); err != nil {
		return ownFailure("update the stored offsets", err)
	}
	return nil
}

// lockRows is an update that changes nothing: the row lock that every database understands.
func lockRows(ctx context.Context, tx *sql.Tx, where string) error {
	return update(ctx, tx, "last_offset = last_offset", where)
}

func selectRows(ctx context.Context, tx *sql.Tx, where string) (map[int32]offsetRow, error) {
	const op = "read the stored offsets"
	rows, err := tx.QueryContext(ctx, "SELECT partition_id, last_offset, COALESCE(topic_id, '') FROM millrace_offsets WHERE "+where)
	if err != nil {
		return nil, ownFailure(op, err)
	}
	defer func() { _ = rows.Close() }() // Err reports it
	found := map[int32]offsetRow{}
	for rows.Next() {
		var partition int32
		var row offsetRow
		if err := rows.Scan(&partition, &row.last, &row.id); err != nil {
			return nil, ownFailure(op, err)
		}
		found[partition] = row
	}
	return found, ownFailure(op, rows.Err())
}

func (o offsetRows) insert(ctx context.Context, tx *sql.Tx, tp TopicPartition, last int64) error {
	_, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO millrace_offsets (consumer, topic, partition_id, last_offset, topic_id) "+
		"VALUES ('%s', '%s', %d, %d, %s)", o.name, tp.Topic, tp.Partition, last, o.idOf(tp.Topic)))
	// A row that does not exist cannot be locked, so another member may have come first.
	return passingIf(isDuplicate(err), ownFailure("store the offset of "+tp.label(), err))
}

// load returns the offset to resume each partition from, or -1.
func (o offsetRows) load(ctx context.Context, partitions []TopicPartition, topics *topicWatch) (map[TopicPartition]kgo.EpochOffset, error) {
	next := map[TopicPartition]kgo.EpochOffset{}
	for topic, numbers := range byTopic(partitions) {
		if !legalName.MatchString(topic) {
			return nil, configError("%q is not a topic name", topic)
		}
		var rows map[int32]offsetRow
		var reset bool
		err := o.inTransaction(ctx, func(tx *sql.Tx) (err error) {
			rows, err = selectRows(ctx, tx, o.ofTopic(topic))
			return err
		})
		for _, row := range rows {
			if err == nil && o.ids[topic] != "" && row.id != o.ids[topic] {
				err = o.inTransaction(ctx, func(tx *sql.Tx) (err error) {
					if reset, err = o.claim(ctx, tx, topic, topics); err == nil {
						rows, err = selectRows(ctx, tx, o.ofTopic(topic))
					}
					return err
				})
				break
			}
		}
		if err != nil {
			return nil, err
		}
		if reset {
			o.logger.Warn("the topic was made again, so its stored offsets were reset", "topic", topic, "store", o.name, "id", o.ids[topic])
		}
		for _, number := range numbers {
			next[TopicPartition{topic, number}] = offsetOnly(-1)
			if row, stored := rows[number]; stored {
				next[TopicPartition{topic, number}] = offsetOnly(row.last + 1)
			}
		}
	}
	return next, nil
}

// claim gives a topic's rows its present id, and resets them if they were another topic's of the same name.
func (o offsetRows) claim(ctx context.Context, tx *sql.Tx, topic string, topics *topicWatch) (reset bool, err error) {
	if err := lockRows(ctx, tx, o.ofTopic(topic)); err != nil {
		return false, err
	}
	rows, err := selectRows(ctx, tx, o.ofTopic(topic))
	if err != nil {
		return false, err
	}
	for _, row := range rows {
		reset = reset || !row.belongsTo(o.ids[topic])
	}
	if !reset {
		return false, update(ctx, tx, "topic_id = "+o.idOf(topic), o.ofTopic(topic))
	}
	// Asked under the lock, or a member that still knows the old topic would undo another's reset.
	if err := topics.confirm(ctx); err != nil {
		return false, err
	}
	// All of the new topic is unread, also in partitions that the old one lacked.
	for number := range topics.partitionCount(topic) {
		if _, stored := rows[number]; !stored {
			if err := o.insert(ctx, tx, TopicPartition{topic, number}, -1); err != nil {
				return false, err
			}
		}
	}
	return true, update(ctx, tx, "last_offset = -1, topic_id = "+o.idOf(topic), o.ofTopic(topic))
}

// anchor records where partitions start, unless they have rows already.
func (o offsetRows) anchor(ctx context.Context, starts map[TopicPartition]kgo.EpochOffset) error {
	return o.inTransaction(ctx, func(tx *sql.Tx) error {
		_, err := o.lock(ctx, tx, starts, func(tp TopicPartition) int64 { return starts[tp].Offset - 1 })
		return err
	})
}

// transact runs work, given the last offset already done in each partition, and
// saves next in the same transaction. The rows stay locked throughout, so a
// member that has lost a partition and its new owner cannot both do a record.
func (o offsetRows) transact(ctx context.Context, next map[TopicPartition]kgo.EpochOffset, work func(*sql.Tx, map[TopicPartition]int64) error) error {
	return o.inTransaction(ctx, func(tx *sql.Tx) error {
		done, err := o.lock(ctx, tx, next, func(TopicPartition) int64 { return -1 })
		if err != nil {
			return err
		}
		for tp, at := range next {
			set := fmt.Sprintf("last_offset = %d, topic_id = COALESCE(topic_id, %s)", max(done[tp], at.Offset-1), o.idOf(tp.Topic))
			if err := update(ctx, tx, set, o.ofPartition(tp)); err != nil {
				return err
			}
		}
		return work(tx, done)
	})
}

// lock takes the partitions' rows, inserting those that are missing, and returns their last offsets.
func (o offsetRows) lock(ctx context.Context, tx *sql.Tx, partitions map[TopicPartition]kgo.EpochOffset, initial func(TopicPartition) int64) (map[TopicPartition]int64, error) {
	// All locks come before the first read, which in some databases fixes a snapshot, and in one order, against deadlocks.
	sorted := sortedPartitions(partitions)
	for _, tp := range sorted {
		if err := lockRows(ctx, tx, o.ofPartition(tp)); err != nil {
			return nil, err
		}
	}
	done := map[TopicPartition]int64{}
	for _, tp := range sorted {
		rows, err := selectRows(ctx, tx, o.ofPartition(tp))
		row, stored := rows[tp.Partition]
		if err == nil && !stored {
			row.last = initial(tp)
			err = o.insert(ctx, tx, tp, row.last)
		}
		if err != nil {
			return nil, err
		}
		if !row.belongsTo(o.ids[tp.Topic]) {
			return nil, errTopicRemade
		}
		done[tp] = row.last
	}
	return done, nil
}

var errCommitRefused = errors.New("the database refused to commit")

// inTransaction runs fn again after a failure that passes. A commit in doubt is safe to
// repeat, because fn goes by the rows.
func (o offsetRows) inTransaction(ctx context.Context, fn func(*sql.Tx) error) error {
	return retryDatabase(ctx, o.logger, func() error {
		tx, err := o.db.BeginTx(ctx, nil)
		if err != nil {
			return ownFailure("begin a database transaction", err)
		}
		defer func() { _ = tx.Rollback() }() // does nothing after Commit, and covers a panic
		if err := fn(tx); err != nil {
			// A handler's network error may be from anywhere. A failed rollback shows that it is the database's.
			undone := tx.Rollback()
			return passingIf(isContention(err) || undone != nil && !errors.Is(undone, sql.ErrTxDone), err)
		}
		if err = tx.Commit(); err != nil && !isContention(err) && !isDisconnection(err) {
			return fmt.Errorf("%w: %w", errCommitRefused, err)
		}
		return ownFailure("commit the database transaction", err)
	})
}
