package metadata

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

// cutKV fails every request while cut is set.
type cutKV struct {
	clientv3.KV
	cut *atomic.Bool
}

func (kv cutKV) Do(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	if kv.cut.Load() {
		return clientv3.OpResponse{}, context.DeadlineExceeded
	}
	return kv.KV.Do(ctx, op)
}

func TestCheckpointsTrimTheJournal(t *testing.T) {
	c := newCluster(t)
	c.house.CheckpointBytes = 64 << 10
	var cut atomic.Bool
	a := c.join(1)
	sleeper := c.join(2, func(client *clientv3.Client) { client.KV = cutKV{client.KV, &cut} }, spoilWatch(func() int {
		if cut.Load() {
			return 0
		}
		return 1
	}))
	leaver := c.join(3)
	c.do(leaver, &state.CreateTopic{Name: "orders", Partitions: 3})
	leaver.Close()

	cut.Store(true)
	missed := a.Count() + 1
	c.until("a checkpoint to pass the sleeper", func() bool {
		c.do(a, &state.NewProducer{})
		c.do(a, bulk(100<<10))
		size, _ := a.journalSize()
		return size.checkpointCount > missed+20
	})
	c.until("the trim", func() bool {
		return c.countKeys(a.etcd.keys.journal()) < 3 && c.countKeys(a.etcd.keys.checkpoints()) == 1
	})
	cut.Store(false)
	c.agree(a, sleeper, c.join(4))
	if _, kept := sleeper.EntriesAfter(missed); kept {
		t.Error("the sleeper claims to have entries that it only got a checkpoint for")
	}
}

func TestRacingCheckpointsLeaveAWholeOne(t *testing.T) {
	c := newCluster(t)
	j := c.join(1)
	done := make(chan error)
	for range 3 {
		go func() {
			var err error
			for i := 0; i < 10 && err == nil; i++ {
				if _, err = j.Append(t.Context(), &state.NewProducer{}); err == nil {
					_ = j.checkpoint(t.Context()) // it may be overtaken
				}
			}
			done <- err
		}()
	}
	for range 3 {
		rig.Must(t, <-done)
	}
	c.agree(j, c.join(2))
}

// overfullKV refuses every transaction until etcd's file has shrunk, as etcd 3.4 does once that is past the quota.
type overfullKV struct {
	clientv3.KV
	etcd *clientv3.Client
}

func (kv overfullKV) Do(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	if status, err := kv.etcd.Status(ctx, kv.etcd.Endpoints()[0]); op.IsTxn() && err == nil && status.DbSize > 2<<20 {
		return clientv3.OpResponse{}, rpctypes.ErrNoSpace
	}
	return kv.KV.Do(ctx, op)
}

func TestAFullEtcdIsRescued(t *testing.T) {
	t.Parallel()
	c := &testCluster{T: t, urls: startEtcd(t, 4<<20), bucket: &memoryBucket{}, config: Config{SessionTTL: 20 * time.Second}}
	first := c.join(1)
	c.do(first, &state.CreateTopic{Name: "orders", Partitions: 1})
	first.Close()
	etcd := c.client()
	c.until("etcd to fill up with history", func() bool {
		_, err := etcd.Put(t.Context(), "/history", string(make([]byte, 256<<10)))
		return err != nil
	})
	// It refuses leases now, so this agent makes room before it has a session.
	j := c.join(2, func(client *clientv3.Client) { client.KV = overfullKV{client.KV, etcd} })
	c.until("room", func() bool { return j.Full() == nil })
	if r := c.do(j, &state.CreateTopic{Name: "orders", Partitions: 1}); r.Refusal != state.TopicExists {
		t.Fatalf("got %+v", r)
	}
}

func TestHistoryIsCompactedNearTheQuota(t *testing.T) {
	t.Parallel()
	const quota = 64 << 20
	config := Config{SessionTTL: 20 * time.Second}
	c := &testCluster{T: t, urls: startEtcd(t, quota), bucket: &memoryBucket{}, config: config, house: HousekeeperConfig{QuotaBytes: quota}}
	etcd := c.client()
	for range 46 {
		_, err := etcd.Put(t.Context(), "/history", string(make([]byte, 1<<20)))
		rig.Must(t, err)
	}
	j := c.join(1)
	c.until("producers to be slowed", func() bool { return j.Pressure() != "" })
	c.until("that to end", func() bool {
		c.do(j, &state.NewProducer{}) // etcd counts its free pages only when it writes
		return j.Pressure() == ""
	})
}

func TestLeasesEvenOutAndAreHandedOver(t *testing.T) {
	c := newCluster(t)
	shares := func(want int, journals ...*testAgent) func() bool {
		return func() bool {
			for _, j := range journals {
				if j.Roster().heldBy(j.writer()) != want {
					return false
				}
			}
			return true
		}
	}
	a, b, leaver := c.join(1), c.join(2), c.join(3)
	c.until("a third each", shares(state.Slots/3, a, b, leaver))
	rig.Must(t, leaver.Drain(rig.Patiently(c)))
	if !shares(0, leaver)() {
		t.Fatal("Drain returned before the hand-over")
	}
	c.until("half each", shares(state.Slots/2, a, b))

	// An agent that restarts at its address does not wait for its old session to run out.
	restarted := c.join(2)
	c.until("the restarted agent's half", shares(state.Slots/2, a, restarted))
	c.until("the old session to have none", shares(0, b))
}

func TestProducersAreHeldBeforeAMillionExtents(t *testing.T) {
	const partitions = 20_000
	c := newCluster(t)
	c.house.CheckpointBytes = 1 << 30
	j := c.join(1)
	c.do(j, &state.CreateTopic{Name: "wide", Partitions: partitions})
	flush := &state.Produce{Size: partitions}
	for i := range int32(partitions) {
		flush.Runs = append(flush.Runs, state.Run{Partition: state.PartitionID{Topic: 1, Index: i}, Position: int64(i), Length: 1,
			Batches: []state.Batch{{Records: 1, Bytes: 1, Producer: state.Producer{ID: -1, Epoch: -1}}}})
	}
	window, held := j.Window()
	for ; held == nil; window, held = j.Window() {
		before := j.unmerged()
		if before+window > 1_000_000 {
			t.Fatalf("%d batches may follow %d extents", window, before)
		}
		id, finish, err := j.NewObject(t.Context(), state.Intake)
		rig.Must(t, err)
		flush.Object = id
		c.do(j, flush)
		finish()
		rig.Same(t, before+partitions, j.unmerged())
	}
	rig.Same(t, errUnmerged.Error(), j.Pressure())
}
