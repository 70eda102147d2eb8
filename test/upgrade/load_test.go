//go:build servers

package upgrade

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

const partitions = 4

func connect(t *testing.T, brokers []string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))...)
	rig.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// load is an idempotent producer, a transactional one that aborts every third transaction, and a group.
type load struct {
	t     *testing.T
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu sync.Mutex
	// stored holds "partition offset value" of each record that was acknowledged, and committed if in a transaction.
	stored       map[string]bool
	transactions int
	consumed     map[string]bool
}

func describe(r *kgo.Record) string { return fmt.Sprintf("%d %d %s", r.Partition, r.Offset, r.Value) }

func startLoad(t *testing.T, brokers ...string) *load {
	_, err := kadm.NewClient(connect(t, brokers)).CreateTopic(rig.Patiently(t), partitions, 1, map[string]*string{"segment.ms": new("3000")}, "orders")
	rig.Must(t, err)
	running, stop := context.WithCancel(t.Context())
	l := &load{t: t, stop: stop, stored: map[string]bool{}, consumed: map[string]bool{}}
	t.Cleanup(func() { stop(); l.tasks.Wait() })
	repeat := func(work func(n int) error) {
		l.tasks.Go(func() {
			for n := 0; running.Err() == nil; n++ {
				if err := work(n); err != nil {
					t.Errorf("a client failed: %v", err)
					return
				}
			}
		})
	}
	plain := connect(t, brokers, kgo.DefaultProduceTopic("orders"))
	repeat(func(n int) error {
		records, err := send(t, plain, fmt.Sprint("plain-", n))
		l.note(records, err == nil, 0)
		return err
	})
	transactional := connect(t, brokers, kgo.DefaultProduceTopic("orders"), kgo.TransactionalID("payments"))
	repeat(func(n int) error {
		err := transactional.BeginTransaction()
		records, sendErr := send(t, transactional, fmt.Sprint("transaction-", n))
		commit := n%3 != 0
		err = errors.Join(err, sendErr, transactional.EndTransaction(rig.Patiently(t), kgo.TransactionEndTry(commit)))
		l.note(records, commit && err == nil, 1)
		return err
	})
	group := connect(t, brokers, kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("billing"), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.AutoCommitInterval(200*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))
	repeat(func(int) error {
		records := group.PollFetches(running).Records()
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, r := range records {
			l.consumed[describe(r)] = true
		}
		return nil
	})
	return l
}

func send(t *testing.T, client *kgo.Client, name string) (records []*kgo.Record, err error) {
	for i := range 2 * partitions {
		records = append(records, kgo.StringRecord(fmt.Sprint(name, "-", i)))
	}
	return records, client.ProduceSync(rig.Patiently(t), records...).FirstErr()
}

func (l *load) note(records []*kgo.Record, kept bool, transactions int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.transactions += transactions
	for _, r := range records {
		if kept {
			l.stored[describe(r)] = true
		}
	}
}

// flow waits until every client has got further.
func (l *load) flow() {
	l.t.Helper()
	progress := func() (transactions, consumed int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.transactions, len(l.consumed)
	}
	transactionsThen, consumedThen := progress()
	rig.Eventually(l.t, "the load to go on", func() error {
		if transactions, consumed := progress(); !l.t.Failed() && (transactions < transactionsThen+4 || consumed < consumedThen+50) {
			return fmt.Errorf("%d transactions, %d records consumed", transactions, consumed)
		}
		return nil
	})
}

// finish stops the load, and returns what must be in the topic.
func (l *load) finish() map[string]bool {
	l.stop()
	l.tasks.Wait()
	for record := range l.consumed {
		if !l.stored[record] {
			l.t.Errorf("the group got %q, which nobody was told of", record)
		}
	}
	return l.stored
}

// readWithKcat returns the topic as load describes records.
func readWithKcat(t *testing.T, broker string) map[string]bool {
	read := map[string]bool{}
	for line := range strings.Lines(rig.Run(t, rig.Command(t, "kcat", "-C", "-e", "-q", "-b", broker, "-t", "orders", "-f", `%p %o %s\n`))) {
		read[strings.TrimSpace(line)] = true
	}
	return read
}
