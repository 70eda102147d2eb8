package metadata

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
)

// joinTimeout bounds Join. It leaves time to make room in a full etcd.
const joinTimeout = 30 * time.Second

// session is an agent's time under one etcd lease. It is over only when etcd says so: an agent that
// cannot reach etcd does not know, and etcd extends leases when it comes back.
type session struct {
	writer uint64
	ctx    context.Context
	end    context.CancelCauseFunc
	// counter is that of the last entry, and belongs to the appending goroutine.
	counter uint64
	objects objectCounter
	// renewed is when the last successful renewal was sent.
	renewed atomic.Pointer[time.Time]
}

func (s *session) lease() clientv3.LeaseID { return clientv3.LeaseID(s.writer) }

// Join opens a session as self, takes this agent's share of the partition leases, and from then on
// keeps a session open and does a lease holder's duties.
func (j *Journal) Join(ctx context.Context, self Member) error {
	self.Reads = state.NewestFormat
	j.membership.self.Store(&self)
	for _, task := range []func(){j.keepSessions, j.keepRoster, j.keepCheckpoints, j.keepSpace, j.keepExpiring} {
		j.tasks.Go(task)
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if err := j.awaitRoster(ctx, func(r *Roster) bool { return r.settledFor(j.writer()) }); err != nil {
		if cause := j.Err(); cause != nil {
			return cause
		}
		return fmt.Errorf("cannot open a session (%w): check etcd's quorum, and `etcdctl alarm list`", err)
	}
	return nil
}

func (j *Journal) keepSessions() {
	for failures := 0; j.ctx.Err() == nil; {
		s, err := j.openSession()
		if err != nil {
			j.noteError(err)
			if failures++; failures%50 == 1 && j.ctx.Err() == nil {
				j.log.Warn("cannot open an etcd session, and will keep trying", "cause", err)
			}
			pause(j.ctx, retryPause)
			continue
		}
		failures = 0
		j.tasks.Go(func() { j.renew(s) })
		if j.announce(s) {
			j.appendUntilLost(s)
		}
		j.membership.setSession(nil)
		if j.ctx.Err() != nil {
			j.revoke(s)
			return
		}
		j.log.Warn("lost the etcd session, and will rejoin under a new one")
		for j.Barrier(j.ctx) != nil {
			if j.ctx.Err() != nil {
				return
			}
		}
		j.queue.sessionLost()
	}
}

func (j *Journal) openSession() (*session, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(j.ctx), requestTimeout)
	defer cancel()
	lease, err := j.etcd.client.Grant(ctx, int64(math.Ceil(j.config.SessionTTL.Seconds())))
	if err != nil {
		return nil, err
	}
	s, k := &session{writer: uint64(lease.ID)}, j.etcd.keys
	response, err := j.etcd.when(j.ctx, requestTimeout, []clientv3.Cmp{holds(k.cluster(), toJSON(j.cluster))},
		clientv3.OpPut(k.counter(s.writer), "0", clientv3.WithLease(lease.ID)))
	if err != nil {
		return nil, err
	}
	if !response.Succeeded {
		return nil, ErrOtherCluster // the monitor stops the journal, with the details
	}
	s.ctx, s.end = context.WithCancelCause(j.ctx)
	s.renewed.Store(&began)
	return s, nil
}

// announce appends the session's first entry, which gives it its number, and then makes it current.
func (j *Journal) announce(s *session) bool {
	j.appendEntry(s)
	for s.ctx.Err() == nil {
		j.View(func(st *state.State) {
			if known := st.Sessions[s.writer]; known != nil {
				s.objects.incarnation, s.objects.session = st.Incarnation, known.Number
			}
		})
		if s.objects.session != 0 {
			j.membership.setSession(s)
			return true
		}
		pause(s.ctx, retryPause) // a checkpoint overtook the entry, or came before it
	}
	return false
}

func (j *Journal) renew(s *session) {
	interval := j.config.SessionTTL / 5
	for wait := interval; pause(s.ctx, wait); {
		began := time.Now()
		ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(s.ctx), max(interval, time.Second))
		_, err := j.etcd.client.KeepAliveOnce(ctx, s.lease())
		cancel()
		switch wait = retryPause; {
		case err == nil:
			s.renewed.Store(&began)
			wait = interval
		case errors.Is(err, rpctypes.ErrLeaseNotFound) && j.counterGone(s):
			s.end(errSessionLost)
		}
	}
}

// counterGone confirms that nothing more can be appended under a session. etcd calls a lease "not
// found" from the moment that it is due, before its keys are deleted.
func (j *Journal) counterGone(s *session) bool {
	response, err := j.etcd.get(s.ctx, requestTimeout, j.etcd.keys.counter(s.writer), clientv3.WithCountOnly())
	return err == nil && response.Count == 0
}

func (j *Journal) revoke(s *session) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = j.etcd.client.Revoke(ctx, s.lease()) // or else it runs out by itself
}

// Healthy reports whether the agent has a session that etcd has lately renewed.
func (j *Journal) Healthy() bool {
	s := j.membership.session.Load()
	return s != nil && s.ctx.Err() == nil && time.Since(*s.renewed.Load()) < j.config.SessionTTL
}

// writer returns the current session's, or zero.
func (j *Journal) writer() uint64 {
	if s := j.membership.session.Load(); s != nil {
		return s.writer
	}
	return 0
}
