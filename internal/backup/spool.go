package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// The bucket never holds the entry of a quick flush without its bytes. So the backup stores spools before it
// copies their entries, and releases them after.

// appendTimeout bounds the wait for a command. What fails is done again with the next backup.
const appendTimeout = 10 * time.Second

// restingSpools returns copies. Their flushes are shared, and only ever appended to.
func restingSpools(s *state.State) (spools []state.RestingSpool) {
	for _, r := range s.Resting {
		spools = append(spools, *r)
	}
	return spools
}

func lacksSome(r state.RestingSpool, luggage [][]byte) bool {
	for i, f := range r.Flushes {
		if f.Length > 0 && luggage[i] == nil {
			return true
		}
	}
	return false
}

// buildSpool lays each flush's chunks where the state has them, under one directory. Luggage that is missing or
// does not parse leaves a damaged chunk, which `millrace repair` can give up.
func buildSpool(r state.RestingSpool, luggage [][]byte) []byte {
	var all segment.Directory
	object, topics := make([]byte, r.ChunkBytes(), r.Bytes+segment.FooterSize), map[[16]byte]int{}
	for i, f := range r.Flushes {
		if f.Length == 0 {
			continue
		}
		d, err := segment.ParseDirectory(luggage[i])
		if err != nil {
			d = segment.Directory{Topics: []segment.Topic{{}}, Chunks: []segment.Chunk{{Length: int32(f.Length), Base: -1}}}
		}
		copy(object[f.Position:f.Position+f.Length], luggage[i])
		all.WrittenMs = max(all.WrittenMs, d.WrittenMs)
		for _, t := range d.Topics {
			if at, listed := topics[t.ID]; listed {
				all.Topics[at] = t
			} else {
				topics[t.ID], all.Topics = len(all.Topics), append(all.Topics, t)
			}
		}
		for _, c := range d.Chunks {
			c.Position += f.Position
			all.Chunks = append(all.Chunks, c)
		}
	}
	return segment.AppendDirectory(object, all)
}

func (w *Writer) append(ctx context.Context, command state.Command) error {
	ctx, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	return w.journal.AppendAll(ctx, command)[0].Err
}

// storeSpools returns a place up to which the bucket has every quick flush. That is at least the one applied before
// the call, unless etcd takes no writes.
func (w *Writer) storeSpools(ctx context.Context) (through uint64, err error) {
	var spools []state.RestingSpool
	look := func(s *state.State) { spools, through = restingSpools(s), s.Count }
	if w.journal.View(look); len(spools) > 0 && !spools[len(spools)-1].Closed {
		_ = w.append(ctx, &state.CloseSpool{Spool: spools[len(spools)-1].ID}) // what lies before it is backed up all the same
		w.journal.View(look)
	}
	for _, r := range spools {
		if !r.Closed {
			return r.Flushes[0].Place - 1, nil
		}
		if w.spoolSizes[r.ID] == 0 {
			if w.spoolSizes[r.ID], err = w.storeSpool(ctx, r); err != nil {
				return 0, err
			}
		}
	}
	return through, nil
}

// storeSpoolsOf returns once the bucket has every quick flush of a checkpoint.
func (w *Writer) storeSpoolsOf(ctx context.Context, s state.Summary) error {
	if !s.Resting {
		return nil
	}
	through, err := w.storeSpools(ctx)
	if err == nil && through < s.Count {
		err = fmt.Errorf("%w: a spool cannot be closed", metadata.ErrUnavailable)
	}
	return err
}

// storeSpool never overwrites: another agent may have stored the spool, and deleted its luggage.
func (w *Writer) storeSpool(ctx context.Context, r state.RestingSpool) (size int64, err error) {
	luggage, err := w.journal.ReadLuggage(ctx, r.Flushes)
	if err != nil {
		return 0, err
	}
	name, object := extent.PackName(r.ID), buildSpool(r, luggage)
	if err = w.bucket.PutIfAbsent(ctx, name, object); errors.Is(err, objectstore.ErrExists) {
		object, err = w.bucket.Get(ctx, name, 0, objectstore.ToEnd)
	}
	if err != nil {
		return 0, fmt.Errorf("storing quick flushes: %w", err)
	}
	return int64(len(object)), nil
}

// releaseSpools deletes the luggage of those whose entries the backup holds.
func (w *Writer) releaseSpools(ctx context.Context, backedUp uint64) error {
	var spools []state.RestingSpool
	w.journal.View(func(s *state.State) { spools = restingSpools(s) })
	for id := range w.spoolSizes {
		if !slices.ContainsFunc(spools, func(r state.RestingSpool) bool { return r.ID == id }) {
			delete(w.spoolSizes, id)
		}
	}
	for _, r := range spools {
		size := w.spoolSizes[r.ID]
		if size == 0 || r.Last().Place > backedUp {
			break
		}
		if err := w.journal.DropLuggage(ctx, r.Flushes); err != nil {
			return err
		}
		if err := w.append(ctx, &state.ReleaseSpool{Spool: r.ID, Size: size}); err != nil {
			return err
		}
	}
	return nil
}

// recoverSpool makes sure that the bucket has a spool as far as the recovered state knows it, and returns its size.
// If the backup had not stored it, the flushes that carried its entries carried its luggage.
func recoverSpool(ctx context.Context, bucket objectstore.Bucket, r state.RestingSpool, carried map[state.LuggageKey][]byte) (size int64, err error) {
	name := extent.PackName(r.ID)
	stored, err := bucket.Get(ctx, name, 0, objectstore.ToEnd)
	if err != nil && !errors.Is(err, objectstore.ErrNotFound) {
		return 0, err
	}
	luggage := make([][]byte, len(r.Flushes))
	for i, f := range r.Flushes {
		luggage[i] = carried[f.Key]
	}
	if trailer, err := segment.TrailerSize(stored); err == nil && int64(len(stored))-trailer >= r.ChunkBytes() {
		return int64(len(stored)), nil
	}
	if lacksSome(r, luggage) {
		return r.ChunkBytes(), fmt.Errorf("%w: it is missing or cut short", segment.ErrDamaged)
	}
	object := buildSpool(r, luggage)
	return int64(len(object)), bucket.Put(ctx, name, object)
}
