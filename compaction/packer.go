package compaction

import (
	"context"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// copyChunkBytes is the size from which a chunk is copied as it is, since joining it to others would gain little.
const copyChunkBytes = 1 << 20

// packer joins consecutive extents into chunks, and streams them out as a pack. It never splits
// one, so the boundaries between extents only ever vanish, which a seal's cuts rely on.
type packer struct {
	out    *objectstore.Writer
	size   int64
	chunks []segment.Chunk
	ranges []state.Replacement
	// logs holds a partition of each topic.
	logs map[uint32]*extent.Log

	// The chunk being gathered.
	log     *extent.Log
	pending []segment.Numbered
	bytes   int64

	incoming []segment.Numbered
	batches  []record.Batch
	encoded  []byte
}

func (p *packer) add(ctx context.Context, next *extent.Contents) error {
	size, empty := 0, false
	clear(p.incoming)
	p.incoming = p.incoming[:0]
	err := next.Each(ctx, 0, func(b segment.Numbered) error {
		p.incoming, size, empty = append(p.incoming, b), size+len(b.Batch), empty || b.Batch.Count() == 0
		return nil
	})
	if err != nil {
		return err
	}
	// A stand-in for lost records has fewer batches than they had. If it joined others, the cuts of a seal
	// that read those records in time would miscount the chunk.
	big := next.Bytes >= copyChunkBytes
	if n := len(p.pending); n > 0 && (big || empty || next.Log != p.log || next.Base != p.pending[n-1].End() || p.bytes+next.Bytes > segment.MaxChunkBytes) {
		if err := p.flush(nil); err != nil {
			return err
		}
	}
	p.log, p.pending, p.bytes = next.Log, append(p.pending, p.incoming...), p.bytes+next.Bytes
	p.logs[p.log.ID.Topic] = p.log
	switch {
	case empty:
		return p.flush(nil)
	case big && size == len(next.Run):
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
