package sdk

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
)

// OffsetStore keeps a consumer's offsets in the table millrace_offsets of the
// user's own database, for [Consumer.ExactlyOnceSQL].
type OffsetStore struct {
	db   *sql.DB
	name string
}

// legalName is Kafka's rule for a topic's name. Drivers disagree on placeholders, so
// names go into the statements as literals, which is safe for these characters.
var legalName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

// tableSteps bring the table from nothing, or from an earlier build's, to what the store needs.
// Each is looked at first, so that a role without the right to change tables can use one made for it.
var tableSteps = []struct {
	done      func(context.Context, *sql.DB) bool
	statement string
}{
	{hasColumn("last_offset"), "CREATE TABLE IF NOT EXISTS millrace_offsets (consumer VARCHAR(249) NOT NULL, topic VARCHAR(249) NOT NULL, " +
		"partition_id INTEGER NOT NULL, last_offset BIGINT NOT NULL, topic_id VARCHAR(32), PRIMARY KEY (consumer, topic, partition_id))"},
	{hasColumn("topic_id"), "ALTER TABLE millrace_offsets ADD COLUMN topic_id VARCHAR(32)"},
	// Only MariaDB and MySQL ignore case unless told otherwise.
	{tellsCaseApart, "ALTER TABLE millrace_offsets MODIFY consumer VARCHAR(249) CHARACTER SET ascii COLLATE ascii_bin NOT NULL, " +
		"MODIFY topic VARCHAR(249) CHARACTER SET ascii COLLATE ascii_bin NOT NULL"},
}

func hasColumn(name string) func(context.Context, *sql.DB) bool {
	return func(ctx context.Context, db *sql.DB) bool {
		return db.QueryRowContext(ctx, "SELECT COUNT("+name+") FROM millrace_offsets WHERE 1 = 0").Scan(new(int64)) == nil
	}
}

// tellsCaseApart needs no rows, since a union compares by the collation of its column.
func tellsCaseApart(ctx context.Context, db *sql.DB) bool {
	var distinct int
	err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM (SELECT consumer, topic FROM millrace_offsets WHERE 1 = 0 "+
		"UNION SELECT 'a', 'a' UNION SELECT 'a', 'A' UNION SELECT 'A', 'a') spellings").Scan(&distinct)
	return err == nil && distinct == 3
}

// NewOffsetStore creates the table if it is missing, and brings an older one up to date. name
// tells this consumer's rows from others'; all instances of one application use the same.
func NewOffsetStore(ctx context.Context, db *sql.DB, name string) (*OffsetStore, error) {
	if !legalName.MatchString(name) {
		return nil, configError("an offset store's name must be 1 to 249 letters, digits, dots, dashes or underscores")
	}
	if err := db.PingContext(ctx); err != nil {
		return nil, fmt.Errorf("reach the offset store's database: %w", err)
	}
	for _, step := range tableSteps {
		err := retryDatabase(ctx, nil, func() error {
			if step.done(ctx, db) {
				return nil
			}
			// It also fails when another instance does the same at the same time.
			if _, err := db.ExecContext(ctx, step.statement); err != nil && !step.done(ctx, db) {
				return passingIf(isContention(err), err)
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("prepare the table millrace_offsets: %w; have its owner run: %s", err, step.statement)
		}
	}
	return &OffsetStore{db: db, name: name}, nil
}
