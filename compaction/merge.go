package compaction

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// rangesPerCommand keeps a Replace well inside a journal entry, and quick to apply.
const rangesPerCommand = 4096

// Merge does the merges that are due and fall to this agent.
func (w *Worker) Merge(ctx context.Context) error {
	var jobs []func(context.Context) error
	for _, m := range w.planMerges() {
		if w.journal.Holds(m.slot) {
			jobs = append(jobs, func(ctx context.Context) error {
				err := w.judge(ctx, w.doMerge(ctx, m))
				if _, damaged := unreadableObject(err); damaged {
					w.stats.failures.Add(1)
				} else if !errors.Is(err, ErrOvertaken) {
					return err
				}
				return nil // the next plan goes around it
			})
		}
	}
	return w.runJobs(ctx, w.config.JobsAtOnce, jobs)
}

func (w *Worker) doMerge(ctx context.Context, m merge) error {
	var refs []extent.Ref
	w.scan(func(v view) {
		_, unsealed := v.split()
		if selected := m.selects(unsealed); len(selected) > 0 {
			refs = append(refs, v.refs(selected)...)
		}
	})
	if len(refs) == 0 {
		return nil
	}
	seen := refs[0].Log.Seen
	// Slot order is that of the sources, and puts what one agent's consumers read side by side.
	slices.SortStableFunc(refs, func(a, b extent.Ref) int { return cmp.Compare(a.Log.ID.Slot(), b.Log.ID.Slot()) })
	return w.writePack(ctx, m.level, seen, func(add func(*extent.Contents) error) error { return extent.Scan(ctx, w.bucket, refs, add) })
}

// writePack replaces the extents that fill adds, which were looked up no earlier than at the place seen.
func (w *Worker) writePack(ctx context.Context, level uint8, seen uint64, fill func(add func(*extent.Contents) error) error) error {
	id, finish, err := w.journal.NewObject(ctx, state.Pack)
	if err != nil {
		return err
	}
	defer finish()
	p := packer{out: objectstore.NewWriter(ctx, w.bucket, extent.PackName(id)), logs: map[uint32]*extent.Log{}}
	defer p.out.Abort()
	w.journal.View(func(s *state.State) { p.format = s.Format })
	if err := fill(func(c *extent.Contents) error { return p.add(ctx, c) }); err != nil {
		return err
	}
	if err := p.close(w.nowMs(), w.describeTopics(p.logs)); err != nil {
		return err
	}
	w.stats.merges.Add(1)
	w.stats.writtenBytes.Add(p.size)

	var commands []state.Command
	for ranges := range slices.Chunk(p.ranges, rangesPerCommand) {
		commands = append(commands, &state.Replace{Object: id, Size: p.size, Continues: len(commands) > 0, Level: level, Seen: seen, Ranges: ranges})
	}
	return w.commit(ctx, commands...)
}

// describeTopics returns a directory's topics, given a partition of each by the topic's number.
func (w *Worker) describeTopics(logs map[uint32]*extent.Log) (topics []segment.Topic) {
	w.journal.View(func(s *state.State) {
		for _, number := range slices.Sorted(maps.Keys(logs)) {
			described := segment.Topic{Name: logs[number].Topic, ID: logs[number].TopicID}
			if t := s.Topics[number]; t != nil {
				described.Partitions, described.Configs = int32(len(t.Partitions)), t.Configs
			}
			topics = append(topics, described)
		}
	})
	return topics
}
