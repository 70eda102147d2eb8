// Package server speaks Kafka's protocol: it accepts connections and answers their requests, with a
// file for each request, named by its API key.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// warningInterval keeps clients that misbehave again and again from flooding the log.
const warningInterval = 5 * time.Second

// Config is what a Server works with. No field may be left out.
type Config struct {
	Journal *metadata.Journal
	Intake  *intake.Intake
	Reader  *fetch.Reader
	Guard   *auth.Guard
	Metrics *metrics.Metrics
	Logger  *slog.Logger
	// TLS is nil for plain text.
	TLS *tls.Config

	BufferMemory                             int64
	ZoneSubnets                              map[netip.Prefix]string
	DefaultPartitions                        int32
	AutoCreateTopics                         bool
	MaxIdle                                  time.Duration
	MaxConnections, MaxConnectionsPerAddress int
	MaxTransactionTimeout                    time.Duration
	// ProducerExpiry and TransactionalIDExpiry are only shown here.
	ProducerExpiry, TransactionalIDExpiry time.Duration
	// InitialRebalanceDelay is how long a new group waits for more members.
	InitialRebalanceDelay time.Duration
	OffsetRetention       time.Duration
}

// Server is an agent's Kafka side.
type Server struct {
	Config
	requests map[kmsg.Key]request
	groups   *groups.Coordinator
	// Buffer is buffer.memory: Produce requests from when they are read until they are answered.
	Buffer *budget.Budget
	// rewritten is for batches that were converted or recompressed, which may be far larger than they came.
	rewritten *budget.Budget

	// ctx ends when requests must be given up, and draining when no more are to be read.
	ctx, draining  context.Context
	abandon, drain context.CancelFunc
	tasks          sync.WaitGroup
	warnings       rate.Sometimes

	heldBack heldBackList

	mu        sync.Mutex
	conns     map[*conn]struct{}
	byAddress map[netip.Addr]int
}

// New returns a server that has no listeners yet.
func New(config Config) *Server {
	s := &Server{
		warnings: rate.Sometimes{Interval: warningInterval},
		Config:   config, requests: requests(),
		Buffer: budget.New(config.BufferMemory), rewritten: budget.New(config.BufferMemory / 4),
		conns: map[*conn]struct{}{}, byAddress: map[netip.Addr]int{},
	}
	s.groups = groups.Start(config.Journal, groups.Config{InitialDelay: config.InitialRebalanceDelay, OffsetRetention: config.OffsetRetention, Logger: config.Logger})
	s.ctx, s.abandon = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(s.ctx)
	if len(config.Guard.Mechanisms) > 0 {
		s.tasks.Go(s.dropDeletedUsers)
	}
	return s
}

// Serve accepts connections until Shutdown, which closes the listener. Its clients are told each
// agent's address with the same index.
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) >= s.MaxConnections || s.byAddress[c.address] >= s.MaxConnectionsPerAddress {
		s.warn("refusing a connection: raise --max-connections or --max-connections-per-address", "from", c.address, "open", len(s.conns))
		c.cancel()
		_ = c.socket.Close()
		return
	}
	s.conns[c] = struct{}{}
	s.byAddress[c.address]++
	s.Metrics.Connections.Inc()
	s.tasks.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
		if s.byAddress[c.address]--; s.byAddress[c.address] == 0 {
			delete(s.byAddress, c.address)
		}
		s.Metrics.Connections.Dec()
	})
}

// Shutdown stops reading requests, answers those that were read, and closes every connection.
// When ctx ends it gives up on the answers.
func (s *Server) Shutdown(ctx context.Context) {
	s.drain()
	s.groups.Close() // or a JoinGroup that waits would hold its connection open
	defer context.AfterFunc(ctx, s.abandon)()
	s.tasks.Wait()
	s.abandon()
}

// dropDeletedUsers ends the connections of users who no longer exist.
func (s *Server) dropDeletedUsers() {
	var checked uint64
	for {
		_, advanced := s.Journal.Progress()
		s.Journal.View(func(st *state.State) {
			if st.AccessVersion == checked {
				return
			}
			checked = st.AccessVersion
			s.mu.Lock()
			defer s.mu.Unlock()
			for c := range s.conns {
				if login := c.login.Load(); login != nil && !login.Stands(st) {
					c.cancel()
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
