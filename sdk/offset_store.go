package sdk

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kgo"
)

// OffsetStore keeps a consumer's offsets in the table millrace_offsets of the
// user's own database, for [Consumer.ExactlyOnceSQL].
type OffsetStore struct {
	db   *sql.DB
	name string
}

// Drivers disagree on placeholders, so names go into the statements as literals.
// That is safe because only the characters of a topic name are let through.
var sqlSafeName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

const createOffsetsTable = `CREATE TABLE IF NOT EXISTS millrace_offsets (
	consumer     VARCHAR(249) NOT NULL,
	topic        VARCHAR(249) NOT NULL,
	partition_id INTEGER      NOT NULL,
	last_offset  BIGINT       NOT NULL,
	PRIMARY KEY (consumer, topic, partition_id)
)`

// NewOffsetStore creates the table if it is missing. name tells this consumer's
// rows from others'; all instances of one application use the same.
func NewOffsetStore(ctx context.Context, db *sql.DB, name string) (*OffsetStore, error) {
	if !sqlSafeName.MatchString(name) {
		return nil, configError("an offset store's name must be 1 to 249 letters, digits, dots, dashes or underscores")
	}
	// Looking first lets a role without the right to create tables use one made for it.
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM millrace_offsets").Scan(new(int64)); err != nil {
		if _, err := db.ExecContext(ctx, createOffsetsTable); err != nil {
			return nil, fmt.Errorf("create table millrace_offsets: %w", err)
		}
	}
	return &OffsetStore{db: db, name: name}, nil
}

func (o *OffsetStore) row(tp TopicPartition) string {
	return fmt.Sprintf("consumer = '%s' AND topic = '%s' AND partition_id = %d", o.name, tp.Topic, tp.Partition)
}

func checkStorable(tp TopicPartition) error {
	if !sqlSafeName.MatchString(tp.Topic) {
		return configError("%q is not a topic name", tp.Topic)
	}
	return nil
}

// load returns the offset to resume each partition from, or -1.
func (o *OffsetStore) load(ctx context.Context, partitions []TopicPartition) (map[TopicPartition]kgo.EpochOffset, error) {
	next := map[TopicPartition]kgo.EpochOffset{}
	for _, tp := range partitions {
		if err := checkStorable(tp); err != nil {
			return nil, err
		}
		var last int64
		switch err := o.db.QueryRowContext(ctx, "SELECT last_offset FROM millrace_offsets WHERE "+o.row(tp)).Scan(&last); {
		case errors.Is(err, sql.ErrNoRows):
			next[tp] = offsetOnly(-1)
		case err != nil:
			return nil, fmt.Errorf("read the stored offset of %s: %w", tp.label(), err)
		default:
			next[tp] = offsetOnly(last + 1)
		}
	}
	return next, nil
}

// anchor records where partitions start, unless they have rows already.
func (o *OffsetStore) anchor(ctx context.Context, starts map[TopicPartition]kgo.EpochOffset) error {
	return o.inTransaction(ctx, func(tx *sql.Tx) error {
		_, err := o.lock(ctx, tx, starts, func(tp TopicPartition) int64 { return starts[tp].Offset - 1 })
		return err
	})
}

// transact runs work, given the last offset already done in each partition, and
// saves next in the same transaction. The rows stay locked throughout, so a
// member that has lost a partition and its new owner cannot both do a record.
func (o *OffsetStore) transact(ctx context.Context, next map[TopicPartition]kgo.EpochOffset, work func(*sql.Tx, map[TopicPartition]int64) error) error {
	return o.inTransaction(ctx, func(tx *sql.Tx) error {
		done, err := o.lock(ctx, tx, next, func(TopicPartition) int64 { return -1 })
		if err != nil {
			return err
		}
		for tp, at := range next {
			last := max(done[tp], at.Offset-1)
			if _, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE millrace_offsets SET last_offset = %d WHERE %s", last, o.row(tp))); err != nil {
				return fmt.Errorf("save the offset of %s: %w", tp.label(), err)
			}
		}
		return work(tx, done)
	})
}

// lock takes the partitions' rows, inserting those that are missing, and returns their last offsets.
func (o *OffsetStore) lock(ctx context.Context, tx *sql.Tx, partitions map[TopicPartition]kgo.EpochOffset, initial func(TopicPartition) int64) (map[TopicPartition]int64, error) {
	// All locks come before the first read, which in some databases fixes a snapshot, and in one order, against deadlocks.
	for _, tp := range sortedPartitions(partitions) {
		if err := checkStorable(tp); err != nil {
			return nil, err
		}
		// An update that changes nothing is the row lock that every database understands.
		if _, err := tx.ExecContext(ctx, "UPDATE millrace_offsets SET last_offset = last_offset WHERE "+o.row(tp)); err != nil {
			return nil, fmt.Errorf("lock the stored offset of %s: %w", tp.label(), err)
		}
	}
	done := map[TopicPartition]int64{}
	for tp := range partitions {
		last := initial(tp)
		err := tx.QueryRowContext(ctx, "SELECT last_offset FROM millrace_offsets WHERE "+o.row(tp)).Scan(&last)
		if errors.Is(err, sql.ErrNoRows) {
			_, err = tx.ExecContext(ctx, fmt.Sprintf(
				"INSERT INTO millrace_offsets (consumer, topic, partition_id, last_offset) VALUES ('%s', '%s', %d, %d)", o.name, tp.Topic, tp.Partition, last))
		}
		if err != nil {
			return nil, fmt.Errorf("read the stored offset of %s: %w", tp.label(), err)
		}
		done[tp] = last
	}
	return done, nil
}

func (o *OffsetStore) inTransaction(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := o.db.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("begin a database transaction: %w", err)
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit, and covers a panic
	if err := fn(tx); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("commit the database transaction: %w", err)
	}
	return nil
}
