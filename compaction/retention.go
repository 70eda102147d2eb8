package compaction

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
)

// arrivalGrace is how long records stay although their own timestamps are past retention.ms, unless
// that is shorter. Kafka looks every five minutes, and those who replay old data count on that.
const arrivalGrace = 5 * time.Minute

// Expire applies retention.ms and retention.bytes to this agent's partitions, and lets go of what they have trimmed once its grace is over.
func (w *Worker) Expire(ctx context.Context) error {
	var starts []state.LogStart
	var over []state.PartitionID
	g := w.grace()
	if g.Early && !w.endsGraceEarly {
		clear(w.retentionAgenda.seen[:]) // its timers are for the whole grace
	}
	w.endsGraceEarly = g.Early
	w.visitDue(&w.retentionAgenda, func(v view) {
		if start := v.retainedFrom(); start > v.Start {
			starts = append(starts, state.LogStart{Partition: v.id, Offset: start})
			v.lookAgainSoon()
		}
		if g.isOver(v) {
			over = append(over, v.id)
			v.lookAgainSoon()
		}
	})
	commands := w.forgetTrims(g, over)
	for some := range slices.Chunk(starts, rangesPerCommand) {
		commands = append(commands, &state.ExpireRecords{Starts: some})
	}
	return w.commit(ctx, commands...)
}

// retainedFrom returns the offset below which retention lets go. It drops whole extents only, and
// nothing that an open transaction holds.
func (v view) retainedFrom() int64 {
	start := v.Start
	if !v.config.Delete {
		return start
	}
	excess := int64(-1)
	if v.config.RetentionBytes >= 0 {
		excess = v.Bytes() - v.config.RetentionBytes
	}
	stable := v.Stable()
	for _, e := range v.ExtentsFrom(start) {
		if e.End > stable || excess < e.Bytes && !v.expired(e) || v.awaitsTable(e) {
			break
		}
		start, excess = e.End, excess-e.Bytes
	}
	return start
}

func (v view) expired(e state.Extent) bool {
	keepMs := v.config.RetentionMs
	_, arrivedMs := v.arrival(e)
	newestMs := e.MaxTimestamp
	if newestMs < 0 || extent.IsPage(e) { // which may list segments without timestamps
		newestMs = max(newestMs, arrivedMs)
	}
	return keepMs >= 0 && v.waited(v.now.ms-newestMs-1, keepMs) && v.waited(v.now.ms-arrivedMs, min(keepMs, arrivalGrace.Milliseconds())) && v.vouches(e, keepMs)
}

// tableWait is the longest that retention and key compaction wait for a table, from a record's arrival or from the table's birth.
const tableWait = 24 * time.Hour

// awaitsTable reports whether an extent must stay as it is, since it holds records that the topic's table still lacks.
func (v view) awaitsTable(e state.Extent) bool {
	t := v.s.TableBeingWritten(v.id.Topic)
	if t == nil || e.End <= v.Tabled {
		return false
	}
	_, arrivedMs := v.arrival(e)
	return !v.waited(v.now.ms-max(arrivedMs, t.Born.TimeMs), tableWait.Milliseconds())
}
