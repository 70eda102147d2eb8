package metadata

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/wait"
)

// A census gets figures from every agent, at no cost while nobody asks. One agent writes a key that all watch,
// and each of the others writes its answer under its session. Like reports, they are no part of the state.

const (
	// censusWait is how long a census waits for the last agent, and censusPause how often it looks.
	censusWait, censusPause = 3 * time.Second, 50 * time.Millisecond
)

// AnswerCensus gives this agent's answer to each census, until ctx ends.
func (s *Slots) AnswerCensus(ctx context.Context, answer func() []byte) {
	for j := s.journal; ; {
		select {
		case <-j.counted:
			_, _ = j.putLeased(ctx, j.etcd.keys.censusAnswer(j.writer()), answer()) // the census names who is missing
		case <-ctx.Done():
			return
		}
	}
}

// Census returns the other agents' answers, by node id. One that gives none in time is there with nil.
func (s *Slots) Census(ctx context.Context) (map[int32][]byte, error) {
	j, answers, owed := s.journal, map[int32][]byte{}, map[uint64]int32{}
	for _, m := range s.Roster().Members {
		if m.NodeID != s.Self().NodeID {
			answers[m.NodeID], owed[m.writer] = nil, m.NodeID
		}
	}
	if len(owed) == 0 {
		return answers, nil
	}
	seen, err := j.putLeased(ctx, j.etcd.keys.census(), nil)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); len(owed) > 0 && time.Since(began) < censusWait && wait.For(ctx, censusPause); {
		response, err := j.etcd.get(ctx, requestTimeout, j.etcd.keys.censusAnswers(), clientv3.WithPrefix(), clientv3.WithMinModRev(seen+1))
		if err != nil {
			return nil, err
		}
		for _, kv := range response.Kvs {
			if node, asked := owed[uint64(kv.Lease)]; asked {
				answers[node] = kv.Value
				delete(owed, uint64(kv.Lease))
			}
		}
		seen = response.Header.Revision
	}
	return answers, ctx.Err()
}
