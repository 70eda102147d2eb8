package share

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// The epochs that open and close a session.
	OpeningEpoch, ClosingEpoch = 0, -1

	// maxSessionBytes caps the weight of an agent's sessions. Past it, SHARE_SESSION_LIMIT_REACHED, which clients retry.
	maxSessionBytes                = 32 << 20
	sessionWeight, partitionWeight = 1024, 256
)

// Partition is one as requests name it. It need not exist.
type Partition struct {
	Topic state.TopicID
	Index int32
}

// sessionKey has the user in it, so that nobody can take another's session over.
type sessionKey struct{ user, group, member string }

// Session is what one member fetches from this agent. It ends with its connection, and its records are then released.
type Session struct {
	key sessionKey
	// Member is the hash by which the state knows the member, and token tells this session's locks from its others.
	Member, token uint64
	ended         chan struct{}
	unwatch       func() bool
	requests      sync.WaitGroup

	// Service.mu guards the rest.
	epoch      int32
	weight     int
	partitions []Partition
	// turn is where the next fetch begins among them.
	turn int
	// yields counts the fetches that were cut short since it last asked for records.
	yields int
	// served holds the queues in which it may hold records, with what it has learnt of their sizes.
	served map[state.PartitionID]sizes
}

// Visit is a request's place in a session.
type Visit struct {
	User, Group, Member string
	Epoch               int32
	Add, Forget         []Partition
	// Connection ends when the client's does.
	Connection context.Context
}

// Enter opens or continues a session, and returns it with its partitions, or else an error code. Leave must follow.
func (v *Service) Enter(visit Visit) (s *Session, partitions []Partition, code int16) {
	v.mu.Lock()
	defer v.mu.Unlock()
	key := sessionKey{visit.User, visit.Group, visit.Member}
	s = v.sessions[key]
	switch {
	case v.closed, s == nil && visit.Epoch != OpeningEpoch:
		return nil, nil, kerr.ShareSessionNotFound.Code
	case visit.Epoch == OpeningEpoch:
		s = v.open(key, s, visit.Connection)
	case visit.Epoch != ClosingEpoch && visit.Epoch != s.epoch:
		return nil, nil, kerr.InvalidShareSessionEpoch.Code
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	s.edit(visit.Add, visit.Forget)
	weight := sessionWeight + len(key.group) + len(key.member) + partitionWeight*max(len(s.partitions), len(s.served))
	grows := weight > s.weight
	if v.sessionBytes, s.weight = v.sessionBytes+weight-s.weight, weight; grows && v.sessionBytes > maxSessionBytes {
		v.end(s)
		return nil, nil, kerr.ShareSessionLimitReached.Code
	}
	s.requests.Add(1)
	return s, s.partitions, 0
}

// open starts a session. As on Kafka, it takes over the records of the one that it replaces.
func (v *Service) open(key sessionKey, old *Session, connection context.Context) *Session {
	s := &Session{key: key, Member: xxhash.Sum64String(key.member), token: rand.Uint64() | 1, ended: make(chan struct{}), served: map[state.PartitionID]sizes{}}
	if old != nil {
		s.token, s.served = old.token, old.served
		v.remove(old)
	}
	s.unwatch = context.AfterFunc(connection, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.end(s)
	})
	v.sessions[key] = s
	return s
}

// edit replaces the list of partitions, which requests that are under way may be reading.
func (s *Session) edit(add, forget []Partition) {
	if len(add)+len(forget) == 0 {
		return
	}
	passed := map[Partition]bool{}
	for _, p := range forget {
		passed[p] = true
	}
	s.partitions = slices.DeleteFunc(slices.Concat(s.partitions, add), func(p Partition) bool {
		again := passed[p]
		passed[p] = true
		return again
	})
}

// Leave ends a request. If that closed the session, it returns once the records are released.
func (v *Service) Leave(s *Session, epoch int32) {
	s.requests.Done()
	if epoch == ClosingEpoch {
		v.mu.Lock()
		released := v.end(s)
		v.mu.Unlock()
		if released != nil {
			<-released
		}
	}
}

func (v *Service) remove(s *Session) {
	delete(v.sessions, s.key)
	v.sessionBytes -= s.weight
	s.unwatch()
	close(s.ended)
}

// end releases a session's records once its requests are over. It returns nil if it had ended already. The caller holds mu.
func (v *Service) end(s *Session) (released chan struct{}) {
	if v.sessions[s.key] != s {
		return nil
	}
	v.remove(s)
	released = make(chan struct{})
	v.ending.Go(func() {
		defer close(released)
		s.requests.Wait()
		var releases []state.Command
		v.mu.Lock()
		for id := range s.served {
			releases = append(releases, &state.ReleaseRecords{Queue: state.QueueID{Group: s.key.group, Partition: id}, Session: s.token})
		}
		v.mu.Unlock()
		v.append(v.ctx, releases...) // if it fails, the locks run out
	})
	return released
}
