package compaction

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// rangesPerCommand keeps a Replace quick to apply.
const rangesPerCommand = 1024

// Merge does the merges that are due and fall to this agent, and goes on while it makes headway. Intake comes first each time.
func (w *Worker) Merge(ctx context.Context) error {
	for {
		var scale mergeScale
		w.journal.View(func(s *state.State) { scale = scaleOf(s) })
		damaged, before := w.damagedObjects(), w.stats.merges.Load()
		merges, complete := w.planIntakeMerges(scale, damaged)
		if m, due := w.planPackMerge(scale, complete, damaged); due {
			merges = append(merges, m)
		}
		var overtaken atomic.Bool
		var jobs []func(context.Context) error
		for _, m := range merges {
			jobs = append(jobs, func(ctx context.Context) error {
				err := w.judge(ctx, w.doMerge(ctx, m, scale))
				if _, damaged := unreadableObject(err); damaged {
					w.stats.failures.Add(1) // the next plan goes around it
				} else if errors.Is(err, ErrOvertaken) {
					overtaken.Store(true)
				} else {
					return err
				}
				return nil
			})
		}
		if err := w.runJobs(ctx, w.config.JobsAtOnce, jobs); err != nil || overtaken.Load() || w.stats.merges.Load() == before {
			return err
		}
	}
}

func (w *Worker) doMerge(ctx context.Context, m merge, scale mergeScale) error {
	refs := w.sources(m, scale)
	if len(refs) == 0 {
		return nil
	}
	return w.copier.pack(ctx, refs, m.level, scale.waveBytes)
}

// pack replaces extents with a pack. The first was the first to be looked up.
func (w *Worker) pack(ctx context.Context, refs []extent.Ref, level uint8, waveBytes int64) error {
	return w.writePack(ctx, level, refs[0].Log.Seen, func(add func(*extent.Contents) error) error {
		return extent.ScanInWaves(ctx, w.bucket, refs, waveBytes, add)
	})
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
	return w.commitPack(ctx, state.Replace{Object: id, Size: p.size, Level: level, Seen: seen, Ranges: p.ranges})
}

func (w *Worker) commitPack(ctx context.Context, whole state.Replace) error {
	w.stats.merges.Add(1)
	w.stats.writtenBytes.Add(whole.Size)
	var commands []state.Command
	for ranges := range slices.Chunk(whole.Ranges, rangesPerCommand) {
		part := whole
		part.Continues, part.Ranges = len(commands) > 0, ranges
		commands = append(commands, &part)
	}
	return w.commit(ctx, commands...)
}

// describeTopics returns a directory's topics, given a partition of each by the topic's number.
func (w *Worker) describeTopics(logs map[uint32]*extent.Log) (topics []segment.Topic) {
	numbers := slices.Sorted(maps.Keys(logs))
	w.journal.Walk(func(s *state.State, pause func()) {
		for _, number := range numbers {
			pause()
			described := segment.Topic{Name: logs[number].Topic, ID: logs[number].TopicID}
			if t := s.Held(number); t != nil {
				described.Partitions, described.Configs = int32(len(t.Partitions)), t.Configs
			}
			topics = append(topics, described)
		}
	})
	return topics
}
