package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/kafka"
)

const (
	// maxRequestBytes caps a request other than Produce. A fetch of 100,000 partitions takes about 3 MiB.
	maxRequestBytes = 8 << 20
	// maxLoginBytes caps a request from a client that has not authenticated.
	maxLoginBytes = 16 << 10

	// stallTimeout is how long a request or response may make no progress. If it holds memory that
	// others wait for, it has only contendedStallTimeout.
	stallTimeout          = time.Minute
	contendedStallTimeout = 5 * time.Second

	// progressBytes is what counts as progress, so that a trickle cannot hold memory for ever.
	progressBytes = 1 << 20

	// sizeBytes is the length that comes before each frame.
	sizeBytes = 4
	// minHeaderBytes is a request's key, version and correlation id.
	minHeaderBytes = 8
	// firstReadBytes is what is set aside for a request on its word alone. More follows as it arrives.
	firstReadBytes = 64 << 10
)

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
	if !c.client.Admitted() && c.loginBy.Before(deadline) {
		deadline = c.loginBy
	}
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	return c.reading.Err() // or this deadline may just have undone the one that was to wake us
}

// awaitSize returns the length of the next frame, without taking it.
func (c *conn) awaitSize(least int) (int, error) {
	prefix, err := c.awaitBytes(sizeBytes)
	if err != nil {
		return 0, err
	}
	size, most := int(int32(binary.BigEndian.Uint32(prefix))), kafka.MaxProduceBytes
	if !c.client.Admitted() {
		most = maxLoginBytes
	}
	if size < least || size > most {
		return 0, fmt.Errorf("%w: a frame of %d bytes, where %d is the most: is this a Kafka client, with the right security.protocol?", errBadClient, size, most)
	}
	return size, nil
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

func (c *conn) readFull(into []byte, holding Memory) error {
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
		if err != nil && (!errors.Is(err, os.ErrDeadlineExceeded) || !c.client.Admitted() || stalled(progress, holding)) {
			return err
		}
	}
	return nil
}

// Memory is what a request or response holds while it is on the wire.
type Memory interface{ Contended() bool }

func stalled(progress time.Time, holding Memory) bool {
	return time.Since(progress) >= stallTimeout || holding != nil && holding.Contended() && time.Since(progress) >= contendedStallTimeout
}

// respond writes a request's response, if it has one.
func (c *conn) respond(correlation int32, response kmsg.Response) error {
	if response == nil || c.ctx.Err() != nil { // the socket may not have been closed yet
		return nil
	}
	buffer := budget.Buffer(sizeHint(response))[:8]
	defer budget.Recycle(buffer)
	binary.BigEndian.PutUint32(buffer[4:], uint32(correlation))
	if response.IsFlexible() && kmsg.Key(response.Key()) != kmsg.ApiVersions {
		buffer = append(buffer, 0) // no tagged fields; a client reads ApiVersions before it knows of them
	}
	buffer = response.AppendTo(buffer)
	binary.BigEndian.PutUint32(buffer, uint32(len(buffer)-4))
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
	for step := range slices.Chunk(data, progressBytes) {
		began, written := time.Now(), make(chan struct{})
		watch := time.AfterFunc(contendedStallTimeout, func() {
			for !stalled(began, c.Records) {
				select {
				case <-written:
					return
				case <-time.After(time.Second):
				}
			}
			c.cancel()
		})
		_, err := c.stream.Write(step)
		watch.Stop()
		close(written)
		if err != nil {
			c.cancel()
			return err
		}
	}
	return nil
}
