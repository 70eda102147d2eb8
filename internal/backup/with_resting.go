package backup

import (
	"context"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// RestingSource is what WithResting needs of a metadata.Etcd.
type RestingSource interface {
	Snapshot(context.Context) (*state.State, error)
	ReadLuggage(context.Context, []state.RestingFlush) ([][]byte, error)
}

// WithResting is a bucket that also has the spools which rested in etcd at the last Snapshot, for tools that
// read all of a cluster.
type WithResting struct {
	objectstore.Bucket
	Etcd   RestingSource
	spools map[string][]byte
}

// Snapshot returns a copy of the state. Nobody may be reading meanwhile.
func (b *WithResting) Snapshot(ctx context.Context) (*state.State, error) {
	s, err := b.Etcd.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	b.spools = map[string][]byte{}
	for _, r := range restingSpools(s) {
		luggage, err := b.Etcd.ReadLuggage(ctx, r.Flushes)
		if err != nil {
			return nil, err
		}
		if !lacksSome(r, luggage) { // or else it has been stored
			b.spools[extent.PackName(r.ID)] = buildSpool(r, luggage)
		}
	}
	return s, nil
}

// Get is that of a Bucket.
func (b *WithResting) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	data, resting := b.spools[name]
	if !resting {
		return b.Bucket.Get(ctx, name, offset, length)
	}
	if offset < 0 {
		offset = max(0, int64(len(data))+offset)
	}
	if data = data[min(offset, int64(len(data))):]; length != objectstore.ToEnd {
		data = data[:min(length, int64(len(data)))]
	}
	return data, nil
}
