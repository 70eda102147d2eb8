// Package sdk_test tries the SDK with outside programs. Its offset store runs on SQLite, and with the
// tag servers on PostgreSQL and MariaDB too; that tag also brings in Java's and OpenSSL's files.
package sdk_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/sdk/millracetest"
	"github.com/millrace/millrace/test/rig"
)

type (
	consumer = sdk.Consumer[string, string]
	record   = sdk.Record[string, string]
)

var (
	brokers sdk.Option
	admin   *sdk.Admin

	// databases gives each ledger an empty database of a kind.
	databases = map[string]func(*ledger){
		"SQLite": func(l *ledger) {
			db, err := sql.Open("sqlite", filepath.Join(l.TempDir(), "db")+"?_pragma=busy_timeout(60000)&_pragma=synchronous(off)")
			rig.Must(l, err)
			l.Cleanup(func() { _ = db.Close() })
			l.db = db
		},
	}
	startServers = func(rig.T) {}
)

func TestMain(m *testing.M) {
	rig.Main(m, func(t rig.T) {
		broker, err := millracetest.New()
		rig.Must(t, err)
		t.Cleanup(func() { rig.Must(t, broker.Close()) })
		brokers = sdk.Brokers(broker.Addr())
		admin, err = sdk.NewAdmin(brokers)
		rig.Must(t, err)
		t.Cleanup(admin.Close)
		startServers(t)
	})
}

// ledger is a topic, and a database with a row for each of its records that was handled.
type ledger struct {
	*testing.T
	ctx   context.Context
	topic string
	db    *sql.DB
	link  *rig.Proxy // to the server, if there is one
}

func onEachDatabase(t *testing.T, test func(*ledger)) {
	t.Parallel()
	for kind := range databases {
		t.Run(kind, func(t *testing.T) { test(newLedger(t, kind)) })
	}
}

func newLedger(t *testing.T, kind string) *ledger {
	t.Parallel()
	l := &ledger{T: t, ctx: rig.Patiently(t), topic: "t" + strings.ToLower(rand.Text())}
	databases[kind](l)
	l.exec("CREATE TABLE entries (n INTEGER NOT NULL)")
	return l
}

func (l *ledger) exec(statement string) {
	l.Helper()
	_, err := l.db.ExecContext(l.ctx, statement)
	rig.Must(l, err)
}

func (l *ledger) store() *sdk.OffsetStore {
	l.Helper()
	store, err := sdk.NewOffsetStore(l.ctx, l.db, "ledger")
	rig.Must(l, err)
	return store
}

// create makes a topic that holds the numbers from:to.
func (l *ledger) create(topic string, partitions int32, from, to int) {
	rig.Must(l, admin.CreateTopic(l.ctx, topic, partitions, nil))
	l.fill(topic, from, to)
}

func (l *ledger) remake(partitions int32, from, to int) {
	rig.Must(l, admin.DeleteTopic(l.ctx, l.topic))
	l.create(l.topic, partitions, from, to)
}

func (l *ledger) fill(topic string, from, to int) {
	p, err := sdk.NewProducer(sdk.String(), sdk.String(), brokers)
	rig.Must(l, err)
	for n := from; n < to; n++ {
		p.SendAsync(l.ctx, sdk.Message[string, string]{Topic: topic, Value: strconv.Itoa(n)}, nil)
	}
	rig.Must(l, p.Close())
}

func (l *ledger) consumer(topic string, options ...sdk.Option) *consumer {
	c, err := sdk.NewConsumer(sdk.String(), sdk.String(), append([]sdk.Option{
		brokers, sdk.Topics(topic), sdk.AutoOffsetReset(sdk.ResetEarliest), sdk.HeartbeatInterval(100 * time.Millisecond),
	}, options...)...)
	rig.Must(l, err)
	l.Cleanup(func() { _ = c.Close() })
	return c
}

func enter(ctx context.Context, tx *sql.Tx, r record) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO entries VALUES ("+r.Value+")")
	return err
}

// catchUp runs a new consumer to the end of a topic.
func (l *ledger) catchUp(topic string, options ...sdk.Option) {
	l.Helper()
	rig.Must(l, l.consumer(topic, append(options, sdk.UntilEnd())...).ExactlyOnceSQL(l.ctx, l.store(), enter))
}

// holds checks that the entries are the numbers from:to, each once.
func (l *ledger) holds(from, to int) error {
	var rows, distinct, least, most int
	err := l.db.QueryRowContext(l.ctx, "SELECT COUNT(*), COUNT(DISTINCT n), COALESCE(MIN(n), 0), COALESCE(MAX(n), 0) FROM entries").Scan(&rows, &distinct, &least, &most)
	if err != nil {
		return err
	}
	return rig.Differs([]int{to - from, to - from, from, to - 1}, []int{rows, distinct, least, most})
}
