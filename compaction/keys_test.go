package compaction_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

// tapped shows what each GET gave to a function, which may spoil it.
type tapped struct {
	objectstore.Bucket
	tap func(name string, data []byte) []byte
}

func (b *tapped) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	data, err := b.Bucket.Get(ctx, name, offset, length)
	if b.tap != nil {
		data = b.tap(name, data)
	}
	return data, err
}

type manyKeys struct {
	*sim.Cluster
	bucket *tapped
	id     state.PartitionID
	random *rand.Rand
}

func newManyKeys(t *testing.T, inMemory int) *manyKeys {
	bucket := &tapped{Bucket: sim.DirectoryBucket(t)}
	c := sim.NewClusterOn(t, bucket)
	c.Front = c.Join(func(c *compaction.Config) { c.KeysInMemory = inMemory })
	return &manyKeys{c, bucket, c.CreateTopic("t", 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")[0], rand.New(rand.NewPCG(1, 1))}
}

// seal writes ten batches of that many records, and makes a segment of them.
func (c *manyKeys) seal(records int) {
	for range 10 {
		keys := make([]string, records)
		for i := range keys {
			keys[i] = fmt.Sprint(c.random.IntN(20 * records))
		}
		c.Send(c.id, keys...)
	}
	c.Advance(5 * time.Minute)
	c.Front.Take(c.Front.Seal)
}

func (c *manyKeys) checkCompacted() {
	c.Check()
	left := c.Consume(c.State, c.id, true)
	rig.Same(c.T, len(sim.Table(left)), len(left))
}

func TestKeyCompactionReadsInLineWithTheData(t *testing.T) {
	t.Parallel()
	// The first has piles of piles, and the second piles of several pages.
	for inMemory, records := range map[int]int{40: 300, 9000: 2000} {
		c := newManyKeys(t, inMemory)
		for range 2 { // the second time, a part is clean
			c.seal(records)
			var stored, read int64
			for _, e := range c.State.Partition(c.id).Extents {
				stored += e.Length
			}
			c.bucket.tap = func(name string, data []byte) []byte {
				if strings.HasPrefix(name, "topics/") {
					read += int64(len(data))
				}
				return data
			}
			packs := c.Names("packs/")
			c.Front.Take(c.Front.RewriteSegments)
			if c.bucket.tap = nil; read > 3*stored+3*(32<<10) {
				t.Errorf("%d bytes were read to compact %d", read, stored)
			}
			rig.Same(t, packs, c.Names("packs/"))
			c.checkCompacted()
		}
	}
}

func TestSortedKeysThatComeBackWrongLoseNoRecord(t *testing.T) {
	t.Parallel()
	for spoilt := 1; ; spoilt++ {
		c, gets := newManyKeys(t, 100), 0
		c.seal(30)
		c.bucket.tap = func(name string, data []byte) []byte {
			if !strings.HasPrefix(name, "packs/") {
				return data
			}
			if gets++; gets == spoilt {
				data = slices.Clone(data)
				data[len(data)/2] ^= 1
			}
			return data
		}
		rig.Must(t, c.Front.RewriteSegments(t.Context()))
		if c.bucket.tap = nil; gets < spoilt {
			rig.Same(t, true, spoilt > 4)
			return
		}
		rig.Same(t, int64(0), c.Front.Stats().KeyCompactions)
		c.Check()
		c.Advance(time.Minute)
		c.Front.Settle()
		c.checkCompacted()
	}
}
