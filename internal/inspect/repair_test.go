package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func findDamage(c *sim.Cluster, bucket objectstore.Bucket) ([]*inspect.Damage, error) {
	return inspect.FindDamage(c.T.Context(), c.Snapshot, bucket, "", func(inspect.Verification) {})
}

// repair returns what was given up, and expects every other record of the partition to be as it was.
func repair(c *sim.Cluster, id state.PartitionID) (lost []inspect.Loss) {
	c.T.Helper()
	c.Front.Take(c.Front.Backup.Write)
	damages, err := findDamage(c, c.Bucket)
	rig.Must(c.T, err)
	if len(damages) == 0 {
		c.T.Fatal("no damage was found")
	}
	rig.Must(c.T, inspect.Repair(c.T.Context(), c.Join(), c.Bucket, false, damages))
	for _, d := range damages {
		lost = append(lost, d.Lost...)
	}
	for _, l := range lost {
		rig.Same(c.T, id, state.PartitionID{Topic: c.State.TopicNamed(l.Topic).Number, Index: l.Partition})
		c.Forget(id, l.First, l.Last)
	}
	c.Check()
	c.CheckTidy(c.Front)
	c.Check()
	return lost
}

func loss(first, last int64) []inspect.Loss {
	return []inspect.Loss{{Topic: "t", First: first, Last: last}}
}

func deleted([]byte) []byte { return nil }

func TestRepairGivesUpOneChunkAndUpkeepGoesOn(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	ids := c.CreateTopic("t", 2, "cleanup.policy=compact")
	for _, key := range []string{"a", "b", "a"} {
		c.Flush(c.Batch(ids[0], nil, key, "c"), c.BatchOf(ids[1], nil, record.None, record.Record{Key: []byte(key), Value: make([]byte, 10_000)}))
	}
	c.SpoilExtent(ids[0], 2)
	c.Advance(6 * time.Hour)
	c.Front.Settle()
	rig.Same(t, loss(2, 3), repair(c, ids[0]))
	rig.Same(t, "a@4 c@5", c.Keys(ids[0]))
	rig.Same(t, nil, c.Front.Stuck())
}

func TestALostAbortMarkerHidesNoLaterRecord(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*sim.Cluster, state.PartitionID){
		"pack":    func(c *sim.Cluster, id state.PartitionID) { c.FillIntake(id) },
		"segment": func(c *sim.Cluster, _ state.PartitionID) { c.Advance(6 * time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			c := sim.NewCluster(t)
			id := c.CreateTopic("t", 1, "retention.ms=-1")[0]
			early, late := c.Begin("early"), c.Begin("late")
			c.Flush(c.Batch(id, early, "aborted"))
			c.Flush(c.Batch(id, late, "aborted"))
			c.End(early, false)
			c.FillIntake(id)
			c.Advance(6 * time.Hour)
			c.Front.Settle() // which seals offset 0, below the open transaction
			c.End(late, false)
			store(c, id)
			c.Front.Settle()
			for _, txn := range []*sim.Transaction{c.Begin("early"), c.Begin("late")} {
				c.Flush(c.Batch(id, txn, "committed"))
				c.End(txn, true)
			}
			r := c.Ref(id, 2)
			c.Spoil(r.Name(), deleted)
			rig.Same(t, loss(r.Base, r.End-1), repair(c, id))
		})
	}
}

// framed returns a partition whose second segment has four frames. Transactions of three producers overlap
// them and each other, and reach into the segments on both sides.
func framed(t *testing.T, seed uint64) (*sim.Cluster, state.PartitionID, string) {
	c, random := sim.NewCluster(t), rand.New(rand.NewPCG(seed, 0))
	id := c.CreateTopic("t", 1, "retention.ms=-1")[0]
	var open [3]*sim.Transaction
	write := func(batches int) {
		for range batches {
			i := random.IntN(len(open))
			if open[i] == nil {
				open[i] = c.Begin(fmt.Sprint(i))
			}
			c.Flush(c.Batch(id, open[i], "k"))
			if random.IntN(2) == 0 {
				c.End(open[i], random.IntN(2) == 0)
				open[i] = nil
			}
		}
	}
	seal := func() {
		write(6)
		c.Advance(6 * time.Hour)
		c.Front.Take(c.Front.Seal)
	}
	c.Send(id, "k")
	seal()
	for range 4 {
		c.SendNoise(id, 600<<10)
		write(8)
	}
	for end := c.State.Partition(id).End; c.State.Partition(id).Stable() < end; {
		write(1)
	}
	seal()
	for _, txn := range open {
		if txn != nil {
			c.End(txn, false)
		}
	}
	clear(open[:])
	c.Send(id, "k")
	seal()
	rig.Same(t, state.InSegment, c.State.Partition(id).Extents[2].Kind())
	return c, id, strings.TrimSuffix(c.Ref(id, c.State.Partition(id).Extents[1].Base).Name(), string(segment.LogFile))
}

func TestRepairSavesAllThatASegmentStillHolds(t *testing.T) {
	t.Parallel()
	flip := func(at func(size int) int) func([]byte) []byte {
		return func(data []byte) []byte { data[at(len(data))] ^= 1; return data }
	}
	secondFrame, summary := flip(func(size int) int { return size * 3 / 8 }), flip(func(size int) int { return size - 60 })
	type spoilt = map[segment.File]func([]byte) []byte
	for name, test := range map[string]struct {
		files      spoilt
		lostFrames int
	}{
		"a frame":               {spoilt{segment.LogFile: secondFrame}, 1},
		"the summary":           {spoilt{segment.LogFile: summary}, 0},
		"every index":           {spoilt{segment.IndexFile: deleted, segment.TimeIndexFile: deleted, segment.TxnIndexFile: deleted}, 0},
		"a frame and the index": {spoilt{segment.LogFile: secondFrame, segment.TxnIndexFile: deleted}, 1},
		"cut short":             {spoilt{segment.LogFile: func(data []byte) []byte { return data[:len(data)*5/8] }}, 2},
		"the log":               {spoilt{segment.LogFile: deleted}, 4},
	} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				c, id, stem := framed(t, seed)
				large := func() (n int) {
					return len(slices.DeleteFunc(c.Consume(c.State, id, true), func(r sim.Seen) bool { return len(r.Value) < 1000 }))
				}
				for file, change := range test.files {
					c.Spoil(stem+string(file), change)
				}
				lost := repair(c, id)
				rig.Same(t, 4-test.lostFrames, large())
				rig.Same(t, test.lostFrames == 0, len(lost) == 0)
			})
		}
	}
}

func TestAnotherSegmentUnderTheNameIsNotSalvaged(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	ids := c.CreateTopic("t", 2)
	c.Flush(c.Batch(ids[0], nil, "a"), c.Batch(ids[1], nil, "b"))
	c.Advance(6 * time.Hour)
	c.Front.Settle()
	other, err := c.Bucket.Get(t.Context(), c.Ref(ids[1], 0).Name(), 0, objectstore.ToEnd)
	rig.Must(t, err)
	c.Spoil(c.Ref(ids[0], 0).Name(), func([]byte) []byte { return other })
	rig.Same(t, loss(0, 0), repair(c, ids[0]))
}

// misleading has its first GETs fail.
type misleading struct {
	objectstore.Bucket
	errs     []error
	unlisted bool
}

func (m *misleading) Get(ctx context.Context, name string, offset, length int64) (data []byte, err error) {
	if len(m.errs) == 0 {
		return m.Bucket.Get(ctx, name, offset, length)
	}
	err, m.errs = m.errs[0], m.errs[1:]
	return nil, err
}

func (m *misleading) ListPage(ctx context.Context, prefix, after string) ([]objectstore.Object, bool, error) {
	if m.unlisted {
		return nil, false, nil
	}
	return m.Bucket.ListPage(ctx, prefix, after)
}

func TestNothingIsGivenUpOnADoubt(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1)[0]
	c.Front.Settle()
	c.Send(id, "a")
	missing := objectstore.ErrNotFound
	for name, bucket := range map[string]*misleading{
		"it is listed":         {errs: []error{missing, missing}},
		"nothing is listed":    {errs: []error{missing, missing}, unlisted: true},
		"the store goes down":  {errs: []error{missing, objectstore.ErrInjected}},
		"a later build's work": {errs: []error{format.ErrNewer}},
	} {
		bucket.Bucket = c.Bucket
		if damages, err := findDamage(c, bucket); err == nil {
			t.Errorf("%s: %+v", name, damages[0])
		}
	}
	damages, err := findDamage(c, &misleading{Bucket: c.Bucket, errs: []error{missing}})
	rig.Must(t, err)
	rig.Same(t, nil, damages[0].Lost)

	// So a copy of the bucket would look, made before the record came.
	c.Spoil(c.Ref(id, 0).Name(), deleted)
	damages, err = findDamage(c, c.Bucket)
	rig.Must(t, err)
	if err := inspect.Repair(t.Context(), c.Join(), c.Bucket, false, damages); err == nil || !strings.Contains(err.Error(), "may be a copy") {
		t.Fatal(err)
	}
	rig.Same(t, nil, c.Names("packs/"))
}

func TestRepairWaitsForRunningAgentsToBackUpToThisBucket(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1)[0]
	c.Send(id, "a")
	c.Front.Settle()
	c.Spoil(c.Ref(id, 0).Name(), deleted)
	damages, err := findDamage(c, c.Bucket)
	rig.Must(t, err)
	visitor := c.Join()
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // which only the wait notices
	if err := inspect.Repair(ctx, visitor, c.Bucket, true, damages); !errors.Is(err, context.Canceled) || len(c.Names("packs/")) > 0 {
		t.Fatal(err)
	}
	c.Front.Take(c.Front.Backup.Write)
	rig.Must(t, inspect.Repair(t.Context(), visitor, c.Bucket, true, damages))
}
