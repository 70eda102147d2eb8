package sdk_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

var errFrozen = errors.New("the test keeps the bucket as it is")

// freezer lets a broker be stopped as if it had been killed: once it is frozen, nothing more reaches the bucket.
// The backup never does, so consumers always read past it.
type freezer struct {
	objectstore.Bucket
	frozen *atomic.Bool
}

func (f freezer) Put(ctx context.Context, name string, data []byte) error {
	if f.frozen.Load() {
		return errFrozen
	}
	return f.Bucket.Put(ctx, name, data)
}

func (f freezer) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	if strings.HasPrefix(name, backup.Prefix) {
		return errFrozen
	}
	return f.Bucket.PutIfAbsent(ctx, name, data)
}

// recoverDev throws a stopped broker's etcd away, and rebuilds it from the bucket.
func recoverDev(l *ledger, config agent.Config) backup.Report {
	rig.Must(l, os.RemoveAll(filepath.Join(config.DataDir, "etcd")))
	etcd, err := datadir.StartEtcd(l.ctx, config.DataDir)
	rig.Must(l, err)
	defer etcd.Close()
	url, err := datadir.BucketURL(config.DataDir)
	rig.Must(l, err)
	bucket, err := objectstore.Open(l.ctx, url, objectstore.Options{})
	rig.Must(l, err)
	report, err := backup.Recover(l.ctx, metadata.NewEtcd(etcd.Client(), config.Etcd.Prefix), backup.Nameplate{Bucket: bucket, URL: url},
		backup.RecoverOptions{QuietPeriod: time.Millisecond, NoAgents: true})
	rig.Must(l, err)
	return report
}

func TestRunningClientsGoOnAfterRecover(t *testing.T) {
	t.Parallel()
	for name, gaps := range map[string]int{"offsets are kept": 0, "a gap": 1} {
		t.Run(name, func(t *testing.T) {
			l, frozen := newLedger(t, "SQLite"), new(atomic.Bool)
			config := agent.DevConfig(t.TempDir())
			config.Listen, config.HTTP = []string{rig.FreeAddr(t)}, ""
			doomed := config
			doomed.WrapBucket = func(b objectstore.Bucket) objectstore.Bucket { return freezer{b, frozen} }
			first, err := agent.Start(l.ctx, doomed)
			rig.Must(t, err)
			t.Cleanup(func() { _ = first.Close() })
			own := sdk.Brokers(first.Addr())

			producer := func(options ...sdk.Option) *sdk.Producer[string, string] {
				p, err := sdk.NewProducer(sdk.String(), sdk.String(), append(options, own)...)
				rig.Must(t, err)
				t.Cleanup(func() { _ = p.Shutdown(l.ctx) })
				return p
			}
			p := producer()
			send := func(from, to int) {
				for n := from; n < to; n++ {
					_, err := p.Send(l.ctx, sdk.Message[string, string]{Topic: l.topic, Value: strconv.Itoa(n), Partition: new(int32(0))})
					rig.Must(t, err)
				}
			}
			send(0, 5)

			ctx, cancel := context.WithCancel(l.ctx)
			defer cancel()
			var loops errgroup.Group
			var seen sync.Map
			stored, store, member := l.consumer(l.topic, own), l.store(), l.consumer(l.topic, own, sdk.Group(l.topic))
			loops.Go(func() error { return stored.ExactlyOnceSQL(ctx, store, enter) })
			loops.Go(func() error {
				return member.AtLeastOnce(ctx, func(_ context.Context, r record) error { seen.Store(r.Value, true); return nil })
			})
			hasSeen := func(values ...string) error {
				for _, value := range values {
					if _, ok := seen.Load(value); !ok {
						return errors.New("the member lacks " + value)
					}
				}
				return nil
			}
			rig.Eventually(t, "the first records", func() error { return errors.Join(l.holds(0, 5), hasSeen("4")) })

			transactor := producer(sdk.TransactionalID(l.topic))
			if gaps == 0 {
				frozen.Store(true)
			} else {
				// Recovery cannot know whether a marker followed this record, so it moves the record past a gap.
				err := transactor.Transact(l.ctx, func(tx *sdk.Tx[string, string]) error {
					rig.Must(t, tx.Send(l.ctx, sdk.Message[string, string]{Topic: l.topic, Value: "99", Partition: new(int32(0))}))
					rig.Eventually(t, "the record that is not committed", func() error { return hasSeen("99") })
					frozen.Store(true)
					return errFrozen
				})
				rig.Same(t, true, errors.Is(err, errFrozen))
			}
			rig.Must(t, first.Close())
			report := recoverDev(l, config)
			rig.Same(t, []int{1, gaps}, []int{int(report.ReplayedRecords), len(report.Gaps)})
			second, err := agent.Start(l.ctx, config)
			rig.Must(t, err)
			defer func() { rig.Must(t, errors.Join(stored.Close(), member.Close(), second.Close())) }()

			send(5, 10)
			for range 2 * gaps { // it hears at once that it is fenced, and stays so
				err := transactor.Transact(l.ctx, func(tx *sdk.Tx[string, string]) error {
					return tx.Send(l.ctx, sdk.Message[string, string]{Topic: l.topic, Value: "98"})
				})
				if !errors.Is(err, sdk.ErrFenced) {
					t.Errorf("a transactional producer from before got %v", err)
				}
			}
			rig.Eventually(t, "the later records", func() error { return errors.Join(l.holds(0, 10), hasSeen("5", "6", "7", "8", "9")) })
			cancel()
			rig.Must(t, loops.Wait())
			rig.Must(t, l.holds(0, 10))
		})
	}
}
