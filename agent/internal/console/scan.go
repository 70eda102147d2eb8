package console

import (
	"container/heap"
	"context"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
)

// A scan merges partitions by time, one way or the other, and keeps each one's own order. So every record comes once,
// whatever its timestamp. A partition is read only when it may hold the next record.

const (
	// A window is what one look into a partition covers. It begins at firstWindow offsets, and grows to about windowBytes.
	firstWindow, windowBytes = 64, 4 << 20
	// maxWindowExtents bounds its GETs.
	maxWindowExtents = 64
	// scanTime is when a call begins no more windows, so that the page can show progress.
	scanTime = time.Second
)

// lane is one partition in a scan.
type lane struct {
	id state.PartitionID
	// Its offsets lie from low up to high. It has been read as far as mark, and found holds what was found and not yet given out, next first.
	low, high int64
	mark
	found []recordRow
	// first is set if it goes before all others.
	first  bool
	window int64
}

type scan struct {
	*Console
	backward bool
	// sinceMs and untilMs bound the timestamps of what is found. matches may be nil.
	sinceMs, untilMs int64
	matches          func(record.Record) bool
	decode           decoder
	limit            int
	// budget is the bytes that may be read or held, of which fetched is what the client is charged for.
	budget, used, fetched int
	// pausesAtUntil ends a scan once the next record of every partition is later than untilMs, and passed says that it has.
	pausesAtUntil, passed bool

	lanes []*lane
	// open is a heap of those that have more to give.
	open []*lane
}

func (s *scan) unread(l *lane) int64 {
	if s.backward {
		return l.offset - l.low
	}
	return l.high - l.offset
}

func (l *lane) nextMs() int64 {
	if len(l.found) > 0 {
		return l.found[0].Ms
	}
	return l.hintMs
}

func (s *scan) Len() int      { return len(s.open) }
func (s *scan) Swap(i, j int) { s.open[i], s.open[j] = s.open[j], s.open[i] }
func (s *scan) Push(any)      {}

func (s *scan) Pop() any {
	s.open = s.open[:len(s.open)-1]
	return nil
}

func (s *scan) Less(i, j int) bool {
	a, b := s.open[i], s.open[j]
	switch {
	case a.first != b.first:
		return a.first
	case a.nextMs() != b.nextMs():
		return a.nextMs() > b.nextMs() == s.backward
	case len(a.found) > 0 != (len(b.found) > 0): // or a million records of one millisecond would open every partition
		return len(a.found) > 0
	}
	return a.id.Index > b.id.Index == s.backward
}

// add takes a partition in. Going back, its extents bound the next timestamp. Going on, only a look can.
func (s *scan) add(p *state.Partition, l *lane) {
	l.offset, l.window = min(max(l.offset, l.low), l.high), firstWindow
	if s.lanes = append(s.lanes, l); s.unread(l) == 0 {
		return
	}
	if s.open = append(s.open, l); s.backward && l.hintMs == unknownMs {
		l.hintMs = math.MaxInt64
		if rest := p.ExtentsFrom(l.offset - 1); len(rest) > 0 {
			l.hintMs = rest[0].MaxTimestamp
		}
	}
}

// run returns once it has its limit, or has read all, or its budget is spent. It always gets further.
func (s *scan) run(ctx context.Context) (rows []recordRow, err error) {
	rows = []recordRow{}
	heap.Init(s)
	for began := time.Now(); len(s.open) > 0 && len(rows) < s.limit; {
		l := s.open[0]
		if len(l.found) > 0 {
			rows, l.found = append(rows, l.found[0]), l.found[1:]
		} else if late := s.pausesAtUntil && l.hintMs > s.untilMs; late && l.first {
			l.first = false
		} else if s.passed = late; late || s.used >= s.budget || time.Since(began) > scanTime {
			break
		} else if err := s.look(ctx, l); err != nil {
			return nil, err
		}
		if len(l.found) == 0 && s.unread(l) == 0 {
			heap.Pop(s)
		} else {
			heap.Fix(s, 0)
		}
	}
	return rows, nil
}

// cursor is where the next call is to go on, and left counts the offsets from there.
func (s *scan) cursor(topic state.TopicID) (c cursor, left int64) {
	c.topic = topic
	for _, l := range s.lanes {
		rest := *l
		if len(l.found) > 0 {
			if rest.mark = (mark{l.found[0].Offset, l.found[0].Ms}); s.backward {
				rest.offset++
			}
		}
		c.marks, left = append(c.marks, rest.mark), left+s.unread(&rest)
	}
	return c, left
}

func (s *scan) look(ctx context.Context, l *lane) error {
	defer func() { l.window = min(4*l.window, math.MaxInt64/8) }()
	if s.backward {
		return s.lookBack(ctx, l)
	}
	if l.hintMs == unknownMs && s.sinceMs > 0 {
		at, err := s.Reader.FirstAtOrAfter(ctx, l.id, s.sinceMs)
		if err != nil || at.Offset < 0 || at.Offset >= l.offset {
			if l.offset, l.hintMs = min(at.Offset, l.high), at.Timestamp; at.Offset < 0 {
				l.offset = l.high
			}
			return err
		}
	}
	walked, err := s.walk(ctx, l, l.offset, l.high, int(min(l.window, windowBytes>>10)<<10), func(ms int64, row *recordRow) bool {
		if l.hintMs = max(ms, 0); row != nil {
			l.found = append(l.found, *row)
		}
		return len(l.found) < s.limit
	})
	l.offset = walked
	return err
}

// lookBack reads the window before the mark, and keeps the last that it finds there.
func (s *scan) lookBack(ctx context.Context, l *lane) error {
	from, firstMs, kept := s.windowBefore(l), int64(unknownMs), []recordRow{}
	for next, usedBefore := from, s.used; next < l.offset; {
		var err error
		next, err = s.walk(ctx, l, next, l.offset, int(min(l.offset-next, windowBytes>>10)<<10), func(ms int64, row *recordRow) bool {
			if firstMs == unknownMs {
				firstMs = max(ms, 0)
			}
			if row != nil {
				if kept = append(kept, *row); len(kept) > s.limit {
					from, firstMs, kept = kept[0].Offset+1, kept[0].Ms, kept[1:]
				}
			}
			return true
		})
		if err != nil {
			return err
		}
		// Key compaction can leave a window far fuller than its extent's mean. Then its second half will do.
		if s.used-usedBefore > 4*windowBytes && next < l.offset {
			next += (l.offset - next) / 2
			from, firstMs, kept, usedBefore = next, unknownMs, nil, s.used
		}
	}
	slices.Reverse(kept)
	if l.offset, l.found = from, kept; firstMs != unknownMs {
		l.hintMs = firstMs
	}
	return nil
}

// windowBefore goes by the mean size of the offsets in each extent.
func (s *scan) windowBefore(l *lane) int64 {
	from := max(l.offset-l.window, l.low)
	s.Journal.View(func(current *state.State) {
		p := current.Partition(l.id)
		if p == nil {
			return
		}
		at, room := len(p.Extents)-len(p.ExtentsFrom(l.offset-1)), float64(windowBytes)
		for n := 0; at >= 0 && at < len(p.Extents) && p.Extents[at].End > from; at, n = at-1, n+1 {
			e := p.Extents[at]
			end, each := min(e.End, l.offset), float64(e.Bytes)/float64(e.End-e.Base)
			if needed := each * float64(end-e.Base); needed <= room && n < maxWindowExtents {
				room -= needed
				continue
			} else if n < maxWindowExtents {
				end -= int64(room / each)
			}
			from = max(from, min(end, l.offset-1))
			return
		}
	})
	return from
}

// walk fetches once, and calls visit for each record, with its row if it is sought. It returns the offset to go on from.
func (s *scan) walk(ctx context.Context, l *lane, from, to int64, maxBytes int, visit func(ms int64, row *recordRow) bool) (next int64, err error) {
	inflated := 0
	walked, err := s.Reader.Walk(ctx, l.id, from, to, max(maxBytes, firstWindow<<10), func(r record.Record, aborted bool) bool {
		if inflated += len(r.Key) + len(r.Value); r.Timestamp < s.sinceMs || r.Timestamp > s.untilMs || s.matches != nil && !s.matches(r) {
			return visit(r.Timestamp, nil)
		}
		row, size := s.decode.row(l.id.Index, r, aborted, inList)
		inflated += max(size-len(r.Key)-len(r.Value), 0)
		return visit(r.Timestamp, &row)
	})
	s.fetched, s.used = s.fetched+walked.Bytes, s.used+max(walked.Bytes, inflated)
	s.Metrics.CountFetched(l.id.Topic, walked.Bytes, 0)
	if err == nil && walked.Next == from { // a recovery or a new state has put the end back
		return from, errMoved
	}
	return walked.Next, err
}
