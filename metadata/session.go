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

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
)

// joinTimeout bounds each step of joining a cluster. It leaves time to make room in a full etcd.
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

// Enter opens a session, and from then on keeps one open. A cluster's first entries raise it to the
// format that it was founded or recovered at.
func (j *Journal) Enter(ctx context.Context) error {
	j.tasks.Go(j.keepSessions)
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	err := j.until(ctx, &j.sessionChanged, func() bool { return j.writer() != 0 })
	if err == nil {
		err = j.RaiseFormat(ctx, j.cluster.Format)
	}
	return j.explainJoin("open a session", err)
}

func (j *Journal) explainJoin(step string, err error) error {
	if err == nil || j.Err() != nil {
		return j.Err()
	}
	if errors.Is(err, ErrEtcdFull) {
		return fmt.Errorf("cannot %s, as etcd is full: free space in it or raise its quota, then run `etcdctl alarm disarm`", step)
	}
	return fmt.Errorf("cannot %s (%w): check etcd's quorum, and `etcdctl alarm list`", step, err)
}

func (j *Journal) setSession(s *session) {
	j.session.Store(s)
	signal(j.rosterStale)
	j.sessionChanged.announce()
}

func (j *Journal) keepSessions() {
	for failures := 0; j.ctx.Err() == nil; {
		s, err := j.openSession()
		if err != nil {
			j.noteError(err)
			if failures++; failures%50 == 1 && j.ctx.Err() == nil {
				j.log.Warn("cannot open an etcd session, and will keep trying", "cause", err)
			}
			wait.For(j.ctx, retryPause)
			continue
		}
		failures = 0
		j.tasks.Go(func() { j.renew(s) })
		for check := j.onReturn.Load(); check != nil && (*check)(s.ctx) != nil && wait.For(s.ctx, retryPause); {
			j.log.Debug("cannot tell yet whether the cluster still uses this agent's bucket")
		}
		if s.ctx.Err() == nil && j.announce(s) {
			j.appendUntilLost(s)
		}
		j.setSession(nil)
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
			j.setSession(s)
			return true
		}
		wait.For(s.ctx, retryPause) // a checkpoint overtook the entry, or came before it
	}
	return false
}

func (j *Journal) renew(s *session) {
	interval := j.config.SessionTTL / 5
	renewer := &renewer{client: j.etcd.client, lease: s.lease()}
	for pause := interval; wait.For(s.ctx, pause); {
		began := time.Now()
		err := renewer.renew(s.ctx, max(interval, time.Second))
		switch pause = retryPause; {
		case err == nil:
			s.renewed.Store(&began)
			pause = interval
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
	s := j.session.Load()
	return s != nil && s.ctx.Err() == nil && time.Since(*s.renewed.Load()) < j.config.SessionTTL
}

// writer returns the current session's, or zero.
func (j *Journal) writer() uint64 {
	if s := j.session.Load(); s != nil {
		return s.writer
	}
	return 0
}
