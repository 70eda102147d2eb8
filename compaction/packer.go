package compaction

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// packer joins consecutive extents into chunks, and streams them out as a pack. It never splits
// one, so the boundaries between extents only ever vanish, which a seal's cuts rely on.
type packer struct {
	out    *objectstore.Writer
	format format.Version
	size   int64
	chunks []segment.Chunk
	ranges []state.Replacement
	// logs holds a partition of each topic.
	logs map[uint32]*extent.Log

	// The chunk being gathered, from base up to end. Its batches, or just their headers, are in pending.
	// They lie in pieces, which are chunks, except the last ones, which are loose.
	log       *extent.Log
	base, end int64
	bytes     int64
	pending   []record.Batch
	pieces    [][]byte
	loose     int

	incoming        []segment.Numbered
	encoded, joined []byte
}

// joins reports whether an extent can go on with a log's chunk, which has the offsets from base up to end and so many bytes.
// The few records of a compacted topic's copy may lie further apart than a segment can span. What is trimmed stays apart, to go by itself.
func joins(log *extent.Log, base, end, bytes int64, next extent.Ref) bool {
	return next.Log == log && next.Base == end && next.Base != log.Start && next.Bytes < state.LargeExtentBytes && bytes+next.Bytes <= segment.MaxChunkBytes &&
		next.End-base <= segment.MaxSegmentSpan
}

func (p *packer) add(ctx context.Context, next *extent.Contents) error {
	copied, err := p.read(ctx, next)
	if err != nil || len(p.incoming) == 0 {
		return err
	}
	// A stand-in for lost records has fewer batches than they had. If it joined others, the cuts of a seal
	// that read those records in time would miscount the chunk.
	alone := next.Bytes >= state.LargeExtentBytes || slices.ContainsFunc(p.incoming, func(b segment.Numbered) bool { return b.Batch.Count() == 0 })
	if alone || !joins(p.log, p.base, p.end, p.bytes, next.Ref) {
		if err := p.flush(); err != nil {
			return err
		}
	}
	if len(p.pending) == 0 {
		p.log, p.base, p.logs[next.Log.ID.Topic] = next.Log, p.incoming[0].Base, next.Log
	}
	if copied {
		p.encodeLoose()
		p.pieces = append(p.pieces, next.Chunk)
	} else {
		p.loose += len(p.incoming)
	}
	for _, b := range p.incoming {
		p.pending, p.end = append(p.pending, b.Batch), b.End()
	}
	if p.bytes += next.Bytes; alone {
		return p.flush()
	}
	return nil
}

// read fills incoming, and reports whether the extent's chunk is to be copied as it is.
func (p *packer) read(ctx context.Context, next *extent.Contents) (copied bool, err error) {
	clear(p.incoming)
	p.incoming = p.incoming[:0]
	size := 0
	keep := func(b segment.Numbered) error {
		p.incoming, size = append(p.incoming, b), size+b.Batch.Size()
		return nil
	}
	if next.Chunk != nil && (next.Bytes >= state.LargeExtentBytes || next.Bytes >= segment.LargeBytes && p.format >= format.V2) {
		if err := next.EachPacked(ctx, func(b segment.Packed) error { return keep(b.Numbered) }); err != nil || size == segment.InflatedSize(next.Chunk) {
			return true, err
		}
		p.incoming = p.incoming[:0]
	}
	return false, next.Each(ctx, 0, keep)
}

// encodeLoose spares zstd where the next merge will compress the batches again.
func (p *packer) encodeLoose() {
	if p.loose == 0 {
		return
	}
	batches, start := p.pending[len(p.pending)-p.loose:], len(p.encoded)
	var packing segment.Packing
	if p.format >= format.V2 {
		packing = segment.Packing{Apart: true, Light: segment.Describe(p.log.TopicID, p.log.ID.Index, batches).Bytes < segment.LargeBytes}
	}
	p.encoded, _ = packing.AppendChunk(p.encoded, p.log.TopicID, p.log.ID.Index, batches)
	p.pieces, p.loose = append(p.pieces, p.encoded[start:]), 0
}

// flush writes the pending batches as one chunk.
func (p *packer) flush() (err error) {
	if len(p.pending) == 0 {
		return nil
	}
	p.encodeLoose()
	stored := p.pieces[0]
	if len(p.pieces) > 1 {
		if p.joined, err = segment.JoinChunks(p.joined[:0], p.log.TopicID, p.log.ID.Index, p.pieces); err != nil {
			return err
		}
		stored = p.joined
	}
	c := segment.Describe(p.log.TopicID, p.log.ID.Index, p.pending)
	c.Base, c.Position, c.Length = p.base, p.size, int32(len(stored))
	p.chunks = append(p.chunks, c)
	p.ranges = append(p.ranges, state.Replacement{Partition: p.log.ID, Floor: p.log.Floor, Extent: state.Extent{
		Base: c.Base, End: c.Base + c.Span, Position: c.Position, Length: int64(c.Length), Bytes: int64(c.Bytes), MaxTimestamp: c.MaxTimestamp,
	}})
	clear(p.pending)
	clear(p.pieces)
	p.pending, p.pieces, p.encoded, p.bytes = p.pending[:0], p.pieces[:0], p.encoded[:0], 0
	return p.write(stored)
}

func (p *packer) write(data []byte) error {
	p.size += int64(len(data))
	_, err := p.out.Write(data)
	return err
}

func (p *packer) close(nowMs int64, topics []segment.Topic) error {
	if err := p.flush(); err != nil {
		return err
	}
	if err := p.write(segment.AppendDirectory(nil, segment.Directory{WrittenMs: nowMs, Topics: topics, Chunks: p.chunks})); err != nil {
		return err
	}
	return p.out.Close()
}
