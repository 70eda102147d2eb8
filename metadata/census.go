package metadata

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/wait"
)

const (
	// censusWait is how long a census waits for the last agent, and censusPause how often it looks.
	censusWait, censusPause = 3 * time.Second, 50 * time.Millisecond
	// censusLife is how long its answers stand.
	censusLife = 5 * time.Second
)

// CensusTopic is what a census asks about.
type CensusTopic string

// The topics.
const (
	CostCensus   CensusTopic = "cost"
	HealthCensus CensusTopic = "health"
)

// Census gets figures from every agent, at no cost while nobody asks. One agent writes a key that all watch,
// and each of the others writes its answer under its session. Like reports, they are no part of the state.
type Census struct {
	slots *Slots
	about CensusTopic

	// asking is held while one is taken, and guards its outcome.
	asking  chan struct{}
	askedAt time.Time
	answers map[int32][]byte
}

// NewCensus returns this agent's part in all censuses of one topic.
func (s *Slots) NewCensus(about CensusTopic) *Census {
	return &Census{slots: s, about: about, asking: make(chan struct{}, 1)}
}

// Answer gives this agent's answer to each, until ctx ends.
func (c *Census) Answer(ctx context.Context, answer func() []byte) {
	for j := c.slots.journal; ; {
		select {
		case <-j.counted[c.about]:
			_, _ = j.putLeased(ctx, j.etcd.keys.censusAnswer(c.about, j.writer()), answer()) // the census names who is missing
		case <-ctx.Done():
			return
		}
	}
}

// Take returns the other agents' answers, by node id. One that gives none in time is there with nil.
func (c *Census) Take(ctx context.Context) (map[int32][]byte, error) {
	select {
	case c.asking <- struct{}{}:
		defer func() { <-c.asking }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Since(c.askedAt) >= censusLife {
		answers, err := c.ask(ctx)
		if err != nil {
			return nil, err
		}
		c.answers, c.askedAt = answers, time.Now()
	}
	return c.answers, nil
}

func (c *Census) ask(ctx context.Context) (map[int32][]byte, error) {
	j, answers, owed := c.slots.journal, map[int32][]byte{}, map[uint64]int32{}
	for _, m := range c.slots.Roster().Members {
		if m.NodeID != c.slots.Self().NodeID {
			answers[m.NodeID], owed[m.writer] = nil, m.NodeID
		}
	}
	if len(owed) == 0 {
		return answers, nil
	}
	seen, err := j.putLeased(ctx, j.etcd.keys.census()+string(c.about), nil)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); len(owed) > 0 && time.Since(began) < censusWait && wait.For(ctx, censusPause); {
		response, err := j.etcd.get(ctx, requestTimeout, j.etcd.keys.censusAnswers(c.about), clientv3.WithPrefix(), clientv3.WithMinModRev(seen+1))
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
