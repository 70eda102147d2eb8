package compaction_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestTheLargestBatchSurvivesKeyCompaction(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")[0]
	var records []record.Record
	for i := range 1000 {
		records = append(records, record.Record{Timestamp: c.NowMs(), Key: fmt.Appendf(nil, "%03d", i)})
	}
	// A delete horizon makes every record's timestamp longer, and so the batch larger than any that is accepted.
	records = append(records, record.Record{Timestamp: c.NowMs(), Key: []byte("k"), Value: make([]byte, record.MaxUncompressedBytes-11_000)})
	largest := c.BatchOf(id, nil, record.Zstd, records...)
	_, err := record.Prepare(largest.Batch, record.DefaultRules(9, c.NowMs()))
	rig.Must(t, err)
	c.Logs = nil
	c.Flush(largest)
	c.Advance(6 * time.Hour)
	c.Front.Settle()
	c.Send(id, "k")
	c.Advance(48 * time.Hour)
	c.Front.Settle()
	rig.Same(t, "k@1001", c.Keys(id))
}
