package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/intake"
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

// errBadClient marks a reason for closing a connection that is worth a line in the log.
var errBadClient = errors.New("protocol violation")

// conn is one client connection. One goroutine reads and serves its requests in turn, and owns the
// fields that are not atomic. Only Produce requests overlap: a second goroutine answers those.
type conn struct {
	*Server
	// socket is the TCP connection, and stream is that or the TLS on top of it.
	socket, stream net.Conn
	in             *bufio.Reader
	listener       int
	address        netip.Addr

	// ctx ends when the connection is given up, and reading when no more requests are to be read.
	ctx, reading        context.Context
	cancel, stopReading context.CancelFunc

	caller auth.Caller
	// rules are the ACLs as of the current request, or of its last barrier.
	rules *auth.Rules
	// loginBy is zero once the client has authenticated.
	loginBy time.Time
	sasl    saslState
	login   atomic.Pointer[auth.Login]

	clientID string
	routes   routes

	lane       intake.Lane
	window     window
	answers    chan func()
	unanswered sync.WaitGroup
	// parts is for the unanswered requests, whose answers take memory even where no batch was stored.
	parts *budget.Budget

	// afterAnswer frees what the current request's response refers to.
	afterAnswer func()
	// fetchFirst is where the next fetch begins among its partitions.
	fetchFirst int
	// transactions holds the number of the transaction that this connection may end, by transactional id.
	transactions map[string]uint64
}

func newConn(s *Server, socket net.Conn, listener int) *conn {
	c := &conn{Server: s, socket: socket, stream: socket, listener: listener, parts: budget.New(maxProduceParts)}
	if remote, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		c.address = remote.AddrPort().Addr().Unmap()
	}
	c.caller = auth.Caller{User: auth.Anonymous, Host: c.address.String()}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	c.reading, c.stopReading = context.WithCancel(c.ctx)
	return c
}

func (c *conn) serve() {
	defer c.cancel()
	defer context.AfterFunc(c.ctx, func() { _ = c.socket.Close() })()
	defer context.AfterFunc(c.draining, c.stopReading)()
	defer c.part()
	stopWaking := context.AfterFunc(c.reading, func() { _ = c.socket.SetReadDeadline(time.Now()) })
	defer stopWaking()

	err := c.greet()
	for err == nil && c.reading.Err() == nil {
		err = c.serveRequest()
	}
	if errors.Is(err, errBadClient) {
		c.warn("closing a connection", "from", c.address, "client", c.clientID, "cause", err)
	}
	c.unanswered.Wait()
	if c.answers != nil {
		close(c.answers)
	}
}

// greet does the TLS handshake, which may also say who the client is.
func (c *conn) greet() error {
	if c.Guard.Required() {
		c.loginBy = time.Now().Add(loginTimeout)
	}
	if c.TLS != nil {
		ctx, cancel := context.WithTimeout(c.reading, loginTimeout)
		defer cancel()
		secure := tls.Server(c.socket, c.TLS)
		if err := secure.HandshakeContext(ctx); errors.Is(err, io.EOF) {
			return err // a load balancer's health check
		} else if err != nil {
			return fmt.Errorf("%w: TLS: %w", errBadClient, err)
		}
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			c.caller.User, c.loginBy = chains[0][0].Subject.String(), time.Time{}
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

func (c *conn) serveRequest() (err error) {
	if c.sasl.bare {
		return c.serveBareToken()
	}
	f, err := c.readFrame()
	if err != nil {
		return err
	}
	c.rules = c.Guard.Rules()
	c.Metrics.Requests.WithLabelValues(kmsg.NameForKey(f.request.Key())).Inc()
	if produce, ok := f.request.(*kmsg.ProduceRequest); ok {
		c.produce(f, produce)
		return nil
	}
	c.unanswered.Wait()
	c.afterAnswer = func() {}
	defer func() { c.afterAnswer() }()
	response := c.respond(f)
	if response == nil {
		return io.EOF
	}
	return c.answer(f, response)
}

// respond runs a request's handler. No response means that the connection is to be closed.
func (c *conn) respond(f *frame) kmsg.Response {
	defer func() {
		// One request that trips over a bug must not take every other client's connection with it.
		if bug := recover(); bug != nil {
			c.Logger.Error("a request hit a bug in Millrace: please report it", "api", kmsg.NameForKey(f.request.Key()), "panic", bug, "stack", string(debug.Stack()))
		}
	}()
	if f.tooNew {
		return c.unsupportedAPIVersions()
	}
	return c.requests[kmsg.Key(f.request.Key())].serve(c, c.ctx, f.request)
}

// answerInTurn has answer called after those of the Produce requests before it.
func (c *conn) answerInTurn(answer func()) {
	if c.answers == nil {
		c.answers = make(chan func(), maxOverlappingRequests)
		c.tasks.Go(func() {
			for answer := range c.answers {
				answer()
				c.unanswered.Done()
			}
		})
	}
	c.unanswered.Add(1)
	c.answers <- answer
}
