package share

import (
	"iter"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
)

// run is consecutive records of one batch that may be delivered.
type run struct {
	state.OffsetRange
	batch int
}

// contents returns the runs in what was read, and the offset after it. All other offsets up to there hold nothing:
// they are markers, aborted records, or gaps. It stops once it has seen as many records as a window can have.
func contents(w *fetch.Want) (runs []run, end int64, err error) {
	aborted, ordinal, records := w.Aborted, 0, int64(0)
	abortedUntil := map[int64]int64{}
	end = w.Offset
	for batch, err := range record.Split(w.Records) {
		if err != nil {
			return nil, 0, err
		}
		for ; len(aborted) > 0 && aborted[0].First < batch.EndOffset(); aborted = aborted[1:] {
			abortedUntil[aborted[0].ProducerID] = aborted[0].Last
		}
		ordinal, end = ordinal+1, batch.EndOffset()
		switch {
		case batch.Control() || batch.Transactional() && batch.BaseOffset() < abortedUntil[batch.ProducerID()]:
		case int64(batch.Count()) == batch.Span():
			runs = append(runs, run{state.OffsetRange{Base: batch.BaseOffset(), End: end}, ordinal})
			records += end - max(batch.BaseOffset(), w.Offset)
		default: // key compaction has thinned it
			if err := batch.Walk(func(r record.Record) bool {
				if r.Offset < w.Offset {
					return true
				}
				if n := len(runs); n > 0 && runs[n-1].batch == ordinal && runs[n-1].End == r.Offset {
					runs[n-1].End++
				} else {
					runs = append(runs, run{state.OffsetRange{Base: r.Offset, End: r.Offset + 1}, ordinal})
				}
				if records++; records >= maxWindow {
					end = r.Offset + 1
				}
				return records < maxWindow
			}); err != nil {
				return nil, 0, err
			}
		}
		if records >= maxWindow {
			break
		}
	}
	return runs, end, nil
}

// choice gathers what one fetch asks for in one queue.
type choice struct {
	// wanted is how many more records the fetch may take, and window is the group's bound on those in flight.
	wanted, window int64
	// wholeBatches lets it pass both to finish a batch.
	wholeBatches bool
	// lastChance is the number of deliveries after which a record goes alone, so that one which crashes
	// its member does not take others with it.
	lastChance int16

	records, absent []state.OffsetRange
	lastBatch       int
}

// choose goes through the openings, of which those from read on have been read, and those below logStart are gone.
func (c *choice) choose(openings iter.Seq[opening], logStart, read int64, runs []run) {
	var skipped int64
	skip := func(o *opening, to int64) {
		if to = min(to, o.End); to > o.Base {
			c.absent, skipped = joined(c.absent, state.OffsetRange{Base: o.Base, End: to}), skipped+to-o.Base
			o.Base, o.rank = to, o.rank+to-o.Base
		}
	}
	for o := range openings {
		if skip(&o, logStart); o.Base < read && o.Len() > 0 { // it has become available since
			o.Base, o.rank = min(read, o.End), o.rank+min(read, o.End)-o.Base
		}
		for o.Len() > 0 {
			for len(runs) > 0 && runs[0].End <= o.Base {
				runs = runs[1:]
			}
			if len(runs) == 0 {
				skip(&o, o.End)
				break
			}
			if skip(&o, runs[0].Base); o.Len() == 0 {
				break
			}
			part := opening{state.OffsetRange{Base: o.Base, End: min(o.End, runs[0].End)}, o.deliveries, o.rank - skipped}
			if !c.take(part, runs[0].batch) {
				return
			}
			o.Base, o.rank = part.End, o.rank+part.Len()
		}
	}
}

// take adds as much of one batch's records as it may, and reports whether more may follow.
func (c *choice) take(part opening, batch int) bool {
	count := max(min(part.room(c.window), c.wanted), 0)
	if c.wholeBatches && (count > 0 || batch == c.lastBatch) {
		count = part.room(maxWindow)
	}
	alone := part.deliveries >= c.lastChance
	if count == 0 || alone && len(c.records) > 0 {
		return false
	}
	if alone {
		count, c.wanted = 1, 1
	}
	c.records = joined(c.records, state.OffsetRange{Base: part.Base, End: part.Base + count})
	c.wanted, c.lastBatch = c.wanted-count, batch
	return count == part.Len() && !alone
}

func joined(ranges []state.OffsetRange, next state.OffsetRange) []state.OffsetRange {
	if n := len(ranges); n > 0 && ranges[n-1].End == next.Base {
		ranges[n-1].End = next.End
		return ranges
	}
	return append(ranges, next)
}

// batchesWith moves the batches that hold any of these records to the front of what was read, and returns them.
func batchesWith(read []byte, acquired []state.Acquired) []byte {
	kept := 0
	for batch, err := range record.Split(read) {
		for err == nil && len(acquired) > 0 && acquired[0].End <= batch.BaseOffset() {
			acquired = acquired[1:]
		}
		if err != nil || len(acquired) == 0 {
			break
		}
		if acquired[0].Base < batch.EndOffset() {
			kept += copy(read[kept:], batch)
		}
	}
	return read[:kept]
}
