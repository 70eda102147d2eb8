package fetch

import (
	"log/slog"
	"testing"
	"time"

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

func TestAGapIsCrossedFromAnywhereInEveryStageOfItsLife(t *testing.T) {
	const gap = 1 << 25
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1)[0]
	c.Send(id, "a")
	sentMs := c.NowMs() - 1
	c.Advance(time.Second)
	c.Skip(id, gap)
	latest, err := newReader(t, c).Latest(t.Context(), id)
	rig.Must(t, err)
	rig.Same(t, Found{0, sentMs}, latest)
	c.FillIntake(id)
	for stage, kind := range []state.ExtentKind{state.Gap, state.InPack, state.InSegment} {
		rig.Same(t, kind, c.State.Partition(id).ExtentsFrom(1)[0].Kind())
		for from, skipped := range map[int64]int{0: 0, 1: 1, gap / 2: 1, gap: 1} {
			request := &Request{MaxBytes: 1 << 20, Wants: []Want{{Partition: id, Offset: from, MaxBytes: 1 << 20}}}
			release := newReader(t, c).Fetch(t.Context(), request)
			rig.Same(t, c.Expected(id, false)[skipped:], c.Parse(request.Wants[0].Records, from, nil, false))
			release()
		}
		c.Advance(time.Duration(stage) * 6 * time.Hour)
		c.Front.Settle()
	}
	c.CheckTidy(c.Front)
}
