package inspect_test

import (
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestLostIndexPagesAreRebuilt(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]func([]string) []string{
		"the first": func(pages []string) []string { return pages[:1] },
		"the top":   func(pages []string) []string { return pages[1:2] },
		"all":       func(pages []string) []string { return pages },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, id := sim.Paged(t, 24)
			for _, page := range lost(c.Names("indexes/")) {
				c.Spoil(page, deleted)
			}
			result, err := inspect.Verify(t.Context(), c.Snapshot, c.Bucket, func(inspect.Verification) {})
			if err != nil || len(result.Problems) == 0 || len(result.Problems[0].Offsets) != 1 {
				t.Fatalf("%+v, %v", result, err)
			}
			rig.Same(t, nil, repair(c, id))
			rig.Same(t, 48, len(c.Consume(c.State, id, false)))
		})
	}
}

func TestARebuiltPagePassesOverACopyThatLostARace(t *testing.T) {
	t.Parallel()
	c, id := sim.Paged(t, 8)
	own := c.Ref(id, 9)
	location := extent.Location(own.Object, *c.Opened().Objects[own.Object].Path)
	location.ID.Incarnation-- // so that it is listed first
	empty := segment.NewWriter(t.Context(), c.Bucket, location)
	_, err := empty.Close(own.End, nil)
	rig.Must(t, err)
	c.Spoil(c.Names("indexes/")[0], deleted)
	rig.Same(t, nil, repair(c, id))
	rig.Same(t, own.Object, c.Ref(id, 9).Object)
}

func TestAWrappedSegmentIsRepaired(t *testing.T) {
	t.Parallel()
	for _, withPages := range []bool{false, true} {
		c, id := sim.Paged(t, 24)
		r := c.Ref(id, 30)
		rig.Same(t, true, c.State.Objects[r.Object] == nil && slices.Contains(c.Kinds(id), state.Index))
		if c.Spoil(r.Name(), deleted); withPages {
			for _, page := range c.Names("indexes/") {
				c.Spoil(page, deleted)
			}
		}
		rig.Same(t, loss(r.Base, r.End-1), repair(c, id))
	}
}
