package compaction

import (
	"cmp"
	"context"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// rangesPerCommand keeps a Replace well inside a journal entry, and quick to apply.
	rangesPerCommand = 4096
	// copyChunkBytes is the size from which a chunk is copied as it is, since joining it to others would gain little.
	copyChunkBytes = 1 << 20
)

// Merge does the merges that are due and fall to this agent.
func (w *Worker) Merge(ctx context.Context) error {
	var jobs []func(context.Context) error
	for _, m := range w.planMerges() {
		if w.journal.Holds(m.slot) {
			jobs = append(jobs, func(ctx context.Context) error { return w.writePack(ctx, m) })
		}
	}
	return w.runJobs(ctx, w.config.JobsAtOnce, jobs)
}

func (w *Worker) writePack(ctx context.Context, m merge) error {
	var refs []extent.Ref
	var topics []segment.Topic
	var seen uint64
	w.scan(func(v view) {
		_, unsealed := v.split()
		selected := m.selects(unsealed)
		if len(selected) == 0 {
			return
		}
		refs, seen = append(refs, v.refs(selected)...), cmp.Or(seen, v.s.Count)
		if t := v.topic; len(topics) == 0 || topics[len(topics)-1].ID != t.ID {
			topics = append(topics, segment.Topic{Name: t.Name, ID: t.ID, Configs: t.Configs})
		}
		topics[len(topics)-1].Partitions = int32(len(v.topic.Partitions))
	})
	if len(refs) == 0 {
		return nil
	}
	// Slot order is that of the sources, and puts what one agent's consumers read side by side.
	slices.SortStableFunc(refs, func(a, b extent.Ref) int { return cmp.Compare(a.Log.ID.Slot(), b.Log.ID.Slot()) })

	id, finish, err := w.journal.NewObject(ctx, state.Pack)
	if err != nil {
		return err
	}
	defer finish()
	p := packer{out: objectstore.NewWriter(ctx, w.bucket, extent.PackName(id))}
	defer p.out.Abort()
	if err := extent.Scan(ctx, w.bucket, refs, func(c *extent.Contents) error { return p.add(ctx, c) }); err != nil {
		return err
	}
	if err := p.close(w.nowMs(), topics); err != nil {
		return err
	}
	w.stats.merges.Add(1)
	w.stats.writtenBytes.Add(p.size)

	var commands []state.Command
	for ranges := range slices.Chunk(p.ranges, rangesPerCommand) {
		commands = append(commands, &state.Replace{Object: id, Size: p.size, Continues: len(commands) > 0, Level: m.level, Seen: seen, Ranges: ranges})
	}
	return w.commit(ctx, commands...)
}

// packer joins consecutive extents into chunks, and streams them out as a pack. It never splits
// one, so the boundaries between extents only ever vanish, which a seal's cuts rely on.
type packer struct {
	out    *objectstore.Writer
	size   int64
	chunks []segment.Chunk
	ranges []state.Replacement

	// The chunk being gathered.
	log     *extent.Log
	pending []segment.Numbered
	bytes   int64

	batches []record.Batch
	encoded []byte
}

func (p *packer) add(ctx context.Context, next *extent.Contents) error {
	big := next.Bytes >= copyChunkBytes
	if n := len(p.pending); n > 0 && (big || next.Log != p.log || next.Base != p.pending[n-1].End() || p.bytes+next.Bytes > segment.MaxChunkBytes) {
		if err := p.flush(nil); err != nil {
			return err
		}
	}
	size := 0
	err := next.Each(ctx, 0, func(b segment.Numbered) error {
		p.pending, size = append(p.pending, b), size+len(b.Batch)
		return nil
	})
	if err != nil {
		return err
	}
	p.log, p.bytes = next.Log, p.bytes+next.Bytes
	if big && size == len(next.Run) {
		return p.flush(next.Chunk)
	}
	return nil
}

// flush writes the pending batches as one chunk. stored is that chunk if it exists already.
func (p *packer) flush(stored []byte) error {
	if len(p.pending) == 0 {
		return nil
	}
	p.batches = p.batches[:0]
	for _, numbered := range p.pending {
		p.batches = append(p.batches, numbered.Batch)
	}
	var c segment.Chunk
	if stored == nil {
		p.encoded, c = segment.AppendChunk(p.encoded[:0], p.log.TopicID, p.log.ID.Index, p.batches)
		stored = p.encoded
	} else {
		c = segment.Describe(p.log.TopicID, p.log.ID.Index, p.batches)
	}
	c.Base, c.Position, c.Length = p.pending[0].Base, p.size, int32(len(stored))
	p.chunks = append(p.chunks, c)
	p.ranges = append(p.ranges, state.Replacement{Partition: p.log.ID, Start: p.log.Start, Extent: state.Extent{
		Base: c.Base, End: c.Base + c.Span, Position: c.Position, Length: int64(c.Length), Bytes: int64(c.Bytes), MaxTimestamp: c.MaxTimestamp,
	}})
	clear(p.pending)
	clear(p.batches)
	p.pending, p.bytes = p.pending[:0], 0
	return p.write(stored)
}

func (p *packer) write(data []byte) error {
	p.size += int64(len(data))
	_, err := p.out.Write(data)
	return err
}

func (p *packer) close(nowMs int64, topics []segment.Topic) error {
	if err := p.flush(nil); err != nil {
		return err
	}
	if err := p.write(segment.AppendDirectory(nil, segment.Directory{WrittenMs: nowMs, Topics: topics, Chunks: p.chunks})); err != nil {
		return err
	}
	return p.out.Close()
}
