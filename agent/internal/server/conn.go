package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/kafka"
	"github.com/millrace/millrace/agent/internal/quota"
)

const (
	// loginTimeout is how long a connection has for TLS and SASL together.
	loginTimeout = 10 * time.Second
	// maxOverlappingRequests bounds the Produce requests of one connection that wait for their answers.
	maxOverlappingRequests = 1024
	// partingTimeout is how long a client gets to read its last answers before its socket is reset.
	partingTimeout = 250 * time.Millisecond
	// readBufferBytes saves system calls on small requests. Large ones are read around it.
	readBufferBytes = 4 << 10
)

// errBadClient is a reason for closing a connection that is worth a line in the log.
var errBadClient = errors.New("protocol violation")

// conn is one client connection. One goroutine reads and serves its requests in turn. Only Produce
// requests overlap: a second goroutine answers those.
type conn struct {
	*Server
	// socket is the TCP connection, and stream is that or the TLS on top of it.
	socket, stream net.Conn
	in             *bufio.Reader
	client         *kafka.Client
	// loginBy is when a client that has not been admitted is cut off.
	loginBy time.Time
	// account is that of the latest request, and mutedUntil when the next may be read.
	account    quota.Account
	mutedUntil time.Time

	// ctx ends when the connection is given up, and reading when no more requests are to be read.
	ctx, reading        context.Context
	cancel, stopReading context.CancelFunc

	replies    chan func()
	unanswered sync.WaitGroup
	allowance  budget.Allowance
}

func newConn(s *Server, socket net.Conn, listener int) *conn {
	c := &conn{Server: s, socket: socket, stream: socket, loginBy: time.Now().Add(loginTimeout)}
	c.ctx, c.cancel = context.WithCancel(budget.WithNewParty(s.ctx))
	c.reading, c.stopReading = context.WithCancel(c.ctx)
	link := kafka.Link{Listener: listener, StopReading: c.stopReading, Reading: c.reading}
	if remote, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		link.Address = remote.AddrPort().Addr().Unmap()
	}
	c.client = s.Broker.NewClient(link)
	return c
}

func (c *conn) serve() {
	defer c.cancel()
	defer context.AfterFunc(c.ctx, func() { _ = c.socket.Close() })()
	defer context.AfterFunc(c.draining, c.stopReading)()
	defer c.part()
	defer c.client.Close()
	stopWaking := context.AfterFunc(c.reading, func() { _ = c.socket.SetReadDeadline(time.Now()) })
	defer stopWaking()

	err := c.paceConnection()
	if err == nil {
		err = c.greet()
	}
	for ; err == nil && c.reading.Err() == nil; c.awaitUnmuted() {
		if c.client.SendsBareToken() {
			err = c.guarded(kmsg.SASLAuthenticate, c.serveBareToken)
		} else {
			err = c.serveRequest()
		}
	}
	if errors.Is(err, errBadClient) {
		c.warn("closing a connection", "from", c.client.Address, "client", c.client.ID, "cause", err)
	}
	c.unanswered.Wait()
	if c.replies != nil {
		close(c.replies)
	}
}

// greet does the TLS handshake, which may also say who the client is.
func (c *conn) greet() error {
	if config := c.TLS[c.client.Listener]; config != nil {
		ctx, cancel := context.WithTimeout(c.reading, loginTimeout)
		defer cancel()
		secure := tls.Server(c.socket, config)
		err := secure.HandshakeContext(ctx)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			c.Guard.RecordFailure(c.client.Address.String(), "", auth.ByCertificate, err)
		}
		if errors.Is(err, io.EOF) {
			return err // a load balancer's health check
		} else if err != nil {
			return fmt.Errorf("%w: TLS: %w", errBadClient, err)
		}
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			if user, err := c.Guard.Subjects.UserOf(chains[0][0]); err == nil {
				c.client.Admit(user)
			} else if len(c.Guard.Listeners[c.client.Listener].Mechanisms) == 0 { // or it may yet log in
				c.Guard.RecordFailure(c.client.Address.String(), "", auth.ByCertificate, err)
				return err
			}
		}
		c.stream = secure
	}
	c.in = bufio.NewReaderSize(c.stream, readBufferBytes)
	return nil
}

// part closes the connection. Closing a socket with unread requests in it would reset it, and the
// client could lose answers that it has not read yet, and so write those records again.
func (c *conn) part() {
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(partingTimeout))
		_, _ = io.Copy(io.Discard, c.socket)
	}
	_ = c.socket.Close()
}

// serveBareToken takes a token that follows SaslHandshake version 0, which is no request.
func (c *conn) serveBareToken() error {
	size, err := c.awaitSize(0)
	if err != nil {
		return err
	}
	_, _ = c.in.Discard(sizeBytes)
	token, none := make([]byte, min(size, maxLoginBytes)), budget.Budgets{}
	if err := c.readFull(token, none); err != nil {
		return err
	}
	reply, err := c.Broker.NewCall(c.client, nil, nil).SASLStep(c.ctx, token)
	if err != nil {
		return err
	}
	return c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(reply))), reply...), none)
}
