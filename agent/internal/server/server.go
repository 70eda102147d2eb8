// Package server accepts Kafka connections, reads and writes their frames, and takes every request
// along the one way in way.go. What a request means is package kafka's business.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/kafka"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/metadata/state"
)

// The memory of requests that outgrow their connections' allowances. One that is larger than its budget
// is served alone. The reserves are for small ones.
const (
	bodyMemory, bodyReserve       = 16 << 20, 4 << 20
	decodedMemory, decodedReserve = 40 << 20, 16 << 20
)

// Config is what a Server works with. No field may be left out.
type Config struct {
	Broker  *kafka.Broker
	Guard   *auth.Guard
	Metrics *metrics.Metrics
	Logger  *slog.Logger
	// TLS holds each listener's settings, or nil for plain text.
	TLS []*tls.Config
	// Records is the memory of the records in responses.
	Records Memory

	BufferMemory                             int64
	MaxIdle                                  time.Duration
	MaxConnections, MaxConnectionsPerAddress int
}

// Server is an agent's Kafka listeners and their connections.
type Server struct {
	Config
	// handler is the table's handlers inside all hooks.
	handler atomic.Pointer[kafka.Handler]
	// Buffer is buffer.memory: Produce requests from when they are read until they are stored.
	Buffer *budget.Budget
	// bodies is for the bytes of other requests, and decoded for what those become. Producers have
	// decodedWrites to themselves, so that nothing else can hold them up.
	bodies, decoded, decodedWrites *budget.Budget

	// ctx ends when requests must be given up, and draining when no more are to be read.
	ctx, draining  context.Context
	abandon, drain context.CancelFunc
	tasks          sync.WaitGroup
	warnings       rate.Sometimes
	ownCalls       ownCalls
	stopwatches    [kmsg.MaxKey + 1]quota.Stopwatch

	mu        sync.Mutex
	conns     map[*conn]struct{}
	byAddress map[netip.Addr]int
}

// New returns a server that has no listeners yet.
func New(config Config) *Server {
	s := &Server{
		Config: config, Buffer: budget.New(config.BufferMemory), warnings: rate.Sometimes{Interval: kafka.WarningInterval},
		bodies:  budget.NewWithReserve(bodyMemory, bodyReserve),
		decoded: budget.NewWithReserve(decodedMemory, decodedReserve), decodedWrites: budget.NewWithReserve(decodedMemory, decodedReserve),
		conns: map[*conn]struct{}{}, byAddress: map[netip.Addr]int{},
	}
	s.TLS = nil
	for _, secure := range config.TLS {
		s.TLS = append(s.TLS, s.ownCalls.notedIn(secure))
	}
	s.handler.Store(new(kafka.Handler(dispatch)))
	s.Use(s.measure)
	s.ctx, s.abandon = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(s.ctx)
	if config.Guard.TakesPasswords() {
		s.tasks.Go(s.dropEndedLogins)
	}
	return s
}

// Serve accepts connections until Shutdown, which closes the listener. The index is its place among the agent's.
func (s *Server) Serve(listener net.Listener, index int) {
	context.AfterFunc(s.draining, func() { _ = listener.Close() })
	s.tasks.Go(func() {
		for {
			socket, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				s.warn("cannot accept a connection: raise the limit on open files, or lower --max-connections", "cause", err)
				time.Sleep(50 * time.Millisecond)
				continue
			}
			s.admit(newConn(s, socket, index))
		}
	})
}

func (s *Server) admit(c *conn) {
	address := c.client.Address
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) >= s.MaxConnections || s.byAddress[address] >= s.MaxConnectionsPerAddress {
		s.warn("refusing a connection: raise --max-connections, --max-connections-per-address or the limit on open files", "from", address, "open", len(s.conns))
		c.cancel()
		_ = c.socket.Close()
		return
	}
	s.conns[c] = struct{}{}
	s.byAddress[address]++
	s.Metrics.Connections.Inc()
	s.tasks.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
		if s.byAddress[address]--; s.byAddress[address] == 0 {
			delete(s.byAddress, address)
		}
		s.Metrics.Connections.Dec()
	})
}

// Drain stops accepting connections and reading requests.
func (s *Server) Drain() { s.drain() }

// Shutdown drains the server, answers the requests that were read, and closes every connection.
// When ctx ends it gives up on the answers.
func (s *Server) Shutdown(ctx context.Context) {
	s.drain()
	defer context.AfterFunc(ctx, s.abandon)()
	s.tasks.Wait()
	s.abandon()
}

// dropEndedLogins ends the connections of users who no longer exist, or have another password.
func (s *Server) dropEndedLogins() {
	var checked uint64
	for {
		advanced := s.Guard.Journal.Advanced()
		s.Guard.Journal.View(func(st *state.State) {
			if st.AccessVersion == checked {
				return
			}
			checked = st.AccessVersion
			s.mu.Lock()
			defer s.mu.Unlock()
			for c := range s.conns {
				if !c.client.Stands(st) {
					c.stopReading()
				}
			}
		})
		select {
		case <-advanced:
		case <-s.draining.Done():
			return
		}
	}
}

func (s *Server) warn(message string, args ...any) {
	s.warnings.Do(func() { s.Logger.Warn(message, args...) })
}
