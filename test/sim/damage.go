package sim

import (
	"bytes"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

// Spoil replaces an object with what change makes of it, or deletes it if that is nil.
func (c *Cluster) Spoil(name string, change func([]byte) []byte) (restore func()) {
	c.T.Helper()
	ctx := c.T.Context()
	data, err := c.Bucket.Get(ctx, name, 0, objectstore.ToEnd)
	rig.Must(c.T, err)
	if changed := change(bytes.Clone(data)); changed != nil {
		rig.Must(c.T, c.Bucket.Put(ctx, name, changed))
	} else {
		rig.Must(c.T, c.Bucket.Delete(ctx, name))
	}
	return func() { rig.Must(c.T, c.Bucket.Put(ctx, name, data)) }
}

// Ref returns the extent that holds an offset.
func (c *Cluster) Ref(id state.PartitionID, offset int64) extent.Ref {
	s := c.Opened()
	return extent.LogOf(s, id).Ref(s, s.Partition(id).ExtentsFrom(offset)[0])
}

// SpoilExtent flips a bit in the middle of the extent that holds an offset.
func (c *Cluster) SpoilExtent(id state.PartitionID, offset int64) (restore func()) {
	r := c.Ref(id, offset)
	return c.Spoil(r.Name(), func(data []byte) []byte {
		data[r.Position+r.Length/2] ^= 1
		return data
	})
}

// Forget ends the claim of the records from one offset to another to be read.
func (c *Cluster) Forget(id state.PartitionID, first, last int64) {
	c.Logs[id] = slices.DeleteFunc(c.Logs[id], func(w *written) bool { return w.Offset >= first && w.Offset <= last })
}
