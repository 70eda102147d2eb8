package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/objectstore"
)

const (
	// admitTimeout bounds the wait for running agents to vouch for the bucket. It outlasts the sessions of dead ones.
	admitTimeout = 20 * time.Second
	// admitPause is the wait between two looks for their answer.
	admitPause = 20 * time.Millisecond
	// restoredSessionsLast is how long the sessions in a snapshot may outlive its restore.
	restoredSessionsLast = 2 * metadata.DefaultSessionTTL
	// answerPause is the wait before a running agent tries again to answer.
	answerPause = 500 * time.Millisecond
)

// ErrOtherBucket means that a bucket has the cluster's nameplate, and is not the one that the cluster writes to.
var ErrOtherBucket = errors.New("it is a copy, or they cannot reach theirs")

var errNoneServes = errors.New("none serves yet, and `millrace repair`, `millrace adopt` or another agent came first: start again when that is through")

// Admission keeps an agent out whose etcd or bucket is a copy of the cluster's. Running agents never stop for one.
type Admission struct {
	Journal   Journal
	Door      metadata.Door
	Nameplate Nameplate
	Hurrier   *Hurrier
	// OwnEtcd is set if no other agent can be using etcd, and OwnBucket if none can be using the bucket.
	OwnEtcd, OwnBucket bool

	// tenant is the last that is known to use this bucket. After Enter it belongs to readmit.
	tenant uint64
}

func probeName(writer uint64) string { return fmt.Sprintf("%s%016x", probePrefix, writer) }

func explainRestored(err error) error {
	return fmt.Errorf("%w, so it may lack acknowledged records: if the cluster's own etcd still runs, check --etcd; if that is lost, run "+
		"`millrace recover` on an empty one; if you moved it with all agents stopped, run `millrace adopt`", err)
}

// Enter opens the journal's session, and returns once the agent may take slots and write.
func (a *Admission) Enter(ctx context.Context) error {
	journal := a.Door.Journal
	if err := Check(ctx, a.Journal, a.Nameplate.Bucket); err != nil {
		return err
	}
	restored := journal.Etcd().CheckIdentity(ctx)
	if restored != nil && !errors.Is(restored, metadata.ErrRestored) {
		return restored
	}
	// Agents that run on it show it to be the cluster's own, whatever it once was.
	if restored != nil && (a.OwnEtcd || a.awaitAlone(ctx)) {
		return explainRestored(restored)
	}
	if err := journal.Enter(ctx); err != nil {
		return err
	}
	for settled := false; !settled; {
		vouched, err := a.awaitVouching(ctx)
		if settled = vouched; err == nil && !vouched {
			if restored != nil {
				return explainRestored(restored)
			}
			settled, err = a.enterAlone(ctx)
		}
		if err == nil {
			a.tenant, err = a.Door.Tenant(ctx)
		}
		if err != nil {
			return err
		}
	}
	a.Door.OnReturn(a.readmit)
	return journal.Etcd().VouchForIdentity(ctx, journal.Format())
}

// enterAlone reports false if another agent has come meanwhile.
func (a *Admission) enterAlone(ctx context.Context) (bool, error) {
	if err := a.knockIfNeeded(ctx); err != nil {
		return false, err
	}
	if err := checkLatestObjects(ctx, a.Journal, a.Nameplate); err != nil {
		return false, err
	}
	if a.OwnEtcd || a.Door.AllLeft() {
		return true, nil
	}
	return a.becomeTenant(ctx)
}

// awaitAlone reports whether all sessions run out, as those in a snapshot do.
func (a *Admission) awaitAlone(ctx context.Context) bool {
	for began := time.Now(); time.Since(began) < restoredSessionsLast && ctx.Err() == nil; wait.For(ctx, answerPause) {
		if company, err := a.Door.Company(ctx); err == nil && company.Alone() {
			return true
		}
	}
	return false
}

func (a *Admission) knockIfNeeded(ctx context.Context) error {
	if a.OwnBucket || a.Door.AllLeft() {
		return nil
	}
	return knock(ctx, a.Nameplate, a.Door.Writer())
}

// awaitVouching reports true once a running agent is known to use the same bucket, and false once none is left.
func (a *Admission) awaitVouching(ctx context.Context) (bool, error) {
	if a.OwnEtcd {
		return false, nil
	}
	bucket, probed := a.Nameplate.Bucket, map[uint64]bool{}
	defer func() {
		for writer := range probed {
			a.Door.Withdraw(ctx, writer)
			_ = bucket.Delete(ctx, probeName(writer)) // it is one byte
		}
	}()
	refusal := fmt.Errorf("the running agents do not see what is in bucket %s: %w: give --store as they have it, or stop them first", a.Nameplate, ErrOtherBucket)
	place, last := a.Door.Journal.Count(), error(nil)
	for began := time.Now(); time.Since(began) < admitTimeout; wait.For(ctx, admitPause) {
		if err := cmp.Or(ctx.Err(), a.Door.Journal.Err()); err != nil {
			return false, err
		}
		writer := a.Door.Writer()
		company, err := a.Door.Company(ctx)
		switch last = err; {
		case err != nil || writer == 0:
		case company.Alone():
			return false, nil
		case company.Answering+company.Silent == 0:
			last = errNoneServes
		case company.Answering > 0 && !probed[writer]:
			last = bucket.Put(ctx, probeName(writer), []byte{1})
			probed[writer] = last == nil
		case company.Answering > 0:
			answered, sees, err := a.Door.Ask(ctx, writer)
			if last = err; answered && sees {
				return true, nil
			} else if answered {
				return false, refusal
			}
		case company.Silent > 0:
			// Their build cannot be asked, but it backs up this session's first entry, and only to its own bucket.
			brief, cancel := context.WithTimeout(ctx, time.Second)
			err := a.Hurrier.Await(brief, place)
			if cancel(); err == nil {
				return true, nil
			}
		}
	}
	if last != nil {
		return false, fmt.Errorf("asking the running agents whether they use bucket %s: %w", a.Nameplate, last)
	}
	return false, refusal
}

// Attend answers agents that want to join, until ctx ends: those on this etcd, and those on a copy of it.
func (a *Admission) Attend(ctx context.Context) {
	bucket, knocks := a.Nameplate.Bucket, time.NewTicker(knockInterval)
	defer knocks.Stop()
	for again := time.After(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-knocks.C:
			if !a.OwnBucket && (a.Journal.Holds(0) || a.Journal.Holds(1)) { // two agents, in case one has just died
				answerKnock(ctx, a.Journal, bucket)
			}
			continue
		case <-a.Door.Asked():
		case <-again:
		}
		again = nil
		if a.Door.Answer(ctx, func(writer uint64) (bool, error) {
			_, err := bucket.Get(ctx, probeName(writer), 0, 1)
			if errors.Is(err, objectstore.ErrNotFound) {
				return false, nil
			}
			return true, err
		}) != nil {
			again = time.After(answerPause)
		}
	}
}
