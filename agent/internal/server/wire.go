package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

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

func stalled(progress time.Time, holding ...Memory) bool {
	return time.Since(progress) >= stallTimeout || slices.ContainsFunc(holding, Memory.Contended) && time.Since(progress) >= contendedStallTimeout
}

// write sends data, and gives up on a client that does not read. A write that times out ruins a TLS
// stream, so a timer judges progress rather than a deadline.
func (c *conn) write(data []byte, holding Memory) error {
	for step := range slices.Chunk(data, progressBytes) {
		began, written := time.Now(), make(chan struct{})
		watch := time.AfterFunc(contendedStallTimeout, func() {
			for !stalled(began, c.Records, holding) {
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
