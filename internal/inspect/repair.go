package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Damage is an object that cannot be read in full.
type Damage struct {
	Object string `json:"object"`
	Error  string `json:"error"`
	// Lost is empty if every record can be saved, as when only an index is damaged.
	Lost     []Loss `json:"lost"`
	Repaired bool   `json:"repaired"`

	mend func(context.Context, *compaction.Worker) error
	// place is where the object entered the state.
	place uint64
}

// Loss is the offsets from First to Last of one partition.
type Loss struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	First     int64  `json:"first_offset"`
	Last      int64  `json:"last_offset"`
}

// lose adds the offsets from base up to end, except those below the log start.
func (d *Damage) lose(log *extent.Log, base, end int64) {
	if base = max(base, log.Floor); base < end {
		d.Lost = append(d.Lost, Loss{log.Topic, log.ID.Index, base, end - 1})
	}
}

// FindDamage reads every object, or only those with records of one topic, and works out exactly which
// offsets cannot be read. It changes nothing. An offset counts as lost only once two reads have failed
// by the object's fault, and any doubt is an error.
func FindDamage(ctx context.Context, snapshot Snapshot, bucket objectstore.Bucket, topic string, progress func(Verification)) ([]*Damage, error) {
	var found []*Damage
	snapshot = snapshot.then(func(s *state.State) (err error) {
		found, err = openOrRebuildPages(ctx, bucket, s, topic)
		return err
	})
	s, err := snapshot(ctx)
	if err != nil {
		return nil, err
	}
	byObject := refsByObject(s, new(Verification))
	maps.DeleteFunc(byObject, func(id state.ObjectID, _ []extent.Ref) bool { return s.RestingSpool(id) != nil })
	if topic != "" {
		if _, err := topicNamed(s, topic); err != nil {
			return nil, err
		}
		maps.DeleteFunc(byObject, func(_ state.ObjectID, refs []extent.Ref) bool {
			return !slices.ContainsFunc(refs, func(r extent.Ref) bool { return r.Log.Topic == topic })
		})
	}
	faults, err := verifyObjects(ctx, bucket, s, byObject, new(Verification), progress)
	if err != nil || len(faults)+len(found) == 0 {
		return nil, err
	}
	if s, err = snapshot(ctx); err != nil {
		return nil, err
	}
	byObject = refsByObject(s, new(Verification))
	for _, id := range slices.SortedFunc(maps.Keys(faults), state.ObjectID.Compare) {
		refs := byObject[id]
		if len(refs) == 0 {
			continue // compaction has replaced it
		}
		if errors.Is(faults[id], format.ErrNewer) {
			return nil, faults[id]
		}
		d := &Damage{Object: refs[0].Name(), Error: faults[id].Error(), place: s.Objects[id].Place}
		survey := d.surveySegment
		if extent.InChunk(refs[0].Extent) {
			survey = d.surveyChunks
		}
		if err := survey(ctx, confirming{bucket, map[string]bool{}}, s, refs); err != nil {
			return nil, err
		}
		found = append(found, d)
	}
	return found, nil
}

// confirming calls an object missing only if a listing agrees.
type confirming struct {
	bucket  objectstore.Bucket
	missing map[string]bool
}

func (c confirming) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if c.missing[name] {
		return nil, objectstore.ErrNotFound
	}
	data, getErr := c.bucket.Get(ctx, name, offset, length)
	if !errors.Is(getErr, objectstore.ErrNotFound) {
		return data, getErr
	}
	// The nameplate shows that listings work at all.
	for listed, want := range map[string]bool{name: false, backup.NameplateName: true} {
		page, _, err := c.bucket.ListPage(ctx, listed, "")
		if err != nil {
			return nil, err
		}
		if want != (len(page) > 0 && page[0].Name == listed) {
			return nil, fmt.Errorf("the store says that %s is missing, but its listings do not bear that out: check the store and any proxy before it", name)
		}
	}
	c.missing[name] = true
	return nil, getErr
}

// isLoss reports whether an error in reading means that the bytes are gone.
func isLoss(err error) bool { return extent.Unreadable(err) && !errors.Is(err, format.ErrNewer) }

// surveyChunks finds the lost extents of an intake object or pack.
func (d *Damage) surveyChunks(ctx context.Context, src segment.Source, s *state.State, refs []extent.Ref) error {
	slices.SortStableFunc(refs, func(a, b extent.Ref) int { return cmp.Compare(a.Position, b.Position) })
	window := &segment.Window{Source: src}
	var sound []extent.Ref
	var standIns []*extent.Contents
	for i, r := range refs {
		switch _, err := checkBatches(ctx, window, refs[i:i+1]); {
		case err == nil:
			sound = append(sound, r)
		case isLoss(err):
			d.lose(r.Log, r.Base, r.End)
			c := &extent.Contents{Ref: r}
			for _, b := range standIn(r.Base, r.End, extent.AbortedIn(s.Partition(r.Log.ID), r.Base, r.End)) {
				c.Run = append(c.Run, b.Batch...)
			}
			c.Skip, c.Bytes = 0, int64(len(c.Run))
			standIns = append(standIns, c)
		default:
			return err
		}
	}
	level := s.Objects[refs[0].Object].Level
	d.mend = func(ctx context.Context, w *compaction.Worker) error {
		return w.MendChunks(ctx, sound, standIns, level, refs[0].Log.Seen)
	}
	return nil
}

// standIn returns batches without records for the lost offsets from base up to end. The markers of aborted
// transactions are made again, or consumers would go on dropping their producers' records.
func standIn(base, end int64, aborted []segment.AbortedTxn) (batches []segment.Numbered) {
	emptyUpTo := func(offset int64) {
		for base < offset {
			empty := segment.Numbered{Base: base, Batch: record.Empty(base, min(offset, base+record.MaxSpan))}
			batches, base = append(batches, empty), empty.End()
		}
	}
	for _, a := range aborted {
		if a.Last >= base && a.Last < end {
			emptyUpTo(a.Last)
			batches, base = append(batches, segment.Numbered{Base: a.Last, Batch: record.Marker(a.Last, a.ProducerID, 0, false, record.NoTimestamp)}), a.Last+1
		}
	}
	emptyUpTo(end)
	return batches
}
