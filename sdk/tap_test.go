package sdk_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/sdk"
)

type fault int

const (
	deliver     fault = iota
	dropRequest       // the connection breaks before the request is sent
	loseAnswer        // it breaks once the broker has begun to answer
	swallow           // the request vanishes and the connection stays
)

// tap sits on a client's connections to the real broker.
type tap struct {
	faults func(kmsg.Request) fault // may be nil
	dead   atomic.Bool              // as if the process had been killed
	open   atomic.Int32

	mu       sync.Mutex
	requests []tapped
}

type tapped struct {
	kmsg.Request
	clientID string
	bytes    int
}

// failFirst applies a fault to the first n requests with a key.
func failFirst(n int32, key kmsg.Key, how fault) *tap {
	var seen atomic.Int32
	return &tap{faults: func(req kmsg.Request) fault {
		if req.Key() == key.Int16() && seen.Add(1) <= n {
			return how
		}
		return deliver
	}}
}

func (t *tap) option() sdk.Option {
	return sdk.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		t.open.Add(1)
		return &tappedConn{Conn: conn, tap: t}, nil
	})
}

func (t *tap) sent(key kmsg.Key) (matching []tapped) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, req := range t.requests {
		if req.Key() == key.Int16() {
			matching = append(matching, req)
		}
	}
	return matching
}

func (t *tap) batches() (batches []kmsg.RecordBatch) {
	for _, req := range t.sent(kmsg.Produce) {
		for _, topic := range req.Request.(*kmsg.ProduceRequest).Topics {
			for _, partition := range topic.Partitions {
				var batch kmsg.RecordBatch
				must(batch.ReadFrom(partition.Records))
				batches = append(batches, batch)
			}
		}
	}
	return batches
}

type tappedConn struct {
	net.Conn
	tap    *tap
	losing atomic.Bool
	closed sync.Once
}

// Write relies on franz-go writing one whole request at a time.
func (c *tappedConn) Write(frame []byte) (int, error) {
	r := kbin.Reader{Src: append([]byte{}, frame[4:]...)}
	req := kmsg.RequestForKey(r.Int16())
	req.SetVersion(r.Int16())
	r.Int32()
	clientID := r.String()
	if req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	must(req.ReadFrom(r.Src))
	c.tap.mu.Lock()
	c.tap.requests = append(c.tap.requests, tapped{req, clientID, len(frame)})
	c.tap.mu.Unlock()

	how := deliver
	if c.tap.dead.Load() {
		how = dropRequest
	} else if c.tap.faults != nil {
		how = c.tap.faults(req)
	}
	switch how {
	case dropRequest:
		_ = c.Close()
	case loseAnswer:
		c.losing.Store(true)
	case swallow:
		return len(frame), nil
	}
	return c.Conn.Write(frame)
}

func (c *tappedConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if c.losing.Load() {
		_ = c.Close()
		return c.Conn.Read(into)
	}
	return n, err
}

func (c *tappedConn) Close() error {
	c.closed.Do(func() { c.tap.open.Add(-1) })
	return c.Conn.Close()
}
