package objectstore

import (
	"context"
	"slices"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/hedge"
)

// deletesPerSecond leaves most of S3's 3,500 writes a second and prefix to uploads. Each name counts as a write.
const deletesPerSecond = 1000

// remote adds what only a store across a network needs: it paces deletes, and hedges slow reads.
type remote struct {
	Bucket
	deletes *rate.Limiter
	gets    *hedge.Hedger
}

func newRemote(b Bucket) remote {
	gets := &hedge.Hedger{Go: func(get func()) { go get() }}
	gets.Advance() // an agent that has just started reads the most
	return remote{b, rate.NewLimiter(deletesPerSecond, pageSize), gets}
}

func (r remote) Delete(ctx context.Context, names ...string) error {
	for page := range slices.Chunk(names, pageSize) {
		if err := r.deletes.WaitN(ctx, len(page)); err != nil {
			return err
		}
		if err := r.Bucket.Delete(ctx, page...); err != nil {
			return err
		}
	}
	return nil
}

func (r remote) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	// Objects that are read whole are mostly small, and a hedge of a large one costs only its bytes.
	return r.gets.Do(ctx, max(length, -offset, 0), func(ctx context.Context) ([]byte, error) {
		return r.Bucket.Get(ctx, name, offset, length)
	})
}
