package migrate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// tailOffsets of a copy are looked for on the source before more is added, with fetches of tailBytes.
	tailOffsets, tailBytes = 8, 64 << 10
	// maxOutdatedKeys bounds, at about 200 MiB, the keys of one partition whose newer records a comparison still looks for.
	maxOutdatedKeys = 4 << 20
)

// reader gives one side's committed records, as franz-go's consumer would and so by other code than copied them.
type reader struct {
	cursor
	m        *Migration
	in       *cluster
	leader   int32
	until    int64
	maxBytes int32
	records  []*kgo.Record
	// floor is the log's start, if that has moved past the reader.
	floor int64
}

func (m *Migration) newReader(in *cluster, t *topic, s *side, index int, from, until int64, maxBytes int32) *reader {
	return &reader{cursor: t.cursor(s, index, from), m: m, in: in, leader: s.logs[index].leader, until: until, maxBytes: maxBytes}
}

// peek returns the next record, or nil at the end.
func (r *reader) peek(ctx context.Context) (*kgo.Record, error) {
	for movedAt := time.Now(); len(r.records) == 0 && r.next < r.until; {
		before := r.next
		if err := persist(ctx, r.read); err != nil {
			return nil, r.in.fault("read it", err)
		}
		if r.next > before {
			movedAt = time.Now()
		} else if time.Since(movedAt) > patience {
			return nil, r.in.fault("read it", fmt.Errorf("nothing has come from offset %d for %s", r.next, patience))
		}
	}
	if len(r.records) == 0 || r.records[0].Offset >= r.until {
		return nil, nil
	}
	return r.records[0], nil
}

func (r *reader) take() { r.records = r.records[1:] }

func (r *reader) read(ctx context.Context) error {
	answers, _, err := fetch(ctx, r.in.client.Broker(int(r.leader)), []*cursor{&r.cursor}, r.maxBytes)
	if err == nil {
		err = kerr.ErrorForCode(answers[0].ErrorCode)
	}
	if err != nil {
		now, failure := r.look(ctx)
		if failure == nil && errors.Is(err, kerr.OffsetOutOfRange) && now.start > r.next {
			r.next, r.floor = now.start, now.start
			return nil
		}
		return err
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: r.next, IsolationLevel: kgo.ReadCommitted(), Topic: r.topic, Partition: r.index}
	decoded, next := kgo.ProcessFetchPartition(options, answers[0].FetchResponseTopicPartition, decompressor, nil)
	if decoded.Err != nil {
		return refusef("at offset %d: %w", next, decoded.Err)
	}
	if r.records, r.next = decoded.Records, max(next, answers[0].gapEnd); r.in == r.m.source {
		r.m.spare(ctx, len(answers[0].RecordBatches))
	}
	return nil
}

// look returns the reader's log as it is now, and turns to its leader.
func (r *reader) look(ctx context.Context) (log, error) {
	sides, err := r.in.topics(ctx, r.m.selects, r.topic)
	s := sides[r.topic]
	if err != nil || s == nil || s.id != r.id || int(r.index) >= len(s.logs) {
		return log{}, cmp.Or(err, error(kerr.UnknownTopicID))
	}
	r.in.fillOffsets(ctx, sides, starts, stables)
	r.leader = s.logs[r.index].leader
	return s.logs[r.index], s.logs[r.index].err
}

// comparison walks both sides of one partition.
type comparison struct {
	source, here *reader
	// sourceCompacts and hereCompacts are set for a side that may have dropped records which the other has.
	sourceCompacts, hereCompacts bool
	// outdated holds, by key, the offsets that only the copy has, until a newer record explains that.
	outdated map[[16]byte]int64
	equal    int64
	step     func(offset int64)
}

// difference is what a comparison found.
type difference struct{ error }

func differs(format string, args ...any) error {
	return refusal{difference{fmt.Errorf(format, args...)}}
}

func keyOf(r *kgo.Record) [16]byte {
	sum := sha256.Sum256(r.Key)
	return [16]byte(sum[:])
}

func (c *comparison) explain(r *kgo.Record) {
	if len(c.outdated) > 0 && r.Key != nil {
		delete(c.outdated, keyOf(r))
	}
}

// run goes up to the first difference.
func (c *comparison) run(ctx context.Context) error {
	for {
		a, err := c.source.peek(ctx)
		if err != nil {
			return err
		}
		b, err := c.here.peek(ctx)
		switch {
		case err != nil || a == nil && b == nil:
			return err
		case b == nil || a != nil && a.Offset < b.Offset:
			if !c.hereCompacts && a.Offset >= c.here.floor {
				return differs("offset %d has a record on the source, and none here", a.Offset)
			}
			c.source.take()
		case a == nil || b.Offset < a.Offset:
			if err := c.onlyHere(b); err != nil {
				return err
			}
			c.here.take()
		default:
			if what := unlike(a, b); what != "" {
				return differs("the record at offset %d has another %s here than on the source", a.Offset, what)
			}
			c.explain(a)
			c.equal++
			c.step(a.Offset)
			c.source.take()
			c.here.take()
		}
	}
}

func (c *comparison) onlyHere(r *kgo.Record) error {
	switch {
	case r.Offset < c.source.floor:
	case !c.sourceCompacts:
		return differs("offset %d has a record here, and none on the source", r.Offset)
	case r.Key == nil || r.Value == nil:
		c.explain(r)
	case len(c.outdated) >= maxOutdatedKeys:
		return refusef("the source has compacted over %d keys since they were copied, which is too many to account for", maxOutdatedKeys)
	default:
		c.outdated[keyOf(r)] = r.Offset
	}
	return nil
}

// accountForOutdated looks among the source's newest records for those that outdated the rest. A key without one was
// deleted there, and its tombstone came and went while nothing copied it.
func (c *comparison) accountForOutdated(ctx context.Context) error {
	if len(c.outdated) == 0 {
		return nil
	}
	now, err := c.source.look(ctx)
	for c.source.until = now.stable; err == nil && len(c.outdated) > 0; c.source.take() {
		var r *kgo.Record
		if r, err = c.source.peek(ctx); r == nil {
			break
		}
		c.explain(r)
	}
	var kept []int64
	for _, offset := range c.outdated {
		if offset >= now.start {
			kept = append(kept, offset)
		}
	}
	if err != nil || len(kept) == 0 {
		return err
	}
	return differs("%d of its keys, the first at offset %d, were deleted on the source, and their tombstones expired before they were copied: "+
		"delete the topic here to copy it afresh", len(kept), slices.Min(kept))
}

func unlike(a, b *kgo.Record) string {
	same := func(x, y []byte) bool { return bytes.Equal(x, y) && (x == nil) == (y == nil) }
	switch {
	case !same(a.Key, b.Key):
		return "key"
	case !same(a.Value, b.Value):
		return "value"
	case timestampOf(a) != timestampOf(b) || (a.Attrs.TimestampType() == 1) != (b.Attrs.TimestampType() == 1):
		return "timestamp"
	case !slices.EqualFunc(a.Headers, b.Headers, func(x, y kgo.RecordHeader) bool { return x.Key == y.Key && same(x.Value, y.Value) }):
		return "header"
	}
	return ""
}

// compareTails finds a source that was truncated or made again, and has since grown past the copy's end.
func (m *Migration) compareTails(ctx context.Context, t *topic, index int) error {
	source, here := t.logs(index)
	from := max(source.start, here.start, here.end-tailOffsets)
	c := comparison{
		source:         m.newReader(m.source, t, t.source, index, from, min(here.end, source.stable), tailBytes),
		here:           m.newReader(m.here, t, t.here, index, from, min(here.end, source.stable), tailBytes),
		sourceCompacts: t.compacted(), outdated: map[[16]byte]int64{}, step: func(int64) {},
	}
	err := c.run(ctx)
	if errors.As(err, new(difference)) {
		return startAgain("the source was truncated or made again (%s)", err)
	}
	return err
}
