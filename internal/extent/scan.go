package extent

import (
	"context"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// Contents is an extent that a scan has reached.
type Contents struct {
	Ref
	// Of an extent in a chunk: the chunk as it is stored, or else, if that is shared, its partition's batches there.
	// The chunk is verified when its batches are asked for.
	Chunk, Run []byte
	// Of a segment: its reader, and the aborted transactions that overlap it.
	Sealed  *segment.Reader
	Aborted []segment.AbortedTxn
}

// Each calls visit for the batches that hold offset from or later ones, except those below the floor.
func (c *Contents) Each(ctx context.Context, from int64, visit func(segment.Numbered) error) error {
	for batch, err := range c.Batches(ctx, uncached{c}, max(from, c.Log.Floor)) {
		if err == nil {
			err = visit(batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// EachPacked is Each from the start, for batches that are only to be moved. It inflates no more than it must.
func (c *Contents) EachPacked(ctx context.Context, visit func(segment.Packed) error) error {
	if c.Chunk == nil {
		return c.Each(ctx, 0, func(b segment.Numbered) error { return visit(segment.Packed{Numbered: b}) })
	}
	batches, err := segment.Skim(c.Chunk, c.Log.TopicID, c.Log.ID.Index, int(c.Skip), c.Base, c.End)
	if err != nil {
		return c.Fault(err)
	}
	for _, b := range batches {
		if b.End() > c.Log.Floor {
			if err := visit(b); err != nil {
				return err
			}
		}
	}
	return nil
}

type uncached struct{ contents *Contents }

func (u uncached) Run(_ context.Context, r Ref) ([]byte, error) {
	if u.contents.Chunk == nil {
		return u.contents.Run, nil
	}
	run, err := segment.DecodeChunk(u.contents.Chunk, r.Log.TopicID, r.Log.ID.Index)
	if err != nil {
		return nil, r.Fault(err)
	}
	return run, nil
}

func (u uncached) Segment(context.Context, Ref) (*segment.Reader, error) {
	return u.contents.Sealed, nil
}

func (uncached) Block(ctx context.Context, _ Ref, sealed *segment.Reader, block int) ([]byte, error) {
	return sealed.ReadBlock(ctx, block)
}

// Scan calls visit for each extent in turn, straight from the bucket. It reads chunks a wave at a time,
// by object, and opens each segment when its turn comes. A fault in reading is an ObjectError.
func Scan(ctx context.Context, bucket segment.Source, refs []Ref, visit func(*Contents) error) error {
	return ScanInWaves(ctx, bucket, refs, WaveBytes, visit)
}

// ScanInWaves is Scan for a caller who can spare more memory.
func ScanInWaves(ctx context.Context, bucket segment.Source, refs []Ref, waveBytes int64, visit func(*Contents) error) error {
	decoders := map[state.ObjectID]segment.Decoder{}
	for len(refs) > 0 {
		n, reads := NextWave(refs, waveBytes)
		chunks, err := readWave(ctx, bucket, refs[:n], reads)
		if err != nil {
			return err
		}
		for i, r := range refs[:n] {
			c := Contents{Ref: r, Chunk: chunks[i]}
			chunks[i] = nil
			switch {
			case segment.IsShared(c.Chunk):
				decoder := decoders[r.Object]
				if c.Run, err = decoder.Decode(r.Position, c.Chunk, r.Log.TopicID, r.Log.ID.Index); err != nil {
					return r.Fault(err)
				}
				if c.Chunk = nil; refs[len(refs)-1].Log != r.Log { // or else nothing is left to share with
					decoders[r.Object] = decoder
				}
			case r.Kind() == state.InSegment:
				if c.Sealed, err = r.Open(ctx, bucket); err == nil {
					c.Aborted, err = c.Sealed.AbortedTxns(ctx, r.Base, r.End)
				}
				if err != nil {
					return ObjectError{r.Object, err}
				}
			}
			if err := visit(&c); err != nil {
				return err
			}
		}
		refs = refs[n:]
	}
	return nil
}
