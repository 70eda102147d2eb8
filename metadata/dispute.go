package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

// disputeInterval is the least time between two rebuilds of the state. Builds that apply an entry
// differently would otherwise do nothing else.
const disputeInterval = time.Minute

// dispute says that somebody had another digest than this agent at a place.
type dispute struct {
	place uint64
	with  string
}

func (d dispute) Error() string {
	return fmt.Sprintf("after entry %d this agent's digest is not that of %s", d.place, d.with)
}

func (f *follower) mayDispute() bool {
	last := f.disputed.Load()
	return last == nil || time.Since(*last) >= disputeInterval
}

// settle rebuilds the state from etcd. Which side was wrong shows in whether that changes the digest.
func (j *Journal) settle(d dispute) error {
	place, before := j.state.Count, j.state.Digest
	last := j.follower.disputed.Swap(new(time.Now()))
	if err := j.catchUp(nil); err != nil {
		j.follower.disputed.Store(last)
		return errors.Join(d, err)
	}
	j.divergences.Add(1)
	switch own, known := j.tail.digestAt(place); {
	case !known:
		j.log.Error("this agent's state or another's has diverged from the journal, and this one has been reloaded: please report it", "cause", d)
	case own != before:
		j.log.Error("this agent's state had diverged from the journal, and has been reloaded: replace its machine, and please report it", "cause", d)
		return nil
	default:
		j.log.Error("another agent's state has diverged from the journal: see its log, and please report it", "cause", d)
	}
	// The other learns of it only from an entry of someone else's.
	j.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(j.ctx, dutyTimeout)
		defer cancel()
		j.AppendAll(ctx, &state.EndSessions{})
	})
	return nil
}
