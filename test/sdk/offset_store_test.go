package sdk_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

// releasedTable is the table as the first release made it.
const releasedTable = `CREATE TABLE millrace_offsets (consumer VARCHAR(249) NOT NULL, topic VARCHAR(249) NOT NULL,
	partition_id INTEGER NOT NULL, last_offset BIGINT NOT NULL, PRIMARY KEY (consumer, topic, partition_id))`

func TestATopicThatIsMadeAgainIsReadFromItsStart(t *testing.T) {
	onEachDatabase(t, func(l *ledger) {
		l.create(l.topic, 1, 0, 20)
		l.catchUp(l.topic)
		l.remake(2, 20, 50)
		var log bytes.Buffer
		c := l.consumer(l.topic, sdk.UntilEnd(), sdk.AutoOffsetReset(sdk.ResetLatest), sdk.Logger(slog.New(slog.NewTextHandler(&log, nil))))
		rig.Must(l, errors.Join(c.ExactlyOnceSQL(l.ctx, l.store(), enter), c.Close()))
		rig.Must(l, l.holds(0, 50))
		rig.Same(l, 1, strings.Count(log.String(), "stored offsets were reset"))
		l.catchUp(l.topic)
		rig.Must(l, l.holds(0, 50))
	})
}

func TestRunningMembersFollowATopicThatIsMadeAgain(t *testing.T) {
	onEachDatabase(t, func(l *ledger) {
		l.create(l.topic, 2, 0, 20)
		ctx, cancel := context.WithCancel(l.ctx)
		defer cancel()
		var members errgroup.Group
		for _, option := range []sdk.Option{sdk.Group(l.topic), sdk.Group(l.topic), sdk.Group("")} {
			c, store := l.consumer(l.topic, option), l.store()
			members.Go(func() error { return c.ExactlyOnceSQL(ctx, store, enter) })
		}
		rig.Eventually(l, "the old topic", func() error { return l.holds(0, 20) })
		l.remake(3, 20, 50)
		rig.Eventually(l, "the new topic", func() error { return l.holds(0, 50) })
		cancel()
		rig.Must(l, members.Wait())
		rig.Must(l, l.holds(0, 50))
	})
}

func TestAMemberWithRecordsOfTheOldTopicCannotUndoTheReset(t *testing.T) {
	onEachDatabase(t, func(l *ledger) {
		l.create(l.topic, 1, 0, 10)
		// It is held up between a fetch and its transaction.
		stall := sync.OnceFunc(func() { l.remake(1, 100, 103); l.catchUp(l.topic) })
		c, err := sdk.NewConsumer(sdk.String(), stalling{sdk.String(), stall}, brokers, sdk.Topics(l.topic), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())
		rig.Must(l, err)
		rig.Must(l, errors.Join(c.ExactlyOnceSQL(l.ctx, l.store(), enter), c.Close()))
		l.fill(l.topic, 103, 105)
		l.catchUp(l.topic)
		rig.Must(l, l.holds(100, 105))
	})
}

type stalling struct {
	sdk.Serializer[string]
	stall func()
}

func (s stalling) Deserialize(topic string, data []byte) (string, error) {
	s.stall()
	return s.Serializer.Deserialize(topic, data)
}

func TestTheReleasedTableKeepsItsOffsetsAndLearnsTheID(t *testing.T) {
	onEachDatabase(t, func(l *ledger) {
		l.create(l.topic, 1, 0, 10)
		l.exec(releasedTable)
		l.exec("INSERT INTO millrace_offsets VALUES ('ledger', '" + l.topic + "', 0, 9)")
		l.catchUp(l.topic) // which finds no record to handle
		l.remake(1, 10, 15)
		l.catchUp(l.topic)
		rig.Must(l, l.holds(10, 15))
	})
}

func TestNamesThatDifferInCaseAreToldApart(t *testing.T) {
	for _, table := range []string{"SELECT 1", releasedTable} {
		t.Run(table[:6], func(t *testing.T) {
			onEachDatabase(t, func(l *ledger) {
				l.exec(table)
				lower := l.topic + strings.Repeat("x", 249-len(l.topic))
				l.create(lower, 1, 0, 5)
				l.create(strings.ToUpper(lower), 1, 5, 10)
				for range 2 {
					l.catchUp(lower)
					l.catchUp(strings.ToUpper(lower))
				}
				rig.Must(l, l.holds(0, 10))

				l.exec("DELETE FROM entries")
				other, err := sdk.NewOffsetStore(l.ctx, l.db, "LEDGER")
				rig.Must(l, err)
				rig.Must(l, l.consumer(lower, sdk.UntilEnd()).ExactlyOnceSQL(l.ctx, other, enter))
				rig.Must(l, l.holds(0, 5))
			})
		})
	}
}

func TestManyFirstCallsAtOnce(t *testing.T) {
	onEachDatabase(t, func(l *ledger) {
		for round := range 20 {
			if round%2 == 1 {
				l.exec(releasedTable)
			}
			var instances errgroup.Group
			for range 4 {
				instances.Go(func() error { _, err := sdk.NewOffsetStore(l.ctx, l.db, "ledger"); return err })
			}
			rig.Must(l, instances.Wait())
			l.exec("DROP TABLE millrace_offsets")
		}
	})
}

func TestMembersThatStartTogether(t *testing.T) {
	onEachDatabase(t, func(l *ledger) {
		l.create(l.topic, 16, 0, 320)
		var members errgroup.Group
		for _, workers := range []int{1, 1, 4, 4} { // with no group, each owns every partition
			c, store := l.consumer(l.topic, sdk.UntilEnd(), sdk.MaxPollRecords(30), sdk.Workers(workers, sdk.ByKey)), l.store()
			members.Go(func() error { return c.ExactlyOnceSQL(l.ctx, store, enter) })
		}
		rig.Must(l, members.Wait())
		rig.Must(l, l.holds(0, 320))
	})
}

func TestABulkInsertSetsAsideOnlyTheRecordsAtFault(t *testing.T) {
	onEachDatabase(t, func(l *ledger) {
		l.exec("CREATE UNIQUE INDEX once ON entries (n)")
		l.create(l.topic, 1, 0, 30)
		l.fill(l.topic, 7, 9)
		l.fill(l.topic, 30, 50)
		largest := 0
		for range 2 {
			c := l.consumer(l.topic, sdk.UntilEnd(), sdk.DeadLetters(l.topic+".dead"), sdk.RetryHandler(sdk.RetryPolicy{Attempts: 2, Backoff: time.Millisecond}))
			rig.Must(l, c.ExactlyOnceSQLBatch(l.ctx, l.store(), func(ctx context.Context, tx *sql.Tx, records []record) error {
				var rows []string
				for _, r := range records {
					rows = append(rows, "("+r.Value+")")
				}
				largest = max(largest, len(rows))
				_, err := tx.ExecContext(ctx, "INSERT INTO entries VALUES "+strings.Join(rows, ","))
				return err
			}))

		}
		rig.Must(l, l.holds(0, 50))
		rig.Same(l, true, largest >= 30)

		var letters []string
		for r, err := range l.consumer(l.topic+".dead", sdk.UntilEnd()).Records(l.ctx) {
			rig.Must(l, err)
			letters = append(letters, fmt.Sprintf("%s from %s", r.Value, r.Headers[2].Value))
		}
		slices.Sort(letters)
		rig.Same(l, []string{"7 from 30", "8 from 31"}, letters)
	})
}
