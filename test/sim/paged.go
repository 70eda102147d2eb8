package sim

import (
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
)

// PagedInterval is the time between the segments that AddSegments makes.
const PagedInterval = time.Hour

// Paged returns a partition of full segments, most of which lie below index pages of four entries.
func Paged(t testing.TB, segments int) (*Cluster, state.PartitionID) {
	c := NewCluster(t)
	c.Finalize()
	c.Front = c.Join(func(c *compaction.Config) { c.PageEntries = 4 })
	id := c.CreateTopic("t", 1, "segment.bytes=1048576", "retention.ms=-1")[0]
	c.AddSegments(id, segments)
	return c, id
}

// AddSegments adds segments of a little over 1 MiB. Each has two records with the key "k", the first of which is aborted, and a marker.
func (c *Cluster) AddSegments(id state.PartitionID, segments int) {
	c.T.Helper()
	for range segments {
		txn := c.Begin("paged")
		c.Flush(c.Batch(id, txn, "k"))
		c.End(txn, false)
		c.Flush(c.BatchOf(id, nil, record.None, record.Record{Timestamp: c.NowMs(), Key: []byte("k"), Value: append([]byte(c.now().String()), make([]byte, 1<<20)...)}))
		c.Advance(PagedInterval)
		c.Front.Settle()
	}
}
