package share

import (
	"context"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// startQueues gives the group its place in each partition that it has never fetched from.
func (f *fetching) startQueues(ctx context.Context) {
	if len(f.unstarted()) == 0 {
		return
	}
	// The group's settings and the partition's end must be current, or it could start in the wrong place for good.
	err := f.Journal.Barrier(ctx)
	f.settings = f.Settings(f.session.key.group)
	var commands []state.Command
	var starting []*Want
	for w, p := range f.unstarted() {
		offset := p.End
		if w.Err = err; err == nil {
			offset, w.Err = f.startingOffset(ctx, w.Partition, p)
		}
		if w.Err == nil {
			commands, starting = append(commands, &state.StartQueue{Queue: f.queueOf(w), Offset: offset}), append(starting, w)
		}
	}
	for i, outcome := range f.append(ctx, commands...) {
		starting[i].Refusal, starting[i].Err = outcome.Refusal, outcome.Err
	}
}

// unstarted returns the wants without a queue, each with the offsets that its partition holds.
func (f *fetching) unstarted() map[*Want]state.OffsetRange {
	wants := map[*Want]state.OffsetRange{}
	f.Journal.View(func(s *state.State) {
		for i := range f.Wants {
			w := &f.Wants[i]
			if p := s.Partition(w.Partition); p != nil && s.Queues[f.queueOf(w)] == nil {
				wants[w] = state.OffsetRange{Base: p.Start, End: p.End}
			}
		}
	})
	return wants
}

func (f *fetching) startingOffset(ctx context.Context, id state.PartitionID, held state.OffsetRange) (int64, error) {
	reset := f.settings.Text(topicconfig.ShareReset)
	if reset == "earliest" {
		return held.Base, nil
	}
	if ageMs, ok := topicconfig.ResetAgeMs(reset); ok {
		if found, err := f.Reader.FirstAtOrAfter(ctx, id, max(f.Journal.Now().UnixMilli()-ageMs, 0)); err != nil || found.Offset >= 0 {
			return found.Offset, err
		}
	}
	return held.End, nil
}
