package fetch

import (
	"log/slog"
	"testing"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

// stillJournal is for fetches that never wait.
type stillJournal struct{ *sim.Agent }

func (stillJournal) Subscribe([]state.PartitionID) (<-chan struct{}, func()) { return nil, func() {} }

func newReader(t *testing.T, c *sim.Cluster) *Reader {
	r := New(Config{Journal: stillJournal{c.Front}, Bucket: c.Bucket, CacheBytes: 64 << 20, Metrics: metrics.New(), Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(r.Close)
	return r
}

func TestAFirstBatchOverItsAllowanceIsChargedInFull(t *testing.T) {
	const size = 900 << 10
	c := sim.NewCluster(t)
	id, r := c.CreateTopic("t", 1)[0], newReader(t, c)
	c.SendNoise(id, size)
	request := &Request{MaxBytes: 1, Wants: []Want{{Partition: id, MaxBytes: 1}}}
	release := r.Fetch(t.Context(), request)
	charged := func() int { return int(r.responses.Used() + r.smallResponses.Used()) }
	if held := len(request.Wants[0].Records); held < size || charged() < held {
		t.Errorf("the answer holds %d bytes, and is charged %d", held, charged())
	}
	release()
	rig.Same(t, 0, charged())
}
