package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Adopt takes an etcd and a bucket for the cluster's own, after either was moved while no agent ran. It
// refuses unless each has all that the other has.
func Adopt(ctx context.Context, etcd *metadata.Etcd, nameplate Nameplate) error {
	journal, err := metadata.Open(ctx, etcd, metadata.Config{})
	if err != nil {
		return err
	}
	defer journal.Close()
	a := Visitor{journal}.admission(nameplate)
	if err := Check(ctx, a.Journal, nameplate.Bucket); err != nil {
		return err
	}
	if !a.awaitAlone(ctx) {
		return errors.New("agents are running on this etcd: stop them all first")
	}
	if err := journal.Enter(ctx); err != nil {
		return err
	}
	if err := a.knockIfNeeded(ctx); err != nil {
		return err
	}
	var quick bool
	if journal.View(func(s *state.State) { quick = len(s.Quick) > 0 }); quick && !a.Door.AllLeft() {
		return errors.New("agents had not all stopped when this etcd was copied, so it may lack records of quick topics: " +
			"stop them with SIGTERM and copy it again, or run `millrace recover` on an empty etcd")
	}
	switch uncommitted, err := lastUncommitted(ctx, a.Journal, nameplate.Bucket); {
	case err != nil:
		return err
	case len(uncommitted) > 0:
		return fmt.Errorf("%w, or an agent was killed: the bucket holds %s, whose records it does not know: run `millrace recover` on an empty etcd",
			metadata.ErrEtcdBehind, extent.PackName(uncommitted[0]))
	}
	if err := checkEveryObject(ctx, a.Journal, nameplate); err != nil {
		return err
	}
	if err := etcd.RecordIdentity(ctx); err != nil {
		return err
	}
	a.Door.Leave(ctx)
	// The backup moves on, and so the etcd that was left behind can never pass for the cluster's again.
	return NewWriter(a.Journal, nameplate.Bucket, 0, time.Now).Finish(ctx)
}

func checkEveryObject(ctx context.Context, journal Journal, nameplate Nameplate) error {
	missing := map[string]bool{}
	var pages []state.Orphan
	journal.View(func(s *state.State) {
		for id, o := range s.Objects {
			if s.RestingSpool(id) == nil {
				missing[extent.FileNames(id, o.Path)[0]] = true
			}
			if id.Kind == state.Index {
				pages = append(pages, state.Orphan{ID: id, Path: o.Path})
			}
		}
	})
	for _, page := range pages {
		below := extent.Below{Visit: func(e *state.PageEntry) error {
			missing[extent.FileNames(e.Extent.Object, e.Object.Path)[0]] = true
			return nil
		}, Lenient: true}
		if err := below.Walk(ctx, nameplate.Bucket, page.ID, page.Path); err != nil {
			return err
		}
	}
	for _, kind := range segment.Kinds {
		for object, err := range objectstore.List(ctx, nameplate.Bucket, kind.Prefix(), "") {
			if err != nil {
				return err
			}
			delete(missing, object.Name)
		}
	}
	for name := range missing {
		return fmt.Errorf("bucket %s lacks %d objects, such as %s: copy it again while no agent runs", nameplate, len(missing), name)
	}
	return nil
}
