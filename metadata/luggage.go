package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// luggagePerRead is half of the operations that etcd allows a transaction by default.
	luggagePerRead = 64
	// keptLuggageBytes is how much of the newest an agent has at hand, for consumers at the tail.
	keptLuggageBytes = 8 << 20
	// keptLuggageOverhead is about what the cache takes for each besides its bytes.
	keptLuggageOverhead = 100
)

var errStaleAnswer = errors.New("its answer was stale")

// AppendQuick is Append for a flush whose bytes go into etcd in the same transaction, under a key that no agent watches.
func (j *Journal) AppendQuick(ctx context.Context, command *state.ProduceQuick, luggage []byte) Outcome {
	t, err := newTicket(j.Format(), command)
	if err != nil {
		return Outcome{Err: err}
	}
	t.luggage = luggage
	outcomes := make([]Outcome, 1)
	j.submit(ctx, []*ticket{t}, outcomes)
	return outcomes[0]
}

// ReadLuggage returns each flush's, or nil for one whose key has been deleted.
func (e *Etcd) ReadLuggage(ctx context.Context, flushes []state.RestingFlush) (luggage [][]byte, err error) {
	for some := range slices.Chunk(flushes, luggagePerRead) {
		gets := make([]clientv3.Op, len(some))
		for i, f := range some {
			gets[i] = clientv3.OpGet(e.keys.luggage(f.Key))
		}
		known := e.newest.Load()
		response, err := e.do(ctx, requestTimeout, clientv3.OpTxn(nil, gets, nil))
		if err == nil && response.Txn().Header.Revision < known {
			err = errStaleAnswer // or luggage that has just come would pass for deleted
		}
		if err != nil {
			return nil, fmt.Errorf("%w: reading quick flushes: %w", ErrUnavailable, err)
		}
		for _, got := range response.Txn().Responses {
			var value []byte
			if kvs := got.GetResponseRange().Kvs; len(kvs) > 0 {
				value = kvs[0].Value
			}
			luggage = append(luggage, value)
		}
	}
	return luggage, nil
}

// ReadLuggage is that of Etcd.
func (j *Journal) ReadLuggage(ctx context.Context, flushes []state.RestingFlush) ([][]byte, error) {
	return j.etcd.ReadLuggage(ctx, flushes)
}

// DropLuggage deletes that of a spool's flushes, with one request for each writer.
func (j *Journal) DropLuggage(ctx context.Context, flushes []state.RestingFlush) error {
	first, last := map[uint64]state.LuggageKey{}, map[uint64]state.LuggageKey{}
	for _, f := range flushes {
		if last[f.Key.Writer] = f.Key; first[f.Key.Writer].Counter == 0 {
			first[f.Key.Writer] = f.Key
		}
	}
	for writer, from := range first {
		k := j.etcd.keys
		if _, err := j.etcd.do(ctx, bulkTimeout, clientv3.OpDelete(k.luggage(from), clientv3.WithRange(k.luggage(last[writer])+"\x00"))); err != nil {
			return fmt.Errorf("deleting quick flushes from etcd: %w", err)
		}
	}
	return nil
}

// luggageCache holds what this agent has lately written or read.
type luggageCache struct {
	// turn is held by the one caller who reads from etcd. So consumers that wake together share a read.
	turn chan struct{}

	mu    sync.Mutex
	byKey map[state.LuggageKey][]byte
	order []state.LuggageKey
	bytes int
}

func (c *luggageCache) keep(key state.LuggageKey, luggage []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, again := c.byKey[key] // an entry that etcd refused leaves its counter to the next
	if c.byKey[key], c.bytes = luggage, c.bytes+len(luggage)-len(old); !again {
		c.order, c.bytes = append(c.order, key), c.bytes+keptLuggageOverhead
	}
	for ; c.bytes > keptLuggageBytes; c.order = c.order[1:] {
		c.bytes -= len(c.byKey[c.order[0]]) + keptLuggageOverhead
		delete(c.byKey, c.order[0])
	}
}

// fill sets what it has, and returns the indexes of the rest.
func (c *luggageCache) fill(luggage [][]byte, flushes []state.RestingFlush) (missing []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, f := range flushes {
		if luggage[i] == nil {
			luggage[i] = c.byKey[f.Key]
		}
		if luggage[i] == nil {
			missing = append(missing, i)
		}
	}
	return missing
}

// Luggage is ReadLuggage through a cache. What it returns is shared.
func (j *Journal) Luggage(ctx context.Context, flushes []state.RestingFlush) ([][]byte, error) {
	c, luggage := &j.luggage, make([][]byte, len(flushes))
	if len(c.fill(luggage, flushes)) == 0 {
		return luggage, nil
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	missing := c.fill(luggage, flushes)
	wanted := make([]state.RestingFlush, len(missing))
	for i, at := range missing {
		wanted[i] = flushes[at]
	}
	read, err := j.etcd.ReadLuggage(ctx, wanted)
	for i, value := range read {
		if luggage[missing[i]] = value; value != nil {
			c.keep(wanted[i].Key, value)
		}
	}
	return luggage, err
}

func luggageBytes(e state.Entry) (bytes int64) {
	for _, command := range e.Commands {
		if quick, ok := command.(*state.ProduceQuick); ok {
			bytes += quick.Flush.Size
		}
	}
	return bytes
}
