package compaction

import (
	"cmp"
	"context"
	"slices"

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

// merge does the merges that are due and fall to this agent.
func (w *Worker) merge(ctx context.Context) error {
	var jobs []func(context.Context) error
	for _, r := range w.planMerges() {
		if w.journal.Holds(r.slot) {
			jobs = append(jobs, func(ctx context.Context) error { return w.mergeRun(ctx, r) })
		}
	}
	return w.runJobs(ctx, w.jobsAtOnce, jobs)
}

func (w *Worker) mergeRun(ctx context.Context, r run) error {
	var pieces []piece
	var topics []segment.Topic
	var seen uint64
	w.scan(func(v view) {
		_, unsealed := v.split()
		selected := r.selects(unsealed)
		if len(selected) == 0 {
			return
		}
		pieces, seen = append(pieces, v.pieces(selected)...), cmp.Or(seen, v.s.Count)
		if t := v.topic; len(topics) == 0 || topics[len(topics)-1].ID != t.ID {
			topics = append(topics, segment.Topic{Name: t.Name, ID: t.ID, Configs: t.Configs})
		}
		topics[len(topics)-1].Partitions = int32(len(v.topic.Partitions))
	})
	if len(pieces) == 0 {
		return nil
	}
	// Slot order is that of the sources, and puts what one agent's consumers read side by side.
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(a.of.id.Slot(), b.of.id.Slot()) })

	id, finish, err := w.journal.NewObject(ctx, state.Pack)
	if err != nil {
		return err
	}
	defer finish()
	p := packer{out: objectstore.NewWriter(ctx, w.bucket, PackName(id))}
	defer p.out.Abort()
	if err := readChunks(ctx, w.bucket, pieces, p.add); err != nil {
		return err
	}
	if err := p.close(w.nowMs(), topics); err != nil {
		return err
	}
	w.stats.merges.Add(1)
	w.stats.writtenBytes.Add(p.size)

	var commands []state.Command
	for ranges := range slices.Chunk(p.ranges, rangesPerCommand) {
		commands = append(commands, &state.Replace{Object: id, Size: p.size, Continues: len(commands) > 0, Level: r.level, Seen: seen, Ranges: ranges})
	}
	return w.commit(ctx, commands...)
}

// packer joins consecutive pieces into chunks, and streams them out as a pack. It never splits a
// piece, so the boundaries between extents only ever vanish, which a seal's cuts rely on.
type packer struct {
	out    *objectstore.Writer
	size   int64
	chunks []segment.Chunk
	ranges []state.Replacement

	// The chunk being gathered.
	of      *origin
	pending []segment.Placed
	bytes   int64

	batches []record.Batch
	encoded []byte
}

func (p *packer) add(next piece, c chunk) (err error) {
	big := next.Bytes >= copyChunkBytes
	if n := len(p.pending); n > 0 && (big || next.of != p.of || next.Base != p.pending[n-1].End() || p.bytes+next.Bytes > segment.MaxChunkBytes) {
		if err := p.flush(nil); err != nil {
			return err
		}
	}
	var whole bool
	if p.pending, whole, err = next.decode(p.pending, c.run); err != nil {
		return err
	}
	p.of, p.bytes = next.of, p.bytes+next.Bytes
	if big && whole {
		return p.flush(c.stored)
	}
	return nil
}

// flush writes the pending batches as one chunk. stored is that chunk if it exists already.
func (p *packer) flush(stored []byte) error {
	if len(p.pending) == 0 {
		return nil
	}
	p.batches = p.batches[:0]
	for _, placed := range p.pending {
		p.batches = append(p.batches, placed.Batch)
	}
	var c segment.Chunk
	if stored == nil {
		p.encoded, c = segment.AppendChunk(p.encoded[:0], p.of.topicID, p.of.id.Index, p.batches)
		stored = p.encoded
	} else {
		c = segment.Describe(p.of.topicID, p.of.id.Index, p.batches)
	}
	c.Base, c.Position, c.Length = p.pending[0].Base, p.size, int32(len(stored))
	p.chunks = append(p.chunks, c)
	p.ranges = append(p.ranges, state.Replacement{Partition: p.of.id, Start: p.of.start, Extent: state.Extent{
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
