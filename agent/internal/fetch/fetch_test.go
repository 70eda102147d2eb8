package fetch

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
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

func TestSegmentsBelowIndexPagesAreReadAndSearched(t *testing.T) {
	const segments, offsetsEach = 24, 3
	c, id := sim.Paged(t, segments)
	r, want := newReader(t, c), c.Expected(id, true)
	var got []sim.Seen
	for from := int64(0); from < segments*offsetsEach; from = got[len(got)-1].Offset + 1 {
		request := &Request{MaxBytes: 5 << 20, ReadCommitted: true, Wants: []Want{{Partition: id, Offset: from, MaxBytes: 5 << 20}}}
		release := r.Fetch(t.Context(), request)
		rig.Must(t, request.Wants[0].Err)
		got = append(got, c.Parse(request.Wants[0].Records, from, request.Wants[0].Aborted, true)...)
		release()
	}
	rig.Same(t, want, got)

	for i, e := range c.Opened().Partition(id).Extents {
		found, err := r.FirstAtOrAfter(t.Context(), id, e.MaxTimestamp-time.Minute.Milliseconds())
		rig.Must(t, err)
		rig.Same(t, int64(i*offsetsEach), found.Offset)
	}
}

func TestTheGreatestTimestampIsFoundPastALogStartInsideAnIndexPage(t *testing.T) {
	c, id := sim.Paged(t, 2)
	for _, ahead := range []time.Duration{100 * time.Hour, 0, 0, 0, 50 * time.Hour, 0, 0} {
		c.Flush(c.BatchOf(id, nil, record.None, record.Record{Timestamp: c.NowMs() + ahead.Milliseconds()}))
		c.AddSegments(id, 1)
	}
	extents := c.Opened().Partition(id).Extents
	for _, nth := range []int{2, 6} {
		latest, err := newReader(t, c).Latest(t.Context(), id)
		rig.Must(t, err)
		rig.Same(t, Found{extents[nth].Base, extents[nth].MaxTimestamp}, latest)
		c.Apply(&state.DeleteRecords{Partition: id, Before: extents[3].Base})
		rig.Same(t, true, extent.IsPage(c.State.Partition(id).ExtentsFrom(extents[3].Base)[0]))
	}
}

func TestADamagedIndexPageIsAnErrorAndNoGap(t *testing.T) {
	c, id := sim.Paged(t, 8)
	c.Spoil(c.Names("indexes/")[0], func(page []byte) []byte { return page[:len(page)-1] })
	request := &Request{MaxBytes: 1 << 20, Wants: []Want{{Partition: id, Offset: 9, MaxBytes: 1 << 20}}}
	defer newReader(t, c).Fetch(t.Context(), request)()
	if w := request.Wants[0]; !errors.Is(w.Err, ErrDamaged) || len(w.Records) > 0 {
		t.Errorf("%d bytes, %v", len(w.Records), w.Err)
	}
}
