package metadata

import (
	"context"
	"slices"
	"sync"

	"github.com/millrace/millrace/metadata/state"
)

// objectCounter numbers a session's objects, and knows which are unfinished.
type objectCounter struct {
	incarnation uint32
	session     uint64

	mu         sync.Mutex
	last       uint64
	unfinished []uint64 // ascending
}

// NewObject names an object that the caller is about to upload. The collector leaves it alone until
// the caller calls finish, which it must: after the command that brings the object into the state has
// returned, or on giving up. It waits for a session while there is none.
func (j *Journal) NewObject(ctx context.Context, kind state.ObjectKind) (id state.ObjectID, finish func(), err error) {
	var s *session
	if err := j.until(ctx, &j.sessionChanged, func() bool { s = j.session.Load(); return s != nil }); err != nil {
		return id, nil, err
	}
	c := &s.objects
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	c.unfinished = append(c.unfinished, c.last)
	id = state.ObjectID{Kind: kind, Incarnation: c.incarnation, Session: c.session, Counter: c.last}
	return id, func() { c.finish(id.Counter) }, nil
}

func (c *objectCounter) finish(counter uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if at, found := slices.BinarySearch(c.unfinished, counter); found {
		c.unfinished = slices.Delete(c.unfinished, at, at+1)
	}
}

func (c *objectCounter) floor() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unfinished) > 0 {
		return c.unfinished[0]
	}
	return c.last + 1
}
