package extent

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// WaveBytes is how much of its chunks a scan holds at once.
	WaveBytes = 32 << 20
	// maxGapBytes is the most that a GET reads in vain between two chunks, and waveGapBytes the most in one wave.
	maxGapBytes  = 512 << 10
	waveGapBytes = 8 << 20
	// getsAtOnce hides the store's latency when a scan reads many small objects.
	getsAtOnce = 16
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

// Each calls visit for the batches that hold offset from or later ones, except those below the log start.
func (c *Contents) Each(ctx context.Context, from int64, visit func(segment.Numbered) error) error {
	for batch, err := range c.Batches(ctx, uncached{c}, max(from, c.Log.Start)) {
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
		if b.End() > c.Log.Start {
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
	decoders := map[state.ObjectID]segment.Decoder{}
	for len(refs) > 0 {
		n := countWave(refs)
		chunks, err := readWave(ctx, bucket, refs[:n])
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

// countWave returns how many of the first extents fit a wave. A chunk that several share counts once.
func countWave(refs []Ref) (n int) {
	ends := map[state.ObjectID]int64{}
	for size := int64(0); n < len(refs); n++ {
		if r := &refs[n]; InChunk(r.Extent) && ends[r.Object] != r.Position+r.Length {
			ends[r.Object] = r.Position + r.Length
			if size += r.Length; size > WaveBytes && n > 0 {
				break
			}
		}
	}
	return n
}

// readWave returns the chunk of each extent that lies in one.
func readWave(ctx context.Context, bucket segment.Source, refs []Ref) ([][]byte, error) {
	var order []int
	for i := range refs {
		if InChunk(refs[i].Extent) {
			order = append(order, i)
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(refs[a].Object.Compare(refs[b].Object), cmp.Compare(refs[a].Position, refs[b].Position))
	})
	chunks := make([][]byte, len(refs))
	gets, ctx := errgroup.WithContext(ctx)
	gets.SetLimit(getsAtOnce)
	for spare := int64(waveGapBytes); len(order) > 0; {
		first := refs[order[0]]
		n, end := 1, first.Position+first.Length
		for ; n < len(order) && refs[order[n]].Object == first.Object; n++ {
			next := &refs[order[n]]
			gap := max(next.Position-end, 0)
			if gap > min(maxGapBytes, spare) {
				break
			}
			spare, end = spare-gap, next.Position+next.Length
		}
		together := order[:n]
		order = order[n:]
		gets.Go(func() error {
			data, err := bucket.Get(ctx, first.Name(), first.Position, end-first.Position)
			if err != nil {
				return ObjectError{first.Object, err}
			}
			for _, i := range together {
				chunks[i] = segment.Chunk{Position: refs[i].Position - first.Position, Length: int32(refs[i].Length)}.In(data)
			}
			return nil
		})
	}
	return chunks, gets.Wait()
}
