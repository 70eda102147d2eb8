package metadata

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	grpcmetadata "google.golang.org/grpc/metadata"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

// spoiltKV lets a test decide what becomes of each append.
type spoiltKV struct {
	clientv3.KV
	spoil func(send func() (clientv3.OpResponse, error)) (clientv3.OpResponse, error)
}

func (kv spoiltKV) Do(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	send := func() (clientv3.OpResponse, error) { return kv.KV.Do(ctx, op) }
	if _, _, otherwise := op.Txn(); len(otherwise) > 0 { // only an append has an else
		return kv.spoil(send)
	}
	return send()
}

func spoilAppends(spoil func(func() (clientv3.OpResponse, error)) (clientv3.OpResponse, error)) func(*clientv3.Client) {
	return func(client *clientv3.Client) { client.KV = spoiltKV{client.KV, spoil} }
}

// spoiltWatcher delivers each response as many times as times says.
type spoiltWatcher struct {
	clientv3.Watcher
	times func() int
}

func (w spoiltWatcher) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	out := make(chan clientv3.WatchResponse)
	go func() {
		defer close(out)
		for response := range w.Watcher.Watch(ctx, key, options...) {
			for range w.times() {
				select {
				case out <- response:
				case <-ctx.Done():
				}
			}
		}
	}()
	return out
}

func spoilWatch(times func() int) func(*clientv3.Client) {
	return func(client *clientv3.Client) { client.Watcher = spoiltWatcher{client.Watcher, times} }
}

// drawIDs has each journal take producer ids at once. They count up, so any lost or doubled command shows.
func (c *testCluster) drawIDs(each int, journals ...*testAgent) {
	var mu sync.Mutex
	var ids []int64
	var callers sync.WaitGroup
	for _, j := range slices.Repeat(journals, 4) {
		callers.Go(func() {
			for range each {
				result, err := j.Append(c.Context(), &state.NewProducer{})
				if err != nil {
					c.Error(err)
				}
				mu.Lock()
				ids = append(ids, new(state.NewProducer).Answer(result).ID)
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	slices.Sort(ids)
	for i, id := range ids {
		if id != int64(i+1) {
			c.Fatalf("the ids given out are %v", ids)
		}
	}
	c.agree(journals...)
}

func TestAnAppendLandsOnceWhateverEtcdAnswers(t *testing.T) {
	c := newCluster(t)
	var tries atomic.Int64
	unreliable := spoilAppends(func(send func() (clientv3.OpResponse, error)) (clientv3.OpResponse, error) {
		switch tries.Add(1) % 5 {
		case 1:
			return clientv3.OpResponse{}, rpctypes.ErrNoLeader
		case 3:
			_, _ = send()
			return clientv3.OpResponse{}, rpctypes.ErrNoSpace // which etcd may say after applying
		}
		return send()
	})
	c.drawIDs(8, c.join(1, unreliable), c.join(2, unreliable))
}

func TestTheWatchIsNotTrusted(t *testing.T) {
	c := newCluster(t)
	var responses atomic.Int64
	dropsAndReplays := spoilWatch(func() int { return []int{1, 2, 1, 1, 0, 3, 1}[responses.Add(1)%7] })
	hangs := spoilWatch(func() int { return 0 })
	a, b := c.join(1, dropsAndReplays), c.join(2)
	deaf := c.join(3, hangs)
	c.drawIDs(5, a, b)
	c.agree(a, deaf)
	if a.Stats().Reloads == 0 || deaf.Stats().Reloads == 0 {
		t.Fatal("the faults did not bite")
	}
}

// leaderCheck reports, of the first watch, whether it requires a leader.
type leaderCheck struct {
	clientv3.Watcher
	required chan bool
}

func (w leaderCheck) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	sent, _ := grpcmetadata.FromOutgoingContext(ctx)
	select {
	case w.required <- slices.Contains(sent.Get(rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader):
	default:
	}
	return w.Watcher.Watch(ctx, key, options...)
}

// Otherwise a member that is cut off from the others keeps it open, and silent.
func TestTheWatchRequiresALeader(t *testing.T) {
	required := make(chan bool, 1)
	newCluster(t).join(1, func(client *clientv3.Client) { client.Watcher = leaderCheck{client.Watcher, required} })
	if !<-required {
		t.Fatal("it does not")
	}
}

func TestCommandsShareEntries(t *testing.T) {
	c := newCluster(t)
	j := c.join(1)
	before := j.Stats().Appends
	outcomes := j.AppendAll(rig.Patiently(c), bulk(maxPackedBytes*2/5), bulk(maxPackedBytes*2/5), bulk(maxPackedBytes*2/5), bulk(MaxCommandBytes), &state.NewProducer{})
	for i, outcome := range outcomes {
		if (i >= 3) != errors.Is(outcome.Err, ErrCommandTooLarge) || i < 3 && outcome.Err != nil {
			t.Errorf("command %d: %v", i, outcome.Err)
		}
	}
	c.until("two entries", func() bool { return j.Stats().Appends == before+2 })
}

func TestUnknownIsNeverReportedAsFailed(t *testing.T) {
	c := newCluster(t)
	var holding atomic.Bool
	held, release := make(chan struct{}), make(chan struct{})
	j := c.join(1, spoilAppends(func(send func() (clientv3.OpResponse, error)) (clientv3.OpResponse, error) {
		if holding.CompareAndSwap(true, false) {
			close(held)
			<-release
		}
		return send()
	}))
	holding.Store(true)
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { <-held; giveUp() }()
	if _, err := j.Append(ctx, &state.CreateTopic{Name: "sent", Partitions: 1}); !errors.Is(err, ErrOutcomeUnknown) {
		t.Fatalf("a command in flight gave %v", err)
	}
	if _, err := j.Append(ctx, &state.CreateTopic{Name: "queued", ID: state.TopicID{1}, Partitions: 1}); !errors.Is(err, ErrNotAppended) {
		t.Fatalf("a command that was never sent gave %v", err)
	}
	close(release)
	c.do(j, &state.NewProducer{})
	j.View(func(s *state.State) {
		if s.TopicNamed("sent") == nil || s.TopicNamed("queued") != nil {
			t.Errorf("the topics are %v", s.Topics)
		}
	})
}

func TestALostSessionFailsWhatIsInFlight(t *testing.T) {
	c := newCluster(t)
	etcd := c.client()
	var doomed atomic.Uint64
	j := c.join(1, spoilAppends(func(send func() (clientv3.OpResponse, error)) (clientv3.OpResponse, error) {
		if lease := doomed.Swap(0); lease != 0 {
			_, _ = etcd.Revoke(t.Context(), clientv3.LeaseID(lease))
		}
		return send()
	}))
	object, finish, err := j.NewObject(rig.Patiently(c), state.Intake)
	rig.Must(t, err)
	defer finish()
	old := j.writer()
	doomed.Store(old)
	if _, err := j.Append(rig.Patiently(c), &state.NewProducer{}); !errors.Is(err, ErrNotAppended) {
		t.Fatalf("got %v", err)
	}
	if id := ask(c, j, &state.NewProducer{}).ID; id != 1 {
		t.Fatalf("the next id is %d, so the failed command was applied", id)
	}
	if r := c.do(j, &state.Produce{Object: object}); r.Refusal != state.ObjectNotAdmitted {
		t.Fatalf("an object of the old session got %+v", r)
	}
	c.until("the old session to end", func() (ended bool) {
		j.View(func(s *state.State) { ended = s.Sessions[old] == nil })
		return ended && j.Holds(0)
	})
}

func TestAnAgentStopsRatherThanGuess(t *testing.T) {
	k := keysUnder("")
	for name, test := range map[string]struct {
		ops  func(stamp string) []clientv3.Op
		want error
	}{
		"an entry from a newer release": {func(stamp string) []clientv3.Op {
			return []clientv3.Op{clientv3.OpPut(k.entry(9, 1), string(rune(format.Newest+1))), clientv3.OpPut(k.head(), stamp)}
		}, format.ErrNewer},
		"head goes backwards": {func(string) []clientv3.Op { return []clientv3.Op{clientv3.OpDelete(k.head())} }, ErrEtcdBehind},
		"etcd is emptied":     {func(string) []clientv3.Op { return []clientv3.Op{clientv3.OpDelete(string(k), clientv3.WithPrefix())} }, ErrEtcdEmpty},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			j := c.join(1)
			_, err := c.client().Txn(rig.Patiently(c)).Then(test.ops(j.cluster.stamp())...).Commit()
			rig.Must(t, err)
			c.until("the journal to stop", func() bool { return j.Err() != nil })
			if !errors.Is(j.Err(), test.want) {
				t.Fatal(j.Err())
			}
		})
	}
}

func TestIdleThingsExpire(t *testing.T) {
	c := newCluster(t)
	c.expiry = time.Second
	j := c.join(1)
	topic := uint32(ask(c, j, &state.CreateTopic{Name: "orders", Partitions: 1}))
	producer := ask(c, j, &state.InitTransactions{ID: "app", TimeoutMs: 100, Current: state.NoProducer})
	object, finish, err := j.NewObject(rig.Patiently(c), state.Intake)
	rig.Must(t, err)
	defer finish()
	c.do(j, &state.InitTransactions{ID: "patient", TimeoutMs: 3_600_000, Current: state.NoProducer})
	c.do(j, &state.AddToTransaction{ID: "patient", Producer: state.Producer{ID: producer.ID + 1}})
	c.do(j, &state.Produce{Object: object, TransactionalIDs: []string{"app"}, Runs: []state.Run{{
		Partition: state.PartitionID{Topic: topic}, Batches: []state.Batch{{Records: 1, Producer: producer, Transaction: 1, AddsPartition: true}},
	}}})
	c.until("the abort, and then the expiry", func() (done bool) {
		j.View(func(s *state.State) {
			done = len(s.Topics[topic].Partitions[0].Aborted) == 1 && s.ProducerCount() == 0 && len(s.Transactions) == 1 && s.Transactions["patient"] != nil
		})
		return done
	})
}

func TestPlacesAreTimedAcrossRestarts(t *testing.T) {
	start := time.Now()
	s := state.New()
	s.Count, s.Ticks = 900, []state.Tick{{Place: 100}, {Place: 500, ElapsedMs: (20 * time.Hour).Milliseconds()}}
	var p places
	p.observe(s, start)
	s.Count = 950
	p.observe(s, start.Add(time.Hour))
	for age, want := range map[time.Duration]uint64{time.Hour: 950, 4 * time.Hour: 950, 5 * time.Hour: 900, 24 * time.Hour: 100, 26 * time.Hour: 0} {
		if got := p.ago(s.Ticks, age, start.Add(5*time.Hour)); got != want {
			t.Errorf("%v ago is place %d, and should be %d", age, got, want)
		}
	}
	for place, want := range map[uint64]time.Duration{951: 0, 901: 4 * time.Hour, 900: 5 * time.Hour, 101: 5 * time.Hour, 100: 25 * time.Hour} {
		if got := p.ageMs(s, place, start.Add(5*time.Hour)); got != want.Milliseconds() {
			t.Errorf("place %d is %d ms old, and should be %v", place, got, want)
		}
	}
}
