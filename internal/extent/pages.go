package extent

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

var errUnopened = errors.New("an index page was taken for a segment")

// IsPage reports whether an extent stands for an index page.
func IsPage(e state.Extent) bool { return e.Kind() == state.InIndex }

// ReadPage returns the entries of an index page. A fault is an ObjectError.
func ReadPage(ctx context.Context, bucket segment.Source, id state.ObjectID, path *state.SegmentPath) ([]state.PageEntry, error) {
	name := FileNames(id, path)[0]
	data, err := bucket.Get(ctx, name, 0, objectstore.ToEnd)
	if err != nil {
		return nil, ObjectError{id, err}
	}
	own, entries, err := state.DecodePage(data)
	if err == nil && own != id {
		err = fmt.Errorf("%w: it is another page", segment.ErrDamaged)
	}
	if errors.Is(err, state.ErrDamaged) {
		err = fmt.Errorf("%w: %w", segment.ErrDamaged, err)
	}
	if err != nil {
		return nil, ObjectError{id, fmt.Errorf("%s: %w", name, err)}
	}
	return entries, nil
}

// Entries reads the index page that the extent stands for.
func (r Ref) Entries(ctx context.Context, bucket segment.Source) ([]state.PageEntry, error) {
	entries, err := ReadPage(ctx, bucket, r.Object, r.path)
	if err == nil && !state.Tiles(entries, r.Extent) {
		return nil, r.Fault(fmt.Errorf("%w: it lists other offsets than the state says", segment.ErrDamaged))
	}
	return entries, err
}

// Listed returns those entries of an index page that hold an offset or later ones.
func (l *Log) Listed(entries []state.PageEntry, from int64) (refs []Ref) {
	for i := range entries {
		if e := &entries[i]; e.Extent.End > from {
			refs = append(refs, Ref{Extent: e.Extent, Log: l, path: e.Object.Path})
		}
	}
	return refs
}

// Below is a walk over all that lies below an index page.
type Below struct {
	// Visit is called for each entry, and for a lower page after its own entries.
	Visit func(*state.PageEntry) error
	// Enters, if set, picks the lower pages that are read.
	Enters func(state.Extent) bool
	// Lenient passes over a page that is damaged or missing.
	Lenient bool
}

// Walk begins at a page.
func (b Below) Walk(ctx context.Context, bucket segment.Source, id state.ObjectID, path *state.SegmentPath) error {
	entries, err := ReadPage(ctx, bucket, id, path)
	if err != nil && (!b.Lenient || !Unreadable(err)) {
		return err
	}
	for i := range entries {
		e := &entries[i]
		if IsPage(e.Extent) && (b.Enters == nil || b.Enters(e.Extent)) {
			if err := b.Walk(ctx, bucket, e.Extent.Object, e.Object.Path); err != nil {
				return err
			}
		}
		if err := b.Visit(e); err != nil {
			return err
		}
	}
	return nil
}

// UnreadPage is an index page that is damaged or missing.
type UnreadPage struct {
	Ref
	Err error
}

// OpenPages brings the segments of a partition's index pages into a private copy of the state. The pages that cannot
// be read stay, and are returned.
func OpenPages(ctx context.Context, bucket segment.Source, s *state.State, id state.PartitionID) (unread []UnreadPage, err error) {
	p, log := s.Partition(id), LogOf(s, id)
	for from := p.Floor(); ; {
		rest := p.ExtentsFrom(from)
		at := slices.IndexFunc(rest, IsPage)
		if at < 0 {
			return unread, nil
		}
		page := log.Ref(s, rest[at])
		entries, err := page.Entries(ctx, bucket)
		if err == nil {
			if refusal := s.Open(&state.Unwrap{Partition: id, Page: page.Object, Entries: entries}); refusal != "" {
				err = page.Fault(fmt.Errorf("%w: it lists what the state holds already", segment.ErrDamaged))
			}
		}
		switch from = page.Base; {
		case Unreadable(err):
			unread, from = append(unread, UnreadPage{page, err}), page.End
		case err != nil:
			return nil, err
		}
	}
}

// Indexed yields the partitions that have index pages.
func Indexed(s *state.State) iter.Seq[state.PartitionID] {
	return func(yield func(state.PartitionID) bool) {
		for _, number := range slices.Sorted(maps.Keys(s.Topics)) {
			for index, p := range s.Topics[number].Partitions {
				if slices.ContainsFunc(p.Extents, IsPage) && !yield(state.PartitionID{Topic: number, Index: int32(index)}) {
					return
				}
			}
		}
	}
}

// OpenAllPages is OpenPages for every partition.
func OpenAllPages(ctx context.Context, bucket segment.Source, s *state.State) error {
	for id := range Indexed(s) {
		if _, err := OpenPages(ctx, bucket, s, id); err != nil {
			return err
		}
	}
	return nil
}
