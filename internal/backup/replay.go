package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// replay makes s the first state of the report's incarnation. It has the entries that intake objects carry, and
// the batches of every one that may have been committed after those.
func replay(ctx context.Context, bucket objectstore.Bucket, s *state.State, intake map[segment.ID]int64, report *Report) error {
	var flushes []*flush
	for id, size := range intake {
		// Those that were never committed may carry entries too, or turn out to be a copy's.
		if id := extent.ObjectID(id); id.Incarnation == s.Incarnation && s.Objects[id] == nil && s.Garbage[id] == nil {
			flushes = append(flushes, &flush{id: id, size: size})
		}
	}
	if err := readFlushes(ctx, bucket, flushes); err != nil {
		return err
	}
	carriedMs, err := applyCarried(s, flushes)
	if err != nil {
		return err
	}
	report.JournalEntries, report.JournalMs = s.Count, cmp.Or(carriedMs, report.BackupMs)

	carried := s.Format
	defer func() { report.RaisedFormat = s.Format > carried }()

	r := replayer{s: s, report: report, left: map[state.PartitionID]leftovers{}}
	luggage := carriedLuggage(flushes)
	flushes = r.begin(intake, flushes)
	for _, spool := range restingSpools(s) {
		size, err := recoverSpool(ctx, bucket, spool, luggage)
		if errors.Is(err, segment.ErrDamaged) {
			report.Damaged = append(report.Damaged, fmt.Sprintf("%s: %v", extent.PackName(spool.ID), err))
		} else if err != nil {
			return err
		}
		r.ReleaseSpool(spool.ID, size)
	}
	for _, number := range slices.Sorted(maps.Keys(s.Quick)) {
		report.ShortTopics = append(report.ShortTopics, s.Topics[number].Name)
	}
	witness := newWitness(s, flushes)
	for _, f := range flushes {
		r.admit(f)
	}
	for _, number := range slices.Sorted(maps.Keys(s.Topics)) {
		for index := range s.Topics[number].Partitions {
			r.fill(state.PartitionID{Topic: number, Index: int32(index)}, witness)
		}
	}
	aborted := r.Finish()
	for _, id := range r.kept { // the markers that it has put may have been given those offsets already
		r.BeginEpoch(id)
	}
	for _, a := range aborted {
		report.Aborted = append(report.Aborted, AbortedRange{a.ID, a.ProducerID, s.Held(a.Partition.Topic).Name, a.Partition.Index, a.First, a.Last})
	}
	for _, f := range flushes {
		if f.holdsRecords() && s.Objects[f.id] == nil {
			r.leaveOut(f.id, "its batches are all retries, or for topics that were deleted")
		}
	}
	slices.SortFunc(report.LeftOut, func(a, b LeftOut) int { return cmp.Compare(a.Object, b.Object) })
	return nil
}

type replayer struct {
	*state.Recovery
	s      *state.State
	report *Report
	left   map[state.PartitionID]leftovers
	// kept lists the partitions without a gap.
	kept []state.PartitionID
}

func (r *replayer) leaveOut(id state.ObjectID, why string) {
	r.report.LeftOut = append(r.report.LeftOut, LeftOut{extent.PackName(id), why})
}

// begin starts the recovery, and returns the flushes whose commits are not known, in their likely order.
func (r *replayer) begin(intake map[segment.ID]int64, read []*flush) []*flush {
	s, foreign := r.s, map[state.ObjectID]bool{}
	for _, f := range read {
		foreign[f.id] = f.foreign || s.Disowns(f.id, nil)
	}
	incarnation := s.Incarnation
	// A clock that is behind would make the replayed records look old.
	nowMs := max(time.Now().UnixMilli(), r.report.JournalMs)
	for _, f := range read {
		nowMs = max(nowMs, f.writtenMs)
	}
	r.Recovery = s.BeginRecovery(r.report.Incarnation, nowMs)
	for id := range intake {
		switch id := extent.ObjectID(id); {
		case s.Objects[id] != nil || s.Garbage[id] != nil:
		case foreign[id]:
			r.leaveOut(id, "it was written under a copy of the journal, and is kept")
		case id.Incarnation != incarnation:
			r.leaveOut(id, "an earlier recovery left it out, and it is kept")
		case r.DiscardIfOrphan(id):
			r.leaveOut(id, "the journal shows that it was never committed")
		}
	}
	return inCommitOrder(slices.DeleteFunc(read, func(f *flush) bool { return foreign[f.id] || !r.Uncommitted(f.id) }))
}

// admit brings in a flush with its topics, and sorts its batches by partition.
func (r *replayer) admit(f *flush) {
	if f.damage != nil {
		r.report.Damaged = append(r.report.Damaged, fmt.Sprintf("%s: %v", extent.PackName(f.id), f.damage))
	}
	if f.holdsRecords() {
		r.report.ReplayedObjects++
	}
	if f.holdsRecords() || f.damage == nil { // a ruin stays out of the state, so that it is never deleted
		r.Admit(f.id, f.size)
	}
	// If its writer knew no more than the state does, a topic that the state lacks has been deleted.
	if f.from == nil || f.from.Place > r.report.JournalEntries {
		r.restoreTopics(f)
	}
	add := func(topic state.TopicID, index int32, change func(*leftovers)) {
		if t := r.s.TopicWithID(topic); t.Partition(index) != nil {
			id := state.PartitionID{Topic: t.Number, Index: index}
			left := r.left[id]
			change(&left)
			r.left[id] = left
		}
	}
	for _, b := range f.batches {
		add(b.topic, b.partition, func(left *leftovers) { left.batches = append(left.batches, b) })
	}
	for _, run := range f.copied {
		add(run.Topic, run.Partition, func(left *leftovers) { left.copied = append(left.copied, run) })
	}
	for _, c := range f.unreadable {
		add(c.Topic, c.Partition, func(left *leftovers) { left.unreadable += c.Span })
	}
}

func (r *replayer) restoreTopics(f *flush) {
	for _, t := range f.topics {
		was := r.s.TopicWithID(t.ID)
		known := was != nil
		if known && !was.IsCopy() && t.Configs[state.CopyOf] != "" {
			continue // a copier's late flush must not close it again
		}
		topic, renamed := r.RestoreTopic(
			state.CreateTopic{ID: t.ID, Name: t.Name, Partitions: t.Partitions, Configs: t.Configs}, f.from != nil || f.writtenMs > r.report.JournalMs)
		if !known {
			r.report.NewTopics = append(r.report.NewTopics, topic.Name)
		}
		if renamed != nil {
			r.report.Superseded = append(r.report.Superseded, renamed.Name)
		}
	}
}

// fill gives a partition's leftovers their offsets.
func (r *replayer) fill(id state.PartitionID, w *witness) {
	if r.s.Topics[id.Topic].IsCopy() {
		r.fillCopy(id)
		return
	}
	p, left := r.Partition(id), r.left[id]
	batches := withoutRetries(p, left.batches)
	if w.seesAll(id, left) {
		batches = withoutOvertakers(p, batches)
	}
	r.report.DuplicateBatches += len(left.batches) - len(batches)
	from, kept := p.End, w.provable(id, left, batches)
	if !kept {
		r.Skip(id, from+w.givenOut(id, left))
		r.BeginEpoch(id)
	}
	first, previous := p.End, int32(0)
	for _, b := range inProducerOrder(batches) {
		r.Append(id, b.at, previous, b.Batch)
		previous = b.at.Skip
	}
	if r.report.ReplayedRecords += p.End - first; kept {
		r.kept = append(r.kept, id)
	} else {
		r.report.Gaps = append(r.report.Gaps, Gap{r.s.Topics[id.Topic].Name, id.Index, from, first, p.End - first})
	}
}

// inCommitOrder keeps each session's order, and interleaves sessions by their clocks.
func inCommitOrder(flushes []*flush) []*flush {
	slices.SortFunc(flushes, func(a, b *flush) int { return a.id.Compare(b.id) })
	for i := 1; i < len(flushes); i++ {
		if previous := flushes[i-1]; previous.id.Session == flushes[i].id.Session {
			flushes[i].writtenMs = max(flushes[i].writtenMs, previous.writtenMs)
		}
	}
	slices.SortStableFunc(flushes, func(a, b *flush) int { return cmp.Compare(a.writtenMs, b.writtenMs) })
	return flushes
}

func (b foundBatch) isDeadLetters() bool { return b.Producer == state.DeadLetterProducer }

// withoutRetries drops the batches that the partition has, or that came before. It drops dead letters too: if
// they were not written already, their records still wait, and they are written again.
func withoutRetries(p *state.Partition, found []foundBatch) (batches []foundBatch) {
	type identity struct {
		state.Producer
		sequence int32
		content  uint32
	}
	seen := map[identity]bool{}
	for _, b := range found {
		if b.isDeadLetters() {
			continue
		}
		if b.Producer.ID >= 0 {
			var fresh bool
			id := identity{b.Producer, b.Sequence, b.content}
			if b.ahead, fresh = p.SequenceAhead(b.Producer, b.Sequence); !fresh || seen[id] {
				continue
			}
			seen[id] = true
		}
		batches = append(batches, b)
	}
	return batches
}

// withoutOvertakers drops the batches that lie past a hole in a known producer's sequence. The partition would have refused
// them, so the producer still sends them, after the one that is missing.
func withoutOvertakers(p *state.Partition, found []foundBatch) []foundBatch {
	reached := map[state.Producer]int32{}
	for _, b := range inProducerOrder(found) {
		if b.ahead <= reached[b.Producer] {
			reached[b.Producer] = max(reached[b.Producer], b.ahead+b.Records)
		}
	}
	return slices.DeleteFunc(found, func(b foundBatch) bool { return p.Producers[b.Producer.ID] != nil && b.ahead > reached[b.Producer] })
}

// inProducerOrder sorts each idempotent producer's batches by epoch and sequence, among the positions that they
// take. So their order does not rest on the agents' clocks.
func inProducerOrder(found []foundBatch) []foundBatch {
	byProducer := map[int64][]foundBatch{}
	for _, b := range found {
		if b.Producer.ID >= 0 {
			byProducer[b.Producer.ID] = append(byProducer[b.Producer.ID], b)
		}
	}
	for _, own := range byProducer {
		slices.SortStableFunc(own, func(a, b foundBatch) int {
			return cmp.Or(cmp.Compare(a.Producer.Epoch, b.Producer.Epoch), cmp.Compare(a.ahead, b.ahead))
		})
	}
	batches := slices.Clone(found)
	for i, b := range batches {
		if own := byProducer[b.Producer.ID]; len(own) > 0 {
			batches[i], byProducer[b.Producer.ID] = own[0], own[1:]
		}
	}
	return batches
}
