//go:build servers

package sdk_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

var postgres *rig.Database

func init() {
	startServers = func(t rig.T) {
		postgres = rig.StartPostgres(t)
		mariaDB := rig.StartMariaDB(t)
		databases["PostgreSQL"] = onServer(postgres, postgres.Open(t, postgres.Addr, "root", "postgres"))
		databases["MariaDB"] = onServer(mariaDB, mariaDB.Open(t, mariaDB.Addr, "root", ""))
	}
}

func onServer(server *rig.Database, owner *sql.DB) func(*ledger) {
	return func(l *ledger) {
		_, err := owner.ExecContext(l.ctx, "CREATE DATABASE "+l.topic)
		rig.Must(l, err)
		l.link = rig.StartProxy(l, server.Addr)
		l.db = server.Open(l, l.link.Addr, "root", l.topic)
	}
}

func onEachServer(t *testing.T, test func(*ledger)) {
	t.Parallel()
	for _, kind := range []string{"PostgreSQL", "MariaDB"} {
		t.Run(kind, func(t *testing.T) { test(newLedger(t, kind)) })
	}
}

func TestADeadlockInTheHandlerIsRetried(t *testing.T) {
	onEachServer(t, func(l *ledger) {
		l.exec("CREATE TABLE accounts (id INTEGER PRIMARY KEY, cents INTEGER)")
		l.exec("INSERT INTO accounts VALUES (0, 0), (1, 0)")
		var members errgroup.Group
		var bothHoldOne sync.WaitGroup
		bothHoldOne.Add(2)
		for i := range 2 {
			topic := fmt.Sprint(l.topic, i)
			l.create(topic, 1, i, i+1)
			c, store, meet := l.consumer(topic, sdk.UntilEnd()), l.store(), sync.OnceFunc(func() { bothHoldOne.Done(); bothHoldOne.Wait() })
			members.Go(func() error {
				return c.ExactlyOnceSQL(l.ctx, store, func(ctx context.Context, tx *sql.Tx, r record) error {
					for _, id := range []int{i, 1 - i} {
						if _, err := tx.ExecContext(ctx, fmt.Sprint("UPDATE accounts SET cents = cents + 1 WHERE id = ", id)); err != nil {
							return fmt.Errorf("book: %w", err)
						}
						meet()
					}
					return enter(ctx, tx, r)
				})
			})
		}
		rig.Must(l, members.Wait())
		rig.Must(l, l.holds(0, 2))
	})
}

func TestASerializationFailureIsRetried(t *testing.T) {
	l := newLedger(t, "PostgreSQL")
	l.exec("ALTER DATABASE " + l.topic + " SET default_transaction_isolation = serializable")
	l.db = postgres.Open(l, postgres.Addr, "root", l.topic)
	l.create(l.topic, 1, 1, 2)
	l.exec("INSERT INTO entries VALUES (0)")
	meddle := sync.OnceFunc(func() { l.exec("UPDATE entries SET n = 0") })
	calls := 0
	rig.Must(l, l.consumer(l.topic, sdk.UntilEnd()).ExactlyOnceSQL(l.ctx, l.store(), func(ctx context.Context, tx *sql.Tx, r record) error {
		calls++
		meddle()
		if _, err := tx.ExecContext(ctx, "UPDATE entries SET n = 0"); err != nil {
			return err
		}
		return enter(ctx, tx, r)
	}))

	rig.Same(l, 2, calls)
	rig.Must(l, l.holds(0, 2))
}

// With a dead-letter topic, so that a record would go missing if it were blamed.
func TestADroppedConnectionDoesNotEndTheLoop(t *testing.T) {
	onEachServer(t, func(l *ledger) {
		l.create(l.topic, 1, 0, 12)
		cut := func(outage time.Duration) func() {
			return sync.OnceFunc(func() { l.link.Cut(); time.AfterFunc(outage, l.link.Heal) })
		}
		before, after := map[string]func(){"1": cut(0), "8": cut(time.Second)}, map[string]func(){"5": cut(0)} // the last of a batch
		c := l.consumer(l.topic, sdk.UntilEnd(), sdk.MaxPollRecords(3), sdk.DeadLetters(l.topic+".dead"))
		rig.Must(l, c.ExactlyOnceSQL(l.ctx, l.store(), func(ctx context.Context, tx *sql.Tx, r record) error {
			if fault := before[r.Value]; fault != nil {
				fault()
			}
			if fault := after[r.Value]; fault != nil {
				defer fault()
			}
			return enter(ctx, tx, r)
		}))

		rig.Must(l, l.holds(0, 12))
	})
}

func TestARoleThatCannotChangeTheTableIsToldWhatToAskFor(t *testing.T) {
	l := newLedger(t, "PostgreSQL")
	l.create(l.topic, 1, 0, 3)
	l.exec(releasedTable)
	l.exec("CREATE ROLE " + l.topic + " LOGIN")
	l.exec("GRANT SELECT, INSERT, UPDATE ON millrace_offsets, entries TO " + l.topic)
	limited := postgres.Open(l, postgres.Addr, l.topic, l.topic)
	_, err := sdk.NewOffsetStore(l.ctx, limited, "ledger")
	_, statement, told := strings.Cut(fmt.Sprint(err), "have its owner run: ")
	rig.Same(l, true, told)
	l.exec(statement)
	l.db = limited
	l.catchUp(l.topic)
	l.remake(2, 3, 6)
	l.catchUp(l.topic)
	rig.Must(l, l.holds(0, 6))
}
