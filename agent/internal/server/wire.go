package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/budget"
)

const (
	// MaxProduceBytes caps a Produce request, like Kafka's socket.request.max.bytes.
	MaxProduceBytes = 100 << 20
	// MaxRequestBytes caps any other. A fetch of 100,000 partitions takes about 3 MiB.
	MaxRequestBytes = 8 << 20
	// MaxLoginBytes caps a request from a client that has not authenticated.
	MaxLoginBytes = 16 << 10

	// stallTimeout is how long a request or response may make no progress. If it holds memory that
	// others wait for, it has only contendedStallTimeout.
	stallTimeout          = time.Minute
	contendedStallTimeout = 5 * time.Second

	// progressBytes is what counts as progress, so that a trickle cannot hold memory for ever.
	progressBytes = 1 << 20

	// minHeaderBytes is a request's key, version and correlation id.
	minHeaderBytes = 8
	// firstReadBytes is what is set aside for a request on its word alone. More follows as it arrives.
	firstReadBytes = 64 << 10
)

// frame is one request.
type frame struct {
	request     kmsg.Request
	correlation int32
	arrived     time.Time
	// tooNew marks an ApiVersions request of a version that we cannot read.
	tooNew bool
	// release frees a Produce request's memory, which its batches lie in.
	release func()
	// parts counts a Produce request's topics, partitions and tagged fields.
	parts int
}

// awaitBytes returns the next n bytes without taking them, once they have arrived.
func (c *conn) awaitBytes(n int) ([]byte, error) {
	if c.in.Buffered() < n {
		if err := c.setReadDeadline(c.MaxIdle); err != nil {
			return nil, err
		}
	}
	return c.in.Peek(n)
}

func (c *conn) setReadDeadline(wait time.Duration) error {
	deadline := time.Now().Add(wait)
	if !c.loginBy.IsZero() && c.loginBy.Before(deadline) {
		deadline = c.loginBy
	}
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	return c.reading.Err() // or this deadline may just have undone the one that was to wake us
}

// awaitSize returns the length of the next frame, without taking it.
func (c *conn) awaitSize(least int) (int, error) {
	prefix, err := c.awaitBytes(4)
	if err != nil {
		return 0, err
	}
	size, most := int(int32(binary.BigEndian.Uint32(prefix))), MaxProduceBytes
	if !c.loginBy.IsZero() {
		most = MaxLoginBytes
	}
	if size < least || size > most {
		return 0, fmt.Errorf("%w: a frame of %d bytes, where %d is the most: is this a Kafka client, with the right security.protocol?", errBadClient, size, most)
	}
	return size, nil
}

// readFrame reads the next request. It is judged by its first eight bytes, before the rest is read.
func (c *conn) readFrame() (*frame, error) {
	size, err := c.awaitSize(minHeaderBytes)
	if err != nil {
		return nil, err
	}
	head, err := c.awaitBytes(8)
	if err != nil {
		return nil, err
	}
	key, version := kmsg.Key(binary.BigEndian.Uint16(head[4:])), int16(binary.BigEndian.Uint16(head[6:]))
	served, known := c.requests[key]
	f := &frame{request: key.Request(), tooNew: key == kmsg.ApiVersions && version > served.max}
	switch {
	case !known || !f.tooNew && (version < served.min || version > served.max):
		return nil, fmt.Errorf("%w: request %d (%s) version %d is not supported", errBadClient, key, key.Name(), version)
	case !served.beforeLogin && !c.loginBy.IsZero():
		return nil, fmt.Errorf("%w: %s before authenticating: set the client's security.protocol and sasl settings", errBadClient, key.Name())
	case key != kmsg.Produce && size > MaxRequestBytes:
		return nil, fmt.Errorf("%w: a %s request of %d bytes, where %d is the most", errBadClient, key.Name(), size, MaxRequestBytes)
	}
	_, _ = c.in.Discard(4)

	var body []byte
	if key == kmsg.Produce {
		body, f.release, err = c.readBudgeted(size)
	} else {
		body, err = c.readGrowing(size)
	}
	if err != nil {
		return nil, err
	}
	f.arrived = time.Now()
	f.request.SetVersion(version)
	if err := c.decode(f, body); err != nil {
		if f.release != nil {
			f.release()
		}
		return nil, fmt.Errorf("%w: %s version %d cannot be read: %w", errBadClient, key.Name(), version, err)
	}
	return f, nil
}

// readBudgeted waits for room in buffer.memory before it reads, which pushes back on the producer.
func (c *conn) readBudgeted(size int) (body []byte, release func(), err error) {
	free, err := c.Buffer.Take(c.reading, int64(size))
	if err != nil {
		return nil, nil, err
	}
	body = budget.Buffer(size)[:size]
	release = func() {
		budget.Recycle(body)
		free()
	}
	if err := c.readFull(body, c.Buffer); err != nil {
		release()
		return nil, nil, err
	}
	return body, release, nil
}

func (c *conn) readGrowing(size int) (body []byte, err error) {
	for len(body) < size && err == nil {
		have := len(body)
		more := min(size-have, max(firstReadBytes, have))
		body = slices.Grow(body, more)[:have+more]
		err = c.readFull(body[have:], nil)
	}
	return body, err
}

func (c *conn) readFull(into []byte, holding memory) error {
	for progress, due := time.Now(), progressBytes; len(into) > 0; {
		if c.in.Buffered() < len(into) {
			if err := c.setReadDeadline(contendedStallTimeout); err != nil {
				return err
			}
		}
		n, err := io.ReadFull(c.in, into)
		if into, due = into[n:], due-n; due <= 0 {
			progress, due = time.Now(), progressBytes
		}
		if err != nil && (!errors.Is(err, os.ErrDeadlineExceeded) || !c.loginBy.IsZero() || stalled(progress, holding)) {
			return err
		}
	}
	return nil
}

// memory is what a request or response holds while it is on the wire.
type memory interface{ Contended() bool }

func stalled(progress time.Time, holding memory) bool {
	return time.Since(progress) >= stallTimeout || holding != nil && holding.Contended() && time.Since(progress) >= contendedStallTimeout
}

func (c *conn) decode(f *frame, body []byte) error {
	r := kbin.Reader{Src: body[4:]}
	f.correlation = r.Int32()
	if f.tooNew {
		return nil
	}
	if id := r.UnsafeNullableString(); id != nil && *id != c.clientID {
		c.clientID, c.routes.roster = string([]byte(*id)), nil
	}
	if f.request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if err := r.Complete(); err != nil {
		return err
	}
	if kmsg.Key(f.request.Key()) == kmsg.Produce {
		var err error
		if f.parts, err = countProduceParts(r.Src, f.request.GetVersion()); err != nil {
			return err
		}
	}
	if err := f.request.ReadFrom(r.Src); err != nil {
		return err
	}
	return checkResources(f.request)
}

// answer writes a request's response.
func (c *conn) answer(f *frame, response kmsg.Response) error {
	buffer := budget.Buffer(sizeHint(response))[:8]
	defer budget.Recycle(buffer)
	binary.BigEndian.PutUint32(buffer[4:], uint32(f.correlation))
	if response.IsFlexible() && kmsg.Key(response.Key()) != kmsg.ApiVersions {
		buffer = append(buffer, 0) // no tagged fields; a client reads ApiVersions before it knows of them
	}
	buffer = response.AppendTo(buffer)
	binary.BigEndian.PutUint32(buffer, uint32(len(buffer)-4))
	c.Metrics.RequestSeconds.WithLabelValues(kmsg.NameForKey(response.Key())).Observe(time.Since(f.arrived).Seconds())
	return c.write(buffer)
}

// sizeHint spares a large response from being copied as its buffer grows.
func sizeHint(response kmsg.Response) int {
	const perItem = 64
	size := 256
	if fetched, ok := response.(*kmsg.FetchResponse); ok {
		for _, t := range fetched.Topics {
			size += perItem + len(t.Topic)
			for i := range t.Partitions {
				size += perItem + len(t.Partitions[i].RecordBatches) + perItem*len(t.Partitions[i].AbortedTransactions)
			}
		}
	}
	return size
}

// write sends data, and gives up on a client that does not read. A write that times out ruins a TLS
// stream, so a timer judges progress rather than a deadline.
func (c *conn) write(data []byte) error {
	for piece := range slices.Chunk(data, progressBytes) {
		began, written := time.Now(), make(chan struct{})
		watch := time.AfterFunc(contendedStallTimeout, func() {
			for !stalled(began, c.Reader) {
				select {
				case <-written:
					return
				case <-time.After(time.Second):
				}
			}
			c.cancel()
		})
		_, err := c.stream.Write(piece)
		watch.Stop()
		close(written)
		if err != nil {
			c.cancel()
			return err
		}
	}
	return nil
}
