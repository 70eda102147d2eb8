package compaction

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// waveBytes is how much of its sources a job holds at once.
	waveBytes = 32 << 20
	// maxGapBytes is the most that a GET reads in vain between two chunks, and waveGapBytes the most in one wave.
	maxGapBytes  = 512 << 10
	waveGapBytes = 8 << 20
	// getsAtOnce hides the store's latency when a job reads many small objects.
	getsAtOnce = 16
)

// chunk is where a piece lies, as it is stored and as its partition's batches. A marker has none.
type chunk struct{ stored, run []byte }

// readChunks calls visit for each piece that is not a segment in turn. It reads a wave of them at a time, by object.
func readChunks(ctx context.Context, bucket objectstore.Bucket, pieces []piece, visit func(piece, chunk) error) error {
	decoders := map[state.ObjectID]segment.Decoder{}
	for len(pieces) > 0 {
		n := countWave(pieces)
		chunks, err := readWave(ctx, bucket, pieces[:n])
		if err != nil {
			return err
		}
		for i, p := range pieces[:n] {
			c := chunk{stored: chunks[i]}
			if chunks[i] = nil; p.Marker == nil {
				decoder := decoders[p.Object]
				if c.run, err = decoder.Decode(p.Position, c.stored, p.of.topicID, p.of.id.Index); err != nil {
					return p.fault(err)
				}
				if pieces[len(pieces)-1].of != p.of { // or else nothing is left to share with
					decoders[p.Object] = decoder
				}
			}
			if err := visit(p, c); err != nil {
				return err
			}
		}
		pieces = pieces[n:]
	}
	return nil
}

// countWave returns how many of the first pieces fit a wave. A chunk that several share counts once.
func countWave(pieces []piece) (n int) {
	ends := map[state.ObjectID]int64{}
	for size := int64(0); n < len(pieces); n++ {
		if p := &pieces[n]; ends[p.Object] != p.Position+p.Length {
			ends[p.Object] = p.Position + p.Length
			if size += p.Length; size > waveBytes && n > 0 {
				break
			}
		}
	}
	return n
}

func readWave(ctx context.Context, bucket objectstore.Bucket, pieces []piece) ([][]byte, error) {
	var order []int
	for i := range pieces {
		if pieces[i].Marker == nil {
			order = append(order, i)
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(pieces[a].Object.Compare(pieces[b].Object), cmp.Compare(pieces[a].Position, pieces[b].Position))
	})
	chunks := make([][]byte, len(pieces))
	gets, ctx := errgroup.WithContext(ctx)
	gets.SetLimit(getsAtOnce)
	for spare := int64(waveGapBytes); len(order) > 0; {
		first := pieces[order[0]]
		n, end := 1, first.Position+first.Length
		for ; n < len(order) && pieces[order[n]].Object == first.Object; n++ {
			next := &pieces[order[n]]
			gap := max(next.Position-end, 0)
			if gap > min(maxGapBytes, spare) {
				break
			}
			spare, end = spare-gap, next.Position+next.Length
		}
		together := order[:n]
		order = order[n:]
		gets.Go(func() error {
			data, err := bucket.Get(ctx, first.name(), first.Position, end-first.Position)
			if err != nil {
				return objectError{first.Object, err}
			}
			for _, i := range together {
				chunks[i] = segment.Chunk{Position: pieces[i].Position - first.Position, Length: int32(pieces[i].Length)}.In(data)
			}
			return nil
		})
	}
	return chunks, gets.Wait()
}

// fault names the piece's object in an error about its bytes.
func (p piece) fault(err error) error {
	return objectError{p.Object, fmt.Errorf("%s: %w", p.name(), err)}
}

// decode appends the piece's batches to placed, except those below the log start. whole reports
// whether they are all of its chunk's run.
func (p piece) decode(placed []segment.Placed, run []byte) (_ []segment.Placed, whole bool, err error) {
	if m := p.Marker; m != nil {
		marker := record.Marker(p.Base, m.Producer.ID, m.Producer.Epoch, m.Commit, p.MaxTimestamp)
		return append(placed, segment.Placed{Base: p.Base, Batch: marker}), false, nil
	}
	size := 0
	for batch, err := range segment.Place(run, int(p.Skip), p.Base, p.End) {
		if err != nil {
			return nil, false, p.fault(err)
		}
		if batch.End() > p.of.start {
			placed, size = append(placed, batch), size+len(batch.Batch)
		}
	}
	return placed, size == len(run), nil
}

// readUnsealed calls visit with the batches of each piece that is not a segment.
func readUnsealed(ctx context.Context, bucket objectstore.Bucket, pieces []piece, visit func([]segment.Placed) error) error {
	var placed []segment.Placed
	return readChunks(ctx, bucket, pieces, func(p piece, c chunk) (err error) {
		if placed, _, err = p.decode(placed[:0], c.run); err != nil {
			return err
		}
		return visit(placed)
	})
}

// sealedPiece is an open segment.
type sealedPiece struct {
	piece
	reader  *segment.Reader
	aborted []segment.AbortedTxn
}

func (p piece) open(ctx context.Context, bucket objectstore.Bucket) (s sealedPiece, err error) {
	s.piece = p
	if s.reader, err = segment.Open(ctx, bucket, p.name()); err == nil {
		s.aborted, err = s.reader.AbortedTxns(ctx, p.Base, p.End)
	}
	if err != nil {
		return s, objectError{p.Object, err}
	}
	return s, nil
}

// each calls visit for the segment's batches from an offset on, except those below the log start.
func (s sealedPiece) each(ctx context.Context, from int64, visit func(record.Batch) error) error {
	for batch, err := range s.reader.Batches(ctx, max(from, s.of.start)) {
		if err != nil {
			return objectError{s.Object, err}
		}
		if err := visit(batch); err != nil {
			return err
		}
	}
	return nil
}
