package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// latestObjects is how many of the state's newest objects a starting agent looks for.
const latestObjects = 32

// ErrBucketBehind means that the bucket lacks what etcd says was written to it.
var ErrBucketBehind = errors.New("it is an older copy of the cluster's")

// checkLatestObjects compares what the two stores have gained since the backup, for an agent that is alone.
func checkLatestObjects(ctx context.Context, journal Journal, nameplate Nameplate) error {
	uncommitted, err := lastUncommitted(ctx, journal, nameplate.Bucket)
	if err != nil {
		return err
	}
	for _, id := range uncommitted {
		if err := CheckOwn(ctx, journal, nameplate.Bucket, id); errors.Is(err, ErrForeign) {
			return fmt.Errorf("%w: %w: run `millrace recover` on an empty etcd", metadata.ErrEtcdBehind, err)
		} else if err != nil && !extent.Unreadable(err) {
			return err
		}
	}
	if err := checkNoLaterSpool(ctx, journal, nameplate.Bucket); err != nil {
		return err
	}
	return checkBucketKeptUp(ctx, journal, nameplate)
}

// checkNoLaterSpool refuses an etcd that has yet to close a spool which the bucket holds.
func checkNoLaterSpool(ctx context.Context, journal Journal, bucket objectstore.Bucket) error {
	var last state.ObjectID
	journal.View(func(s *state.State) {
		last = state.ObjectID{Kind: state.Spool, Incarnation: s.Incarnation, Session: s.Count}
		if n := len(s.Resting); n > 0 && !s.Resting[n-1].Closed {
			last.Session = s.Resting[n-1].ID.Session - 1
		}
	})
	later, _, err := bucket.ListPage(ctx, segment.Spool.Prefix(), extent.PackName(last))
	for _, object := range later {
		if _, _, ours := segment.ParseName(object.Name); ours {
			return fmt.Errorf("%w: object %s was %w: run `millrace recover` on an empty etcd", metadata.ErrEtcdBehind, object.Name, ErrForeign)
		}
	}
	return err
}

// checkBucketKeptUp passes over an object that the bucket's own backup knows: if that is missing, it was lost.
func checkBucketKeptUp(ctx context.Context, journal Journal, nameplate Nameplate) error {
	tip, err := readTip(ctx, nameplate.Bucket)
	if err != nil {
		return err
	}
	type named struct {
		name  string
		place uint64
	}
	var later []named
	journal.View(func(s *state.State) {
		for id, o := range s.Objects {
			if o.Place > tip.Count && s.RestingSpool(id) == nil {
				later = append(later, named{extent.FileNames(id, o.Path)[0], o.Place})
			}
		}
	})
	slices.SortFunc(later, func(a, b named) int { return cmp.Compare(b.place, a.place) })
	for _, o := range later[:min(len(later), latestObjects)] {
		if _, err := nameplate.Bucket.Get(ctx, o.name, 0, 1); errors.Is(err, objectstore.ErrNotFound) {
			return fmt.Errorf("bucket %s lacks %s, and its backup ends before that was written, so %w: check --store; "+
				"if this is the only bucket, `millrace repair` gives up what it lacks", nameplate, o.name, ErrBucketBehind)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// lastUncommitted returns, for each session, the last intake object that was uploaded and neither committed nor given up.
func lastUncommitted(ctx context.Context, journal Journal, bucket objectstore.Bucket) (found []state.ObjectID, err error) {
	var starts []state.ObjectID
	journal.View(func(s *state.State) {
		for _, session := range s.Sessions {
			starts = append(starts, state.ObjectID{Kind: state.Intake, Incarnation: s.Incarnation, Session: session.Number, Counter: session.LastIntake})
		}
	})
	last := map[uint64]state.ObjectID{}
	for _, start := range starts {
		page, _, err := bucket.ListPage(ctx, segment.Intake.Prefix(), extent.PackName(start))
		if err != nil {
			return nil, err
		}
		journal.View(func(s *state.State) {
			for _, object := range page {
				l, _, ours := segment.ParseName(object.Name)
				id := extent.ObjectID(l.ID)
				unknown := ours && id.Incarnation == s.Incarnation && s.Objects[id] == nil && s.Garbage[id] == nil
				if unknown && (!s.IsOrphan(id) || s.Disowns(id, nil)) && id.Counter > last[id.Session].Counter {
					last[id.Session] = id
				}
			}
		})
	}
	for _, id := range last {
		found = append(found, id)
	}
	return found, nil
}
