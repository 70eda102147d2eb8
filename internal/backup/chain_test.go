package backup_test

import (
	"errors"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestABrokenChainIsBegunAgainAndNothingIsDeletedMeanwhile(t *testing.T) {
	t.Parallel()
	flip := func(number uint64, at int) func(*sim.Cluster) error {
		return func(c *sim.Cluster) error {
			data, err := c.Bucket.Get(c.T.Context(), backup.Name(number), 0, objectstore.ToEnd)
			data = append([]byte(nil), data...)
			data[(at+len(data))%len(data)] ^= 4
			return errors.Join(err, c.Bucket.Put(c.T.Context(), backup.Name(number), data))
		}
	}
	remove := func(number uint64) func(*sim.Cluster) error {
		return func(c *sim.Cluster) error { return c.Bucket.Delete(c.T.Context(), backup.Name(number)) }
	}
	for name, spoil := range map[string]func(*sim.Cluster) error{
		"a hole": remove(2), "no checkpoint": remove(1), "the newest is gone": remove(4),
		"a bit in the newest header": flip(4, 20), "a bit in the newest history": flip(4, 45), "a bit in an old body": flip(2, -3),
	} {
		for _, restart := range []bool{false, true} {
			if restart && name == "the newest is gone" {
				continue // that is a sound chain, which is behind
			}
			c := sim.NewCluster(t)
			c.Finalize()
			a, id := c.Front, c.CreateTopic("t", 1)[0]
			for range 3 {
				c.Send(id, "a")
				a.Take(a.Backup.Write, a.Collect)
			}
			c.Apply(&state.DeleteRecords{Partition: id, Before: 2})
			a.Take(a.Expire, a.Backup.Write)
			c.Advance(time.Minute)
			rig.Must(t, spoil(c))
			if restart {
				a = c.Join()
				rig.Must(t, backup.Check(t.Context(), a, c.Bucket))
			}
			if err := a.Collect(t.Context()); !errors.Is(err, backup.ErrBroken) || a.Backup.Breaks() != 1 {
				t.Fatalf("%s: got %v", name, err)
			}
			a.Take(a.Collect)
			rig.Same(t, 3, len(c.Names("intake/")))
			a.Take(a.Backup.Write, a.Collect)
			rig.Same(t, 1, len(c.Names("intake/")))
			c.Advance(time.Minute)
			a.Settle()
			s, err := backup.Load(t.Context(), c.Bucket)
			rig.Must(t, err)
			rig.Same(t, c.State.Checkpoint(), s.Checkpoint())
			rig.Same(t, int64(1), a.Backup.Breaks())
		}
	}
}

// fork returns a cluster on the same bucket whose journal is a copy of c's.
func fork(c *sim.Cluster) *sim.Cluster {
	image, err := c.Snapshot(c.T.Context())
	rig.Must(c.T, err)
	copied := sim.NewClusterOn(c.T, c.Bucket)
	for range 10 { // so that its writers are not c's
		copied.Join()
	}
	copied.GoOnFrom(image)
	copied.Front = copied.Join()
	return copied
}

func TestABackupOfAnotherHistoryIsRefusedThoughItIsNoLonger(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	copied := fork(c)
	c.CreateTopic("t", 1)
	c.Front.Take(c.Front.Backup.Write)
	copied.CreateTopic("other", 1)
	if err := backup.Check(t.Context(), copied.Front, c.Bucket); !errors.Is(err, metadata.ErrOtherCluster) {
		t.Fatal(err)
	}
}

func TestObjectsOfAnotherHistoryAreNeverCollected(t *testing.T) {
	t.Parallel()
	for _, sameSessionNumber := range []bool{false, true} {
		c := sim.NewCluster(t)
		c.Finalize()
		id := c.CreateTopic("t", 1)[0]
		copied := fork(c)
		copied.Send(id, "theirs")
		theirs := c.Names("intake/")
		if sameSessionNumber {
			c.Expel(c.Join())
		}
		c.Apply(&state.NewProducer{})
		ours := c.Join()
		ours.Upload(c.Batch(id, nil, "never committed"))
		c.Expel(ours)
		for range 300 { // until the journal in memory no longer reaches the fork
			c.Apply(&state.NewProducer{})
		}
		for range 2 {
			c.Advance(2 * time.Hour)
			c.Front.Settle()
		}
		rig.Same(t, theirs, c.Names("intake/"))
		rig.Same(t, int64(1), c.Front.Stats().ForeignObjects)
	}
}
