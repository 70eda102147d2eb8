package backup

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata"
)

const (
	// sightLasts is for how long after it began a read of the nameplate vouches for uploads. Recovery
	// rewrites the nameplate, and lists the bucket only when every earlier read has run out.
	sightLasts = 2 * time.Second
	// sightTimeout bounds one such read.
	sightTimeout = 10 * time.Second
	// idleSightInterval is how often an agent looks that has nothing to upload.
	idleSightInterval = 15 * time.Second
)

// Lookout watches the nameplate for a recovery's fence, and stops the agent when it sees one.
type Lookout struct {
	Nameplate Nameplate
	// Own is the nameplate of the cluster that the agent serves, and Halt stops the agent.
	Own  metadata.Nameplate
	Halt func(error)
	// Eager reports whether writes may come that cannot wait for a look.
	Eager func() bool

	looks singleflight.Group
	// began is when the last read began that found no fence.
	began atomic.Pointer[time.Time]
}

// age is how long before a moment the last clear sight began. It takes the longer of two clocks, since the
// monotonic one stands still while a machine is suspended.
func (l *Lookout) age(at time.Time) time.Duration {
	began := l.began.Load()
	if began == nil {
		return sightLasts
	}
	if began.After(at) {
		return 0
	}
	return max(at.Sub(*began), at.Round(0).Sub(began.Round(0)))
}

func (l *Lookout) look() <-chan singleflight.Result {
	return l.looks.DoChan("", func() (any, error) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), sightTimeout)
		defer cancel()
		plate, err := l.Nameplate.ReadNameplate(ctx)
		if err != nil {
			return nil, err
		}
		if plate == nil {
			return nil, fmt.Errorf("bucket %s has lost its %s: restore it, or write %s there", l.Nameplate, NameplateName, encodeNameplate(l.Own))
		}
		if err := l.Own.Matches(*plate, l.Nameplate); err != nil {
			l.Halt(err)
			return nil, err
		}
		l.began.Store(&began)
		return nil, nil
	})
}

// Prepare looks again in the background if the last sight is getting old. Call it as an upload begins.
func (l *Lookout) Prepare() {
	if l.age(time.Now()) >= sightLasts/2 {
		l.look()
	}
}

// Confirm returns nil only if any recovery will find what was uploaded before the call.
func (l *Lookout) Confirm(ctx context.Context) error {
	for uploaded := time.Now(); l.age(uploaded) >= sightLasts; {
		select {
		case sight := <-l.look():
			if sight.Err != nil {
				return sight.Err
			}
		case <-ctx.Done():
			return fmt.Errorf("reading %s: %w", NameplateName, ctx.Err())
		}
	}
	return nil
}

// Watch looks now and then until ctx ends, so that an idle agent stops too. While Eager, it keeps a sight at hand.
func (l *Lookout) Watch(ctx context.Context) {
	for looked := time.Now(); wait.For(ctx, sightLasts/4); {
		if time.Since(looked) >= idleSightInterval || l.Eager() {
			looked = time.Now()
			l.Prepare()
		}
	}
}
