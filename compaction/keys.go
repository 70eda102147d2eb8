package compaction

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
)

// keyDigest stands for a key, in 128 bits as in Kafka. Its seeds are random, so a collision cannot be arranged.
type keyDigest [2]uint64

// keyIndex tells which record of each key is the last. While the dirty part's keys fit in memory it is a map of them.
// Past that, all the partition's keys are sorted in the bucket, and then the offsets of the last records.
type keyIndex struct {
	seeds  [2]maphash.Seed
	latest map[keyDigest]int64

	byKey, byOffset sorter
	unsorted        []sighting
}

func (w *Worker) newKeyIndex() *keyIndex {
	return &keyIndex{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, latest: map[keyDigest]int64{},
		byKey: sorter{worker: w}, byOffset: sorter{worker: w},
	}
}

func (x *keyIndex) close(ctx context.Context) {
	x.byKey.close(ctx)
	x.byOffset.close(ctx)
}

func (x *keyIndex) digest(key []byte) keyDigest {
	return keyDigest{maphash.Bytes(x.seeds[0], key), maphash.Bytes(x.seeds[1], key)}
}

// fill reads each record at most once. If the map was not enough, it returns the offsets that are the last of their keys.
func (x *keyIndex) fill(ctx context.Context, p pass) (survivors *merger, err error) {
	refs := slices.Concat(p.groups...)
	dirty := slices.DeleteFunc(slices.Clone(refs), func(r extent.Ref) bool { return r.End <= p.dirtyFrom })
	if err := x.learn(ctx, dirty, p.dirtyFrom, p.end); err != nil || len(x.byKey.piles) == 0 {
		return nil, err
	}
	if err := x.learn(ctx, slices.DeleteFunc(refs, func(r extent.Ref) bool { return r.Base >= p.dirtyFrom }), 0, p.dirtyFrom); err != nil {
		return nil, err
	}
	if err := x.putAway(ctx); err != nil {
		return nil, err
	}
	x.latest = nil
	return x.sortSurvivors(ctx)
}

// learn maps the keys of committed records, from one offset up to another.
func (x *keyIndex) learn(ctx context.Context, refs []extent.Ref, from, to int64) error {
	w := x.byKey.worker
	var pace pacer
	return extent.Scan(ctx, w.bucket, refs, func(source *extent.Contents) error {
		aborted := indexAborted(source.Aborted)
		return source.Each(ctx, from, func(b segment.Numbered) (failure error) {
			if b.Batch.Control() || aborted.holds(b.Batch) || b.Base >= to {
				return nil
			}
			err := b.Batch.Walk(func(r record.Record) bool {
				if r.Offset < from || r.Offset >= to || r.Key == nil {
					return true
				}
				key := x.digest(r.Key)
				last, known := x.latest[key]
				if !known && len(x.latest) >= w.config.KeysInMemory {
					failure = x.putAway(ctx)
				}
				x.latest[key] = max(last, r.Offset)
				return failure == nil
			})
			if err != nil || failure != nil {
				return cmp.Or(failure, err)
			}
			return pace.handled(ctx, len(b.Batch))
		})
	})
}

// putAway empties the map into a pile.
func (x *keyIndex) putAway(ctx context.Context) error {
	x.unsorted = slices.Grow(x.unsorted[:0], len(x.latest))
	for key, offset := range x.latest {
		x.unsorted = append(x.unsorted, sighting{key, offset})
	}
	clear(x.latest)
	return x.byKey.add(ctx, x.unsorted)
}

func (x *keyIndex) sortSurvivors(ctx context.Context) (*merger, error) {
	keys, offsets := x.byKey.merge(ctx, x.byKey.piles), x.unsorted[:0]
	for keys.more() {
		if last := keys.take(); !keys.more() || keys.peek().key != last.key {
			offsets = append(offsets, sighting{offset: last.offset})
		}
		if keys.err == nil && (len(offsets) >= x.byKey.worker.config.KeysInMemory || !keys.more()) {
			if err := x.byOffset.add(ctx, offsets); err != nil {
				return nil, err
			}
			offsets = offsets[:0]
		}
	}
	if keys.err != nil {
		return nil, keys.err
	}
	x.unsorted = nil
	x.byKey.close(ctx)
	survivors := x.byOffset.merge(ctx, x.byOffset.piles)
	return survivors, survivors.err
}
