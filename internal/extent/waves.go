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

// Read is one GET of a wave: the indexes of some extents in one object, by position, and where the last chunk ends.
type Read struct {
	Extents []int
	End     int64
}

// NextWave returns how many of the first extents fit a wave, and the GETs for their chunks. A chunk that several share counts once.
func NextWave(refs []Ref, waveBytes int64) (n int, reads []Read) {
	byObject := map[state.ObjectID][]int{}
	var objects []state.ObjectID
	for size := int64(0); n < len(refs); n++ {
		r := &refs[n]
		if !InChunk(r.Extent) {
			continue
		}
		earlier := byObject[r.Object]
		if len(earlier) == 0 || refs[earlier[len(earlier)-1]].Position != r.Position {
			if size += r.Length; size > waveBytes && n > 0 {
				break
			}
		}
		if byObject[r.Object] = append(earlier, n); len(earlier) == 0 {
			objects = append(objects, r.Object)
		}
	}
	spare := int64(waveGapBytes)
	for _, object := range objects {
		order := byObject[object]
		slices.SortFunc(order, func(a, b int) int { return cmp.Compare(refs[a].Position, refs[b].Position) })
		for len(order) > 0 {
			together, end := 1, refs[order[0]].Position+refs[order[0]].Length
			for ; together < len(order); together++ {
				next := &refs[order[together]]
				gap := max(next.Position-end, 0)
				if gap > min(maxGapBytes, spare) {
					break
				}
				spare, end = spare-gap, next.Position+next.Length
			}
			reads, order = append(reads, Read{order[:together], end}), order[together:]
		}
	}
	return n, reads
}

// readWave returns the chunk of each extent that lies in one.
func readWave(ctx context.Context, bucket segment.Source, refs []Ref, reads []Read) ([][]byte, error) {
	chunks := make([][]byte, len(refs))
	gets, ctx := errgroup.WithContext(ctx)
	gets.SetLimit(getsAtOnce)
	for _, read := range reads {
		gets.Go(func() error {
			first := refs[read.Extents[0]]
			data, err := bucket.Get(ctx, first.Name(), first.Position, read.End-first.Position)
			if err != nil {
				return ObjectError{first.Object, err}
			}
			for _, i := range read.Extents {
				chunks[i] = segment.Chunk{Position: refs[i].Position - first.Position, Length: int32(refs[i].Length)}.In(data)
			}
			return nil
		})
	}
	return chunks, gets.Wait()
}
