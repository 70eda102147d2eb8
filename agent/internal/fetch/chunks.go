package fetch

import (
	"context"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// Objects are read and cached in pages, so that neighbouring chunks share a GET. An intake object is
	// one page at any usual batch size, so a consumer at the tail costs other agents one GET an object.
	intakePageBytes = 16 << 20
	packPageBytes   = 4 << 20

	// minInflatedBytes is the size below which inflating a chunk again is as cheap as caching it.
	minInflatedBytes = 16 << 10
)

func pageBytes(id state.ObjectID) int64 {
	if id.Kind.Fresh() {
		return intakePageBytes
	}
	return packPageBytes
}

// pagesOf yields the pages that an extent's chunk lies in.
func pagesOf(e state.Extent) iter.Seq[key] {
	return func(yield func(key) bool) {
		size := pageBytes(e.Object)
		for page := e.Position / size; page*size < e.Position+e.Length && yield(key{e.Object, page}); page++ {
		}
	}
}

// Keep caches an intake object that this agent has uploaded, so that reading it costs no GET.
func (r *Reader) Keep(id state.ObjectID, object []byte) {
	if len(object) > intakePageBytes && int64(len(object)) > r.stored.limit/4 {
		return // the last of its pages would keep all of it alive
	}
	page := int64(0)
	for data := range slices.Chunk(object, intakePageBytes) {
		r.stored.put(key{id, page}, data, int64(len(data)))
		page++
	}
}

func (r *Reader) page(ctx context.Context, k key) ([]byte, error) {
	return r.cached(ctx, r.stored, k, func(ctx context.Context) (any, int64, error) {
		size := pageBytes(k.object)
		data, err := source{r}.Get(ctx, extent.PackName(k.object), k.part*size, size)
		return data, int64(cap(data)), err
	})
}

// Run returns a partition's verified batches in the chunk that an extent lies in.
func (r source) Run(ctx context.Context, e extent.Ref) ([]byte, error) {
	if e.Bytes < minInflatedBytes {
		return r.smallRun(ctx, e)
	}
	return r.cached(ctx, r.inflated, key{e.Object, e.Position}, func(ctx context.Context) (any, int64, error) {
		stored, inPage, err := r.storedChunk(ctx, e)
		if err != nil {
			return nil, 0, err
		}
		run, err := segment.DecodeChunk(stored, e.Log.TopicID, e.Log.ID.Index)
		if inPage && len(run) < len(stored) { // it was stored plain, and is cached with its page
			return run, -1, r.blame(e, err)
		}
		return run, int64(cap(run)), r.blame(e, err)
	})
}

// smallRun caches only a shared chunk, which other partitions are about to need.
func (r *Reader) smallRun(ctx context.Context, e extent.Ref) ([]byte, error) {
	stored, _, err := r.storedChunk(ctx, e)
	if err != nil {
		return nil, err
	}
	if !segment.IsShared(stored) {
		run, err := segment.DecodeChunk(stored, e.Log.TopicID, e.Log.ID.Index)
		return run, r.blame(e, err)
	}
	// Under a key of its own, since a damaged chunk may claim to be shared while its batches are cached.
	shares, _, err := r.inflated.get(ctx, key{e.Object, ^e.Position}, func(context.Context) (any, int64, error) {
		shares, err := segment.DecodeShared(stored)
		return shares, int64(cap(shares)), r.blame(e, err)
	})
	if err != nil {
		return nil, err
	}
	run, err := shares.(segment.Shares).Of(e.Log.TopicID, e.Log.ID.Index)
	return run, r.blame(e, err)
}

// storedChunk also reports whether the chunk is a part of one cached page.
func (r *Reader) storedChunk(ctx context.Context, e extent.Ref) (stored []byte, inPage bool, err error) {
	if f := e.Resting; f.Length > 0 {
		luggage, err := r.Journal.Luggage(ctx, []state.RestingFlush{f})
		if err != nil {
			return nil, false, err
		}
		if luggage[0] != nil { // or else it has just reached the bucket
			return segment.Chunk{Position: e.Position - f.Position, Length: int32(e.Length)}.In(luggage[0]), true, nil
		}
	}
	if isOutsize(e.Length) { // it would push all else out
		stored, err = source{r}.Get(ctx, e.Name(), e.Position, e.Length)
		return stored, false, err
	}
	pages := 0
	for k := range pagesOf(e.Extent) {
		page, err := r.page(ctx, k)
		if err != nil {
			return nil, false, err
		}
		from := e.Position - k.part*pageBytes(e.Object)
		part := page[min(max(from, 0), int64(len(page))):min(from+e.Length, int64(len(page)))]
		if pages++; pages == 1 {
			stored = slices.Clip(part)
		} else {
			stored = append(stored, part...)
		}
	}
	return stored, pages == 1, nil
}

// blame names the chunk in an error about its bytes, if there is one.
func (r *Reader) blame(e extent.Ref, err error) error {
	if err == nil {
		return nil
	}
	for k := range pagesOf(e.Extent) {
		r.stored.drop(k) // the next read may be whole, or the object may have been restored
	}
	return e.Fault(err)
}
